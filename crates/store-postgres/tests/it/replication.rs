//! A write succeeds only once the synchronous standby has it.

use std::sync::Arc;

use crate::support::*;

/// Sends `commit` while the standby is away, and ends its wait with the SQL function `interrupt`.
async fn assert_waits_again(
    cluster: &Cluster,
    store: &Arc<Store>,
    commit: Commit,
    interrupt: &str,
) {
    cluster.sql("ALTER SYSTEM SET synchronous_standby_names = 'away'");
    cluster.restart();
    let waiting = || cluster.sql("SELECT pid FROM pg_stat_activity WHERE wait_event = 'SyncRep'");
    let store = store.clone();
    let committing = tokio::spawn(async move { store.commit(commit).await });
    let mut first = String::new();
    wait_until("the commit waits for the standby", || {
        first = waiting();
        !first.is_empty() || committing.is_finished()
    });
    assert!(!committing.is_finished(), "the commit did not wait");

    cluster.sql(&format!("SELECT {interrupt}({first})"));
    wait_until("the retry waits for the standby", || {
        waiting().lines().any(|pid| pid != first) || committing.is_finished()
    });
    assert!(!committing.is_finished(), "the commit did not wait after {interrupt}");

    cluster.sql("ALTER SYSTEM RESET synchronous_standby_names");
    cluster.sql("SELECT pg_reload_conf()");
    with_timeout(committing).await.unwrap().unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_commit_that_only_the_primary_has_is_not_reported_as_done() {
    // The store must wait for the standby even though the server's default is not to.
    let cluster = Cluster::new("synchronous_commit = local");
    let store = Arc::new(open(&(cluster.fresh_url() + "&timeout=600")).await);
    let lease = own(&store, "t").await;
    for (at, interrupt) in (0..).zip(["pg_terminate_backend", "pg_cancel_backend"]) {
        let (namespace, key, value) = ("n".into(), interrupt.into(), Some(Json::default()));
        let entry = EntryChange { namespace, key, value, expect: Expect::Absent };
        let commits: [Commit; 2] =
            [append(&lease, at, interrupt).into(), EntryCommit::new([entry]).into()];
        for commit in commits {
            assert_waits_again(&cluster, &store, commit, interrupt).await;
        }
    }
    assert_eq!(texts(&store, "t").await, ["pg_terminate_backend", "pg_cancel_backend"]);
}
