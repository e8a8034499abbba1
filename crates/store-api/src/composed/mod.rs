//! A store that saves records in one backend and the bytes of blobs in another.

mod loss;
mod maintenance;
mod pointer;
mod tree_blobs;

use std::{
    collections::{BTreeMap, HashSet},
    fmt,
    sync::Arc,
};

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::TryStreamExt;

use self::{
    loss::OwnedTrees,
    pointer::{MAX_POINTER_BYTES, Pointer},
};
pub use self::{
    pointer::{has_blob_pointers, is_blob_pointer},
    tree_blobs::ORIGIN as BLOB_TREE_ORIGIN,
};
use crate::{
    AgentQuery, AgentRecord, BlobId, BlobInfo, BlobQuery, Change, ChangeQuery, Changes, Claim,
    Claimed, Commit, Entry, EntryQuery, Event, EventQuery, Expect, Lease, LocalAgentStore, Page,
    Receipt, Result, RunQuery, RunRecord, StoreError, StoreExt, Stored, Subject, TreeCommit,
    TreeId, TreeQuery, TreeRecord, Watch, backend::validate, blob_store::BlobStore, overlap,
};

/// A [`LocalAgentStore`] that saves the bytes of blobs in a [`BlobStore`], such as a second store.
///
/// The record store contains a one-line [pointer](is_blob_pointer) in place of each blob, and it
/// alone decides whether a commit applies. A blob's bytes are synced before its pointer is
/// committed, and are verified against the pointer on every read. Blobs that were already in the
/// record store stay there and remain readable.
///
/// Deleting a tree deletes its bytes. [`reclaim`](crate::Maintenance::reclaim) frees bytes that
/// their tree has stopped pointing to, unless the record store has [branches](Self::with_branches).
///
/// # Examples
///
/// ```
/// use std::sync::Arc;
///
/// use abide_store_api::{ComposedLocalAgentStore, MemoryLocalAgentStore};
///
/// let records = Arc::new(MemoryLocalAgentStore::new());
/// let blobs = Arc::new(MemoryLocalAgentStore::new());
/// let store = ComposedLocalAgentStore::new(records, blobs);
/// ```
pub struct ComposedLocalAgentStore<R: ?Sized = dyn LocalAgentStore, B: ?Sized = dyn LocalAgentStore>
{
    records: Arc<R>,
    blobs: Arc<B>,
    has_branches: bool,
    /// `None` if the blob store is not checked for losses.
    owned: Option<OwnedTrees>,
}

impl<R: LocalAgentStore + ?Sized, B: BlobStore + ?Sized> ComposedLocalAgentStore<R, B> {
    /// Composes two stores. The result implements [`Maintenance`](crate::Maintenance) if both do.
    pub fn new(records: Arc<R>, blobs: Arc<B>) -> Self {
        Self { records, blobs, has_branches: false, owned: Some(OwnedTrees::default()) }
    }

    /// Sets whether the record store may exist in several versions, like a directory tracked in
    /// git.
    ///
    /// Another branch, or another repository that shares the blob store, may have a tree with the
    /// same id and other blobs. With `true`, bytes are therefore freed only when a tree that points
    /// to them is deleted.
    #[must_use]
    pub fn with_branches(self, has_branches: bool) -> Self {
        Self { has_branches, ..self }
    }

    /// Sets whether each commit by an owner first checks that the blob store has not lost the
    /// tree's bytes, as it does if its directory is deleted. The default is `true`.
    ///
    /// The check is one small read of the blob store. Turn it off if that read is a round trip to
    /// a server.
    #[must_use]
    pub fn with_loss_check(self, is_checked: bool) -> Self {
        Self { owned: is_checked.then(OwnedTrees::default), ..self }
    }

    async fn commit_tree(&self, mut commit: TreeCommit) -> Result<Receipt> {
        if commit.fence.is_some() {
            self.check_for_loss(&commit.tree).await?;
        }
        if commit.changes.iter().any(|it| matches!(it, Change::PutAgent(_, Expect::Absent))) {
            self.blobs.check_access().await?;
        }
        let mut uploads = BTreeMap::new();
        for change in &mut commit.changes {
            if let Change::PutBlob(_, bytes, _) = change {
                let pointer = Pointer::to(bytes).await?;
                let bytes = std::mem::replace(bytes, pointer.encode());
                uploads.insert(pointer.hash, bytes);
            }
        }
        if uploads.is_empty() {
            return self.records.commit(commit.into()).await;
        }
        let tree = commit.tree.clone();
        let upload = self.blobs.upload(&tree, uploads).await?;
        self.owned.iter().for_each(|owned| owned.note_upload(&tree, upload.count));
        let outcome = self.records.commit(commit.into()).await;
        // After `Unavailable` the commit may still be applied, so its bytes must stay pinned.
        if !matches!(outcome, Err(StoreError::Unavailable { .. })) {
            // A failure here does not change the commit's outcome, and a leftover pin expires.
            self.blobs.unpin(&tree, upload).await.ok();
        }
        outcome
    }

    async fn delete_tree(&self, commit: TreeCommit) -> Result<Receipt> {
        let tree = commit.tree.clone();
        let kept =
            if self.has_branches { self.others_hashes(&tree).await? } else { HashSet::new() };
        let receipt = self.records.commit(commit.into()).await?;
        let in_use = async { Ok(&self.referenced_hashes(&tree).await? | &kept) };
        self.owned.iter().for_each(|owned| owned.forget(&tree));
        // The commit has been applied, and `Unavailable` is the only error that allows for that. It
        // also prompts the caller to retry, which finishes deleting the bytes.
        let swept = self.blobs.sweep(&tree, Box::pin(in_use)).await;
        swept.map_err(|cause| {
            StoreError::unavailable(format!("deleting the blobs of {}", Subject::Tree(tree)), cause)
        })?;
        Ok(receipt)
    }

