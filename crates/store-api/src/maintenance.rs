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
pub struct Damage {
    /// The tree that it affects, if only one.
    pub tree: Option<TreeId>,
    /// Where: a file and line, or a table and key.
    pub place: String,
    /// What is wrong there.
    pub problem: String,
}

/// A change that [`Maintenance::repair`] made.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Repair {
    /// What was changed.
    pub place: String,
    /// What was done to it.
    pub action: String,
    /// Where the copy of its earlier state is.
    pub backup: String,
}
