//! Fuzzes the Cursor SDK's `CallStore` route. Each line is a request body, and all use one store.

#![no_main]

use std::sync::Arc;

use abide_cursor::{Options, PATH, router};
use abide_fuzz::{assert_copies, block_on, post};
use abide_store_api::{Json, MemoryLocalAgentStore};
use axum::http::StatusCode;

abide_fuzz::target!(|input| block_on(check(input)));

async fn check(input: &[u8]) {
    let store = Arc::new(MemoryLocalAgentStore::new());
    let routes = router(store.clone(), Options::default());
    for body in input.split(|byte| *byte == b'\n') {
        let (status, reply) = post(&routes, PATH, body.to_vec()).await;
        let reply = Json::parse(String::from_utf8(reply).unwrap()).expect("a reply is JSON");
        // The Connect protocol uses 501 for an unknown method, so that status is not a server bug.
        let is_server_bug = status.is_server_error() && status != StatusCode::NOT_IMPLEMENTED;
        assert!(!is_server_bug, "{status}: {reply:?}");
    }

    // Everything that the store accepted must be listable.
    for substore in ["agents", "runs", "checkpoints"] {
        let list = format!(r#"{{"substore":"{substore}","method":"list"}}"#);
        assert_eq!(post(&routes, PATH, list.into()).await.0, StatusCode::OK);
    }
    assert_copies(&*store).await;
}
