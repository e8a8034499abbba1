use std::{sync::Arc, time::Duration};

use abide_store_api::{conformance::Fixture, limits::MAX_CHANGES};

use crate::support::*;

#[derive(Default)]
struct Pair {
    records: Memory,
    blobs: Memory,
}

fn compose<R: LocalAgentStore, B: LocalAgentStore>(
    records: R,
    blobs: B,
) -> ComposedLocalAgentStore<R, B> {
    ComposedLocalAgentStore::new(Arc::new(records), Arc::new(blobs))
}

impl Fixture for Pair {
    type Store = ComposedLocalAgentStore<Memory, Memory>;

    async fn open(&self) -> Self::Store {
        compose(self.records.reopen(), self.blobs.reopen())
    }
}

abide_store_api::conformance!(Pair::default());

impl Pair {
    async fn with_tree() -> Self {
        Self { records: with_tree().await, blobs: Memory::new() }
    }

    async fn read(&self, id: &str) -> Result<Option<Bytes>> {
        self.open().await.blob(&tree(), &id.into()).await
    }

    async fn blob_tree(&self) -> Option<TreeId> {
        self.blobs.trees(TreeQuery::default()).await.unwrap().items.pop().map(|tree| tree.id)
    }

    async fn stored_blobs(&self) -> Vec<BlobInfo> {
        let Some(tree) = self.blob_tree().await else { return vec![] };
        self.blobs.blobs(BlobQuery { tree, after: None, limit: None }).await.unwrap().items
    }

    async fn tamper(&self, change: Change) {
        let commit = TreeCommit::new(self.blob_tree().await.unwrap()).with(change);
        self.blobs.commit(commit.into()).await.unwrap();
    }
}

const ABC_POINTER: &str =
    "abide-blob 1 sha256:ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad 3\n";

#[tokio::test]
async fn the_record_store_holds_a_pointer_and_equal_bytes_are_kept_once() {
    let pair = Pair::with_tree().await;
    write(&pair.open().await, [blob("one", "abc"), blob("two", "abc")]).await;
    assert_eq!(pair.records.blob(&tree(), &"one".into()).await.unwrap().unwrap(), ABC_POINTER);
    assert_eq!(pair.stored_blobs().await.len(), 1);
}

#[tokio::test]
async fn only_a_whole_pointer_is_recognised() {
    for pointer in [ABC_POINTER, &ABC_POINTER.replace('\n', "\r\n"), "abide-blob 2 other"] {
        assert!(is_blob_pointer(pointer.as_bytes()), "{pointer:?}");
    }
    for other in ["", "abide-blob ", "abide-blob 1 sha256:ba78 3", &format!("{ABC_POINTER}more")] {
        assert!(!is_blob_pointer(other.as_bytes()), "{other:?}");
    }
}

#[tokio::test]
async fn a_newer_pointer_is_refused_and_nothing_is_swept() {
    let pair = Pair::with_tree().await;
    write(&pair.open().await, [blob("b", "abc")]).await;
    write(&pair.records, [blob("b", "abide-blob 2 other")]).await;
    assert!(matches!(pair.read("b").await, Err(StoreError::NewerFormat { found: 2, .. })));
    pair.open().await.reclaim().await.unwrap_err();
    assert_eq!(pair.stored_blobs().await.len(), 1);
}

#[tokio::test]
async fn blobs_from_before_composing_still_read() {
    let pair = Pair::with_tree().await;
    write(&pair.records, [blob("large", vec![1; 999]), blob("small", "abc")]).await;
    let store = pair.open().await;
    store.reclaim().await.unwrap();
    assert_eq!(contents(&store).await, contents(&pair.records).await);
    let query = BlobQuery { tree: tree(), after: None, limit: None };
    assert_eq!(store.blobs(query.clone()).await.unwrap(), pair.records.blobs(query).await.unwrap());
}

