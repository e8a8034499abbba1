//! Detects that the blob store has lost the bytes of a tree while the tree has an owner.
//!
//! Without this check, the owner would finish its run with a history that cannot be restored. Each
//! upload advances the tree's upload count, so a number that falls is a cheap sign of a loss.

use std::{
    collections::HashMap,
    sync::{Mutex, MutexGuard, PoisonError},
};

use super::ComposedLocalAgentStore;
use crate::{LocalAgentStore, Result, Seq, StoreError, Subject, TreeId, blob_store::BlobStore};

/// For each tree that this handle commits to as its owner, its last known upload count.
#[derive(Default)]
pub(super) struct OwnedTrees(Mutex<HashMap<TreeId, Seq>>);

impl OwnedTrees {
    pub(super) fn note_upload(&self, tree: &TreeId, uploads: Seq) {
        if let Some(known) = self.lock().get_mut(tree) {
            *known = uploads;
        }
    }

    pub(super) fn forget(&self, tree: &TreeId) {
        self.lock().remove(tree);
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<TreeId, Seq>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<R: LocalAgentStore + ?Sized, B: BlobStore + ?Sized> ComposedLocalAgentStore<R, B> {
    /// Fails if bytes of `tree` have disappeared since its owner's previous commit.
    pub(super) async fn check_for_loss(&self, tree: &TreeId) -> Result<()> {
        let Some(owned) = &self.owned else { return Ok(()) };
        let known = owned.lock().get(tree).copied().unwrap_or_default();
        let uploads = self.blobs.upload_count(tree).await?;
        // The number also falls if a sweep deletes a blob tree that nothing points to.
        if uploads < known
            && !self.referenced_hashes(tree).await?.is_subset(&self.blobs.hashes(tree).await?)
        {
            return Err(StoreError::unavailable(
                format!("the blob store has lost the blobs of {}", Subject::Tree(tree.clone())),
                "it was deleted, moved or replaced while in use: put it back",
            ));
        }
        owned.lock().insert(tree.clone(), uploads);
        Ok(())
    }
}
