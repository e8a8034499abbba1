//! Fuzzes the remote store's routes. Each part is named after an operation, and all use one store.

#![no_main]

use std::sync::Arc;

use abide_fuzz::{assert_copies, block_on, parts, post};
use abide_store_api::{Json, MemoryLocalAgentStore};
use axum::http::StatusCode;
use tokio_util::sync::CancellationToken;

/// Every operation except `watch`, which would block.
const OPERATIONS: [&str; 12] = [
    "hello", "commit", "trees", "agents", "runs", "events", "blobs", "blob", "entries", "claim",
    "renew", "release",
];

abide_fuzz::target!(|input| block_on(check(input)));

async fn check(input: &[u8]) {
    let store = Arc::new(MemoryLocalAgentStore::new());
    let routes = abide_store_remote::router(store.clone(), CancellationToken::new());
    for (operation, body) in parts(input, &OPERATIONS) {
        let (status, reply) = post(&routes, &format!("/v1/store/{operation}"), body).await;
        assert!(!status.is_server_error(), "{status}: {}", reply.escape_ascii());
        if operation != "blob" || !status.is_success() {
            Json::parse(String::from_utf8(reply).unwrap()).expect("a reply is JSON");
        }
    }

    // Everything that the store accepted must be listable.
    for operation in ["trees", "runs", "entries"] {
        let (status, _) = post(&routes, &format!("/v1/store/{operation}"), "{}".into()).await;
        assert_eq!(status, StatusCode::OK);
    }
    assert_copies(&*store).await;
}
