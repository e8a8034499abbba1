//! Large transfers over a link that is slow, or that stalls part-way.

use std::sync::Arc;

use tokio::task::{JoinSet, block_in_place};

use crate::support::*;

const MIB: usize = 1 << 20;

async fn behind_proxy(parameters: &str) -> (Arc<Store>, Proxy) {
    let proxy = Proxy::new(Cluster::shared().port());
    (Arc::new(open(&(url(proxy.port(), &fresh_name()) + parameters)).await), proxy)
}

fn blob(lease: &Lease, size_bytes: usize) -> (Commit, BlobId, Bytes) {
    let data: Bytes = (0..size_bytes).map(|n| (n % 251) as u8).collect();
    let id = BlobId::from("large");
    let put = Change::PutBlob(id.clone(), data.clone(), Expect::Any);
    (append(lease, 0, "saved").with(put).into(), id, data)
}

#[tokio::test(flavor = "multi_thread")]
async fn a_commit_that_keeps_moving_is_sent_once_however_long_it_takes() {
    let (store, proxy) = behind_proxy("&timeout=1").await;
    let lease = own(&store, "t").await;
    // The upload takes 14 s, and the connection may be silent for 11 s.
    proxy.throttle(600_000);
    with_timeout(store.commit(blob(&lease, 8 * MIB).0)).await.unwrap();
    assert!(proxy.request_bytes() < 9 * MIB);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_read_that_keeps_moving_finishes_however_long_it_takes() {
    let (store, proxy) = behind_proxy("&timeout=2").await;
    let lease = own(&store, "t").await;
    let (commit, id, data) = blob(&lease, 2 * MIB);
    store.commit(commit).await.unwrap();
    proxy.throttle(400_000);
    assert!(with_timeout(store.blob(&lease.tree, &id)).await.unwrap() == Some(data));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_commit_that_stalls_part_way_is_sent_again_on_a_new_connection() {
    let (store, proxy) = behind_proxy("&timeout=2").await;
    let lease = own(&store, "t").await;
    proxy.throttle(2 * MIB);
    let stall = async {
        let before = proxy.request_bytes();
        while proxy.request_bytes() < before + 10_000 {
            tokio::task::yield_now().await;
        }
        proxy.silence();
    };
    // The stall is noticed only after more than `timeout` seconds, and is still retried.
    let (committed, ()) = tokio::join!(with_timeout(store.commit(blob(&lease, 2 * MIB).0)), stall);
    committed.unwrap();
    assert!(proxy.request_bytes() > 4 * MIB);
    assert_eq!(texts(&store, "t").await, ["saved"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn large_commits_leave_a_connection_for_renewing_leases() {
    let (store, proxy) = behind_proxy("&pool_size=2").await;
    let leases = [own(&store, "a").await, own(&store, "b").await, own(&store, "c").await];
    // At this rate no commit finishes during the test.
    proxy.throttle(5_000);
    let before = proxy.request_bytes();
    let mut commits = JoinSet::new();
    for commit in leases.each_ref().map(|lease| blob(lease, 2 * MIB).0) {
        let store = store.clone();
        commits.spawn(async move { store.commit(commit).await });
    }
    block_in_place(|| wait_until("an upload starts", || proxy.request_bytes() > before + 10_000));
    for lease in &leases {
        with_timeout(store.renew(lease)).await.unwrap();
    }
    assert!(commits.try_join_next().is_none());
}
