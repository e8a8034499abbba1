use std::{sync::Arc, time::Duration};

use abide_store_api::{copy::*, limits::*};

use crate::support::*;

async fn copy(from: &dyn LocalAgentStore, to: &dyn LocalAgentStore) -> Copied {
    copy_tree(from, to, &tree(), |_| {}).await.unwrap()
}

async fn assert_same(from: &dyn LocalAgentStore, to: &dyn LocalAgentStore) {
    assert!(contents(from).await == contents(to).await, "the copy differs from its source");
}

/// Returns a store whose tree can be copied in one commit.
async fn small() -> Memory {
    let store = with_tree().await;
    let schedule = [SetQueue(Some("project".into())), SetDue(Some(Timestamp(5)))];
    write(&store, [PutAgent(agent("sub", 1), Absent), event("r", "first"), blob("m", "abc")]).await;
    write(&store, schedule).await;
    store
}

/// Adds data that takes many commits to copy: large blobs, many events, and gaps in the sequence
/// numbers, some of them too long for one skip.
async fn grow(store: &Memory) {
    write(store, [PutAgent(agent("t", 2), Any), PutAgent(agent("sub", 2), Any)]).await;
    write(store, [blob("a", vec![1; 3 << 20]), blob("z", vec![2; 3 << 20])]).await;
    write(store, [run("r", "done"), run("gone", ""), event("gone", "1")]).await;
    write(store, (0..1_100).map(|n| event("r", &n.to_string())).collect::<Vec<_>>()).await;
    for changes in [vec![], vec![event("r", "last"), event("gone", "2")]] {
        store.commit(TreeCommit { skip: MAX_SKIP, ..commit(changes) }.into()).await.unwrap();
    }
    write(store, [DeleteRun("gone".into(), Any), SetDue(Some(Timestamp(6)))]).await;
}

async fn large() -> Memory {
    let store = small().await;
    grow(&store).await;
    store
}

/// Returns a copy of `from` that was interrupted after its blobs and some of its events.
async fn partial(from: &Memory) -> Memory {
    let to = Memory::new();
    copy_tree(from, &Hooked::failing_at(&to, 8), &tree(), |_| {}).await.unwrap_err();
    assert!(!contents(&to).await.events.is_empty());
    to
}

#[tokio::test]
async fn a_copy_loses_nothing_and_a_repeat_writes_nothing() {
    let (from, to) = (large().await, Memory::new());
    let mut reports = Vec::new();
    let copied = copy_tree(&from, &to, &tree(), |progress| reports.push(progress)).await.unwrap();
    assert_eq!(copied, Copied::Created);
    assert_same(&from, &to).await;
    let total = reports.last().unwrap();
    assert_eq!((total.events, total.blobs), (1_102, 3));
    assert_eq!(total.bytes, from.size_bytes().await.unwrap());
    assert!(reports.windows(2).all(|pair| pair[1].bytes - pair[0].bytes <= 4 << 20));

    assert_eq!(copy(&from, &Hooked::failing_at(&to, 0)).await, Copied::Unchanged);
    assert_eq!(copy(&from, &from).await, Copied::Unchanged);
}

#[tokio::test]
async fn a_small_copy_is_one_commit_and_can_run_as_a_task() {
    let (from, to) = (small().await, Memory::new());
    let copying = tokio::spawn(async move { (copy(&from, &to).await, to) });
    let (copied, to) = copying.await.unwrap();
    assert_eq!(copied, Copied::Created);
    assert_eq!(to.tree(&tree()).await.unwrap().unwrap().revision, Revision(1));
}

#[tokio::test]
async fn a_payload_at_the_limit_is_copied() {
    let (from, to) = (small().await, Memory::new());
    let payload = Json::parse(format!("\"{}\"", "x".repeat(MAX_COMMIT_JSON_BYTES - 2))).unwrap();
    write(&from, [Append(NewEvent::new("r".into(), "large", payload))]).await;
    assert_eq!(copy(&from, &to).await, Copied::Created);
    assert_same(&from, &to).await;
}

