//! The layout of the `events` table: its cost in space and pages, and its edge cases.

use abide_store_api::{
    Change, EventRange, LocalAgentStore, Maintenance, Seq, StoreError, TreeCommit, limits::MAX_SKIP,
};

use crate::support::{StoreFixture, append, create_tree, event, events, own, put_run, texts};

#[tokio::test]
async fn a_thousand_turns_take_little_more_room_than_their_payloads() {
    let fixture = StoreFixture::new();
    let store = fixture.with_tree().await;
    // Add a second tree so that the first grows in the middle of the table, as most trees do.
    create_tree(&store, "u").await;
    store.commit(append("u", "neighbour").into()).await.unwrap();
    let fence = own(&store, "t").await.fence;
    for seq in 0..2_000 {
        let text = "x".repeat(if seq % 2 == 0 { 300 } else { 1_100 });
        store.commit(append("t", &text).fenced(fence).after(Seq(seq)).into()).await.unwrap();
    }
    drop(store);
    let size_bytes = fixture.path.metadata().unwrap().len();
    assert!(size_bytes < 2_200_000, "{size_bytes}");
}

#[tokio::test]
async fn an_owners_small_append_changes_one_page() {
    let fixture = StoreFixture::new();
    let store = fixture.with_tree().await;
    let fence = own(&store, "t").await.fence;
    store.commit(append("t", "first").into()).await.unwrap();
    let other = fixture.sqlite();
    other.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)").unwrap();
    for seq in 1..=12 {
        store.commit(append("t", "next").fenced(fence).after(Seq(seq)).into()).await.unwrap();
    }
    let pages: u64 = other.query_row("PRAGMA wal_checkpoint", [], |row| row.get(1)).unwrap();
    assert_eq!(pages, 12);
}

#[tokio::test]
async fn a_runs_events_are_found_however_they_are_interleaved() {
    let fixture = StoreFixture::new();
    let store = fixture.with_tree().await;
    store.commit(TreeCommit::new("t".into()).with(put_run("t", "b")).into()).await.unwrap();
    for (turn, length) in [1, 1, 62, 1, 1, 63, 64, 65, 130, 2, 1, 200, 3].into_iter().enumerate() {
        let changes = vec![event(["t", "b", "t"][turn % 3], ""); length];
        let skip = u64::from(turn % 4 == 3);
        store.commit(TreeCommit { skip, changes, ..append("t", "") }.into()).await.unwrap();
    }
    let all = events(&store, "t", EventRange::After(Seq::ZERO)).await;
    let of = |run: &str| Vec::from_iter(all.iter().filter(|it| it.run.as_str() == run).cloned());
    for run in ["t", "b"] {
        let expected = of(run);
        assert!(expected.iter().map(|event| event.index).eq(1..=expected.len() as u64));
        for after in [0, 1, 63, 64, 65, expected.len()] {
            let found = events(&store, "t", EventRange::Run(run.into(), after as u64)).await;
            assert_eq!(found, expected[after..]);
        }
        assert_eq!(events(&store, "t", EventRange::Run(run.into(), u64::MAX)).await, []);
    }
    assert_eq!(store.check().await.unwrap(), []);

    let delete = TreeCommit::new("t".into()).with(Change::DeleteEvents("t".into()));
    store.commit(delete.into()).await.unwrap();
    assert_eq!(events(&store, "t", EventRange::After(Seq::ZERO)).await, of("b"));
}

#[tokio::test]
async fn an_owners_append_is_remembered_after_its_event_is_deleted() {
    let fixture = StoreFixture::new();
    let store = fixture.with_tree().await;
    let commit = append("t", "once").fenced(own(&store, "t").await.fence).after(Seq::ZERO);
    let receipt = store.commit(commit.clone().into()).await.unwrap();
    let delete = TreeCommit::new("t".into()).with(Change::DeleteEvents("t".into()));
    store.commit(delete.into()).await.unwrap();
    assert_eq!(store.commit(commit.into()).await.unwrap(), receipt);
}

#[tokio::test]
async fn a_tree_never_overflows_into_the_key_range_of_the_next() {
    let fixture = StoreFixture::new();
    let store = fixture.with_tree().await;
    create_tree(&store, "u").await;
    store.commit(append("u", "mine").into()).await.unwrap();
    let leap = || store.commit(TreeCommit { skip: MAX_SKIP, ..append("t", "far") }.into());
    for _ in 0..23 {
        leap().await.unwrap();
    }
    assert!(matches!(leap().await, Err(StoreError::TooLarge { limit: 99_999_999_999, .. })));
    assert_eq!(texts(&store, "u").await, ["mine"]);
    assert_eq!(events(&store, "t", EventRange::After(Seq(u64::MAX))).await, []);
}

#[tokio::test]
async fn the_queries_in_the_manual_find_rows() {
    let fixture = StoreFixture::new();
    fixture.with_tree().await.commit(append("t", "hello").into()).await.unwrap();
    let manual = include_str!("../../../../docs/reference/sqlite.md");
    let (_, queries) = manual.split_once("```sql\n").unwrap();
    let (queries, _) = queries.split_once(";\n```").unwrap();
    for query in queries.replace("TREE_ID", "t").split(';') {
        assert!(fixture.sqlite().prepare(query).unwrap().exists([]).unwrap(), "{query}");
    }
}
