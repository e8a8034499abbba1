//! Records to test with, and a store whose commits a test can interrupt.

use std::sync::atomic::{AtomicUsize, Ordering};

pub(crate) use abide_store_api::{Change::*, Expect::*, MemoryLocalAgentStore as Memory, *};
use futures_util::{
    FutureExt, TryStreamExt,
    future::{BoxFuture, OptionFuture},
};

pub(crate) fn tree() -> TreeId {
    "t".into()
}

pub(crate) fn agent(id: &str, updated_at: i64) -> AgentRecord {
    AgentRecord {
        id: id.into(),
        parent: (id != "t").then(|| "t".into()),
        origin: "test".into(),
        project: "project".into(),
        status: "running".into(),
        updated_at: Timestamp(updated_at),
        body: Json::default(),
    }
}

pub(crate) fn run(id: &str, status: &str) -> Change {
    let (agent, body) = ("t".into(), Json::default());
    PutRun(RunRecord { id: id.into(), agent, turn: 1, status: status.into(), body }, Any)
}

pub(crate) fn event(run: &str, key: &str) -> Change {
    let event = NewEvent::new(run.into(), "note", Json::parse("[ 1,\r\n2 ]").unwrap());
    Append(NewEvent { key: Some(key.into()), at: Timestamp(7), ..event })
}

pub(crate) fn blob(id: &str, bytes: impl Into<Bytes>) -> Change {
    PutBlob(id.into(), bytes.into(), Any)
}

pub(crate) fn commit(changes: impl Into<Vec<Change>>) -> TreeCommit {
    TreeCommit { changes: changes.into(), ..TreeCommit::new(tree()) }
}

pub(crate) async fn write(store: &dyn LocalAgentStore, changes: impl Into<Vec<Change>>) {
    store.commit(commit(changes).into()).await.unwrap();
}

/// Returns a store with the tree `t`, which has the run `r`.
pub(crate) async fn with_tree() -> Memory {
    let store = Memory::new();
    write(&store, [PutAgent(agent("t", 1), Absent), run("r", "running")]).await;
    store
}

/// Everything in the tree `t` that a copy must preserve.
#[derive(Debug, PartialEq)]
pub(crate) struct Contents {
    pub head: Option<(Seq, Option<String>, Option<Timestamp>)>,
    pub agents: Vec<AgentRecord>,
    pub runs: Vec<RunRecord>,
    pub events: Vec<Event>,
    pub blobs: Vec<(BlobId, Option<Bytes>)>,
}

pub(crate) async fn contents(store: &dyn LocalAgentStore) -> Contents {
    let agents = store.all_agents(AgentQuery::default()).map_ok(|it| it.record);
    let runs = store.all_runs(RunQuery::default()).map_ok(|it| it.record);
    let events = store.all_events(tree(), EventRange::After(Seq::ZERO));
    let read = async |it: BlobInfo| Ok((it.id.clone(), store.blob(&tree(), &it.id).await?));
    Contents {
        head: store.tree(&tree()).await.unwrap().map(|it| (it.last_seq, it.queue, it.due_at)),
        agents: agents.try_collect().await.unwrap(),
        runs: runs.try_collect().await.unwrap(),
        events: events.try_collect().await.unwrap(),
        blobs: store.all_blobs(tree()).and_then(read).try_collect().await.unwrap(),
    }
}

/// A store that runs a hook before and after each commit.
///
/// The hook's calls are numbered from 0, so the even moments come before a commit. If the hook
/// returns an error, the commit returns that error.
pub(crate) struct Hooked {
    inner: Memory,
    moments: AtomicUsize,
    hook: Box<dyn Fn(usize) -> BoxFuture<'static, Result<()>> + Send + Sync>,
}

impl Hooked {
    pub(crate) fn new<F: Future<Output = Result<()>> + Send + 'static>(
        store: &Memory,
        hook: impl Fn(usize) -> F + Send + Sync + 'static,
    ) -> Self {
        let hook = Box::new(move |moment| hook(moment).boxed());
        Self { inner: store.reopen(), moments: AtomicUsize::new(0), hook }
    }

    pub(crate) fn failing_at(store: &Memory, fatal: usize) -> Self {
        Self::new(store, move |moment| async move {
            if moment == fatal {
                Err(StoreError::unavailable("commit", "interrupted"))
            } else {
                Ok(())
            }
        })
    }

    /// Runs `action` once, at `moment`.
    pub(crate) fn doing_at(
        store: &Memory,
        moment: usize,
        action: impl Future<Output = ()> + Send + 'static,
    ) -> Self {
        let action = action.shared();
        Self::new(store, move |now| {
            let action = OptionFuture::from((now == moment).then(|| action.clone()));
            action.map(|_| Ok(()))
        })
    }

    async fn pass(&self) -> Result<()> {
        (self.hook)(self.moments.fetch_add(1, Ordering::Relaxed)).await
    }
}

macro_rules! hooked_store {
    ($($method:ident($($argument:ident: $type:ty),*) -> $output:ty;)*) => {
        #[async_trait]
        impl LocalAgentStore for Hooked {
            async fn commit(&self, commit: Commit) -> Result<Receipt> {
                self.pass().await?;
                let outcome = self.inner.commit(commit).await;
                self.pass().await.and(outcome)
            }

            async fn blob(&self, tree: &TreeId, id: &BlobId) -> Result<Option<Bytes>> {
                self.inner.blob(tree, id).await
            }

            async fn renew(&self, lease: &Lease) -> Result<()> {
                self.inner.renew(lease).await
            }

            async fn release(&self, lease: &Lease) -> Result<()> {
                self.inner.release(lease).await
            }

            $(async fn $method(&self, $($argument: $type),*) -> Result<$output> {
                self.inner.$method($($argument),*).await
            })*
        }

        #[async_trait]
        impl Maintenance for Hooked {
            async fn check(&self) -> Result<Vec<Damage>> {
                self.inner.check().await
            }

            async fn repair(&self) -> Result<Vec<Repair>> {
                self.inner.repair().await
            }

            async fn reclaim(&self) -> Result<()> {
                self.inner.reclaim().await
            }

            async fn size_bytes(&self) -> Result<u64> {
                self.inner.size_bytes().await
            }
        }
    };
}

hooked_store! {
    trees(query: TreeQuery) -> Page<TreeRecord>;
    agents(query: AgentQuery) -> Page<Stored<AgentRecord>>;
    runs(query: RunQuery) -> Page<Stored<RunRecord>>;
    events(query: EventQuery) -> Page<Event>;
    blobs(query: BlobQuery) -> Page<BlobInfo>;
    entries(query: EntryQuery) -> Page<Entry>;
    claim(claim: Claim) -> Claimed;
    watch(watch: Watch) -> ();
}
