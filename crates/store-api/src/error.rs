use std::{fmt, sync::Arc};

use serde::{Deserialize, Serialize};

use crate::{AgentId, BlobId, RunId, Seq, TreeId};

/// The result of a store operation.
pub type Result<T, E = StoreError> = std::result::Result<T, E>;

/// The underlying cause of a [`StoreError`]. The cause is shared because one failed sync can fail
/// many commits.
pub type Cause = Arc<dyn std::error::Error + Send + Sync>;

/// The reason that a store operation failed.
///
/// After [`Unavailable`](Self::Unavailable), a commit may or may not have been applied. After any
/// other error, the commit has not been applied. Each message is one complete line that includes
/// the cause.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum StoreError {
    /// A required tree, record or blob does not exist.
    #[error("{0} does not exist")]
    NotFound(Subject),
    /// A precondition failed. Read the current state again before you decide whether to retry.
    #[error(transparent)]
    Conflict(#[from] Conflict),
    /// The caller is no longer the tree's owner, and must stop.
    #[error("the lease on tree {:?} was lost", .0.as_str())]
    LeaseLost(TreeId),
    /// The store cannot be reached or written at the moment. The same request may be sent again.
    #[error("{context}: {cause}")]
    Unavailable {
        /// The operation that failed, and the store that it was for.
        context: String,
        /// The underlying error.
        #[source]
        cause: Cause,
    },
    /// The request exceeds one of the [`limits`](crate::limits).
    #[error("{what} is too large: {size}, and the limit is {limit}")]
    TooLarge {
        /// The quantity that was measured, with its unit.
        what: String,
        /// The measured size.
        size: u64,
        /// The largest size allowed.
        limit: u64,
    },
    /// Stored data is damaged.
    #[error("{place}: {problem}")]
    Corrupt {
        /// The location of the damage: a file and line, or a table and key.
        place: String,
        /// A description of the damage and of how to fix it.
        problem: String,
    },
    /// A later release of abide wrote the data. Nothing was changed.
    #[error(
        "{place} has format {found}, and this abide reads up to format {supported}: upgrade abide"
    )]
    NewerFormat {
        /// The store or file.
        place: String,
        /// The format version of the stored data.
        found: u32,
        /// The latest format version that this release can read.
        supported: u32,
    },
    /// The request, the store's address or its settings are invalid. Retrying will not help.
    #[error("{0}")]
    Invalid(String),
}

impl StoreError {
    /// Creates an [`Unavailable`](Self::Unavailable) error.
    pub fn unavailable(
        context: impl Into<String>,
        cause: impl Into<Box<dyn std::error::Error + Send + Sync>>,
    ) -> Self {
        Self::Unavailable { context: context.into(), cause: cause.into().into() }
    }

    /// Creates a [`Corrupt`](Self::Corrupt) error.
    pub fn corrupt(place: impl fmt::Display, problem: impl fmt::Display) -> Self {
        Self::Corrupt { place: place.to_string(), problem: problem.to_string() }
    }
}

/// A precondition that failed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub enum Conflict {
    /// The record exists although it was expected to be absent, or it belongs to another tree.
    #[error("{0} already exists")]
    Exists(Subject),
    /// The record does not have the expected version.
    #[error("{0} has changed since it was read")]
    Changed(Subject),
    /// The tree's last sequence number is not the one that the commit expected.
    #[error("the tree's last event is {actual}, but the commit expected {expected}")]
    Behind {
        /// The commit's `after`.
        expected: Seq,
        /// The tree's last sequence number.
        actual: Seq,
    },
}

/// The tree, record or blob that an error refers to.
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
