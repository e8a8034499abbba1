//! The errors and warnings of loading and running a project.

use std::fmt;

use abide_project::{Problem, Problems};
use abide_runner::Release;
use abide_store_api::{AgentId, StoreError};

/// The reason that a host could not do what was asked.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The project's files are invalid, or ask for more than the operator allows.
    #[error("{}", .0.iter().map(Problem::to_string).collect::<Vec<_>>().join("; "))]
    Project(Vec<Problem>),
    /// A setting is invalid or missing. The message says how to fix it.
    #[error("{0}")]
    Settings(String),
    /// An event started this run, so only a worker can resume it.
    #[error("{origin} started this run, so only a worker can resume it")]
    #[non_exhaustive]
    NeedsWorker {
        /// The tree's root agent.
        root: AgentId,
        /// The event's source.
        origin: String,
        /// Whether workers will claim the tree without it being submitted again.
        is_due: bool,
    },
    /// This run was started on a deployed commit, and the project here is at another commit.
    #[error("this run was started on {release}")]
    #[non_exhaustive]
    NeedsRelease {
        /// The tree's root agent.
        root: AgentId,
        /// The release that the run was started on.
        release: Release,
    },
    /// The store failed.
    #[error(transparent)]
    Store(#[from] StoreError),
    /// The runner failed.
    #[error(transparent)]
    Runner(#[from] abide_runner::Error),
    /// A checkpoint or a checkout could not be used.
    #[error(transparent)]
    Git(#[from] abide_git::Error),
    /// A deployment could not be read or fetched.
    #[error(transparent)]
    Deploy(#[from] abide_deploy::Error),
}

/// The result of a host's operation.
pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    pub(crate) fn settings(message: impl fmt::Display) -> Self {
        Self::Settings(message.to_string())
    }
}

impl From<Vec<Problem>> for Error {
    fn from(problems: Vec<Problem>) -> Self {
        Self::Project(problems)
    }
}

impl From<Problems> for Error {
    fn from(problems: Problems) -> Self {
        Self::Project(problems.iter().cloned().collect())
    }
}

/// Something that the user should know, but that does not stop the work.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Warning {
    /// One of the project's files has a problem.
    Project(Problem),
    /// This secret is in `hosting.secret_names`, but has no value.
    MissingSecret(String),
    /// Checkpoints are turned off.
    CheckpointsOff,
    /// A prompt was submitted from a folder that has no commit.
    NoCommit,
    /// A prompt was submitted from a checkout that has uncommitted changes.
    UncommittedChanges,
    /// A prompt was submitted to a shared store at a commit that no remote branch contains.
    UnpushedCommit,
}

impl Warning {
    /// Logs the warning, for work in the background that has no caller to return it to.
    pub(crate) fn log(&self) {
        match self {
            // A problem's own text would repeat the word "warning".
            Self::Project(it) => tracing::warn!("{}: {}", it.file.display(), it.message),
            other => tracing::warn!("{other}"),
        }
    }
}

impl fmt::Display for Warning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Project(problem) => return problem.fmt(f),
            Self::MissingSecret(name) => {
                return write!(f, "the secret {name} has no value: run `abide secret set {name}`");
            }
            Self::CheckpointsOff => "checkpoints are off, so this run's files will not be saved",
            Self::NoCommit => "there is no commit here, so a worker will start from its own files",
            Self::UncommittedChanges => {
                "uncommitted changes are not submitted: a worker checks out HEAD"
            }
            Self::UnpushedCommit => {
                "HEAD is not on any remote branch: push it, so that workers can fetch it"
            }
        })
    }
}
