use abide_store_api::StoreError;
use tokio::task::JoinError;

/// The result of a runner operation.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// An error from a runner operation. Each message is a single line that explains what to do.
///
/// A run that fails or is suspended returns an [`Outcome`](crate::Outcome), not an error.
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
    /// An id matches nothing, or is ambiguous.
    #[error("{0}")]
    NotFound(String),
    /// The request conflicts with what is stored. For example, its key was used with another
    /// prompt.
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
        /// The name of that process.
        holder: String,
    },
}

/// Returns the result of a task that is never aborted. If the task panicked, resumes the panic.
pub(crate) fn joined<T>(task: Result<Result<T>, JoinError>) -> Result<T> {
    task.unwrap_or_else(|error| match error.try_into_panic() {
        Ok(panic) => std::panic::resume_unwind(panic),
        Err(_) => Err(Error::Refused("the async runtime is shutting down".to_owned())),
    })
}
