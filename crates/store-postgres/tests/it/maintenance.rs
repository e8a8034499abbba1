//! Checking, repairing and reclaiming.

use crate::support::*;

/// Returns a store with three events in each of the trees `a` and `b`, and a function that runs SQL
/// in its schema.
async fn populated() -> (Store, impl Fn(&str) -> String) {
    let (cluster, schema) = (Cluster::shared(), fresh_name());
    let store = open(&url(cluster.port(), &schema)).await;
    for tree in ["a", "b"] {
        let blob = Change::PutBlob("blob".into(), "data".into(), Expect::Any);
        let commit =
            ["\0", "2", "3"].iter().fold(creation(tree), |it, text| it.with(event(tree, text)));
        store.commit(commit.with(blob).into()).await.unwrap();
    }
    assert_eq!(store.check().await.unwrap(), []);
    (store, move |sql: &str| cluster.sql(&format!("SET search_path = {schema}; {sql}")))
}

#[tokio::test(flavor = "multi_thread")]
async fn check_reports_the_location_of_unrepairable_damage() {
    let (store, by_hand) = populated().await;
    by_hand("DELETE FROM events WHERE tree_no = 1 AND seq = 2");
    by_hand("UPDATE events SET payload = '{' WHERE tree_no = 2 AND seq = 1");
    assert_eq!(store.repair().await.unwrap(), []);
    let damage = store.check().await.unwrap();
    let lines = damage.iter().map(|it| format!("{:?} {}: {}", it.tree, it.place, it.problem));
    let [gap, garbled] = &lines.collect::<Vec<_>>()[..] else { panic!("{damage:?}") };
    assert_contains(gap, ".events, tree_no 1, seq 3: the event before it in its run is missing");
    assert_contains(garbled, ".events, tree_no 2, seq 1: its payload is not JSON");
    assert_contains(garbled, "\"b\"");

    let error = store.event(&"b".into(), EventRange::After(Seq::ZERO)).await.unwrap_err();
    assert!(matches!(error, StoreError::Corrupt { .. }));
    assert_contains(&error.to_string(), "event 1 of tree \"b\"");
}

#[tokio::test(flavor = "multi_thread")]
async fn repair_keeps_a_copy_of_each_row_that_it_changes() {
    let (store, by_hand) = populated().await;
    by_hand("DELETE FROM trees WHERE id = 'a'; UPDATE trees SET last_seq = 1");
    assert_eq!(store.check().await.unwrap().len(), 7);
    assert_eq!(store.repair().await.unwrap().len(), 7);
    assert_eq!(store.check().await.unwrap(), []);
    assert_eq!(by_hand("SELECT count(*), max(old_row->>'last_seq') FROM repairs"), "7|1");

    create_tree(&store, "a").await;
    store.commit(TreeCommit::new("b".into()).with(event("b", "4")).into()).await.unwrap();
    assert_eq!(texts(&store, "b").await, ["\0", "2", "3", "4"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn reclaim_frees_deleted_trees_and_old_receipts() {
    // Use a private cluster, because another test's transaction would stop the rows being freed.
    let cluster = Cluster::new("autovacuum = off");
    let store = open(&url(cluster.port(), "abide")).await;
    create_tree(&store, "old").await;
    // This receipt ends up just over 24 hours old, and the later ones just under.
    cluster.sql("UPDATE abide.receipts SET at = at - interval '10 minutes'");
    let noise = (0..2 << 20).map(|_| fastrand::u8(..)).collect();
    let blob = Change::PutBlob("blob".into(), noise, Expect::Any);
    store.commit(creation("big").with(blob).into()).await.unwrap();
    let before_bytes = store.size_bytes().await.unwrap();

    store.commit(TreeCommit::new("big".into()).with(Change::DeleteTree).into()).await.unwrap();
    cluster.sql("UPDATE abide.receipts SET at = at - interval '23 hours 50 minutes'");
    store.reclaim().await.unwrap();
    assert!(store.size_bytes().await.unwrap() < before_bytes - (1 << 20));
    assert_eq!(cluster.sql("SELECT scope FROM abide.receipts"), "tree:big");
}

#[tokio::test(flavor = "multi_thread")]
async fn finished_runs_leave_the_queues_index_however_large_the_store_is() {
    let cluster = Cluster::new("autovacuum_naptime = 1s");
    let url = url(cluster.port(), "abide");
    let store = open(&url).await;
    let options = || cluster.sql("SELECT reloptions FROM pg_class WHERE relname = 'trees'");
    let when_created = options();
    // Release 0.1 created the table without these settings.
    let reset = "ALTER TABLE abide.trees RESET
                 (autovacuum_vacuum_threshold, autovacuum_vacuum_scale_factor, vacuum_index_cleanup)";
    cluster.sql(reset);
    Store::migrate(&url).await.unwrap();
    assert_eq!(options(), when_created);
    cluster.sql(reset);
    store.reclaim().await.unwrap();
    assert_eq!(options(), when_created);

    cluster.sql("INSERT INTO abide.trees (id) SELECT generate_series(1, 100000)");
    cluster.sql("VACUUM ANALYZE abide.trees");
    cluster.sql(
        "INSERT INTO abide.trees (id, queue, due_ms)
         SELECT repeat('id', 50) || n, 'q', n FROM generate_series(1, 2000) n;
         UPDATE abide.trees SET due_ms = NULL WHERE due_ms IS NOT NULL",
    );
    wait_until("a search of the empty queue reads only a few pages", || {
        let explained = cluster.sql(
            "EXPLAIN (ANALYZE, BUFFERS, FORMAT JSON)
             SELECT id FROM abide.trees WHERE queue = 'q' AND due_ms > 0 ORDER BY due_ms LIMIT 1",
        );
        let plans: serde_json::Value = serde_json::from_str(&explained).unwrap();
        let pages = |kind: &str| plans[0]["Plan"][kind].as_u64().unwrap();
        pages("Shared Hit Blocks") + pages("Shared Read Blocks") <= 10
    });
}
