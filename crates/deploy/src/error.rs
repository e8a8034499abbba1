use std::{io, path::PathBuf};

use abide_store_api::StoreError;

/// The result of an operation on deployments.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a deployment was not made, changed or loaded. No message holds a credential.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The store failed.
    #[error(transparent)]
    Store(#[from] StoreError),
    /// A name, URL, ref or path cannot be used.
    #[error("{0}")]
    Invalid(String),
    /// There is no such deployment or release.
    #[error("there is no {0}")]
    NotFound(String),
    /// The request does not fit the deployment as it is.
    #[error("{0}")]
    Conflict(String),
    /// The operator has not listed this repository.
    #[error("{0} is not among the repositories that the operator allows with --allow-repo")]
    Unlisted(String),
    /// The project at a commit has these errors.
    #[error("the project at commit {commit} is not valid: {}", problems.join("; "))]
    #[non_exhaustive]
    Project {
        /// The commit.
        commit: String,
        /// One line for each.
        problems: Vec<String>,
    },
    /// Git failed, as when a ref does not exist or its repository cannot be reached.
    #[error("git {command} failed: {message}")]
    #[non_exhaustive]
    Git {
        /// Its subcommand.
        command: String,
        /// What it said.
        message: String,
    },
    /// A file could not be used.
    #[error("{}: {source}", path.display())]
    #[non_exhaustive]
    Io {
        /// The file.
        path: PathBuf,
        /// What the system said.
        source: io::Error,
    },
}

pub(crate) fn at(path: impl Into<PathBuf>) -> impl FnOnce(io::Error) -> Error {
    move |source| Error::Io { path: path.into(), source }
}
