//! Tests that run both real SDKs against the route on loopback.

use abide_store_api::TreeQuery;

use crate::support::{Service, on_every_backend};

on_every_backend!(
    the_typescript_sdk_makes_its_offline_calls,
    an_unmodified_python_program_makes_its_offline_calls,
    random_calls_are_answered_as_the_sdks_own_store_answers_them,
);

async fn the_typescript_sdk_makes_its_offline_calls(service: Service) {
    service.node("fill.mjs", &["abide"]);
    service.node("offline.mjs", &[]);
    assert_all_was_deleted(&service).await;
}

async fn an_unmodified_python_program_makes_its_offline_calls(service: Service) {
    service.node("fill.mjs", &["abide"]);
    service.python("offline.py");
    assert_all_was_deleted(&service).await;
}

async fn random_calls_are_answered_as_the_sdks_own_store_answers_them(service: Service) {
    let seed = std::env::var("ABIDE_TEST_SEED").unwrap_or_else(|_| "1".to_owned());
    service.node("compare.mjs", &[&seed]);
}

async fn assert_all_was_deleted(service: &Service) {
    assert_eq!(service.store.trees(TreeQuery::default()).await.unwrap().items, []);
}
