//! Why files could not be restored or handed over.

use std::{
    io,
    path::{Path, PathBuf},
};

use abide_process::git;
use abide_store_api::StoreError;

/// Why a checkpoint could not be restored, shown or applied, or a checkout made.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The folder is not in a git checkout, or git is not installed.
    #[error("{} is not in a git checkout: {why}", folder.display())]
    #[non_exhaustive]
    NoRepository {
        /// The folder.
        folder: PathBuf,
        /// What git, or the system, said.
        why: String,
    },
    /// The workspace is not one that the checkpoints lead on from. Nothing was written.
    #[error(
        "cannot restore the agent's files: {0}. Use a clean checkout of the commit that the run \
         began on, or pass --no-restore to go on without them"
    )]
    Mismatch(String),
    /// The checkpoint changes these [guarded](crate::CheckpointOptions::guarded) files. Nothing was
    /// written.
    #[error(
        "the agent's files include changes to {0}, which its tools or hooks could run. Look them \
         over with `abide show ID --diff`, and then pass --trust-restored"
    )]
    NeedsConsent(String),
    /// The repository lacks history that the checkpoints build on.
    #[error("this repository lacks the commit {0} or its history; fetch it and try again")]
    MissingCommit(String),
    /// Git would follow a symbolic link that came into its directory after a sandbox could write it.
    #[error(
        "{link:?} is a symbolic link that a sandboxed tool may have left for git: remove it, or if \
         every link there is your own, delete {baseline:?}"
    )]
    #[non_exhaustive]
    Link {
        /// The link.
        link: PathBuf,
        /// The file that lists the links from before the first sandbox.
        baseline: PathBuf,
    },
    /// The tree has no checkpoints.
    #[error("no files were saved for this agent")]
    NothingSaved,
    /// The branch to apply to holds other work.
    #[error("the branch {0:?} exists and holds other work; choose another name")]
    BranchExists(String),
    /// An argument cannot be used.
    #[error("{0}")]
    Invalid(String),
    /// The `setup` command failed. It runs again at the next attempt.
    #[error("the setup command failed: {0}")]
    Setup(String),
    /// A checkpoint is not one that this program wrote.
    #[error("a workspace checkpoint is damaged: {0}; a run can go on without it with --no-restore")]
    Corrupt(String),
    /// A later release wrote a checkpoint, or a record in git's directory.
    #[error("workspace checkpoints of format {0} need a newer abide")]
    NewerFormat(u64),
    /// A git command failed.
    #[error("git {command} failed: {message}")]
    #[non_exhaustive]
    Git {
        /// Its name, such as `fetch`.
        command: String,
        /// What it said.
        message: String,
    },
    /// A file could not be read or written.
    #[error("{}: {source}", path.display())]
    #[non_exhaustive]
    Io {
        /// The file.
        path: PathBuf,
        /// What the system said.
        source: io::Error,
    },
    /// The store could not give a blob.
    #[error(transparent)]
    Store(#[from] StoreError),
}

impl From<git::Error> for Error {
    fn from(error: git::Error) -> Self {
        match error {
            git::Error::NoRepository { folder, why } => Self::NoRepository { folder, why },
            git::Error::Link { link, baseline } => Self::Link { link, baseline },
            git::Error::Failed { command, message } => Self::Git { command, message },
            git::Error::Io { path, source } => Self::Io { path, source },
        }
    }
}

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

/// Names the file in an I/O error.
pub(crate) trait At<T> {
    fn at(self, path: impl AsRef<Path>) -> Result<T>;
}

impl<T> At<T> for io::Result<T> {
    fn at(self, path: impl AsRef<Path>) -> Result<T> {
        self.map_err(|source| Error::Io { path: path.as_ref().to_owned(), source })
    }
}

/// Blames the checkpoint for a failure of git to take it in, but not for an I/O error.
pub(crate) fn corrupt(error: impl Into<Error>) -> Error {
    match error.into() {
        error @ Error::Git { .. } => Error::Corrupt(error.to_string()),
        other => other,
    }
}

/// Returns the error for git output that is not in the documented form.
pub(crate) fn garbled(command: &str) -> Error {
    Error::Git { command: command.to_owned(), message: "its output is not understood".to_owned() }
}

/// The first few of `items`, for a message.
pub(crate) fn some_of(items: impl IntoIterator<Item = impl ToString>) -> String {
    let mut items = items.into_iter();
    let shown: Vec<_> = items.by_ref().take(5).map(|item| item.to_string()).collect();
    match items.count() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}
