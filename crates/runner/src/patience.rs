//! Riding out a store's short outages.

use std::time::Duration;

use abide_store_api::{Commit, LocalAgentStore, Receipt, Result, StoreError, TreeCommit};
use tokio::time::{Instant, sleep};

/// How long a request is sent again while the store is unavailable.
const PATIENCE: Duration = Duration::from_secs(15);

/// Sends one commit until the store answers. Its id keeps it from applying twice.
pub(crate) async fn commit(
    store: &dyn LocalAgentStore,
    commit: impl Into<Commit>,
) -> Result<Receipt> {
    let commit = commit.into();
    retry(|| store.commit(commit.clone())).await
}

/// Makes a request that is safe to repeat until the store answers.
pub(crate) async fn retry<T, F: Future<Output = Result<T>>>(request: impl Fn() -> F) -> Result<T> {
    let (began, mut delay) = (Instant::now(), Duration::from_millis(20));
    loop {
        match request().await {
            Err(error @ StoreError::Unavailable { .. }) if began.elapsed() < PATIENCE => {
                tracing::debug!(%error, "asking the store again");
            }
            result => return result,
        }
        sleep(delay).await;
        delay = (delay * 2).min(Duration::from_secs(1));
    }
}

/// As [`commit`], for one whose preconditions may well not hold. Returns whether they did.
pub(crate) async fn commit_unless_overtaken(
    store: &dyn LocalAgentStore,
    tree_commit: TreeCommit,
) -> Result<bool> {
    match commit(store, tree_commit).await {
        Ok(_) => Ok(true),
        Err(StoreError::Conflict(_)) => Ok(false),
        Err(error) => Err(error),
    }
}
