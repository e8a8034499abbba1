//! Checks that deleting a tree would delete its blobs too.

use std::sync::Arc;

use abide_store_api::{StoreError, TreeId, blob_store::BlobStore, has_blob_pointers};

use super::Backend;

/// The two parts of an open store, which show whether the blob store is the one that a tree used.
pub struct DeletionCheck {
    pub(super) records: Arc<dyn Backend>,
    pub(super) blobs: Blobs,
}

/// The separate store for blobs.
pub(super) enum Blobs {
    Unnamed,
    /// It is `memory:`, with which the user chooses to leave the blobs where they are.
    Ignored,
    Store(Arc<dyn Backend>),
    #[cfg(feature = "s3")]
    Bucket(Arc<abide_store_s3::S3BlobStore>),
}

impl DeletionCheck {
    /// Checks that deleting `tree` would delete its blobs too.
    ///
    /// # Errors
    ///
    /// Returns [`StoreError::Invalid`] if the blobs are in a separate store, and either none is
    /// named or the named one has none of them. Also fails if a store is unavailable.
    pub async fn require_blobs_of(&self, tree: &TreeId) -> Result<(), StoreError> {
        let is_found = match &self.blobs {
            Blobs::Unnamed => false,
            Blobs::Ignored => true,
            Blobs::Store(store) => has_bytes(&**store, tree).await?,
            #[cfg(feature = "s3")]
            Blobs::Bucket(bucket) => has_bytes(&**bucket, tree).await?,
        };
        if is_found {
            return Ok(());
        }
        match has_blob_pointers(&*self.records, tree).await {
            Ok(true) => {}
            // A damaged tree must still be deletable.
            Ok(false) | Err(StoreError::Corrupt { .. }) => return Ok(()),
            Err(error) => return Err(error),
        }
        Err(StoreError::Invalid(match self.blobs {
            Blobs::Unnamed => format!(
                "the blobs of agent {tree} are in a separate store: name it with --blobs, or pass \
                 `--blobs memory:` to leave them there"
            ),
            _ => format!(
                "the blob store has none of the blobs of agent {tree}: correct --blobs or, if they \
                 are lost, run `abide rm {tree} --blobs memory:`"
            ),
        }))
    }
}

async fn has_bytes<B: BlobStore + ?Sized>(blobs: &B, tree: &TreeId) -> Result<bool, StoreError> {
    match blobs.hashes(tree).await {
        Err(StoreError::Corrupt { .. }) => Ok(true),
        hashes => hashes.map(|hashes| !hashes.is_empty()),
    }
}
