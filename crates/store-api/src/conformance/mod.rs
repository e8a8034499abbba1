//! The test suite that checks a backend against the contract of [`LocalAgentStore`].
//!
//! Implement [`Fixture`] and call [`conformance!`](crate::conformance!) in a test module. Every
//! case applies to every backend. The suite cannot simulate a power failure, so a backend's own
//! tests must show that its commits are synced to disk.
//!
//! | Variable | Effect on the comparison with the in-memory store |
//! |---|---|
//! | `ABIDE_CONFORMANCE_SEED` | Replays the run that printed this seed |
//! | `ABIDE_CONFORMANCE_STEPS` | Sets the number of operations, 600 by default |

mod atomicity;
mod concurrency;
mod deletes;
mod fencing;
mod fidelity;
mod filters;
mod limits;
mod model;
mod paging;
mod preconditions;
mod queues;
mod records;
mod retries;
mod support;
mod watch;

use std::time::Duration;

// The hidden items in this file are public only because `conformance!` expands to uses of them.
#[doc(hidden)]
pub use self::support::Stores;
use crate::{LocalAgentStore, Result};

/// Long enough for any case on a busy machine, so that only a hung case times out.
const CASE_TIMEOUT: Duration = Duration::from_secs(600);

/// The data of one store under test. The data starts empty, and a case may open it many times.
pub trait Fixture: Send + Sync + 'static {
    /// The backend under test.
    type Store: LocalAgentStore;

    /// Opens a new handle on the data, as another process would.
    fn open(&self) -> impl Future<Output = Self::Store> + Send;
}

