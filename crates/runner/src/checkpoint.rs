//! How a workspace's files travel with its tree. The runner decides when; an implementation, how.

use std::sync::Arc;

use abide_store_api::{BlobId, Bytes, LocalAgentStore, StoreError, TreeId};
use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Session, ToolError, ids, journal::codec};

/// Saves and restores the files of workspaces.
#[async_trait]
pub trait Checkpoints: Send + Sync + 'static {
    /// Brings the session's workspace up to the last checkpoint in `history`, if it has any.
    ///
    /// It is called when a process takes the tree, once a dead owner's tools are gone and before
    /// anything runs or is written. An error stops the run from starting or resuming. `None` means
    /// that this workspace's files will not be saved.
    async fn attach(
        &self,
        session: &Session,
        history: &History,
    ) -> Result<Option<Box<dyn Checkpointer>>, ToolError>;
}

/// Saves one workspace for one owner.
#[async_trait]
pub trait Checkpointer: Send + 'static {
    /// Saves what has changed since the last checkpoint, or returns `None` if nothing has.
    ///
    /// It is called before any work, and after each call that is not a read, while other calls may
    /// be running. What it returns is committed with that call's result, before it is called again.
    /// If that commit is never made, it is not called again either.
    ///
    /// It cannot fail, since the result must be kept regardless: what could not be saved is to be
    /// said in the checkpoint, so that a restore does not pass it off as whole.
    async fn save(&mut self, occasion: Occasion) -> Option<NewCheckpoint>;
}

/// Why a checkpoint is taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Occasion {
    /// A root run is about to start. The files as they are now are what it begins on.
    RunStart,
    /// A run is under way.
    Progress,
}

/// A checkpoint to store.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct NewCheckpoint {
    /// A small description, for the implementation alone to read.
    pub manifest: Value,
    /// The bulk, each stored under its [`blob_id`]. They share a commit with calls' results, so the
    /// store's [limits](abide_store_api::limits) apply. Keep to [`MAX_CHECKPOINT_BYTES`] in all.
    pub blobs: Vec<Bytes>,
    /// What the user should know, such as that a file was left out.
    pub warnings: Vec<String>,
}

impl NewCheckpoint {
    /// A checkpoint of these parts.
    pub fn new(manifest: Value, blobs: Vec<Bytes>, warnings: Vec<String>) -> Self {
        Self { manifest, blobs, warnings }
    }
}

/// How much of a commit the runner leaves for a checkpoint's blobs.
pub const MAX_CHECKPOINT_BYTES: usize = 128 << 20;

/// A stored [`NewCheckpoint`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Checkpoint {
    /// See [`NewCheckpoint::manifest`].
    pub manifest: Value,
    /// The ids of its blobs, in order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub blobs: Vec<BlobId>,
    /// See [`NewCheckpoint::warnings`].
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
}

impl Checkpoint {
    /// A checkpoint of these parts, as for a [`History`] in a test.
    pub fn new(manifest: Value, blobs: Vec<BlobId>, warnings: Vec<String>) -> Self {
        Self { manifest, blobs, warnings }
    }
}

/// The name under which `data` is stored: its SHA-256.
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
    /// These checkpoints, whose blobs are in `tree`.
    pub fn new(
        store: Arc<dyn LocalAgentStore>,
        tree: TreeId,
        checkpoints: Vec<Checkpoint>,
    ) -> Self {
        Self { checkpoints, store, tree }
    }

    /// Reads one of their blobs, and checks it against its id.
    pub async fn blob(&self, id: &BlobId) -> Result<Bytes, StoreError> {
        codec::get_blob(&*self.store, &self.tree, id).await
    }
}