#[tokio::test]
async fn a_copy_interrupted_at_any_commit_never_looks_usable_and_a_repeat_finishes_it() {
    let from = large().await;
    let whole = contents(&from).await;
    for updates in [false, true] {
        for moment in 0.. {
            let to = if updates { small().await } else { Memory::new() };
            let before = contents(&to).await;
            if copy_tree(&from, &Hooked::failing_at(&to, moment), &tree(), |_| {}).await.is_ok() {
                assert!(moment > 10, "the copy took too few commits to test this");
                break;
            }
            let left = contents(&to).await;
            if left != before && left != whole {
                assert_eq!(to.agent(&"t".into()).await.unwrap().unwrap().record.status, COPYING);
                assert!(matches!(left.head, Some((_, None, None))));
            }
            let _ = copy(&from, &to).await;
            assert_same(&from, &to).await;
        }
    }
}

#[tokio::test]
async fn an_earlier_state_is_brought_up_to_date() {
    for later in [
        vec![event("r", "later"), run("r", "done"), SetDue(None)],
        vec![PutAgent(agent("t", 2), Any), run("r", "done"), SetQueue(None)],
        vec![PutAgent(agent("new", 0), Any)],
        vec![run("new", "")],
        vec![blob("a", "new")],
    ] {
        let (from, to) = (small().await, small().await);
        write(&from, later).await;
        assert_eq!(copy(&from, &to).await, Copied::Updated);
        assert_same(&from, &to).await;
    }
}

#[tokio::test]
async fn a_tree_that_differs_is_not_changed_and_the_difference_is_reported() {
    use Difference::*;
    let later = || vec![event("r", "later")];
    let archived = AgentRecord { status: "archived".into(), ..agent("t", 1) };
    for (ours, theirs, expected) in [
        (later(), event("r", "other"), Event(Seq(2))),
        (vec![], event("r", "other"), Ahead(Seq(1))),
        (later(), DeleteEvents("r".into()), DeletedEvent(Seq(1))),
        (vec![DeleteEvents("r".into())], run("r", "running"), DeletedEvent(Seq(1))),
        (later(), PutAgent(agent("new", 0), Any), Extra(Subject::Agent("new".into()))),
        (later(), PutAgent(agent("sub", 2), Any), Record(Subject::Agent("sub".into()))),
        (vec![], PutAgent(archived, Any), Record(Subject::Agent("t".into()))),
        (later(), run("new", ""), Extra(Subject::Run("new".into()))),
        (vec![], run("r", "done"), Record(Subject::Run("r".into()))),
        (later(), blob("new", ""), Extra(Subject::Blob("new".into()))),
        (later(), blob("m", "abd"), Record(Subject::Blob("m".into()))),
        (vec![], SetDue(None), Schedule),
    ] {
        let (from, to) = (small().await, small().await);
        write(&from, ours).await;
        write(&to, [theirs]).await;
        assert_eq!(copy(&from, &Hooked::failing_at(&to, 0)).await, Copied::Differs(expected));
    }
}

#[tokio::test]
async fn an_id_that_another_tree_uses_is_a_difference() {
    for id in ["t", "sub"] {
        let to = Memory::new();
        let root = AgentRecord { parent: None, ..agent("u", 1) };
        let clashing = AgentRecord { parent: Some("u".into()), ..agent(id, 1) };
        let other = commit([PutAgent(root, Any), PutAgent(clashing, Any)]);
        to.commit(TreeCommit { tree: "u".into(), ..other }.into()).await.unwrap();
        let expected = Copied::Differs(Difference::Record(Subject::Agent(id.into())));
        assert_eq!(copy(&small().await, &to).await, expected);
    }
}

