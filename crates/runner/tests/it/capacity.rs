//! The limit on running trees, among workers that share only the store.

use std::{num::NonZeroUsize, sync::Arc};

use abide_runner::{Agent, AgentOptions, ModelError, queue::Queue};
use abide_store_api::MemoryLocalAgentStore;
use futures_util::future::join_all;

#[tokio::test]
async fn racing_workers_claim_exactly_the_limit_and_a_released_tree_frees_its_seat() {
    let no_models = |_: &str| Err(ModelError::Settings(String::new()));
    let mut options = AgentOptions::new(Arc::new(MemoryLocalAgentStore::new()), no_models, "");
    options.capacity.max_running_trees = NonZeroUsize::new(3);
    for _ in 0..10 {
        Agent::new(options.clone()).submit("work").await.unwrap();
    }
    let race = async || -> Vec<_> {
        let claims = join_all((0..8).map(async |_| Queue::new(&options).claim().await.unwrap()));
        claims.await.into_iter().flatten().collect()
    };
    let mut held = race().await;
    assert_eq!((held.len(), race().await.len()), (3, 0));
    held.pop().unwrap().give_back().await;
    Queue::new(&options).ready().await.unwrap();
    assert_eq!(race().await.len(), 1);
}
