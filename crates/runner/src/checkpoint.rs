//! Saves a workspace's files with its tree, so that they can be restored on any machine.
//!
//! The runner decides when to save and restore. An implementation of [`Checkpoints`] decides how.

use std::sync::Arc;

use abide_store_api::{BlobId, Bytes, LocalAgentStore, StoreError, TreeId};
use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Session, ToolError, ids, journal::codec};

/// Saves and restores the files of workspaces.
#[async_trait]
pub trait Checkpoints: Send + Sync + 'static {
    /// Restores the session's workspace to the last checkpoint in `history`, if there is one.
    ///
    /// The runner calls this when a process acquires the tree: after a dead owner's tools have
    /// exited, and before anything runs or is written. Return `None` if this workspace's files will
    /// not be saved.
    ///
    /// # Errors
    ///
    /// An error prevents the run from starting or resuming.
    async fn attach(
        &self,
        session: &Session,
        history: &History,
    ) -> Result<Option<Box<dyn Checkpointer>>, ToolError>;
}

/// Saves one workspace for one owner.
#[async_trait]
pub trait Checkpointer: Send + 'static {
    /// Saves the changes since the last checkpoint, or returns `None` if there are none.
    ///
    /// The runner calls this before any work, and after each call that is not a read. Other calls
    /// may be running at the time. The checkpoint is committed with the call's result before the
    /// next `save`. If that commit is never made, `save` is not called again.
    ///
    /// This method cannot fail, because the call's result must be stored in any case. Record in the
    /// checkpoint anything that could not be saved, so that a restore does not present it as
    /// complete.
    async fn save(&mut self, occasion: Occasion) -> Option<NewCheckpoint>;
}

/// Why a checkpoint is taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Occasion {
    /// A root run is about to start. The current files are its starting point.
    RunStart,
    /// A run is in progress.
    Progress,
}

/// A checkpoint to store.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct NewCheckpoint {
    /// A small description that only the implementation reads.
    pub manifest: Value,
    /// The bulk data. Each blob is stored under its [`blob_id`].
    ///
    /// The blobs share a commit with call results, so the store's [limits](abide_store_api::limits)
    /// apply. Keep their total size within [`MAX_CHECKPOINT_BYTES`].
    pub blobs: Vec<Bytes>,
    /// Warnings for the user, for example that a file was not saved.
    pub warnings: Vec<String>,
}

impl NewCheckpoint {
    /// Creates a checkpoint from its parts.
    pub fn new(manifest: Value, blobs: Vec<Bytes>, warnings: Vec<String>) -> Self {
        Self { manifest, blobs, warnings }
    }
}

/// The space that the runner reserves in a commit for a checkpoint's blobs.
pub const MAX_CHECKPOINT_BYTES: usize = 128 << 20;

/// A stored [`NewCheckpoint`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Checkpoint {
    /// See [`NewCheckpoint::manifest`].
    pub manifest: Value,
    /// The ids of the checkpoint's blobs, in order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub blobs: Vec<BlobId>,
    /// See [`NewCheckpoint::warnings`].
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
}

impl Checkpoint {
    /// Creates a checkpoint from its parts, for example to build a [`History`] in a test.
    pub fn new(manifest: Value, blobs: Vec<BlobId>, warnings: Vec<String>) -> Self {
        Self { manifest, blobs, warnings }
    }
}

/// Returns the id that `data` is stored under, which is its SHA-256 hash.
pub fn blob_id(data: &[u8]) -> BlobId {
    ids::blob(data)
}

/// A tree's checkpoints, which form one sequence across its runs and subagents.
#[derive(Clone)]
pub struct History {
    /// The checkpoints, oldest first.
    pub checkpoints: Vec<Checkpoint>,
    store: Arc<dyn LocalAgentStore>,
    tree: TreeId,
}

impl History {
    /// Creates a history of `checkpoints`, whose blobs are stored in `tree`.
    pub fn new(
        store: Arc<dyn LocalAgentStore>,
        tree: TreeId,
        checkpoints: Vec<Checkpoint>,
    ) -> Self {
        Self { checkpoints, store, tree }
    }

    /// Reads a checkpoint's blob, and verifies it against its id.
    ///
    /// # Errors
    ///
    /// Returns [`StoreError::Corrupt`] if the blob is missing or its contents are wrong, and any
    /// other error from the store.
    pub async fn blob(&self, id: &BlobId) -> Result<Bytes, StoreError> {
        codec::get_blob(&*self.store, &self.tree, id).await
    }
}