#[tokio::test]
async fn a_source_that_changes_during_the_copy_is_copied_completely() {
    let changes = [
        vec![run("new", ""), event("new", "1"), blob("0", "new"), PutAgent(agent("sub", 3), Any)],
        vec![DeleteEvents("r".into()), DeleteBlob("a".into()), DeleteAgent("sub".into(), Any)],
        vec![blob("a", "replaced"), PutAgent(agent("sub", 0), Any)],
    ];
    for (moment, change) in (0..10).flat_map(|moment| changes.clone().map(|it| (moment, it))) {
        let (from, to) = (large().await, Memory::new());
        let writer = from.reopen();
        let hooked = Hooked::doing_at(&to, moment, async move { write(&writer, change).await });
        assert_eq!(copy(&from, &hooked).await, Copied::Created);
        assert_same(&from, &to).await;
    }
}

#[tokio::test]
async fn a_source_that_keeps_changing_is_in_use() {
    let (from, to) = (Arc::new(large().await), Memory::new());
    let writer = Arc::clone(&from);
    let hooked = Hooked::new(&to, move |_| {
        let writer = Arc::clone(&writer);
        async move { writer.commit(commit([]).into()).await.map(drop) }
    });
    let copied = copy(&*from, &hooked).await;
    assert!(matches!(copied, Copied::InUse { side: Side::Source, holder: None, .. }), "{copied:?}");
}

#[tokio::test]
async fn a_destination_with_an_owner_is_in_use() {
    let (from, to) = (large().await, small().await);
    to.claim(Claim::new(ClaimTarget::Tree(tree()), "worker", Duration::MAX)).await.unwrap();
    let holder = Some(Holder { name: "worker".into(), expires_at: None });
    let copied = copy(&from, &Hooked::failing_at(&to, 0)).await;
    let Copied::InUse { side, holder: found, .. } = copied else { panic!("{copied:?}") };
    assert_eq!((side, found), (Side::Destination, holder));
}

#[tokio::test]
async fn an_event_that_reaches_the_destination_during_the_copy_is_kept() {
    let (from, to) = (small().await, small().await);
    write(&from, [event("r", "ours")]).await;
    let outsider = to.reopen();
    let intrude = async move { write(&outsider, [event("r", "theirs")]).await };
    let copied = copy(&from, &Hooked::doing_at(&to, 0, intrude)).await;
    assert_eq!(copied, Copied::Differs(Difference::Event(Seq(2))));
}

#[tokio::test]
async fn a_partial_copy_cannot_be_a_source_or_be_finished_from_another_history() {
    let half = partial(&large().await).await;
    let error = copy_tree(&half, &Memory::new(), &tree(), |_| {}).await.unwrap_err();
    assert!(error.to_string().contains("unfinished copy"), "{error}");

    let other = with_tree().await;
    write(&other, [event("r", "other")]).await;
    assert_eq!(copy(&other, &half).await, Copied::Differs(Difference::Event(Seq(1))));
}

#[tokio::test]
async fn a_missing_tree_is_not_found() {
    let copied = copy_tree(&Memory::new(), &small().await, &tree(), |_| {}).await;
    assert!(matches!(copied, Err(StoreError::NotFound(Subject::Tree(_)))));
}

#[tokio::test]
async fn entries_are_added_and_never_overwritten_wherever_the_copy_is_interrupted() {
    let entry = |key: u32, value: u32| EntryChange {
        namespace: "space".into(),
        key: key.to_string(),
        value: Some(Json::encode(&value).unwrap()),
        expect: Any,
    };
    let from = Memory::new();
    from.commit(EntryCommit::new((0..1_500).map(|n| entry(n, n))).into()).await.unwrap();
    for (moment, created) in [(0, 1_498), (1, 498), (2, 498), (3, 0)] {
        let to = Memory::new();
        to.commit(EntryCommit::new([entry(1, 1), entry(2, 99)]).into()).await.unwrap();
        copy_entries(&from, &Hooked::failing_at(&to, moment)).await.unwrap_err();
        let differing = vec![Subject::Entry("space".into(), "2".into())];
        let copied: CopiedEntries = copy_entries(&from, &to).await.unwrap();
        assert_eq!((copied.created, copied.unchanged), (created, 1_499 - created));
        assert_eq!(copied.differing, differing);
        assert_eq!(copy_entries(&from, &to).await.unwrap().unchanged, 1_499);
    }
}
