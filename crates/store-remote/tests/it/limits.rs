//! The routes' limits that are too large or too slow to test over a socket.

use std::{convert::Infallible, iter, sync::Arc, time::Duration};

use abide_store_api::{Bytes, MemoryLocalAgentStore};
use abide_store_remote::router;
use axum::{body::Body, http::Request};
use futures_util::stream;
use tokio::time::{Instant, sleep};
use tower::ServiceExt;

async fn status(operation: &str, body: Body) -> u16 {
    let routes = router(Arc::new(MemoryLocalAgentStore::new()), Default::default());
    let request = Request::post(format!("/v1/store/{operation}")).body(body).unwrap();
    routes.oneshot(request).await.unwrap().status().as_u16()
}

#[tokio::test]
async fn a_commit_s_body_may_be_448_mib() {
    const MIB: usize = 1 << 20;
    let commit = |blob_mib: usize| {
        let blob = format!(r#"{{"id":"b","sizeBytes":{},"expect":"any"}}"#, blob_mib * MIB);
        format!(r#"{{"tree":{{"id":"1","tree":"t","changes":[{{"putBlob":{blob}}}]}}}}"#)
    };
    let commits = format!("{},{}", commit(256), commit(191));
    let filler = Bytes::from(vec![0; MIB]);
    for (list_bytes, expected) in [(MIB, 200), (MIB + 1, 413)] {
        let list = format!("[{commits}{}]", " ".repeat(list_bytes - commits.len() - 2));
        let chunks = iter::once(list.into()).chain(iter::repeat_n(filler.clone(), 447));
        let body = Body::from_stream(stream::iter(chunks.map(Ok::<_, Infallible>)));
        assert_eq!(status("commit", body).await, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_body_may_pause_for_30_seconds() {
    for (pause_ms, expected) in [(30_000, 200), (30_001, 503)] {
        let late = stream::once(async move {
            sleep(Duration::from_millis(pause_ms)).await;
            Ok::<_, Infallible>("{}")
        });
        assert_eq!(status("trees", Body::from_stream(late)).await, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_long_poll_is_capped_at_25_seconds() {
    for (asked_ms, waited_ms) in [(24_999, 24_999), (25_000, 25_000), (25_001, 25_000)] {
        let poll = format!(r#"{{"until":{{"tree":["t",0]}},"waitMs":{asked_ms}}}"#);
        let began = Instant::now();
        assert_eq!(status("watch", poll.into()).await, 200);
        assert_eq!(began.elapsed().as_millis(), waited_ms);
    }
}
