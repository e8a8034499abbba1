//! Runs the simulation on each store.

use std::sync::Arc;

use abide_simulation::{Clock, Coverage, Simulation, seeds_are_chosen};
use abide_store_api::{LocalAgentStore, MemoryLocalAgentStore, Result};
use abide_store_jsonl::JsonlLocalAgentStore;
use abide_store_postgres::PostgresLocalAgentStore;
use abide_store_remote::{RemoteLocalAgentStore, router};
use abide_store_sqlite::SqliteLocalAgentStore;
use abide_test_postgres::Cluster;
use futures_util::FutureExt;
use tokio::{net::TcpListener, runtime::Runtime};

fn simulation<S, F>(clock: Clock, max_agents: usize, open: impl Fn() -> F + 'static) -> Simulation
where
    S: LocalAgentStore,
    F: Future<Output = Result<S>> + Send + 'static,
{
    let open = move || open().map(|store| Arc::new(store.unwrap()) as _).boxed();
    Simulation { open: Box::new(open), clock, max_agents }
}

fn in_memory() -> Simulation {
    let store = MemoryLocalAgentStore::new();
    simulation(Clock::Paused, 5, move || std::future::ready(Ok(store.reopen())))
}

/// Fails unless the histories stored events of all these kinds.
fn assert_covers(coverage: &Coverage, kinds: &str) {
    println!("{} histories", coverage.histories);
    let missing =
        Vec::from_iter(kinds.split_whitespace().filter(|it| !coverage.kinds.contains(*it)));
    assert!(missing.is_empty() || seeds_are_chosen(), "no history had {missing:?}");
}

#[test]
fn a_crash_before_or_after_any_commit_breaks_no_guarantee() {
    let kinds = "subagentStarted callHeld callReviewed compacted checkpointed runEnded:failed \
        callFinished:interrupted callFinished:denied runStalled runConcluded workspaceMoved \
        errandFinished:interrupted noticed guardsAnswered callRan replyDiscarded \
        requestAdapted reasoningDropped loopNoticed toolsChanged \
        commandStarted commandEnded commandEnded:lost answerAwaited limitsRaised";
    assert_covers(&in_memory().crash_at_every_commit(5), kinds);
}

#[test]
fn a_lost_reply_a_takeover_or_a_stop_at_any_commit_breaks_no_guarantee() {
    assert_covers(&in_memory().disrupt_every_commit(2), "callFinished:interrupted");
}

#[test]
fn a_steer_at_any_commit_is_seen_exactly_once() {
    assert_covers(&in_memory().steer_at_every_commit(3), "steered steerChecked messagesDelivered");
}

#[test]
fn a_parent_controls_its_subagents_across_a_crash_or_a_stop_at_any_commit() {
    let kinds = "steered messagesDelivered subagentReported cancelRequested suspended";
    assert_covers(&in_memory().control_subagents_at_every_commit(), kinds);
}

#[test]
fn many_faults_in_one_history_break_no_guarantee() {
    let kinds = "overflowed suspended holdAnswered runEnded:cancelled callFinished:cancelled \
        readAhead guardsAnswered:deny guardsAnswered:ask guardsAnswered:failed \
        messagesDelivered:abandons subagentReported answerRejected answerAccepted";
    assert_covers(&in_memory().mix_faults(200), kinds);
}

fn on_disk<S, F>(open: impl Fn() -> F + 'static)
where
    S: LocalAgentStore,
    F: Future<Output = Result<S>> + Send + 'static,
{
    let simulation = simulation(Clock::Real, 2, open);
    assert_covers(&simulation.crash_at_every_commit(1), "subagentStarted");
    assert_covers(&simulation.steer_at_every_commit(1), "messagesDelivered");
    assert_covers(&simulation.control_subagents_at_every_commit(), "subagentReported");
    assert_covers(&simulation.mix_faults(4), "callFinished:ok");
}

#[test]
fn the_guarantees_hold_on_sqlite() {
    let dir = tempfile::tempdir().unwrap();
    on_disk(move || SqliteLocalAgentStore::open(dir.path().join("state.db")));
}

#[test]
fn the_guarantees_hold_on_jsonl() {
    let dir = tempfile::tempdir().unwrap();
    on_disk(move || JsonlLocalAgentStore::open(dir.path().join("store")));
}

#[test]
fn the_guarantees_hold_on_postgres() {
    let url = Cluster::shared().fresh_url();
    on_disk(move || {
        let url = url.clone();
        async move { PostgresLocalAgentStore::connect(&url).await }
    });
}

#[test]
fn the_guarantees_hold_over_http() {
    let (dir, server) = (tempfile::tempdir().unwrap(), Runtime::new().unwrap());
    let store = server.block_on(SqliteLocalAgentStore::open(dir.path().join("state.db"))).unwrap();
    let listener = server.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    server.spawn(axum::serve(listener, router(Arc::new(store), Default::default())).into_future());
    on_disk(move || {
        let url = url.clone();
        async move { RemoteLocalAgentStore::connect(&url, "token").await }
    });
}
