use std::{
    io,
    path::{Path, PathBuf},
};

use abide_store_api::StoreError;

/// The result of running or recording evals.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// An error from running or recording evals.
///
/// A failing case is not an error. It is reported in a [`CaseReport`](crate::CaseReport).
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The runner or its store failed.
    #[error(transparent)]
    Runner(#[from] abide_runner::Error),
    /// A case cannot run with the current settings. No case was run.
    #[error("{}: {problem}", file.display())]
    #[non_exhaustive]
    Case {
        /// The case's file.
        file: PathBuf,
        /// A description of the problem.
        problem: String,
    },
    /// A file could not be read or written.
    #[error("{}: {cause}", path.display())]
    #[non_exhaustive]
    File {
        /// The file.
        path: PathBuf,
        /// The underlying error.
        cause: io::Error,
    },
    /// The run cannot be recorded as a case, or the requested id cannot be used.
    #[error("{0}")]
    Unrecordable(String),
}

impl Error {
    pub(crate) fn at(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::File { path: path.to_owned(), cause }
    }
}

impl From<StoreError> for Error {
    fn from(error: StoreError) -> Self {
        Self::Runner(error.into())
    }
}
