use async_trait::async_trait;
use bytes::Bytes;

use crate::{
    AgentQuery, AgentRecord, BlobId, BlobInfo, BlobQuery, ChangeQuery, Changes, Claim, Claimed,
    Commit, Entry, EntryQuery, Event, EventQuery, Lease, Page, Receipt, Result, RunQuery,
    RunRecord, Stored, TreeId, TreeQuery, TreeRecord, Watch,
};

/// Persistent storage for agents, their runs and their events.
///
/// A read sees every commit that returned before the read began, in any process, and never sees
/// part of a commit. No method blocks its thread.
///
/// [`StoreExt`](crate::StoreExt) adds convenience methods, and the [crate documentation](crate) has
/// an example. To implement this trait, see [`backend`](crate::backend).
///
/// # Errors
///
/// Any method may return these errors, in addition to those that it documents:
///
/// - [`Unavailable`](crate::StoreError::Unavailable) if the store cannot be reached. The same
///   request may be sent again.
/// - [`Corrupt`](crate::StoreError::Corrupt) if the stored data is damaged.
/// - [`NewerFormat`](crate::StoreError::NewerFormat) if a later release wrote the data.
#[async_trait]
pub trait LocalAgentStore: Send + Sync + 'static {
    /// Applies `commit` atomically, and returns once it is synced to disk.
    ///
    /// If a commit with the same id has already been applied, the store changes nothing and returns
    /// the original receipt, even if the commit's lease has since ended.
    ///
    /// The store remembers a commit's id for at least
    /// [`RETRY_WINDOW`](crate::limits::RETRY_WINDOW). The exception is a commit whose own
    /// preconditions prevent it from applying twice (see
    /// [`guards_itself`](crate::TreeCommit::guards_itself)). The store need only remember the
    /// latest such commit of each tree, so repeating an older one may fail instead of returning its
    /// receipt.
    ///
    /// If the future is dropped, the commit is applied either completely or not at all.
    ///
    /// # Errors
    ///
    /// - [`Invalid`](crate::StoreError::Invalid) if the commit is malformed.
    /// - [`TooLarge`](crate::StoreError::TooLarge) if the commit exceeds a [limit](crate::limits).
    /// - [`LeaseLost`](crate::StoreError::LeaseLost) if the commit's fence is not the current one.
    /// - [`NotFound`](crate::StoreError::NotFound) if something that the commit requires is
    ///   missing.
    /// - [`Conflict`](crate::StoreError::Conflict) if any other precondition fails.
    ///
    /// After [`Unavailable`](crate::StoreError::Unavailable), the commit may have been applied.
    /// Send the same commit again to find out.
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

    /// Reads a blob. Returns `None` if the tree or the blob does not exist.
    async fn blob(&self, tree: &TreeId, id: &BlobId) -> Result<Option<Bytes>>;

    /// Lists entries.
    async fn entries(&self, query: EntryQuery) -> Result<Page<Entry>>;

    /// Shows which trees have changed, so that an index need not compare every tree.
    ///
    /// Implementing this is optional, and only makes searches faster. A store that wraps another
    /// should pass the call on, unless it hides some of the other store's trees.
    async fn changes(&self, _query: ChangeQuery) -> Result<Changes> {
        Ok(Changes::Unknown)
    }

    /// Returns whether people may edit the stored events by hand, as they can in text files.
    ///
    /// Implementing this is optional. A runner uses no snapshots in such a store, because they
    /// would hide the edits. A store that wraps another should pass the call on.
    fn is_editable(&self) -> bool {
        false
    }

    /// Acquires a lease on a tree that has no live owner. The tree's earlier fences become invalid.
    ///
    /// If the tree has a live owner, the result is [`Claimed::Held`], not an error.
    ///
    /// # Errors
    ///
    /// Returns [`NotFound`](crate::StoreError::NotFound) if the claim names a tree that does not
    /// exist, and [`TooLarge`](crate::StoreError::TooLarge) if [`Claim::holder`] is too long.
    async fn claim(&self, claim: Claim) -> Result<Claimed>;

    /// Renews a lease.
    ///
    /// A lease that has a [`ttl`](Lease::ttl) is a *timed lease*, and renewing it moves its expiry
    /// to that long from now. Any other lease lasts until its owner releases it or dies, so
    /// renewing it only checks that it has not ended.
    ///
    /// # Errors
    ///
    /// Returns [`LeaseLost`](crate::StoreError::LeaseLost) if the lease has ended, whether or not
    /// it is a timed lease.
    async fn renew(&self, lease: &Lease) -> Result<()>;

    /// Ends a lease. Releasing a lease that has already ended succeeds, and does not affect a later
    /// lease on the same tree.
    async fn release(&self, lease: &Lease) -> Result<()>;

    /// Waits for the condition that `watch` describes: that a tree has changed, or that a queue
    /// contains a tree that can be claimed. The change can come from any process.
    ///
    /// Returns immediately if the condition is already true. Drop the future to stop waiting,
    /// because a future that is kept but not polled may occupy a connection.
    async fn watch(&self, watch: Watch) -> Result<()>;
}
