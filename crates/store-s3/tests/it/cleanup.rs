use std::collections::HashSet;

use abide_store_api::blob_store::BlobStore;

use crate::support::*;

#[tokio::test]
async fn reclaiming_frees_replaced_blobs_and_deleting_frees_the_rest() {
    let pair = Pair::new();
    let store = pair.store().await;
    store.commit(put("old")).await.unwrap();
    store.commit(put("newer")).await.unwrap();
    assert_eq!(pair.blobs().await.size_bytes().await.unwrap(), 8);

    pair.store().await.reclaim().await.unwrap();
    assert_eq!(pair.object_count(), 1);
    assert_eq!(read(&store).await.unwrap(), "newer");

    pair.store().await.commit(change(Change::DeleteTree)).await.unwrap();
    assert_eq!(pair.object_count(), 0);
}

#[tokio::test]
async fn a_store_never_deletes_the_objects_of_another_that_has_the_same_tree() {
    let original = Pair::new();
    let copied = Pair { records: Memory::new(), url: original.url.clone() };
    let (from, to) = (original.store().await, copied.store().await);
    from.commit(put("abc")).await.unwrap();
    assert_eq!(copy::copy_entries(&from, &to).await.unwrap().created, 0);
    let copied = copy::copy_tree(&from, &to, &tree(), |_| {}).await.unwrap();
    assert!(matches!(copied, copy::Copied::Created));

    from.commit(put("other")).await.unwrap();
    from.reclaim().await.unwrap();
    to.reclaim().await.unwrap();
    assert_eq!(read(&from).await.unwrap(), "other");
    from.commit(change(Change::DeleteTree)).await.unwrap();

    assert_eq!(read(&to).await.unwrap(), "abc");
    assert_eq!(original.object_count(), 1);
}

#[tokio::test]
async fn what_another_branch_uploaded_survives_reclaiming_and_deleting() {
    let pair = Pair::new();
    let store = pair.store().await.with_branches(true);
    // This record store no longer points to these bytes, as after a switch of branches.
    store.commit(put("abc")).await.unwrap();
    store.commit(put("this branch")).await.unwrap();

    store.reclaim().await.unwrap();
    store.commit(change(Change::DeleteTree)).await.unwrap();

    assert_eq!(pair.blobs().await.hashes(&tree()).await.unwrap(), HashSet::from([ABC.into()]));
}

#[tokio::test]
async fn an_upload_is_kept_for_as_long_as_it_is_pinned() {
    let pair = Pair::new();
    let (store, blobs) = (pair.store().await, pair.blobs().await);
    store.commit(put("other")).await.unwrap();
    let upload = blobs.upload(&tree(), [(ABC.into(), "abc".into())].into()).await.unwrap();

    store.reclaim().await.unwrap();
    assert_eq!(blobs.download(&tree(), &ABC.into()).await.unwrap().unwrap(), "abc");

    blobs.unpin(&tree(), upload).await.unwrap();
    store.reclaim().await.unwrap();
    assert_eq!(blobs.download(&tree(), &ABC.into()).await.unwrap(), None);
}

#[tokio::test]
async fn a_slow_sweep_spares_bytes_that_were_committed_again_after_it_found_them_unused() {
    let pair = Pair::new();
    let store = pair.store().await;
    store.commit(put("abc")).await.unwrap();
    store.commit(change(Change::DeleteBlob("b".into()))).await.unwrap();

    let overtaken = async { store.commit(put("abc")).await.map(|_| HashSet::new()) };
    pair.blobs().await.sweep(&tree(), Box::pin(overtaken)).await.unwrap();

    assert_eq!(read(&store).await.unwrap(), "abc");
    assert_eq!(pair.object_count(), 1);
}
