//! Retries store requests during short outages.

use std::time::Duration;

use abide_store_api::{Commit, LocalAgentStore, Receipt, Result, StoreError, TreeCommit};
use backon::{ExponentialBuilder, Retryable};
use tokio::time::Instant;

/// How long a request is retried while the store is unavailable.
const TIMEOUT: Duration = Duration::from_secs(15);

const BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(20))
    .with_max_delay(Duration::from_secs(1))
    .without_max_times();

/// Sends a commit until the store answers. The commit's id prevents it from being applied twice.
pub(crate) async fn commit(
    store: &dyn LocalAgentStore,
    commit: impl Into<Commit>,
) -> Result<Receipt> {
    let commit = commit.into();
    request(|| store.commit(commit.clone())).await
}

/// Sends a request until the store answers or [`TIMEOUT`] passes. The request must be idempotent.
pub(crate) async fn request<T, F: Future<Output = Result<T>>>(send: impl Fn() -> F) -> Result<T> {
    let deadline = Instant::now() + TIMEOUT;
    send.retry(BACKOFF)
        .when(|error| matches!(error, StoreError::Unavailable { .. }) && Instant::now() < deadline)
        .notify(|error, _| tracing::debug!(%error, "retrying a request to the store"))
        .await
}

/// Like [`commit`], but returns `false` instead of an error if a precondition does not hold.
pub(crate) async fn commit_unless_conflict(
    store: &dyn LocalAgentStore,
    tree_commit: TreeCommit,
) -> Result<bool> {
    match commit(store, tree_commit).await {
        Ok(_) => Ok(true),
        Err(StoreError::Conflict(_)) => Ok(false),
        Err(error) => Err(error),
    }
}
