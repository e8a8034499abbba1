use async_trait::async_trait;
use serde::Serialize;

use crate::{Result, TreeId};

/// Maintenance operations that depend on how a backend lays out its data.
///
/// The runner does not use this trait, so implementing it is optional.
///
/// # Errors
///
/// Every method returns [`Unavailable`](crate::StoreError::Unavailable) if the store cannot be
/// reached.
#[async_trait]
pub trait Maintenance: Send + Sync {
    /// Reads the whole store and returns the damage that it finds, without changing anything.
    async fn check(&self) -> Result<Vec<Damage>>;

    /// Repairs the damage that can be repaired, and saves a backup of everything that it changes.
    async fn repair(&self) -> Result<Vec<Repair>>;

    /// Frees the space used by deleted records, and by receipts older than the
    /// [`RETRY_WINDOW`](crate::limits::RETRY_WINDOW).
    async fn reclaim(&self) -> Result<()>;

    /// Returns the amount of space that the store uses.
    async fn size_bytes(&self) -> Result<u64>;
}

/// A problem that [`Maintenance::check`] found.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Damage {
    /// The affected tree, if the damage is limited to one tree.
    pub tree: Option<TreeId>,
    /// The location of the damage: a file and line, or a table and key.
    pub place: String,
    /// A description of the damage.
    pub problem: String,
}

impl Damage {
    /// Creates a report of `problem` at `place`.
    pub fn new(tree: Option<TreeId>, place: impl Into<String>, problem: impl Into<String>) -> Self {
        Self { tree, place: place.into(), problem: problem.into() }
    }
}

/// A change that [`Maintenance::repair`] made.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Repair {
    /// The location of the change.
    pub place: String,
    /// A description of the change.
    pub action: String,
    /// The location of the backup that was made before the change.
    pub backup: String,
}

impl Repair {
    /// Creates a report of `action` on `place`, whose previous state is saved at `backup`.
    pub fn new(
        place: impl Into<String>,
        action: impl Into<String>,
        backup: impl Into<String>,
    ) -> Self {
        Self { place: place.into(), action: action.into(), backup: backup.into() }
    }
}