#[tokio::test]
async fn missing_and_altered_bytes_are_reported_by_reads_and_by_check() {
    let pair = Pair::with_tree().await;
    let store = pair.open().await;
    write(&store, [blob("b", "abc")]).await;
    assert_eq!(store.check().await.unwrap(), []);
    let hash = pair.stored_blobs().await.remove(0).id;

    for (change, problem) in [
        (PutBlob(hash.clone(), "abd".into(), Any), "do not match their hash"),
        (DeleteBlob(hash), "the blob store is the wrong one, or is incomplete"),
    ] {
        pair.tamper(change).await;
        let error = pair.read("b").await.unwrap_err().to_string();
        assert!(
            error.starts_with(r#"blob "b" of tree "t": "#) && error.contains(problem),
            "{error}"
        );
        let [damage] = &store.check().await.unwrap()[..] else { panic!("expected one problem") };
        assert!(damage.tree == Some(tree()) && damage.problem.contains(problem), "{damage:?}");
    }
}

#[tokio::test]
async fn an_owner_cannot_commit_once_its_bytes_are_lost() {
    for is_in_use in [true, false] {
        let pair = Pair::with_tree().await;
        let store = pair.open().await;
        let claim = Claim::new(ClaimTarget::Tree(tree()), "the test", Duration::from_secs(60));
        let claimed = store.claim(claim).await.unwrap();
        let Claimed::Granted(lease) = claimed else { panic!("{claimed:?}") };
        let owners = async |change| store.commit(commit([change]).fenced(lease.fence).into()).await;
        owners(blob("b", "abc")).await.unwrap();
        if !is_in_use {
            write(&store, [DeleteBlob("b".into())]).await;
        }
        pair.tamper(DeleteTree).await;

        for change in [event("r", "key"), blob("c", "def")] {
            let result = owners(change).await;
            let is_refused = matches!(result, Err(StoreError::Unavailable { .. }));
            assert!(if is_in_use { is_refused } else { result.is_ok() }, "{result:?}");
        }
    }
}

#[tokio::test]
async fn reclaim_frees_what_nothing_points_to() {
    let pair = Pair::with_tree().await;
    let store = pair.open().await;
    write(&store, [blob("a", "old"), blob("b", "deleted"), blob("c", "twin"), blob("d", "twin")])
        .await;
    write(&store, [blob("a", "new"), DeleteBlob("b".into()), DeleteBlob("c".into())]).await;
    store.commit(commit([blob("e", "refused")]).after(Seq(9)).into()).await.unwrap_err();
    let (before, size_bytes) = (contents(&store).await, store.size_bytes().await.unwrap());

    store.reclaim().await.unwrap();
    assert_eq!(pair.stored_blobs().await.len(), 2);
    assert_eq!(contents(&store).await, before);
    assert!(store.size_bytes().await.unwrap() < size_bytes);
}

#[tokio::test]
async fn reclaim_keeps_the_trees_of_other_record_stores() {
    let pair = Pair::with_tree().await;
    write(&pair.open().await, [blob("b", "abc")]).await;
    compose(Memory::new(), pair.blobs.reopen()).reclaim().await.unwrap();
    assert_eq!(pair.read("b").await.unwrap().unwrap(), "abc");
}

#[tokio::test]
async fn a_sweep_keeps_the_bytes_of_a_commit_in_flight() {
    for deletes_tree in [false, true] {
        let pair = Pair::with_tree().await;
        let other = pair.open().await;
        let sweep = async move {
            if deletes_tree {
                write(&other, [DeleteTree]).await;
            }
            other.reclaim().await.unwrap();
        };
        let store = compose(Hooked::doing_at(&pair.records, 0, sweep), pair.blobs.reopen());
        write(&store, [PutAgent(agent("t", 1), Any), blob("b", "abc")]).await;
        assert_eq!(pair.read("b").await.unwrap().unwrap(), "abc");
    }
}

#[tokio::test]
async fn a_sweep_stops_if_a_concurrent_commit_overtakes_it() {
    for recreates_blob_tree in [false, true] {
        let pair = Pair::with_tree().await;
        let other = pair.open().await;
        write(&other, [blob("b", "abc")]).await;
        write(&other, [DeleteBlob("b".into())]).await;
        let overtake = async move {
            if recreates_blob_tree {
                other.reclaim().await.unwrap();
            }
            write(&other, [blob("b", "abc")]).await;
        };
        let sweeper = compose(pair.records.reopen(), Hooked::doing_at(&pair.blobs, 0, overtake));
        sweeper.reclaim().await.unwrap();
        assert_eq!(pair.read("b").await.unwrap().unwrap(), "abc");
    }
}

#[tokio::test]
async fn bytes_of_an_unanswered_commit_are_kept_until_their_pin_expires() {
    let pair = Pair::with_tree().await;
    let interrupted = compose(Hooked::failing_at(&pair.records, 0), pair.blobs.reopen());
    interrupted.commit(commit([blob("b", "abc")]).into()).await.unwrap_err();
    interrupted.reclaim().await.unwrap();
    assert_eq!(pair.stored_blobs().await.len(), 1);

    let pin = pair.blobs.runs(RunQuery::default()).await.unwrap().items.remove(0).record;
    pair.tamper(PutRun(RunRecord { turn: 0, ..pin }, Any)).await;
    interrupted.reclaim().await.unwrap();
    assert_eq!(pair.blob_tree().await, None);
}

#[tokio::test]
async fn a_failure_of_either_store_leaves_all_or_nothing_and_a_retry_finishes() {
    for (in_records, in_blobs) in [(0, 9), (1, 9), (9, 0), (9, 1), (9, 2), (9, 3)] {
        let pair = Pair::with_tree().await;
        let records = Hooked::failing_at(&pair.records, in_records);
        let store = compose(records, Hooked::failing_at(&pair.blobs, in_blobs));
        let commit = Commit::from(commit([blob("b", "abc"), event("r", "key")]));
        let outcome = store.commit(commit.clone()).await;
        let Contents { events, blobs, .. } = contents(&store).await;
        assert_eq!(events.len(), blobs.len());
        assert!(outcome.is_err() || events.len() == 1);

        assert_eq!(store.commit(commit).await.unwrap().last_seq, Seq(1));
        assert_eq!(pair.read("b").await.unwrap().unwrap(), "abc");
    }
}

#[tokio::test]
async fn deleting_a_tree_deletes_its_bytes_even_after_a_failure() {
    let pair = Pair::with_tree().await;
    write(&pair.open().await, [blob("b", "abc")]).await;
    let store = compose(pair.records.reopen(), Hooked::failing_at(&pair.blobs, 0));
    let delete = Commit::from(commit([DeleteTree]));
    assert!(matches!(store.commit(delete.clone()).await, Err(StoreError::Unavailable { .. })));
    store.commit(delete).await.unwrap();
    assert_eq!(pair.blob_tree().await, None);
}

#[tokio::test]
async fn a_commit_may_be_all_blobs() {
    let store = Pair::with_tree().await.open().await;
    let blobs = (0..MAX_CHANGES).map(|n| blob(&n.to_string(), n.to_string()));
    write(&store, blobs.collect::<Vec<_>>()).await;
    assert_eq!(contents(&store).await.blobs.len(), MAX_CHANGES);
}
