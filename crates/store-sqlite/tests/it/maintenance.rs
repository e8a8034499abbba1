use std::fs;

use abide_store_api::{
    Change, EventQuery, EventRange, Expect, LocalAgentStore, Maintenance, Seq, StoreError,
    StoreExt, TreeCommit,
};

use crate::support::{Site, Store, append, event, plant, texts};

/// A closed store whose tree "t" has three events.
async fn filled() -> Site {
    let site = Site::new();
    let store = site.planted().await;
    for text in ["a", "b", "c"] {
        store.commit(append("t", text).into()).await.unwrap();
    }
    site
}

/// Writes rubbish over the first page of a table or an index.
fn ruin(site: &Site, name: &str) {
    let sql = "SELECT rootpage FROM sqlite_schema WHERE name = ?";
    let page: usize = site.sqlite().query_row(sql, [name], |row| row.get(0)).unwrap();
    let mut bytes = fs::read(&site.path).unwrap();
    bytes[(page - 1) * 1_024..page * 1_024].fill(0xAB);
    fs::write(&site.path, bytes).unwrap();
}

#[tokio::test]
async fn repairing_a_sound_store_does_nothing() {
    let site = filled().await;
    assert_eq!(site.store().await.repair().await.unwrap(), []);
    assert_eq!(site.listing(), ["state.db", "state.db-locks"]);
}

#[tokio::test]
async fn a_ruined_or_missing_index_is_rebuilt_and_a_copy_kept() {
    let harms: [fn(&Site); 2] = [
        |site| ruin(site, "agents_by_id"),
        |site| site.sqlite().execute_batch("DROP INDEX agents_by_id").unwrap(),
    ];
    for harm in harms {
        let site = filled().await;
        harm(&site);
        let store = site.store().await;
        let read = store.agent(&"t".into()).await;
        assert!(matches!(read, Err(StoreError::Corrupt { .. })), "{read:?}");
        let found = store.check().await.unwrap();
        assert!(found[0].place.contains("state.db"), "{found:?}");

        let repairs = store.repair().await.unwrap();
        assert_eq!(store.check().await.unwrap(), []);
        assert!(store.agent(&"t".into()).await.unwrap().is_some());
        plant(&store, "t").await;
        assert_eq!(texts(&store, "t").await, ["a", "b", "c"]);
        let copy = Store::open(&repairs[0].backup).await.unwrap();
        assert_eq!(copy.check().await.unwrap().len(), found.len());
    }
}

#[tokio::test]
async fn a_ruined_table_is_reported_and_said_to_be_beyond_repair() {
    let site = filled().await;
    ruin(&site, "events");
    let store = site.store().await;
    let query = EventQuery { tree: "t".into(), range: EventRange::After(Seq::ZERO), limit: None };
    assert!(matches!(store.events(query).await, Err(StoreError::Corrupt { .. })));
    let found = store.check().await.unwrap();
    assert_ne!(found, []);

    let message = store.repair().await.unwrap_err().to_string();
    assert!(message.contains("cannot be mended") && message.contains("before-repair"), "{message}");
    assert_eq!(store.check().await.unwrap(), found);
}

#[tokio::test]
async fn rows_that_contradict_each_other_are_named() {
    for (edit, place, problem) in [
        ("DELETE FROM events WHERE idx = 2", "events, place 100000000003", "before it in its run"),
        ("UPDATE events SET payload = '{' WHERE idx = 2", "events, place 100000000002", "not JSON"),
        ("UPDATE events SET marked = 0", "events, place 100000000001", "found by its run"),
        ("DELETE FROM runs", "events, place 100000000001", "its run is missing"),
        ("UPDATE runs SET agent = 'x'", "runs, id 't'", "its agent is missing"),
        ("DELETE FROM agents", "trees, id 't'", "root agent is missing"),
        ("DELETE FROM entries_head", "entries_head", "one row"),
    ] {
        let site = filled().await;
        site.sqlite().execute_batch(edit).unwrap();
        let store = site.store().await;
        let found = store.check().await.unwrap();
        assert!(found[0].place.ends_with(place) && found[0].problem.contains(problem), "{found:?}");
        assert_eq!(found[0].tree, (place != "entries_head").then(|| "t".into()));
        assert!(matches!(store.repair().await, Err(StoreError::Corrupt { .. })));
    }
}

#[tokio::test]
async fn up_to_100_faults_of_a_kind_are_reported() {
    let site = Site::new();
    let store = site.planted().await;
    let changes = (0..101).map(|_| event("t", "a")).collect();
    store.commit(TreeCommit { changes, ..TreeCommit::new("t".into()) }.into()).await.unwrap();
    for (damaged, reported) in [(99, 99), (100, 100), (101, 100)] {
        site.sqlite().execute("UPDATE events SET payload = '{' WHERE idx <= ?", [damaged]).unwrap();
        assert_eq!(store.check().await.unwrap().len(), reported);
    }
}

#[tokio::test]
async fn what_a_tree_deleted_by_hand_left_behind_is_swept_away() {
    let site = filled().await;
    let store = site.store().await;
    plant(&store, "u").await;
    store.commit(append("u", "stays").into()).await.unwrap();
    site.sqlite().execute_batch("DELETE FROM trees WHERE id = 't'").unwrap();
    assert_eq!(store.check().await.unwrap()[0].problem, "its tree is missing");
    assert_ne!(store.repair().await.unwrap(), []);
    assert_eq!(store.check().await.unwrap(), []);
    assert_eq!(texts(&store, "u").await, ["stays"]);
}

#[tokio::test]
async fn reclaiming_shrinks_a_store_that_is_in_use_and_forgets_old_receipts() {
    let site = filled().await;
    let (store, other) = (site.store().await, site.store().await);
    plant(&store, "big").await;
    let blob = Change::PutBlob("blob".into(), vec![7; 3_000_000].into(), Expect::Absent);
    for change in [blob, Change::DeleteTree] {
        store.commit(TreeCommit::new("big".into()).with(change).into()).await.unwrap();
    }
    let age = |minutes: u64| {
        site.sqlite().execute_batch(&format!("UPDATE receipts SET at = at - {minutes} * 60000"))
    };
    // In the end, these are just over 24 hours old, and the next is just under.
    age(10).unwrap();
    let recent = append("t", "d");
    let receipt = other.commit(recent.clone().into()).await.unwrap();
    age(24 * 60 - 10).unwrap();
    assert!(store.size_bytes().await.unwrap() > 3_000_000);

    store.reclaim().await.unwrap();
    assert!(store.size_bytes().await.unwrap() < 200_000);
    let count = site.sqlite().query_row("SELECT count(*) FROM receipts", [], |row| row.get(0));
    assert_eq!(count, Ok(1));
    assert_eq!(other.commit(recent.into()).await.unwrap(), receipt);
    assert_eq!(texts(&other, "t").await, ["a", "b", "c", "d"]);
}
