use std::{path::Path, sync::Arc, time::Duration};

use abide_store_api::{
    AgentQuery, AgentRecord, BlobId, BlobInfo, BlobQuery, Bytes, Change, Claim, Claimed, Commit,
    Damage, Entry, EntryQuery, Event, EventQuery, Lease, LocalAgentStore, Maintenance, Page,
    Receipt, Repair, Result, RunQuery, RunRecord, Stored, TreeId, TreeQuery, TreeRecord, Watch,
    async_trait,
    backend::{Presence, Topic, Watchers, validate, validate_claim},
};

use crate::{
    check, commit, db::Db, events, lease, location::Location, poller::Poller, query,
    readers::Readers, schema, upkeep, worker::blocking, writer::Writer,
};

/// Only a commit changes a tree, and the poller hears of those, so this is a safety net.
const TREE_POLL: Duration = Duration::from_secs(60);

/// A queue also changes when time passes or an owner dies, which nothing announces.
const QUEUE_POLL: Duration = Duration::from_millis(100);

/// A store in one SQLite file, which any number of handles and processes on a machine can share.
///
/// Dropping it waits for the commits already sent, closes the file, and ends its leases of
/// [`Tenure::Process`](abide_store_api::Tenure::Process).
#[derive(Debug)]
pub struct SqliteLocalAgentStore {
    location: Arc<Location>,
    watchers: Arc<Watchers>,
    // Dropped in this order: the writer closes last and folds the log into the file, and leases
    // outlast the commits made under them.
    poller: Poller,
    readers: Readers,
    writer: Writer,
    presence: Presence,
}

impl SqliteLocalAgentStore {
    /// Opens the store at `path`, creating it and any missing folders, private to the user.
    ///
    /// # Errors
    /// A file that is not a store is [`Invalid`], and a later release's is [`NewerFormat`]. Both
    /// are left as they are.
    ///
    /// [`Invalid`]: abide_store_api::StoreError::Invalid
    /// [`NewerFormat`]: abide_store_api::StoreError::NewerFormat
    pub async fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref().to_owned();
        blocking(move || {
            let location = Arc::new(Location::prepare(&path)?);
            let watchers = Arc::<Watchers>::default();
            Ok(Self {
                writer: Writer::start(schema::open(&location)?)?,
                presence: Presence::announce(&location.locks())
                    .map_err(|error| location.io_error(error))?,
                poller: Poller::start(&location, watchers.clone())?,
                readers: Readers::new(location.clone()),
                watchers,
                location,
            })
        })
        .await
    }

    /// The database file, with links resolved. The store's other files have its name and a suffix.
    pub fn path(&self) -> &Path {
        self.location.database()
    }

    /// Runs a long job on a connection of its own.
    async fn maintain<T: Send + 'static>(&self, job: fn(&Db) -> Result<T>) -> Result<T> {
        let location = self.location.clone();
        blocking(move || job(&Db::open(&location)?)).await
    }
}

#[async_trait]
impl LocalAgentStore for SqliteLocalAgentStore {
    async fn commit(&self, commit: Commit) -> Result<Receipt> {
        validate(&commit)?;
        let topics = topics(&commit);
        let receipt = self.writer.write(move |db| commit::apply(db, &commit)).await?;
        // If this future is dropped first, the poller wakes them instead.
        topics.iter().flatten().for_each(|topic| self.watchers.wake(topic));
        Ok(receipt)
    }

    async fn trees(&self, query: TreeQuery) -> Result<Page<TreeRecord>> {
        self.readers.read(move |db| query::trees(db, &query)).await
    }

    async fn agents(&self, query: AgentQuery) -> Result<Page<Stored<AgentRecord>>> {
        self.readers.read(move |db| query::agents(db, &query)).await
    }

    async fn runs(&self, query: RunQuery) -> Result<Page<Stored<RunRecord>>> {
        self.readers.read(move |db| query::runs(db, &query)).await
    }

    async fn events(&self, query: EventQuery) -> Result<Page<Event>> {
        self.readers.read(move |db| events::list(db, &query)).await
    }

    async fn blobs(&self, query: BlobQuery) -> Result<Page<BlobInfo>> {
        self.readers.read(move |db| query::blobs(db, &query)).await
    }

    async fn blob(&self, tree: &TreeId, id: &BlobId) -> Result<Option<Bytes>> {
        let (tree, id) = (tree.clone(), id.clone());
        self.readers.read(move |db| query::blob(db, &tree, &id)).await
    }

    async fn entries(&self, query: EntryQuery) -> Result<Page<Entry>> {
        self.readers.read(move |db| query::entries(db, &query)).await
    }

    async fn claim(&self, claim: Claim) -> Result<Claimed> {
        validate_claim(&claim)?;
        let presence = self.presence.id();
        self.writer.write(move |db| lease::claim(db, &claim, presence)).await
    }

    async fn renew(&self, lease: &Lease) -> Result<()> {
        let lease = lease.clone();
        self.writer.write(move |db| lease::renew(db, &lease)).await
    }

    async fn release(&self, lease: &Lease) -> Result<()> {
        let lease = lease.clone();
        self.writer.write(move |db| lease::release(db, &lease)).await?;
        self.watchers.wake(&Topic::Queues);
        Ok(())
    }

    async fn watch(&self, watch: Watch) -> Result<()> {
        let poll = if matches!(watch, Watch::Tree(..)) { TREE_POLL } else { QUEUE_POLL };
        let holds = || {
            self.poller.rouse();
            let watch = watch.clone();
            self.readers.read(move |db| match watch {
                Watch::Tree(tree, seen) => Ok(query::revision(db, &tree)? != seen),
                Watch::Queue(queue) => Ok(lease::next_in_queue(db, &queue)?.is_some()),
            })
        };
        self.watchers.wait(Topic::from(&watch), poll, holds).await
    }
}

#[async_trait]
impl Maintenance for SqliteLocalAgentStore {
    async fn check(&self) -> Result<Vec<Damage>> {
        self.maintain(check::all).await
    }

    async fn repair(&self) -> Result<Vec<Repair>> {
        self.maintain(upkeep::repair).await
    }

    async fn reclaim(&self) -> Result<()> {
        self.maintain(upkeep::reclaim).await
    }

    async fn size_bytes(&self) -> Result<u64> {
        let location = self.location.clone();
        blocking(move || Ok(location.size_bytes("")? + location.size_bytes("-wal")?)).await
    }
}

/// Whose watchers a commit concerns.
fn topics(commit: &Commit) -> [Option<Topic>; 2] {
    let Commit::Tree(commit) = commit else { return [None, None] };
    let queues = |change| matches!(change, &Change::SetQueue(Some(_)) | &Change::SetDue(Some(_)));
    let queues = commit.changes.iter().any(queues);
    [Some(Topic::Tree(commit.tree.clone())), queues.then_some(Topic::Queues)]
}