/// Defines a test for each case of the [suite](mod@crate::conformance).
///
/// The argument is an expression that returns a [`Fixture`](crate::conformance::Fixture). The
/// expression is evaluated once for each case, on a multi-threaded Tokio runtime, and may use
/// `.await`.
///
/// ```
/// use abide_store_api::{MemoryLocalAgentStore, conformance::Fixture};
///
/// struct InMemory(MemoryLocalAgentStore);
///
/// impl Fixture for InMemory {
///     type Store = MemoryLocalAgentStore;
///
///     async fn open(&self) -> Self::Store {
///         self.0.reopen()
///     }
/// }
///
/// abide_store_api::conformance!(InMemory(MemoryLocalAgentStore::new()));
/// # fn main() {}
/// ```
#[macro_export]
macro_rules! conformance {
    (@tests $($group:ident { $($case:ident)* })*) => {
        $(mod $group {
            $(#[test]
            fn $case() {
                let fixture = super::super::store_contract_fixture();
                $crate::conformance::run(fixture, $crate::conformance::cases::$group::$case);
            })*
        })*
    };
    // Cases are exported only through the list below, so the compiler reports an omitted case as
    // unused.
    (@exports $($group:ident { $($case:ident)* })*) => {
        $(pub mod $group {
            $(pub async fn $case(stores: &$crate::conformance::Stores) -> $crate::Result<()> {
                super::super::$group::$case(stores).await
            })*
        })*
    };
    (@list $rule:ident) => {
        $crate::conformance! { @$rule
            records {
                a_new_store_is_empty
                records_read_back_with_their_versions
                a_put_replaces_a_record_and_keeps_its_history
                events_are_numbered_in_their_tree_and_in_their_run
                skip_leaves_a_gap_in_the_tree_and_none_in_the_run
                blobs_belong_to_one_tree
                entries_are_versioned_together
                everything_survives_reopening
            }
            atomicity {
                a_failing_change_leaves_nothing
                a_failing_first_commit_leaves_no_tree
                a_failing_delete_deletes_nothing
                a_failing_entry_change_leaves_nothing
                readers_never_see_part_of_a_commit
                an_abandoned_commit_applies_whole_or_not_at_all
            }
            preconditions {
                every_expectation_is_enforced_on_records
                every_expectation_is_enforced_on_blobs
                after_must_be_the_last_sequence_number
                ids_are_unique_across_trees
                references_stay_within_the_tree
                an_event_key_is_unique_in_its_run
                malformed_commits_are_invalid
            }
            retries {
                a_retry_returns_its_receipt_after_other_commits
                a_retry_is_recognised_after_reopening
                a_retry_is_recognised_after_its_lease_ended
                a_superseded_owner_append_never_applies_twice
                a_refused_commit_may_be_sent_again
                simultaneous_retries_apply_once
            }
            fencing {
                a_tree_has_one_owner
                only_the_latest_fence_commits
                a_claim_may_be_sent_again
                an_ended_lease_does_not_affect_its_successor
                an_expired_lease_works_until_the_tree_is_claimed_again
                renewal_moves_the_expiry
                a_timed_lease_outlives_its_handle
                a_dead_owner_is_replaced_without_force
                a_lease_needs_renewal_only_if_it_has_a_ttl
                leases_do_not_change_a_trees_history
            }
            queues {
                trees_are_claimed_by_due_time_and_then_id
                only_due_and_free_trees_of_the_project_are_claimed
                a_tree_is_not_claimed_before_its_time
                a_tree_returns_to_the_queue_when_its_lease_ends
            }
            concurrency {
                concurrent_appends_lose_nothing
                conditional_writers_never_overwrite_each_other
                one_of_many_creators_wins
                one_of_many_claimers_wins
                each_queued_tree_goes_to_one_claimer
            }
            paging {
                every_listing_pages_in_order_through_ties_and_odd_ids
                paging_continues_after_a_deleted_record
                a_cursor_past_the_end_returns_an_empty_page
                a_page_of_events_is_capped_in_bytes
            }
            filters {
                agent_filters_combine
                an_id_prefix_is_literal
                run_filters_combine
                tree_and_entry_filters_combine
                event_ranges_stay_within_their_tree_and_run
            }
            deletes {
                deleting_events_restarts_the_index_and_frees_the_keys
                deleting_a_run_deletes_its_events
                deleting_an_agent_deletes_its_runs_but_not_its_subagents
                a_run_follows_its_new_agent
                deleting_a_tree_deletes_everything_in_it
                a_deleted_tree_starts_afresh
                deletes_do_not_reach_other_trees
            }
            watch {
                a_watch_returns_if_its_condition_is_already_true
                a_tree_watch_waits_for_a_commit_to_that_tree
                a_tree_watch_sees_creation_and_deletion
                a_queue_watch_waits_for_a_claimable_tree
                a_queue_watch_sees_time_pass_and_owners_die
            }
            fidelity {
                json_is_kept_byte_for_byte
                any_text_serves_as_an_id_or_label
                extreme_numbers_are_kept
                blobs_are_kept_byte_for_byte
            }
            limits {
                ids_and_labels_past_the_limit_are_refused
                changes_and_pages_are_limited
                json_is_limited
                blob_data_is_limited
                entries_are_limited
                skip_is_limited
            }
            model {
                random_operations_match_the_in_memory_store
            }
        }
    };
    ($fixture:expr $(,)?) => {
        #[cfg(test)]
        async fn store_contract_fixture() -> impl $crate::conformance::Fixture {
            $fixture
        }

        #[cfg(test)]
        mod store_contract {
            $crate::conformance!(@list tests);
        }
    };
}

#[doc(hidden)]
pub mod cases {
    crate::conformance!(@list exports);
}

/// Runs one case, and panics if it fails.
#[doc(hidden)]
pub fn run(
    fixture: impl Future<Output = impl Fixture>,
    case: impl AsyncFnOnce(&Stores) -> Result<()>,
) {
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    let runtime = runtime.worker_threads(2).enable_all().build().expect("a runtime can be started");
    runtime.block_on(async {
        let stores = Stores::new(fixture.await);
        match tokio::time::timeout(CASE_TIMEOUT, case(&stores)).await {
            Ok(Ok(())) => {}
            Ok(Err(error)) => panic!("a store operation failed unexpectedly: {error}"),
            Err(_) => panic!("the case did not end within {CASE_TIMEOUT:?}"),
        }
    });
}
