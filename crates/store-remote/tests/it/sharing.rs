//! Concurrent commits share requests, but do not otherwise affect each other.

use std::sync::{
    Arc, Mutex,
    atomic::{AtomicBool, Ordering::SeqCst},
};

use abide_store_api::{Bytes, Change, Conflict, Expect, Fence, LocalAgentStore, Seq, StoreError};
use axum::{
    body::HttpBody,
    extract::Request,
    middleware::{self, Next},
};
use futures_util::future::join_all;

use crate::support::*;

/// Returns a server that has the tree "t", a client, and a record of each later request's size.
async fn metered() -> (Server, Remote, Arc<Mutex<Vec<u64>>>) {
    let sizes = Arc::new(Mutex::new(Vec::new()));
    let seen = sizes.clone();
    let meter = move |request: Request, next: Next| {
        seen.lock().unwrap().push(request.body().size_hint().lower());
        next.run(request)
    };
    let server = Server::behind(|routes| routes.layer(middleware::from_fn(meter))).await;
    let store = connect_without_retries(server.port).await;
    create_tree(&store, "t").await;
    sizes.lock().unwrap().clear();
    (server, store, sizes)
}

// The test's runtime has one thread, so all the joined commits are queued before any is sent.
#[tokio::test]
async fn commits_that_share_a_request_get_their_own_results_and_blobs() {
    let (_server, store, sizes) = metered().await;
    let with_blob = |name: &'static str| {
        note("t", name).with(Change::PutBlob(name.into(), name.into(), Expect::Absent))
    };
    let commits = [
        with_blob("first"),
        with_blob("stale").fenced(Fence(1)),
        note("missing", "lost"),
        with_blob("early").after(Seq(9)),
        with_blob("last"),
    ];
    let results = join_all(commits.map(|commit| store.commit(commit.into()))).await;
    assert_eq!(sizes.lock().unwrap().len(), 1);
    assert!(
        matches!(
            results[..],
            [
                Ok(_),
                Err(StoreError::LeaseLost(_)),
                Err(StoreError::NotFound(_)),
                Err(StoreError::Conflict(Conflict::Behind { .. })),
                Ok(_),
            ]
        ),
        "{results:?}"
    );
    for name in ["first", "last"] {
        assert_eq!(store.blob(&"t".into(), &name.into()).await.unwrap().unwrap(), name);
    }
}

#[tokio::test]
async fn many_concurrent_commits_stay_within_the_limits_of_a_request() {
    let (_server, store, sizes) = metered().await;
    for (count, text) in [(1_000, String::new()), (100, "x".repeat(60_000))] {
        let receipts = join_all((0..count).map(|_| store.commit(append("t", &text)))).await;
        assert!(receipts.iter().all(Result::is_ok), "{receipts:?}");
    }
    assert!(sizes.lock().unwrap().iter().all(|size| *size < 1 << 20), "{sizes:?}");
    assert_eq!(notes(&store, "t").await.len(), 1_100);
}

#[tokio::test]
async fn a_blob_is_sent_without_encoding_overhead() {
    let (_server, store, sizes) = metered().await;
    let data: Bytes = (0..=u8::MAX).cycle().take(1 << 20).collect();
    let commit = note("t", "").with(Change::PutBlob("b".into(), data, Expect::Any));
    store.commit(commit.into()).await.unwrap();
    assert!(matches!(sizes.lock().unwrap()[..], [size] if size < (1 << 20) + 512), "{sizes:?}");
}

#[tokio::test]
async fn slow_uploads_keep_no_small_commit_waiting() {
    let is_open = Arc::new(AtomicBool::new(false));
    let gate = is_open.clone();
    let hold_large = move |request: Request, next: Next| {
        let gate = gate.clone();
        async move {
            let is_small = request.body().size_hint().lower() < 10_000;
            until(|| is_small || gate.load(SeqCst)).await;
            next.run(request).await
        }
    };
    let server = Server::behind(|routes| routes.layer(middleware::from_fn(hold_large))).await;
    let store = connect(server.port).await;
    create_tree(&store, "t").await;
    let large = join_all((0..20).map(|_| store.commit(append("t", &"x".repeat(100_000)))));
    let small = async {
        assert_eq!(store.commit(append("t", "small")).await.unwrap().last_seq, Seq(1));
        is_open.store(true, SeqCst);
    };
    assert!(tokio::join!(biased; large, small).0.iter().all(Result::is_ok));
}

#[test]
fn a_store_outlives_the_runtime_on_which_it_connected() {
    let runtime = || tokio::runtime::Runtime::new().unwrap();
    let lasting = runtime();
    let server = lasting.block_on(Server::start());
    let store = runtime().block_on(connect(server.port));
    lasting.block_on(create_tree(&store, "t"));
}
