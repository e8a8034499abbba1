//! Records in one store, and the bytes of their blobs in another.

mod maintenance;
mod pointer;
mod shelf;

use std::{
    collections::{BTreeMap, HashSet},
    fmt,
    sync::Arc,
};

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::TryStreamExt;

pub use self::pointer::is_blob_pointer;
use self::{
    pointer::{MAX_POINTER_BYTES, Pointer},
    shelf::Shelf,
};
use crate::{
    AgentQuery, AgentRecord, BlobId, BlobInfo, BlobQuery, Change, Claim, Claimed, Commit, Entry,
    EntryQuery, Event, EventQuery, Lease, LocalAgentStore, Page, Receipt, Result, RunQuery,
    RunRecord, StoreError, StoreExt, Stored, Subject, TreeCommit, TreeId, TreeQuery, TreeRecord,
    Watch, backend::validate,
};

/// A [`LocalAgentStore`] that keeps the bytes of blobs in a second store.
///
/// The record store holds a one-line [pointer](is_blob_pointer) in each blob's place, and alone
/// decides whether a commit applies. Bytes are synced before their pointer and checked against it
/// when read. Blobs that the record store already had stay there and read as before.
///
/// Deleting a tree deletes its bytes, and [`reclaim`](crate::Maintenance::reclaim) frees those that
/// a tree no longer points to, unless the record store has [branches](Self::with_branches).
pub struct ComposedLocalAgentStore<R: ?Sized = dyn LocalAgentStore, B: ?Sized = dyn LocalAgentStore>
{
    records: Arc<R>,
    blobs: Arc<B>,
    has_branches: bool,
}

impl<R: LocalAgentStore + ?Sized, B: LocalAgentStore + ?Sized> ComposedLocalAgentStore<R, B> {
    /// Composes two stores. The result has [`Maintenance`](crate::Maintenance) if both do.
    pub fn new(records: Arc<R>, blobs: Arc<B>) -> Self {
        Self { records, blobs, has_branches: false }
    }

    /// Says whether the record store may have other versions, as a folder in git does.
    ///
    /// A tree may have gone further in one of them, so its bytes are kept until it is deleted.
    #[must_use]
    pub fn with_branches(self, has_branches: bool) -> Self {
        Self { has_branches, ..self }
    }

    fn shelf(&self, tree: &TreeId) -> Shelf<'_, B> {
        Shelf::of(tree, &*self.blobs)
    }

    async fn commit_tree(&self, mut commit: TreeCommit) -> Result<Receipt> {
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
        let shelf = self.shelf(&commit.tree);
        let pin = shelf.upload(uploads).await?;
        let outcome = self.records.commit(commit.into()).await;
        // A commit with no answer may yet apply, so its bytes stay pinned.
        if !matches!(outcome, Err(StoreError::Unavailable { .. })) {
            // The outcome stands either way, and a pin that is left behind expires.
            shelf.unpin(pin).await.ok();
        }
        outcome
    }

    async fn delete_tree(&self, commit: TreeCommit) -> Result<Receipt> {
        let tree = commit.tree.clone();
        let receipt = self.records.commit(commit.into()).await?;
        // Only `Unavailable` may follow a commit that applied, and it asks for the retry that
        // finishes the work.
        self.sweep(&tree).await.map_err(|cause| {
            StoreError::unavailable(format!("deleting the blobs of {}", Subject::Tree(tree)), cause)
        })?;
        Ok(receipt)
    }

    async fn sweep(&self, tree: &TreeId) -> Result<()> {
        self.shelf(tree).sweep(self.pointed_to(tree)).await
    }

    /// The hashes in a tree's pointers.
    async fn pointed_to(&self, tree: &TreeId) -> Result<HashSet<BlobId>> {
        let mut hashes = HashSet::new();
        let mut blobs = self.records.all_blobs(tree.clone());
        while let Some(blob) = blobs.try_next().await? {
            if blob.size_bytes <= MAX_POINTER_BYTES
                && let Some(bytes) = self.records.blob(tree, &blob.id).await?
            {
                hashes.extend(Pointer::decode(&bytes)?.map(|pointer| pointer.hash));
            }
        }
        Ok(hashes)
    }
}

impl<R: ?Sized, B: ?Sized> fmt::Debug for ComposedLocalAgentStore<R, B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ComposedLocalAgentStore").finish_non_exhaustive()
    }
}

#[async_trait]
impl<R: LocalAgentStore + ?Sized, B: LocalAgentStore + ?Sized> LocalAgentStore
    for ComposedLocalAgentStore<R, B>
{
    async fn commit(&self, commit: Commit) -> Result<Receipt> {
        // The limits are on the bytes, which the record store never sees.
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
            for blob in page.items.iter_mut().filter(|blob| blob.size_bytes <= MAX_POINTER_BYTES) {
                match self.records.blob(&query.tree, &blob.id).await? {
                    Some(bytes) => {
                        let pointer = Pointer::decode(&bytes)?;
                        blob.size_bytes = pointer.map_or(bytes.len() as u64, |it| it.size_bytes);
                    }
                    // It was deleted after it was listed.
                    None => continue 'listing,
                }
            }
            return Ok(page);
        }
    }

    async fn blob(&self, tree: &TreeId, id: &BlobId) -> Result<Option<Bytes>> {
        let mut dangling = None;
        loop {
            let Some(stored) = self.records.blob(tree, id).await? else { return Ok(None) };
            let Some(pointer) = Pointer::decode(&stored)? else { return Ok(Some(stored)) };
            let problem = match self.shelf(tree).get(&pointer.hash).await? {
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

    async fn claim(&self, claim: Claim) -> Result<Claimed> {
        self.records.claim(claim).await
    }

    async fn renew(&self, lease: &Lease) -> Result<()> {
        self.records.renew(lease).await
    }

    async fn release(&self, lease: &Lease) -> Result<()> {
        self.records.release(lease).await
    }

    async fn watch(&self, watch: Watch) -> Result<()> {
        self.records.watch(watch).await
    }
}
