use std::{
    io,
    path::{Path, PathBuf},
};

use abide_store_api::StoreError;

/// The result of running or recording evals.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why evals could not be run or recorded. A case that fails is not an error but a
/// [`CaseReport`](crate::CaseReport).
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The runner or its store failed.
    #[error(transparent)]
    Runner(#[from] abide_runner::Error),
    /// A case cannot run with today's settings. Nothing ran.
    #[error("{}: {problem}", file.display())]
    #[non_exhaustive]
    Case {
        /// The case's file.
        file: PathBuf,
        /// What is wrong.
        problem: String,
    },
    /// A file could not be read or written.
    #[error("{}: {cause}", path.display())]
    #[non_exhaustive]
    File {
        /// The file.
        path: PathBuf,
        /// What the system said.
        cause: io::Error,
    },
    /// The run cannot be made into a case, or not under that id.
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
