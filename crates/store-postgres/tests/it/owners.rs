//! Owners that freeze or die, and commits that wait for each other.

use std::{process::Command, sync::Arc, time::Duration};

use futures_util::future::join_all;

use crate::support::*;

const SHORT: Duration = Duration::from_millis(200);

#[tokio::test(flavor = "multi_thread")]
async fn a_client_frozen_in_the_middle_of_a_write_blocks_no_takeover() {
    let (cluster, schema) = (Cluster::shared(), fresh_name());
    let proxy = Proxy::new(cluster.port());
    let rival = open(&url(cluster.port(), &schema)).await;
    let owner = Arc::new(open(&url(proxy.port(), &schema)).await);

    for write in ["append", "commit", "renew", "claim"] {
        let tree = format!("frozen in {write}");
        create_tree(&rival, &tree).await;
        let lease = acquire(&rival, &tree, SHORT).await;
        proxy.freeze_in(&tree);
        let (owner, mine) = (owner.clone(), lease.clone());
        let frozen = tokio::spawn(async move {
            let again = Claim { fence: mine.fence, ..claim(mine.tree.as_str(), SHORT) };
            let commit = append(&mine, 0, "");
            match write {
                "append" => owner.commit(commit.into()).await.map(drop),
                "commit" => owner.commit(commit.with(Change::SetDue(None)).into()).await.map(drop),
                "renew" => owner.renew(&mine).await,
                _ => owner.claim(again).await.map(drop),
            }
        });
        wait_until("the client has frozen", || proxy.has_struck());
        acquire(&rival, &tree, LONG).await;
        assert!(matches!(rival.renew(&lease).await, Err(StoreError::LeaseLost(_))));
        frozen.abort();
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stopped_owner_is_replaced_and_commits_nothing_when_it_wakes() {
    if let Some(url) = child_url() {
        let store = open(&url).await;
        let lease = acquire(&store, "t", SHORT).await;
        for at in 0.. {
            let renewed = store.renew(&lease).await;
            if let Err(error) = store.commit(append(&lease, at, "old").into()).await.and(renewed) {
                return assert!(matches!(error, StoreError::LeaseLost(_)), "{error:?}");
            }
        }
    }
    let url = Cluster::shared().fresh_url();
    let store = open(&url).await;
    create_tree(&store, "t").await;
    let test = "owners::a_stopped_owner_is_replaced_and_commits_nothing_when_it_wakes";
    let owner = child(test, &url).spawn().unwrap();
    let signal = |name: &str| {
        let kill = format!("kill -s {name} {}", owner.id());
        assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
    };
    with_timeout(store.watch(Watch::Tree("t".into(), Revision(1)))).await.unwrap();

    signal("STOP");
    acquire(&store, "t", LONG).await;
    let at_takeover = texts(&store, "t").await;
    signal("CONT");
    assert_passes(owner);
    assert_eq!(texts(&store, "t").await, at_takeover);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_killed_owner_on_this_machine_loses_its_leases_and_a_stopped_one_keeps_them() {
    if let Some(url) = child_url() {
        let store = open(&url).await;
        let timed = Claim { tenure: Tenure::Timed, ..claim("for a client", LONG) };
        store.claim(timed).await.unwrap();
        acquire(&store, "queued", LONG).await;
        let lease = acquire(&store, "t", LONG).await;
        store.commit(append(&lease, 0, "ready").into()).await.unwrap();
        return std::future::pending().await;
    }
    let url = Cluster::shared().fresh_url();
    let store = open(&url).await;
    create_tree(&store, "t").await;
    create_tree(&store, "for a client").await;
    let queued = creation("queued").with(Change::SetQueue(Some("q".into())));
    store.commit(queued.with(Change::SetDue(Some(Timestamp(0)))).into()).await.unwrap();
    let test =
        "owners::a_killed_owner_on_this_machine_loses_its_leases_and_a_stopped_one_keeps_them";
    let mut owner = child(test, &url).spawn().unwrap();
    with_timeout(store.watch(Watch::Tree("t".into(), Revision(1)))).await.unwrap();

    let stop = format!("kill -s STOP {}", owner.id());
    assert!(Command::new("sh").args(["-c", &stop]).status().unwrap().success());
    let while_stopped = store.claim(claim("t", LONG)).await.unwrap();
    owner.kill().unwrap();
    owner.wait().unwrap();
    assert!(matches!(while_stopped, Claimed::Held(it) if it.name == claim("t", LONG).holder));

    with_timeout(store.watch(Watch::Queue("q".into()))).await.unwrap();
    assert!(matches!(store.claim(claim("t", LONG)).await, Ok(Claimed::Granted(_))));
    assert!(matches!(store.claim(claim("for a client", LONG)).await, Ok(Claimed::Held(_))));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_lease_that_was_never_released_ends_with_its_handle() {
    let url = Cluster::shared().fresh_url();
    let (store, dropped) = (open(&url).await, open(&url).await);
    own(&dropped, "t").await;
    drop(dropped);
    with_timeout(acquire(&store, "t", LONG)).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_rejected_commit_does_not_fail_the_others_in_its_batch() {
    let store = open(&Cluster::shared().fresh_url()).await;
    let leases = join_all((0..24).map(async |n| own(&store, &format!("{n}")).await)).await;
    let commits = leases.iter().enumerate().map(|(n, lease)| match n % 4 {
        0 => append(lease, 0, "kept"),
        1 => append(lease, 7, "behind"),
        2 => append(lease, 0, "stale").fenced(Fence::random()),
        _ => append(lease, 0, "half").with(event("no such run", "")),
    });
    let results = join_all(commits.map(|commit| store.commit(commit.into()))).await;
    for (n, result) in results.iter().enumerate() {
        match (n % 4, result) {
            (0, Ok(_))
            | (1, Err(StoreError::Conflict(Conflict::Behind { .. })))
            | (2, Err(StoreError::LeaseLost(_)))
            | (3, Err(StoreError::NotFound(Subject::Run(_)))) => {}
            unexpected => panic!("{unexpected:?}"),
        }
        assert_eq!(texts(&store, &n.to_string()).await.len(), usize::from(result.is_ok()));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_commit_that_waits_for_a_lock_blocks_no_other_tree_and_sees_fresh_data() {
    let (cluster, schema) = (Cluster::shared(), fresh_name());
    let snapshots = "&options=-c%20default_transaction_isolation=repeatable%5C%20read";
    let store = open(&(url(cluster.port(), &schema) + snapshots)).await;
    let (locked, free) = (own(&store, "locked").await, own(&store, "free").await);
    let (other, connection) = config(cluster.port()).connect(tokio_postgres::NoTls).await.unwrap();
    tokio::spawn(connection);
    // This leaves the tree's row unchanged, so only a fresh snapshot shows that the run is deleted.
    let lock_and_delete = format!(
        "BEGIN; SELECT FROM {schema}.trees WHERE id = 'locked' FOR UPDATE;
         DELETE FROM {schema}.runs WHERE id = 'locked'"
    );
    other.batch_execute(&lock_and_delete).await.unwrap();

    let (late, ()) = tokio::join!(store.commit(append(&locked, 0, "late").into()), async {
        with_timeout(store.commit(append(&free, 0, "prompt").into())).await.unwrap();
        let waiting = format!(
            "SELECT count(*) FROM pg_stat_activity
             WHERE wait_event_type = 'Lock' AND query LIKE 'CALL \"{schema}\".commit_tree%'"
        );
        while cluster.sql(&waiting) == "0" {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        other.batch_execute("COMMIT").await.unwrap();
    });
    assert!(matches!(late, Err(StoreError::NotFound(Subject::Run(_)))), "{late:?}");
}

#[tokio::test(flavor = "multi_thread")]
async fn when_trees_race_for_the_same_ids_one_gets_them_all() {
    let store = open(&Cluster::shared().fresh_url()).await;
    for round in 0..10 {
        let racers = (0..6).map(|n| {
            let tree = format!("{round}.{n}");
            let mut ids = ["a", "b", "c"].map(|id| format!("{round}{id}"));
            ids.rotate_left(n % 3);
            let commit = ids.iter().fold(creation(&tree), |it, id| it.with(agent(id, Some(&tree))));
            store.commit(commit.into())
        });
        let mut results = join_all(racers).await;
        results.retain(|it| !matches!(it, Err(StoreError::Conflict(Conflict::Exists(_)))));
        assert!(matches!(results[..], [Ok(_)]), "{results:?}");
    }
}
