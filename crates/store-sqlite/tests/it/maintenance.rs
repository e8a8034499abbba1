use std::fs;

use abide_store_api::{
    Change, EventQuery, EventRange, Expect, LocalAgentStore, Maintenance, Seq, StoreError,
    StoreExt, TreeCommit,
};

use crate::support::{Store, StoreFixture, append, create_tree, event, texts};

/// Creates and closes a store whose tree "t" has three events.
async fn filled() -> StoreFixture {
    let fixture = StoreFixture::new();
    let store = fixture.with_tree().await;
    for text in ["a", "b", "c"] {
        store.commit(append("t", text).into()).await.unwrap();
    }
    fixture
}

/// Overwrites the first page of a table or an index with garbage.
fn corrupt_page(fixture: &StoreFixture, name: &str) {
    let sql = "SELECT rootpage FROM sqlite_schema WHERE name = ?";
    let page: usize = fixture.sqlite().query_row(sql, [name], |row| row.get(0)).unwrap();
    let mut bytes = fs::read(&fixture.path).unwrap();
    bytes[(page - 1) * 1_024..page * 1_024].fill(0xAB);
    fs::write(&fixture.path, bytes).unwrap();
}

#[tokio::test]
async fn repairing_an_undamaged_store_does_nothing() {
    let fixture = filled().await;
    assert_eq!(fixture.store().await.repair().await.unwrap(), []);
    assert_eq!(fixture.listing(), ["state.db", "state.db-locks"]);
}

#[tokio::test]
async fn a_corrupt_or_missing_index_is_rebuilt_and_a_backup_is_saved() {
    let corruptions: [fn(&StoreFixture); 2] = [
        |fixture| corrupt_page(fixture, "agents_by_id"),
        |fixture| fixture.sqlite().execute_batch("DROP INDEX agents_by_id").unwrap(),
    ];
    for corrupt in corruptions {
        let fixture = filled().await;
        corrupt(&fixture);
        let store = fixture.store().await;
        let read = store.agent(&"t".into()).await;
        assert!(matches!(read, Err(StoreError::Corrupt { .. })), "{read:?}");
        let found = store.check().await.unwrap();
        assert!(found[0].place.contains("state.db"), "{found:?}");

        let repairs = store.repair().await.unwrap();
        assert_eq!(store.check().await.unwrap(), []);
        assert!(store.agent(&"t".into()).await.unwrap().is_some());
        create_tree(&store, "t").await;
        assert_eq!(texts(&store, "t").await, ["a", "b", "c"]);
        let copy = Store::open(&repairs[0].backup).await.unwrap();
        assert_eq!(copy.check().await.unwrap().len(), found.len());
    }
}

#[tokio::test]
async fn a_corrupt_table_is_reported_as_beyond_repair() {
    let fixture = filled().await;
    corrupt_page(&fixture, "events");
    let store = fixture.store().await;
    let query = EventQuery { tree: "t".into(), range: EventRange::After(Seq::ZERO), limit: None };
    assert!(matches!(store.events(query).await, Err(StoreError::Corrupt { .. })));
    let found = store.check().await.unwrap();
    assert_ne!(found, []);

    let message = store.repair().await.unwrap_err().to_string();
    assert!(
        message.contains("cannot be repaired") && message.contains("before-repair"),
        "{message}"
    );
    assert_eq!(store.check().await.unwrap(), found);
}

#[tokio::test]
async fn inconsistent_rows_are_reported() {
    for (edit, place, problem) in [
        ("DELETE FROM events WHERE idx = 2", "events, place 100000000003", "before it in its run"),
        ("UPDATE events SET payload = '{' WHERE idx = 2", "events, place 100000000002", "not JSON"),
        ("UPDATE events SET marked = 0", "events, place 100000000001", "found by its run"),
        ("DELETE FROM runs", "events, place 100000000001", "its run is missing"),
        ("UPDATE runs SET agent = 'x'", "runs, id 't'", "its agent is missing"),
        ("DELETE FROM agents", "trees, id 't'", "root agent is missing"),
        ("DELETE FROM entries_head", "entries_head", "one row"),
    ] {
        let fixture = filled().await;
        fixture.sqlite().execute_batch(edit).unwrap();
        let store = fixture.store().await;
        let found = store.check().await.unwrap();
        assert!(found[0].place.ends_with(place) && found[0].problem.contains(problem), "{found:?}");
        assert_eq!(found[0].tree, (place != "entries_head").then(|| "t".into()));
        assert!(matches!(store.repair().await, Err(StoreError::Corrupt { .. })));
    }
}

#[tokio::test]
async fn up_to_100_problems_of_a_kind_are_reported() {
    let fixture = StoreFixture::new();
    let store = fixture.with_tree().await;
    let changes = (0..101).map(|_| event("t", "a")).collect();
    store.commit(TreeCommit { changes, ..TreeCommit::new("t".into()) }.into()).await.unwrap();
    for (damaged, reported) in [(99, 99), (100, 100), (101, 100)] {
        fixture
            .sqlite()
            .execute("UPDATE events SET payload = '{' WHERE idx <= ?", [damaged])
            .unwrap();
        assert_eq!(store.check().await.unwrap().len(), reported);
    }
}

#[tokio::test]
async fn repair_deletes_the_orphans_of_a_tree_deleted_by_hand() {
    let fixture = filled().await;
    let store = fixture.store().await;
    create_tree(&store, "u").await;
    store.commit(append("u", "stays").into()).await.unwrap();
    fixture.sqlite().execute_batch("DELETE FROM trees WHERE id = 't'").unwrap();
    assert_eq!(store.check().await.unwrap()[0].problem, "its tree is missing");
    assert_ne!(store.repair().await.unwrap(), []);
    assert_eq!(store.check().await.unwrap(), []);
    assert_eq!(texts(&store, "u").await, ["stays"]);
}

#[tokio::test]
async fn reclaiming_shrinks_a_store_that_is_in_use_and_forgets_old_receipts() {
    let fixture = filled().await;
    let (store, other) = (fixture.store().await, fixture.store().await);
    create_tree(&store, "big").await;
    let blob = Change::PutBlob("blob".into(), vec![7; 3_000_000].into(), Expect::Absent);
    for change in [blob, Change::DeleteTree] {
        store.commit(TreeCommit::new("big".into()).with(change).into()).await.unwrap();
    }
    let age = |minutes: u64| {
        fixture.sqlite().execute_batch(&format!("UPDATE receipts SET at = at - {minutes} * 60000"))
    };
    // After both calls of `age`, the existing receipts are just over 24 hours old, and the receipt
    // of `recent` is just under.
    age(10).unwrap();
    let recent = append("t", "d");
    let receipt = other.commit(recent.clone().into()).await.unwrap();
    age(24 * 60 - 10).unwrap();
    assert!(store.size_bytes().await.unwrap() > 3_000_000);

    store.reclaim().await.unwrap();
    assert!(store.size_bytes().await.unwrap() < 200_000);
    let count = fixture.sqlite().query_row("SELECT count(*) FROM receipts", [], |row| row.get(0));
    assert_eq!(count, Ok(1));
    assert_eq!(other.commit(recent.into()).await.unwrap(), receipt);
    assert_eq!(texts(&other, "t").await, ["a", "b", "c", "d"]);
}
