use abide_store_api::StoreError;
use tokio::task::JoinError;

/// The result of a runner operation.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why the runner could not do as asked. Each message is one line that says what to do.
///
/// A run that fails or is suspended is not an error but an [`Outcome`](crate::Outcome).
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The store failed.
    #[error(transparent)]
    Store(#[from] StoreError),
    /// A model, tool or other setting is missing or wrong. Nothing ran.
    #[error("{0}")]
    Settings(String),
    /// A prompt or key is empty or too long.
    #[error("{0}")]
    Invalid(String),
    /// An id names nothing, or more than one thing.
    #[error("{0}")]
    NotFound(String),
    /// The request does not fit what is stored, as when a key is used with another prompt.
    #[error("{0}")]
    Refused(String),
    /// The project is at its [limit](crate::Capacity::max_queued_trees). Nothing was stored.
    #[error("project {project:?} is at its limit of {limit} queued trees: try again later")]
    #[non_exhaustive]
    QueueFull {
        /// The project.
        project: String,
        /// The limit.
        limit: usize,
    },
    /// Another process owns the tree.
    #[error("{holder} is working on this agent")]
    #[non_exhaustive]
    Owned {
        /// That process's name for itself.
        holder: String,
    },
}

/// The result of a task that nobody aborts. Its panic goes on from here.
pub(crate) fn joined<T>(task: Result<Result<T>, JoinError>) -> Result<T> {
    task.unwrap_or_else(|error| match error.try_into_panic() {
        Ok(panic) => std::panic::resume_unwind(panic),
        Err(_) => Err(Error::Refused("the async runtime is shutting down".to_owned())),
    })
}
