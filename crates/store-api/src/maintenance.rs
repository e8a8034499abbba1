use async_trait::async_trait;
use serde::Serialize;

use crate::{Result, TreeId};

/// Upkeep that depends on how a backend lays out its data. A runner needs none of it.
#[async_trait]
pub trait Maintenance: Send + Sync {
    /// Reads everything and reports what is damaged. It changes nothing.
    async fn check(&self) -> Result<Vec<Damage>>;

    /// Mends what can be mended, keeping a copy of whatever it changes.
    async fn repair(&self) -> Result<Vec<Repair>>;

    /// Frees the space of deleted records, and of receipts past the
    /// [`RETRY_WINDOW`](crate::limits::RETRY_WINDOW).
    async fn reclaim(&self) -> Result<()>;

    /// The space that the store takes.
    async fn size_bytes(&self) -> Result<u64>;
}

/// A fault that [`Maintenance::check`] found.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Damage {
    /// The tree that it affects, if only one.
    pub tree: Option<TreeId>,
    /// Where: a file and line, or a table and key.
    pub place: String,
    /// What is wrong there.
    pub problem: String,
}

impl Damage {
    /// A `problem` at `place`.
    pub fn new(tree: Option<TreeId>, place: impl Into<String>, problem: impl Into<String>) -> Self {
        Self { tree, place: place.into(), problem: problem.into() }
    }
}

/// A change that [`Maintenance::repair`] made.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Repair {
    /// What was changed.
    pub place: String,
    /// What was done to it.
    pub action: String,
    /// Where the copy of its earlier state is.
    pub backup: String,
}

impl Repair {
    /// An `action` on `place`, whose earlier state is at `backup`.
    pub fn new(
        place: impl Into<String>,
        action: impl Into<String>,
        backup: impl Into<String>,
    ) -> Self {
        Self { place: place.into(), action: action.into(), backup: backup.into() }
    }
}
