//! Intercepts the requests to a store.

use std::sync::Arc;

use abide_store_api::{
    AgentQuery, AgentRecord, BlobId, BlobInfo, BlobQuery, Bytes, Claim, Claimed, Commit, Entry,
    EntryQuery, Event, EventQuery, Lease, LocalAgentStore, Page, Receipt, Result, RunQuery,
    RunRecord, Stored, TreeId, TreeQuery, TreeRecord, Watch, async_trait,
};

/// Intercepts a process's requests to its store, to observe, delay or fail them.
#[async_trait]
pub trait Tap: Send + Sync + 'static {
    /// Replaces [`LocalAgentStore::commit`].
    async fn commit(&self, store: &dyn LocalAgentStore, commit: Commit) -> Result<Receipt>;

    /// Replaces [`LocalAgentStore::claim`].
    async fn claim(&self, store: &dyn LocalAgentStore, claim: Claim) -> Result<Claimed>;

    /// Replaces [`LocalAgentStore::renew`].
    async fn renew(&self, store: &dyn LocalAgentStore, lease: &Lease) -> Result<()>;

    /// Replaces [`LocalAgentStore::events`].
    async fn events(&self, store: &dyn LocalAgentStore, query: EventQuery) -> Result<Page<Event>> {
        store.events(query).await
    }
}

/// A store whose requests pass through a [`Tap`].
pub struct Tapped {
    /// The real store.
    pub store: Arc<dyn LocalAgentStore>,
    /// The tap that intercepts requests.
    pub tap: Arc<dyn Tap>,
}

#[async_trait]
impl LocalAgentStore for Tapped {
    async fn commit(&self, commit: Commit) -> Result<Receipt> {
        self.tap.commit(&*self.store, commit).await
    }

    async fn claim(&self, claim: Claim) -> Result<Claimed> {
        self.tap.claim(&*self.store, claim).await
    }

    async fn renew(&self, lease: &Lease) -> Result<()> {
        self.tap.renew(&*self.store, lease).await
    }

    async fn events(&self, query: EventQuery) -> Result<Page<Event>> {
        self.tap.events(&*self.store, query).await
    }

    fn is_editable(&self) -> bool {
        self.store.is_editable()
    }

    async fn release(&self, lease: &Lease) -> Result<()> {
        self.store.release(lease).await
    }

    async fn watch(&self, watch: Watch) -> Result<()> {
        self.store.watch(watch).await
    }

    async fn entries(&self, query: EntryQuery) -> Result<Page<Entry>> {
        self.store.entries(query).await
    }

    async fn blob(&self, tree: &TreeId, id: &BlobId) -> Result<Option<Bytes>> {
        self.store.blob(tree, id).await
    }

    async fn blobs(&self, query: BlobQuery) -> Result<Page<BlobInfo>> {
        self.store.blobs(query).await
    }

    async fn runs(&self, query: RunQuery) -> Result<Page<Stored<RunRecord>>> {
        self.store.runs(query).await
    }

    async fn agents(&self, query: AgentQuery) -> Result<Page<Stored<AgentRecord>>> {
        self.store.agents(query).await
    }

    async fn trees(&self, query: TreeQuery) -> Result<Page<TreeRecord>> {
        self.store.trees(query).await
    }
}
