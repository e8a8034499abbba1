//! Runs the `git` program for abide itself.
//!
//! [`Git`] is the only builder of git commands in abide. It lives in this crate because the sandbox
//! runs git to find what to protect, and checkpoints run git inside the sandbox.

mod command;
mod links;
mod paths;
mod repo;
mod variables;
mod wrapper;

use std::{
    io,
    path::{Path, PathBuf},
};

#[cfg(target_os = "linux")]
pub(crate) use self::links::note_own_links;
pub(crate) use self::wrapper::Wrapper;
pub use self::{
    command::{Call, Git},
    paths::GitPaths,
    repo::{Repo, Settings},
    wrapper::repair_after_kill,
};

/// The reason that git could not be run, or failed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The folder is not in a git checkout, or git is not installed.
    #[error("{} is not in a git checkout: {why}", folder.display())]
    NoRepository {
        /// The folder.
        folder: PathBuf,
        /// The message from git or the system.
        why: String,
    },
    /// The repository belongs to another user, so git refuses to use it.
    #[error(
        "git refuses the repository at {}, because another user owns it. If you trust it, run: \
         git config --global --add safe.directory {word}",
        folder.display()
    )]
    OtherOwner {
        /// The repository's folder.
        folder: PathBuf,
        /// The same folder, quoted for a shell.
        word: String,
    },
    /// Git's directory contains a symbolic link that appeared after a sandbox could write there.
    #[error(
        "{link:?} is a symbolic link that a sandboxed tool may have left for git: remove it, or if \
         every link there is your own, delete {baseline:?}"
    )]
    Link {
        /// The link.
        link: PathBuf,
        /// The file that lists the links that existed before the first sandbox.
        baseline: PathBuf,
    },
    /// A git command failed.
    #[error("git {command} failed: {message}")]
    Failed {
        /// The command's name, such as `fetch`.
        command: String,
        /// Git's message, on one line.
        message: String,
    },
    /// A file could not be read or written.
    #[error("{}: {source}", path.display())]
    Io {
        /// The file.
        path: PathBuf,
        /// The system's error.
        source: io::Error,
    },
}

/// The result of running git.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Returns a function that adds `path` to an I/O error.
fn at(path: impl AsRef<Path>) -> impl FnOnce(io::Error) -> Error {
    move |source| Error::Io { path: path.as_ref().to_owned(), source }
}

/// Splits output that git wrote with `-z` into its records.
pub fn records(output: &[u8]) -> impl Iterator<Item = &[u8]> {
    output.split(|&byte| byte == 0).filter(|record| !record.is_empty())
}
