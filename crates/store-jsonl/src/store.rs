//! The store's asynchronous API, which runs all its work on blocking threads.

use std::{
    fmt,
    hash::Hash,
    path::Path,
    sync::{Arc, Mutex},
};

use abide_store_api::{
    AgentQuery, AgentRecord, BlobId, BlobInfo, BlobQuery, Bytes, ChangeQuery, Changes, Claim,
    Claimed, Commit, Damage, Entry, EntryCommit, EntryQuery, Event, EventQuery, Lease,
    LocalAgentStore, Maintenance, Page, Receipt, Repair, Result, RunQuery, RunRecord, StoreError,
    Stored, TreeCommit, TreeId, TreeQuery, TreeRecord, Watch, async_trait,
    backend::{Slots, Topic, Watchers, validate, validate_claim},
};
use tokio::{sync::oneshot, task::spawn_blocking};

use crate::{
    batch::{self, Batches},
    engine::{Engine, Session, locked},
    layout::Layout,
    watch, write,
};

/// The limit on concurrent operations. Each uses up to four file descriptors while it runs.
const MAX_OPERATIONS: usize = 48;

/// A store in a directory of JSONL files, which any number of processes on one machine may share.
///
/// Dropping the handle ends the leases that are tied to it, just as if its process had exited.
pub struct JsonlLocalAgentStore {
    engine: Arc<Engine>,
    operations: Slots,
    tree_commits: Arc<Batches<TreeId, TreeCommit>>,
    entry_commits: Arc<Batches<(), EntryCommit>>,
    watchers: Arc<Watchers>,
    has_file_watcher: Mutex<bool>,
}

impl JsonlLocalAgentStore {
    /// Opens the store in `dir`, creating the directory if necessary.
    ///
    /// Nothing that git would track is written until the first commit.
    ///
    /// # Errors
    ///
    /// - [`StoreError::Invalid`] if `dir` is an empty path or a file.
    /// - [`StoreError::NewerFormat`] if a later release wrote the store, which is left unchanged.
    /// - [`StoreError::Corrupt`] if `abide-store.json` is damaged.
    /// - [`StoreError::Unavailable`] if the store's files cannot be created or read.
    ///
    /// # Examples
    ///
    /// ```
    /// use abide_store_api::{LocalAgentStore, TreeQuery};
    /// use abide_store_jsonl::JsonlLocalAgentStore;
    ///
    /// # #[tokio::main]
    /// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// let dir = tempfile::tempdir()?;
    /// let store = JsonlLocalAgentStore::open(dir.path().join("history")).await?;
    /// assert!(store.trees(TreeQuery::default()).await?.items.is_empty());
    /// # Ok(()) }
    /// ```
    pub async fn open(dir: impl AsRef<Path>) -> Result<Self> {
        let dir = dir.as_ref().to_owned();
        let engine = spawn_blocking(move || Engine::open(&dir)).await.map_err(interrupted)??;
        Ok(Self {
            engine: Arc::new(engine),
            operations: Slots::new(MAX_OPERATIONS),
            tree_commits: Batches::new(),
            entry_commits: Batches::new(),
            watchers: Arc::default(),
            has_file_watcher: Mutex::new(false),
        })
    }

    /// Atomically replaces `transcript.md` in a tree's directory, unless the tree does not exist.
    ///
    /// The file is for people. The store does not interpret it, and deletes it with the tree.
    ///
    /// # Errors
    ///
    /// Fails if the tree cannot be read, or the file cannot be written.
    pub async fn put_transcript(&self, tree: &TreeId, text: String) -> Result<()> {
        let tree = tree.clone();
        self.run(move |session| session.put_transcript(&tree, &text)).await
    }

    async fn run<T: Send + 'static>(
        &self,
        operation: impl FnMut(&Session<'_>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let engine = Arc::clone(&self.engine);
        self.operations.run(move || engine.run(operation)).await.map_err(interrupted)?
    }

    /// Adds a commit to the next batch for `log`, and waits for `write` to apply that batch.
    async fn submit<K: Clone + Eq + Hash + Send + 'static, C: Send + 'static>(
        &self,
        batches: &Arc<Batches<K, C>>,
        log: K,
        commit: C,
        write: fn(&Engine, &[C]) -> Vec<Result<Receipt>>,
    ) -> Result<Receipt> {
        let (engine, batches) = (Arc::clone(&self.engine), Arc::clone(batches));
        let (reply, outcome) = oneshot::channel();
        let join = move |slot| {
            if let Some(writer) = batches.join(log, commit, reply) {
                spawn_blocking(move || {
                    let _slot = slot;
                    writer.run(|commits| write(&engine, commits));
                });
            }
        };
        self.operations.take(join).await.map_err(interrupted)?;
        outcome.await.map_err(interrupted)?
    }

