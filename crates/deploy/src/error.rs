use std::{io, path::PathBuf};

use abide_store_api::StoreError;

/// The result of an operation on deployments.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// An error from creating, changing or loading a deployment. Messages never contain credentials.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The store failed.
    #[error(transparent)]
    Store(#[from] StoreError),
    /// A name, URL, ref or path is not valid.
    #[error("{0}")]
    Invalid(String),
    /// There is no such deployment or release.
    #[error("there is no {0}")]
    NotFound(String),
    /// The request conflicts with the deployment's current state.
    #[error("{0}")]
    Conflict(String),
    /// The operator has not allowed this repository.
    #[error("{0} is not among the repositories that the operator allows with --allow-repo")]
    Unlisted(String),
    /// The project is not valid at the requested commit.
    #[error("the project at commit {commit} is not valid: {}", problems.join("; "))]
    #[non_exhaustive]
    Project {
        /// The commit.
        commit: String,
        /// One line for each error.
        problems: Vec<String>,
    },
    /// Git failed, for example because a ref does not exist or the repository is unreachable.
    #[error("git {command} failed: {message}")]
    #[non_exhaustive]
    Git {
        /// The git subcommand.
        command: String,
        /// Git's error message.
        message: String,
    },
    /// A file operation failed.
    #[error("{}: {source}", path.display())]
    #[non_exhaustive]
    Io {
        /// The file.
        path: PathBuf,
        /// The underlying error.
        source: io::Error,
    },
}

pub(crate) fn at(path: impl Into<PathBuf>) -> impl FnOnce(io::Error) -> Error {
    move |source| Error::Io { path: path.into(), source }
}
