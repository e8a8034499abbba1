//! Passes every request on to the store, and notices those that outdate a transcript.

use abide_runner::transcript;
use abide_store_api::{
    AgentQuery, AgentRecord, BlobId, BlobInfo, BlobQuery, Bytes, ChangeQuery, Changes, Claim,
    Claimed, Commit, Damage, Entry, EntryQuery, Event, EventQuery, Lease, LocalAgentStore,
    Maintenance, Page, Receipt, Repair, Result, RunQuery, RunRecord, StoreExt, Stored, TreeId,
    TreeQuery, TreeRecord, Watch,
};
use async_trait::async_trait;
use futures_util::TryStreamExt;

use super::TranscribedStore;

#[async_trait]
impl LocalAgentStore for TranscribedStore {
    async fn commit(&self, commit: Commit) -> Result<Receipt> {
        let outdated = match &commit {
            Commit::Tree(commit) if transcript::is_outdated_by(commit) => Some(commit.tree.clone()),
            _ => None,
        };
        let receipt = self.store.commit(commit).await?;
        if let Some(tree) = outdated {
            self.rewrite(&tree).await;
        }
        Ok(receipt)
    }

    async fn trees(&self, query: TreeQuery) -> Result<Page<TreeRecord>> {
        self.store.trees(query).await
    }

    async fn agents(&self, query: AgentQuery) -> Result<Page<Stored<AgentRecord>>> {
        self.store.agents(query).await
    }

    async fn runs(&self, query: RunQuery) -> Result<Page<Stored<RunRecord>>> {
        self.store.runs(query).await
    }

    async fn events(&self, query: EventQuery) -> Result<Page<Event>> {
        self.store.events(query).await
    }

    async fn blobs(&self, query: BlobQuery) -> Result<Page<BlobInfo>> {
        self.store.blobs(query).await
    }

    async fn blob(&self, tree: &TreeId, id: &BlobId) -> Result<Option<Bytes>> {
        self.store.blob(tree, id).await
    }

    async fn entries(&self, query: EntryQuery) -> Result<Page<Entry>> {
        self.store.entries(query).await
    }

    async fn changes(&self, query: ChangeQuery) -> Result<Changes> {
        self.store.changes(query).await
    }

    fn is_editable(&self) -> bool {
        self.store.is_editable()
    }

    async fn claim(&self, claim: Claim) -> Result<Claimed> {
        self.store.claim(claim).await
    }

    async fn renew(&self, lease: &Lease) -> Result<()> {
        self.store.renew(lease).await
    }

    async fn release(&self, lease: &Lease) -> Result<()> {
        self.store.release(lease).await
    }

    async fn watch(&self, watch: Watch) -> Result<()> {
        self.store.watch(watch).await
    }
}

#[async_trait]
impl Maintenance for TranscribedStore {
    async fn check(&self) -> Result<Vec<Damage>> {
        self.store.check().await
    }

    /// Also rewrites the transcripts. They are not reported, because they need no backup.
    async fn repair(&self) -> Result<Vec<Repair>> {
        let repairs = self.store.repair().await?;
        let mut trees = self.store.all_trees(TreeQuery::default());
        while let Some(tree) = trees.try_next().await? {
            // An owner writes the transcript when it stops.
            if tree.holder.is_none() {
                self.rewrite(&tree.id).await;
            }
        }
        Ok(repairs)
    }

    async fn reclaim(&self) -> Result<()> {
        self.store.reclaim().await
    }

    async fn size_bytes(&self) -> Result<u64> {
        self.store.size_bytes().await
    }
}
