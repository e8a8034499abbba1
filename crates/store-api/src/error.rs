use std::{fmt, sync::Arc};

use serde::{Deserialize, Serialize};

use crate::{AgentId, BlobId, RunId, Seq, TreeId};

/// The result of a store operation.
pub type Result<T, E = StoreError> = std::result::Result<T, E>;

/// The error beneath a [`StoreError`]. It is shared, as one failed sync can fail many commits.
pub type Cause = Arc<dyn std::error::Error + Send + Sync>;

/// Why a store operation failed.
///
/// After [`Unavailable`](Self::Unavailable) a commit may or may not have applied. After any other
/// error it has not. Each message is one complete line, cause included.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum StoreError {
    /// Something that had to exist does not.
    #[error("{0} does not exist")]
    NotFound(Subject),
    /// A precondition does not hold. Read again and decide afresh.
    #[error(transparent)]
    Conflict(#[from] Conflict),
    /// The caller is no longer the tree's owner, and must stop.
    #[error("the lease on tree {:?} was lost", .0.as_str())]
    LeaseLost(TreeId),
    /// The store cannot be reached or written now. The same request may be sent again.
    #[error("{context}: {cause}")]
    Unavailable {
        /// What was being done, and to which store.
        context: String,
        /// What went wrong.
        #[source]
        cause: Cause,
    },
    /// One of the [`limits`](crate::limits) is passed.
    #[error("{what} is too large: {size}, and the limit is {limit}")]
    TooLarge {
        /// What was measured, and in which unit.
        what: String,
        /// Its size.
        size: u64,
        /// The most allowed.
        limit: u64,
    },
    /// Stored data is damaged.
    #[error("{place}: {problem}")]
    Corrupt {
        /// Where: a file and line, or a table and key.
        place: String,
        /// What is wrong there, and what to do about it.
        problem: String,
    },
    /// A later release wrote the data. Nothing was touched.
    #[error("{place} has format {found}, and this abide reads up to {supported}: upgrade abide")]
    NewerFormat {
        /// The store or file.
        place: String,
        /// Its format version.
        found: u32,
        /// The latest that this release reads.
        supported: u32,
    },
    /// The request, or the store's address or settings, cannot be right. Retrying will not help.
    #[error("{0}")]
    Invalid(String),
}

impl StoreError {
    /// An [`Unavailable`](Self::Unavailable) error.
    pub fn unavailable(
        context: impl Into<String>,
        cause: impl Into<Box<dyn std::error::Error + Send + Sync>>,
    ) -> Self {
        Self::Unavailable { context: context.into(), cause: cause.into().into() }
    }

    /// A [`Corrupt`](Self::Corrupt) error.
    pub fn corrupt(place: impl fmt::Display, problem: impl fmt::Display) -> Self {
        Self::Corrupt { place: place.to_string(), problem: problem.to_string() }
    }
}

/// The precondition that did not hold.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub enum Conflict {
    /// It had to be absent, or it belongs to another tree.
    #[error("{0} already exists")]
    Exists(Subject),
    /// It has another version.
    #[error("{0} has changed since it was read")]
    Changed(Subject),
    /// The tree's last event is not the one that the commit was to follow.
    #[error("the tree is at event {actual}, not {expected}")]
    Behind {
        /// The commit's `after`.
        expected: Seq,
        /// The tree's last sequence number.
        actual: Seq,
    },
}

/// What an error is about.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub enum Subject {
    /// A tree.
    Tree(TreeId),
    /// An agent.
    Agent(AgentId),
    /// A run.
    Run(RunId),
    /// The event with this key in this run.
    Event(RunId, String),
    /// A blob.
    Blob(BlobId),
    /// The entry with this namespace and key.
    Entry(String, String),
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tree(id) => write!(f, "tree {:?}", id.as_str()),
            Self::Agent(id) => write!(f, "agent {:?}", id.as_str()),
            Self::Run(id) => write!(f, "run {:?}", id.as_str()),
            Self::Event(run, key) => write!(f, "event {key:?} of run {:?}", run.as_str()),
            Self::Blob(id) => write!(f, "blob {:?}", id.as_str()),
            Self::Entry(namespace, key) => write!(f, "entry {key:?} in {namespace:?}"),
        }
    }
}
