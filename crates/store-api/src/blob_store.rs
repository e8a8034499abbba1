//! The contract of the place where a [composed store](crate::ComposedLocalAgentStore) saves the
//! bytes of blobs.

use std::collections::{BTreeMap, HashSet};

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::{future::BoxFuture, stream::BoxStream};

use crate::{BlobId, Result, Seq, TreeId};

/// The namespace of the entries that tell a record store apart from others that use the same blob
/// store. [`copy_entries`](crate::copy::copy_entries) leaves them out, because a copy is another
/// store.
pub const OWNER_NAMESPACE: &str = "abide.blob-owners";

/// Stores bytes by tree and by hash, which is their SHA-256 in hex.
///
/// Every [`LocalAgentStore`](crate::LocalAgentStore) is a blob store. The composed store verifies
/// all bytes that it reads, so an implementation does not have to.
///
/// # Errors
///
/// Every method returns [`Unavailable`](crate::StoreError::Unavailable) if the blob store cannot be
/// reached.
#[async_trait]
pub trait BlobStore: Send + Sync + 'static {
    /// Stores `blobs` durably, and *pins* them so that no [`sweep`](Self::sweep) deletes them.
    ///
    /// A pin that is never removed expires after the [`RETRY_WINDOW`](crate::limits::RETRY_WINDOW).
    async fn upload(&self, tree: &TreeId, blobs: BTreeMap<BlobId, Bytes>) -> Result<Upload>;

    /// Removes an upload's pin, once its pointers have been committed or refused.
    async fn unpin(&self, tree: &TreeId, upload: Upload) -> Result<()>;

    /// Reads the bytes that were uploaded with `hash`, or returns `None` if there are none.
    async fn download(&self, tree: &TreeId, hash: &BlobId) -> Result<Option<Bytes>>;

    /// Returns the hashes of a tree's bytes.
    async fn hashes(&self, tree: &TreeId) -> Result<HashSet<BlobId>>;

    /// Returns the trees that have bytes here. It may leave out those that are not among `known`.
    async fn trees_with_bytes(&self, known: BoxStream<'_, Result<TreeId>>) -> Result<Vec<TreeId>>;

    /// Deletes the bytes of a tree that are neither pinned nor in use.
    ///
    /// `in_use` must be awaited after the pins have been read, so that bytes whose pointer is being
    /// committed are found in one or the other. Bytes that are uploaded during the sweep must
    /// survive it, however long it takes.
    async fn sweep(
        &self,
        tree: &TreeId,
        in_use: BoxFuture<'_, Result<HashSet<BlobId>>>,
    ) -> Result<()>;

    /// Fails with [`Invalid`](crate::StoreError::Invalid) if uploads would be refused.
    ///
    /// This is called before each tree is created or claimed, so it should remember a success.
    async fn check_access(&self) -> Result<()> {
        Ok(())
    }

    /// Returns a number that each upload to `tree` advances, or zero if uploads are not counted.
    ///
    /// If the number falls, the composed store checks whether bytes have been lost.
    async fn upload_count(&self, _tree: &TreeId) -> Result<Seq> {
        Ok(Seq::ZERO)
    }
}

/// An upload that is still pinned.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Upload {
    /// The blob store's name for the pin.
    pub pin: String,
    /// The tree's [`upload_count`](BlobStore::upload_count) after the upload.
    pub count: Seq,
}
