use async_trait::async_trait;
use bytes::Bytes;

use crate::{
    AgentQuery, AgentRecord, BlobId, BlobInfo, BlobQuery, Claim, Claimed, Commit, Entry,
    EntryQuery, Event, EventQuery, Lease, Page, Receipt, Result, RunQuery, RunRecord, Stored,
    TreeId, TreeQuery, TreeRecord, Watch,
};

/// A place to keep agents.
///
/// A read sees every commit that had returned before it began, from any process, and never part
/// of one. No method blocks its thread. [`StoreExt`](crate::StoreExt) adds conveniences, and
/// [`backend`](crate::backend) has the parts that implementations share.
#[async_trait]
pub trait LocalAgentStore: Send + Sync + 'static {
    /// Applies `commit` atomically, and returns once it is synced to disk.
    ///
    /// If a commit with this id has been applied, nothing changes and its receipt is returned
    /// again, even if its lease has since ended. See
    /// [`RETRY_WINDOW`](crate::limits::RETRY_WINDOW) and
    /// [`guards_itself`](crate::TreeCommit::guards_itself) for how long ids are remembered. A
    /// commit whose future is dropped applies whole or not at all.
    async fn commit(&self, commit: Commit) -> Result<Receipt>;

    /// Lists trees.
    async fn trees(&self, query: TreeQuery) -> Result<Page<TreeRecord>>;

    /// Lists agents.
    async fn agents(&self, query: AgentQuery) -> Result<Page<Stored<AgentRecord>>>;

    /// Lists runs.
    async fn runs(&self, query: RunQuery) -> Result<Page<Stored<RunRecord>>>;

    /// Lists events.
    async fn events(&self, query: EventQuery) -> Result<Page<Event>>;

    /// Lists blobs.
    async fn blobs(&self, query: BlobQuery) -> Result<Page<BlobInfo>>;

    /// Reads a blob.
    async fn blob(&self, tree: &TreeId, id: &BlobId) -> Result<Option<Bytes>>;

    /// Lists entries.
    async fn entries(&self, query: EntryQuery) -> Result<Page<Entry>>;

    /// Takes a tree that has no live owner. From then on its earlier fences are refused.
    async fn claim(&self, claim: Claim) -> Result<Claimed>;

    /// Makes a timed lease last its `ttl` from now. Any lease that has ended is
    /// [`LeaseLost`](crate::StoreError::LeaseLost).
    async fn renew(&self, lease: &Lease) -> Result<()>;

    /// Ends a lease. One that has already ended is left so, and its successor alone.
    async fn release(&self, lease: &Lease) -> Result<()>;

    /// Returns once the condition holds, whichever process brings it about, and at once if it
    /// already does. Drop the future to stop waiting: one that is kept but not polled may hold a
    /// connection.
    async fn watch(&self, watch: Watch) -> Result<()>;
}
