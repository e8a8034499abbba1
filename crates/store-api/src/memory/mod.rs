//! The in-memory store.

mod data;
mod leases;
mod read;
mod receipts;
mod write;

use std::{
    fmt,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use async_trait::async_trait;
use bytes::Bytes;

use self::data::Data;
use crate::{
    AgentQuery, AgentRecord, BlobId, BlobInfo, BlobQuery, Change, Claim, Claimed, Commit, Damage,
    Entry, EntryQuery, Event, EventQuery, Lease, LocalAgentStore, Maintenance, Page, Receipt,
    Repair, Result, RunQuery, RunRecord, Stored, Timestamp, TreeId, TreeQuery, TreeRecord, Watch,
    backend::{PresenceId, Topic, Watchers, validate, validate_claim},
    limits::RETRY_WINDOW,
};

/// How often a queue watcher polls for changes that come from time passing: a tree becoming due, or
/// a lease expiring.
const QUEUE_POLL: Duration = Duration::from_millis(25);

/// A [`LocalAgentStore`] in memory. The data is lost when the last handle is dropped.
///
/// This store provides every guarantee except durability. The conformance suite uses it as the
/// reference for other stores. The [crate documentation](crate) has an example.
pub struct MemoryLocalAgentStore {
    shared: Arc<Shared>,
    presence: PresenceId,
}

#[derive(Default)]
struct Shared {
    data: Mutex<Data>,
    watchers: Watchers,
}

impl MemoryLocalAgentStore {
    /// Creates an empty store.
    pub fn new() -> Self {
        Self::join(Arc::default())
    }

    /// Opens another handle on the same data, like a second process opening a store on disk.
    ///
    /// Dropping a handle ends the [`Tenure::Process`](crate::Tenure::Process) leases that it
    /// claimed, which simulates the death of that process.
    #[must_use]
    pub fn reopen(&self) -> Self {
        Self::join(Arc::clone(&self.shared))
    }

    fn join(shared: Arc<Shared>) -> Self {
        let handle = Self { shared, presence: PresenceId::random() };
        handle.data().handles.insert(handle.presence);
        handle
    }

    fn data(&self) -> MutexGuard<'_, Data> {
        self.shared.data.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn wake(&self, topic: &Topic) {
        self.shared.watchers.wake(topic);
    }
}

impl Default for MemoryLocalAgentStore {
    fn default() -> Self {
        Self::new()
    }
}

impl Drop for MemoryLocalAgentStore {
    fn drop(&mut self) {
        self.data().handles.remove(&self.presence);
        self.wake(&Topic::Queues);
    }
}

impl fmt::Debug for MemoryLocalAgentStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MemoryLocalAgentStore").finish_non_exhaustive()
    }
}

#[async_trait]
impl LocalAgentStore for MemoryLocalAgentStore {
    async fn commit(&self, commit: Commit) -> Result<Receipt> {
        validate(&commit)?;
        let commit = match commit {
            Commit::Tree(commit) => commit,
            Commit::Entries(commit) => return self.data().commit_entries(commit),
        };
        let topic = Topic::Tree(commit.tree.clone());
        let schedules =
            commit.changes.iter().any(|it| matches!(it, Change::SetQueue(_) | Change::SetDue(_)));
        let receipt = self.data().commit_tree(commit)?;
        self.wake(&topic);
        if schedules {
            self.wake(&Topic::Queues);
        }
        Ok(receipt)
    }

    async fn trees(&self, query: TreeQuery) -> Result<Page<TreeRecord>> {
        Ok(self.data().list_trees(&query))
    }

    async fn agents(&self, query: AgentQuery) -> Result<Page<Stored<AgentRecord>>> {
        Ok(self.data().list_agents(&query))
    }

    async fn runs(&self, query: RunQuery) -> Result<Page<Stored<RunRecord>>> {
        Ok(self.data().list_runs(&query))
    }

    async fn events(&self, query: EventQuery) -> Result<Page<Event>> {
        Ok(self.data().list_events(&query).unwrap_or_default())
    }

    async fn blobs(&self, query: BlobQuery) -> Result<Page<BlobInfo>> {
        Ok(self.data().list_blobs(&query).unwrap_or_default())
    }

    async fn blob(&self, tree: &TreeId, id: &BlobId) -> Result<Option<Bytes>> {
        Ok(self.data().trees.get(tree).and_then(|tree| tree.blobs.get(id)).cloned())
    }

    async fn entries(&self, query: EntryQuery) -> Result<Page<Entry>> {
        Ok(self.data().list_entries(&query))
    }

    async fn claim(&self, claim: Claim) -> Result<Claimed> {
        validate_claim(&claim)?;
        self.data().claim(&claim, self.presence)
    }

    async fn renew(&self, lease: &Lease) -> Result<()> {
        self.data().renew(lease)
    }

    async fn release(&self, lease: &Lease) -> Result<()> {
        self.data().release(lease);
        self.wake(&Topic::Queues);
        Ok(())
    }

    async fn watch(&self, watch: Watch) -> Result<()> {
        let poll = match watch {
            Watch::Tree(..) => Duration::MAX,
            Watch::Queue(_) => QUEUE_POLL,
        };
        let holds = || async { Ok(self.data().satisfies(&watch)) };
        self.shared.watchers.wait(Topic::from(&watch), poll, holds).await
    }
}

/// Nothing outside the process can damage this store, so `check` and `repair` never find anything.
#[async_trait]
impl Maintenance for MemoryLocalAgentStore {
    async fn check(&self) -> Result<Vec<Damage>> {
        Ok(Vec::new())
    }

    async fn repair(&self) -> Result<Vec<Repair>> {
        Ok(Vec::new())
    }

    async fn reclaim(&self) -> Result<()> {
        self.data().forget_receipts_before(Timestamp::now().minus(RETRY_WINDOW));
        Ok(())
    }

    /// Counts bodies, payloads, values and blobs, but not the indexes.
    async fn size_bytes(&self) -> Result<u64> {
        Ok(self.data().size_bytes() as u64)
    }
}