    /// Returns the hashes that are stored under a tree's id, but that the tree does not point to.
    async fn others_hashes(&self, tree: &TreeId) -> Result<HashSet<BlobId>> {
        let own = match self.referenced_hashes(tree).await {
            // A damaged tree must still be deletable.
            Err(StoreError::Corrupt { .. }) => HashSet::new(),
            own => own?,
        };
        Ok(&self.blobs.hashes(tree).await? - &own)
    }

    /// Returns the hashes that a tree's pointers refer to.
    async fn referenced_hashes(&self, tree: &TreeId) -> Result<HashSet<BlobId>> {
        let blobs: Vec<BlobInfo> = self.records.all_blobs(tree.clone()).try_collect().await?;
        let mut hashes = HashSet::new();
        for bytes in self.read_small(tree, &blobs).await?.into_iter().flatten() {
            hashes.extend(Pointer::decode(&bytes)?.map(|pointer| pointer.hash));
        }
        Ok(hashes)
    }

    /// Reads from the record store, in order, those of `blobs` that are small enough to be
    /// pointers.
    async fn read_small(&self, tree: &TreeId, blobs: &[BlobInfo]) -> Result<Vec<Option<Bytes>>> {
        let mut reads = Vec::new();
        for blob in blobs {
            if blob.size_bytes <= MAX_POINTER_BYTES {
                reads.push(self.records.blob(tree, &blob.id));
            }
        }
        overlap::all(reads).await
    }
}

impl<R: ?Sized, B: ?Sized> fmt::Debug for ComposedLocalAgentStore<R, B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ComposedLocalAgentStore").finish_non_exhaustive()
    }
}

#[async_trait]
impl<R: LocalAgentStore + ?Sized, B: BlobStore + ?Sized> LocalAgentStore
    for ComposedLocalAgentStore<R, B>
{
    async fn commit(&self, commit: Commit) -> Result<Receipt> {
        // Validate here, because the limits apply to the bytes and the record store sees only
        // pointers.
        validate(&commit)?;
        match commit {
            Commit::Tree(commit) if commit.deletes_tree() => self.delete_tree(commit).await,
            Commit::Tree(commit) => self.commit_tree(commit).await,
            Commit::Entries(_) => self.records.commit(commit).await,
        }
    }

    async fn blobs(&self, query: BlobQuery) -> Result<Page<BlobInfo>> {
        'listing: loop {
            let mut page = self.records.blobs(query.clone()).await?;
            let read = self.read_small(&query.tree, &page.items).await?;
            let small = page.items.iter_mut().filter(|blob| blob.size_bytes <= MAX_POINTER_BYTES);
            for (blob, bytes) in small.zip(read) {
                // The blob may have been deleted after it was listed.
                let Some(bytes) = bytes else { continue 'listing };
                let pointer = Pointer::decode(&bytes)?;
                blob.size_bytes = pointer.map_or(bytes.len() as u64, |it| it.size_bytes);
            }
            return Ok(page);
        }
    }

    async fn blob(&self, tree: &TreeId, id: &BlobId) -> Result<Option<Bytes>> {
        let mut dangling = None;
        loop {
            let Some(stored) = self.records.blob(tree, id).await? else { return Ok(None) };
            let Some(pointer) = Pointer::decode(&stored)? else { return Ok(Some(stored)) };
            let problem = match self.blobs.download(tree, &pointer.hash).await? {
                Some(bytes) if Pointer::to(&bytes).await? == pointer => return Ok(Some(bytes)),
                Some(_) => "do not match their hash: restore the blob store from a backup",
                // The blob may have been replaced and swept since its pointer was read.
                None if dangling.as_ref() != Some(&pointer) => {
                    dangling = Some(pointer);
                    continue;
                }
                None => "are missing: the blob store is the wrong one, or is incomplete",
            };
            return Err(StoreError::corrupt(
                format!("{} of {}", Subject::Blob(id.clone()), Subject::Tree(tree.clone())),
                format!("its bytes (sha256:{}) {problem}", pointer.hash),
            ));
        }
    }

    async fn trees(&self, query: TreeQuery) -> Result<Page<TreeRecord>> {
        self.records.trees(query).await
    }

    async fn agents(&self, query: AgentQuery) -> Result<Page<Stored<AgentRecord>>> {
        self.records.agents(query).await
    }

    async fn runs(&self, query: RunQuery) -> Result<Page<Stored<RunRecord>>> {
        self.records.runs(query).await
    }

    async fn events(&self, query: EventQuery) -> Result<Page<Event>> {
        self.records.events(query).await
    }

    async fn entries(&self, query: EntryQuery) -> Result<Page<Entry>> {
        self.records.entries(query).await
    }

    async fn changes(&self, query: ChangeQuery) -> Result<Changes> {
        self.records.changes(query).await
    }

    fn is_editable(&self) -> bool {
        self.records.is_editable()
    }

    async fn claim(&self, claim: Claim) -> Result<Claimed> {
        self.blobs.check_access().await?;
        self.records.claim(claim).await
    }

    async fn renew(&self, lease: &Lease) -> Result<()> {
        self.records.renew(lease).await
    }

    async fn release(&self, lease: &Lease) -> Result<()> {
        self.owned.iter().for_each(|owned| owned.forget(&lease.tree));
        self.records.release(lease).await
    }

    async fn watch(&self, watch: Watch) -> Result<()> {
        self.records.watch(watch).await
    }
}