    fn ensure_file_watcher(&self) -> Result<()> {
        let mut has_file_watcher = locked(&self.has_file_watcher);
        if !*has_file_watcher {
            watch::start_file_watcher(Layout::new(self.engine.layout.root.clone()), &self.watchers)
                .map_err(|error| StoreError::unavailable("cannot watch the JSONL store", error))?;
            *has_file_watcher = true;
        }
        Ok(())
    }
}

fn interrupted(cause: impl std::error::Error + Send + Sync + 'static) -> StoreError {
    StoreError::unavailable("an operation on the JSONL store was interrupted", cause)
}

#[async_trait]
impl LocalAgentStore for JsonlLocalAgentStore {
    async fn commit(&self, commit: Commit) -> Result<Receipt> {
        validate(&commit)?;
        match commit {
            Commit::Tree(commit) => {
                let (tree, schedules) = (commit.tree.clone(), write::schedules(&commit));
                let receipt = self
                    .submit(&self.tree_commits, tree.clone(), commit, write::commit_all)
                    .await?;
                self.watchers.wake(&Topic::Tree(tree));
                if schedules {
                    self.watchers.wake(&Topic::Queues);
                }
                Ok(receipt)
            }
            Commit::Entries(commit) => {
                let write = |engine: &Engine, commits: &[EntryCommit]| {
                    batch::each(
                        engine.run(|session| session.commit_entries(commits)),
                        commits.len(),
                    )
                };
                self.submit(&self.entry_commits, (), commit, write).await
            }
        }
    }

    async fn trees(&self, query: TreeQuery) -> Result<Page<TreeRecord>> {
        self.run(move |session| session.trees(&query)).await
    }

    async fn agents(&self, query: AgentQuery) -> Result<Page<Stored<AgentRecord>>> {
        self.run(move |session| session.records(&query)).await
    }

    async fn runs(&self, query: RunQuery) -> Result<Page<Stored<RunRecord>>> {
        self.run(move |session| session.records(&query)).await
    }

    async fn events(&self, query: EventQuery) -> Result<Page<Event>> {
        self.run(move |session| session.events(&query)).await
    }

    async fn blobs(&self, query: BlobQuery) -> Result<Page<BlobInfo>> {
        self.run(move |session| session.blobs(&query)).await
    }

    async fn blob(&self, tree: &TreeId, id: &BlobId) -> Result<Option<Bytes>> {
        let (tree, id) = (tree.clone(), id.clone());
        self.run(move |session| session.blob(&tree, &id)).await
    }

    async fn entries(&self, query: EntryQuery) -> Result<Page<Entry>> {
        self.run(move |session| session.entries(&query)).await
    }

    async fn changes(&self, _: ChangeQuery) -> Result<Changes> {
        self.run(|session| session.stamps()).await.map(Changes::Stamps)
    }

    fn is_editable(&self) -> bool {
        true
    }

    async fn claim(&self, claim: Claim) -> Result<Claimed> {
        validate_claim(&claim)?;
        self.run(move |session| session.claim(&claim)).await
    }

    async fn renew(&self, lease: &Lease) -> Result<()> {
        let lease = lease.clone();
        self.run(move |session| session.renew(&lease)).await
    }

    async fn release(&self, lease: &Lease) -> Result<()> {
        let lease = lease.clone();
        self.run(move |session| session.release(&lease)).await?;
        self.watchers.wake(&Topic::Queues);
        Ok(())
    }

    async fn watch(&self, watch: Watch) -> Result<()> {
        self.ensure_file_watcher()?;
        let holds = || {
            let watch = watch.clone();
            self.run(move |session| session.holds(&watch))
        };
        self.watchers.wait(Topic::from(&watch), watch::poll_interval(&watch), holds).await
    }
}

#[async_trait]
impl Maintenance for JsonlLocalAgentStore {
    async fn check(&self) -> Result<Vec<Damage>> {
        self.run(|session| session.check()).await
    }

    async fn repair(&self) -> Result<Vec<Repair>> {
        // The list lives outside the closure, so that a retry still reports earlier attempts'
        // repairs.
        let mut repairs = Vec::new();
        self.run(move |session| session.repair(&mut repairs).map(|()| repairs.clone())).await
    }

    async fn reclaim(&self) -> Result<()> {
        self.run(|session| session.reclaim()).await
    }

    async fn size_bytes(&self) -> Result<u64> {
        self.run(|session| session.size_bytes()).await
    }
}

impl Drop for JsonlLocalAgentStore {
    fn drop(&mut self) {
        // A blocking thread may keep the engine alive a little longer, but leases must end now.
        locked(&self.engine.presence).take();
    }
}

impl fmt::Debug for JsonlLocalAgentStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("JsonlLocalAgentStore").field(&self.engine.layout.root).finish()
    }
}
