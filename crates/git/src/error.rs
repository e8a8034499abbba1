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
        /// The message from git or the system.
        why: String,
    },
    /// The repository belongs to another user, so git refuses to use it.
    #[error("{0}")]
    OtherOwner(String),
    /// The tree last worked in this workspace, in another worktree of the same repository.
    #[error(
        "this agent last worked in another worktree of this repository. To continue there, repeat \
         the command with: --workspace {}",
        shell_word(.0)
    )]
    Elsewhere(PathBuf),
    /// The disk that contains this path is full. The same command can succeed once there is room.
    #[error("the disk that contains {} is full; free some space and try again", .0.display())]
    DiskFull(PathBuf),
    /// A checkpoint is larger than one commit to the store can be.
    #[error("they are over the size limit")]
    TooLarge,
    /// A worker's checkout has work that no checkpoint contains, so it was not removed.
    #[error("{} contains work that could not be saved; remove it when you have that work", .0.display())]
    Unsaved(PathBuf),
    /// Restoring would overwrite something of the user's, or the checkout is at another commit.
    /// Nothing was written.
    #[error(
        "cannot restore the agent's files: {0}. Use a clean checkout of the commit that the run \
         began on, or pass --no-restore to continue without them"
    )]
    Mismatch(String),
    /// The checkpoint changes these [guarded](crate::CheckpointOptions::guarded) files. Nothing was
    /// written.
    #[error(
        "the agent's files include changes to {0}, which its tools or hooks could run. Review them \
         with `abide show ID --diff`, and then pass --trust-restored"
    )]
    NeedsConsent(String),
    /// The repository lacks history that the checkpoints build on.
    #[error("this repository lacks the commit {0} or its history; fetch it and try again")]
    MissingCommit(String),
    /// Git's directory contains a symbolic link that appeared after a sandbox could write there.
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
    /// The branch to create already exists at another commit.
    #[error("the branch {0:?} exists and contains other work; choose another name")]
    BranchExists(String),
    /// An argument cannot be used.
    #[error("{0}")]
    Invalid(String),
    /// The `setup` command failed. It runs again at the next attempt.
    #[error("the setup command failed: {0}")]
    Setup(String),
    /// A checkpoint is not one that this program wrote.
    #[error(
        "a workspace checkpoint is damaged: {0}; to continue a run without it, pass --no-restore"
    )]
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
        /// Git's message.
        message: String,
    },
    /// A file could not be read or written.
    #[error("{}: {source}", path.display())]
    #[non_exhaustive]
    Io {
        /// The file.
        path: PathBuf,
        /// The system's error.
        source: io::Error,
    },
    /// A blob could not be read from the store.
    #[error(transparent)]
    Store(#[from] StoreError),
}

impl From<git::Error> for Error {
    fn from(error: git::Error) -> Self {
        match error {
            git::Error::NoRepository { folder, why } => Self::NoRepository { folder, why },
            error @ git::Error::OtherOwner { .. } => Self::OtherOwner(error.to_string()),
            git::Error::Link { link, baseline } => Self::Link { link, baseline },
            git::Error::Failed { command, message } => Self::Git { command, message },
            git::Error::Io { path, source } => Self::Io { path, source },
        }
    }
}

impl Error {
    /// Returns the reason to report for a save that failed with this error.
    pub(crate) fn explain_failed_save(&self) -> String {
        let message = self.to_string();
        // Saving starts only in a repository. Git also reports this for a new repository at the
        // same path, which lacks abide's folders.
        if message.contains("not a git repository") {
            "the repository's .git was deleted or replaced during the run; commit the files \
             yourself, or put the original .git back"
                .to_owned()
        } else {
            message
        }
    }

    /// Returns [`Error::DiskFull`] instead of this error, if a lack of space near `path` caused it.
    pub(crate) fn or_disk_full(self, path: &Path) -> Self {
        use io::ErrorKind::{QuotaExceeded, StorageFull};
        /// Git does not always report why a write failed.
        const ALMOST_NOTHING_BYTES: u64 = 256 << 10;

        let is_full = match &self {
            Self::Io { source, .. } => matches!(source.kind(), StorageFull | QuotaExceeded),
            Self::Git { message, .. } | Self::Corrupt(message) => {
                ["No space left", "quota exceeded"].iter().any(|text| message.contains(text))
                    || rustix::fs::statvfs(path).is_ok_and(|disk| {
                        let free_bytes = disk.f_bavail.saturating_mul(disk.f_frsize);
                        disk.f_blocks > 0 && free_bytes < ALMOST_NOTHING_BYTES
                    })
            }
            _ => false,
        };
        if is_full { Self::DiskFull(path.to_owned()) } else { self }
    }
}

fn shell_word(path: &Path) -> String {
    let path = path.to_string_lossy();
    shlex::try_quote(&path).map_or_else(|_| path.to_string(), Into::into)
}

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

/// Adds a file's name to an I/O error.
pub(crate) trait At<T> {
    fn at(self, path: impl AsRef<Path>) -> Result<T>;
}

impl<T> At<T> for io::Result<T> {
    fn at(self, path: impl AsRef<Path>) -> Result<T> {
        self.map_err(|source| Error::Io { path: path.as_ref().to_owned(), source })
    }
}

/// Reports git's failure to read a checkpoint as damage. Other errors are left as they are.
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

/// Returns the first few of `items`, for a message.
pub(crate) fn some_of(items: impl IntoIterator<Item = impl ToString>) -> String {
    let mut items = items.into_iter();
    let shown: Vec<_> = items.by_ref().take(5).map(|item| item.to_string()).collect();
    match items.count() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}
