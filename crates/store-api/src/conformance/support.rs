//! Helpers that the cases share.

use std::{fmt::Debug, ops::Deref, sync::Arc, time::Duration};

use futures_util::{FutureExt, TryStreamExt, future::BoxFuture};

use super::Fixture;
pub(super) use crate::{Change::*, Expect::*, *};

/// A lease duration that outlasts any case.
pub(super) const LONG: Duration = Duration::from_secs(3_600);

/// A lease duration for cases that wait for the lease to expire.
pub(super) const SHORT: Duration = Duration::from_millis(100);

/// How long a case waits for something that must happen.
const WAIT_TIMEOUT: Duration = Duration::from_secs(60);

/// A [`Fixture`] with its type erased, so that the suite is compiled once for all backends.
pub struct Stores(Box<dyn Fn() -> BoxFuture<'static, Handle> + Send + Sync>);

impl Stores {
    pub(super) fn new(fixture: impl Fixture) -> Self {
        let fixture = Arc::new(fixture);
        Self(Box::new(move || {
            let fixture = Arc::clone(&fixture);
            async move { Handle::new(fixture.open().await) }.boxed()
        }))
    }

    pub(super) async fn open(&self) -> Handle {
        self.0().await
    }

    /// Opens a handle and [creates](Handle::create_tree) `trees`.
    pub(super) async fn with(&self, trees: &[&str]) -> Result<Handle> {
        let store = self.open().await;
        for tree in trees {
            store.create_tree(tree).await?;
        }
        Ok(store)
    }

    /// Closes `store` and opens another handle.
    pub(super) async fn reopen(&self, store: Handle) -> Handle {
        drop(store);
        self.open().await
    }
}

/// An open store, with helper methods.
#[derive(Clone)]
pub(super) struct Handle(Arc<dyn LocalAgentStore>);

impl Deref for Handle {
    type Target = dyn LocalAgentStore;

    fn deref(&self) -> &Self::Target {
        &*self.0
    }
}

impl Handle {
    pub(super) fn new(store: impl LocalAgentStore) -> Self {
        Self(Arc::new(store))
    }

    pub(super) async fn send(&self, commit: impl Into<Commit>) -> Result<Receipt> {
        self.commit(commit.into()).await
    }

    pub(super) async fn write(&self, tree: &str, changes: impl Into<Changes>) -> Result<Receipt> {
        self.send(commit(tree, changes)).await
    }

    /// Creates a tree with its root agent and one run, all three named `tree`.
    pub(super) async fn create_tree(&self, tree: &str) -> Result<Receipt> {
        self.write(tree, [PutAgent(root(tree), Absent), PutRun(run(tree, tree), Absent)]).await
    }

    /// Creates `tree` and puts it in `queue`.
    pub(super) async fn enqueue(&self, tree: &str, queue: &str, due_at: Timestamp) -> Result<()> {
        self.create_tree(tree).await?;
        self.write(tree, [SetQueue(Some(queue.into())), SetDue(Some(due_at))]).await.map(drop)
    }

    /// Adds one of each kind of data to an existing tree: a subagent with a run, both named
    /// `{tree}/sub`, an event with the key `key` in each run, the blob `blob`, and a place in the
    /// queue `project`.
    pub(super) async fn populate(&self, tree: &str) -> Result<Receipt> {
        let sub = format!("{tree}/sub");
        let changes = [
            PutAgent(child(&sub, tree), Absent),
            PutRun(run(&sub, &sub), Absent),
            keyed(tree, "key"),
            keyed(&sub, "key"),
            put_blob("blob", tree),
            SetQueue(Some("project".into())),
            SetDue(Some(Timestamp(1))),
        ];
        self.write(tree, changes).await
    }

    /// Claims a tree that must be free.
    pub(super) async fn own(&self, tree: &str, tenure: Tenure, ttl: Duration) -> Result<Lease> {
        Ok(granted(self.claim(Claim { tenure, ttl, ..claim(tree, "owner") }).await?))
    }

    /// Claims a tree as soon as its owner is gone.
    pub(super) async fn take_over(&self, tree: &str) -> Result<Lease> {
        self.claim_when_free(claim(tree, "successor")).await
    }

    pub(super) async fn claim_when_free(&self, claim: Claim) -> Result<Lease> {
        let attempt = async || match self.claim(claim.clone()).await? {
            Claimed::Granted(lease) => Ok(Some(lease)),
            Claimed::Held(_) | Claimed::Nothing => Ok(None),
        };
        eventually("the claim to be granted", attempt).await
    }

    /// Reads a tree that must exist.
    pub(super) async fn head(&self, tree: &str) -> Result<TreeRecord> {
        Ok(self.tree(&tree.into()).await?.unwrap_or_else(|| panic!("tree {tree:?} is missing")))
    }

    pub(super) async fn journal(&self, tree: &str) -> Result<Vec<Event>> {
        self.all_events(tree.into(), EventRange::After(Seq::ZERO)).try_collect().await
    }

    /// Returns the sequence number and index of each of a tree's events.
    pub(super) async fn places(&self, tree: &str) -> Result<Vec<(u64, u64)>> {
        Ok(self.journal(tree).await?.iter().map(|event| (event.seq.0, event.index)).collect())
    }

    pub(super) async fn read_blob(&self, tree: &str, id: &str) -> Result<Option<Bytes>> {
        self.blob(&tree.into(), &id.into()).await
    }

    pub(super) async fn snapshot(&self) -> Result<Snapshot> {
        let mut all = Snapshot {
            trees: self.all_trees(TreeQuery::default()).try_collect().await?,
            agents: self.all_agents(AgentQuery::default()).try_collect().await?,
            runs: self.all_runs(RunQuery::default()).try_collect().await?,
            entries: self.all_entries(EntryQuery::default()).try_collect().await?,
            ..Snapshot::default()
        };
        for tree in &mut all.trees {
            forget_expiry(tree.holder.as_mut());
            all.events.extend(self.journal(tree.id.as_str()).await?);
            for info in self.all_blobs(tree.id.clone()).try_collect::<Vec<_>>().await? {
                let bytes = self.blob(&tree.id, &info.id).await?;
                all.blobs.push((tree.id.clone(), info, bytes));
            }
        }
        Ok(all)
    }
}

/// Everything that can be read from a store, except the expiry times of leases.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Snapshot {
    pub trees: Vec<TreeRecord>,
    pub agents: Vec<Stored<AgentRecord>>,
    pub runs: Vec<Stored<RunRecord>>,
    pub events: Vec<Event>,
    pub blobs: Vec<(TreeId, BlobInfo, Option<Bytes>)>,
    pub entries: Vec<Entry>,
}

pub(super) fn forget_expiry(holder: Option<&mut Holder>) {
    if let Some(holder) = holder {
        holder.expires_at = None;
    }
}

pub(super) type Changes = Vec<Change>;

pub(super) fn commit(tree: &str, changes: impl Into<Changes>) -> TreeCommit {
    TreeCommit { changes: changes.into(), ..TreeCommit::new(tree.into()) }
}

pub(super) fn receipt(revision: u64, last_seq: u64) -> Receipt {
    Receipt { revision: Revision(revision), last_seq: Seq(last_seq) }
}

pub(super) fn json(text: impl ToString) -> Json {
    Json::parse(text.to_string()).expect("the suite's JSON is well formed")
}

/// Returns a JSON string that is `size_bytes` long, including its quotes.
pub(super) fn json_of_size(size_bytes: usize) -> Json {
    json(format!("\"{}\"", "x".repeat(size_bytes - 2)))
}

pub(super) fn root(id: &str) -> AgentRecord {
    AgentRecord {
        id: id.into(),
        parent: None,
        origin: "suite".into(),
        project: "project".into(),
        status: "idle".into(),
        updated_at: Timestamp(1_000),
        body: json(r#"{"of":"agent"}"#),
    }
}

pub(super) fn child(id: &str, parent: &str) -> AgentRecord {
    AgentRecord { parent: Some(parent.into()), ..root(id) }
}

pub(super) fn run(id: &str, agent: &str) -> RunRecord {
    let body = json(r#"{"of":"run"}"#);
    RunRecord { id: id.into(), agent: agent.into(), turn: 1, status: "running".into(), body }
}

pub(super) fn event(run: &str) -> NewEvent {
    NewEvent { at: Timestamp(2_000), ..NewEvent::new(run.into(), "note", json("{}")) }
}

pub(super) fn append(run: &str) -> Change {
    Append(event(run))
}

pub(super) fn keyed(run: &str, key: &str) -> Change {
    Append(NewEvent { key: Some(key.into()), ..event(run) })
}

pub(super) fn put_blob(id: &str, text: &str) -> Change {
    PutBlob(id.into(), text.to_owned().into(), Any)
}

pub(super) fn entry(
    namespace: &str,
    key: &str,
    value: Option<Json>,
    expect: Expect,
) -> EntryChange {
    EntryChange { namespace: namespace.into(), key: key.into(), value, expect }
}

/// Returns a commit that sets the entry `key` in the namespace `space`.
pub(super) fn set(key: &str, value: impl ToString, expect: Expect) -> EntryCommit {
    EntryCommit::new([entry("space", key, Some(json(value)), expect)])
}

pub(super) fn claim(tree: &str, holder: &str) -> Claim {
    Claim::new(ClaimTarget::Tree(tree.into()), holder, LONG)
}

pub(super) fn claim_next(queue: &str) -> Claim {
    Claim::new(ClaimTarget::Queue(queue.into()), "worker", LONG)
}

#[track_caller]
pub(super) fn granted(claimed: Claimed) -> Lease {
    match claimed {
        Claimed::Granted(lease) => lease,
        other => panic!("expected the claim to be granted, and got {other:?}"),
    }
}

#[track_caller]
pub(super) fn held(claimed: Claimed) -> Holder {
    match claimed {
        Claimed::Held(holder) => holder,
        other => panic!("expected the tree to be held, and got {other:?}"),
    }
}

/// The part of an error that the contract specifies.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Refusal {
    NotFound(Subject),
    Conflict(Conflict),
    LeaseLost(TreeId),
    TooLarge { size: u64, limit: u64 },
    Invalid,
}

/// Converts a rejection by the store to a [`Refusal`], and panics on any other error.
#[track_caller]
pub(super) fn outcome_of<T>(result: Result<T>) -> Result<T, Refusal> {
    Err(match result {
        Ok(value) => return Ok(value),
        Err(StoreError::NotFound(subject)) => Refusal::NotFound(subject),
        Err(StoreError::Conflict(conflict)) => Refusal::Conflict(conflict),
        Err(StoreError::LeaseLost(tree)) => Refusal::LeaseLost(tree),
        Err(StoreError::TooLarge { size, limit, .. }) => Refusal::TooLarge { size, limit },
        Err(StoreError::Invalid(_)) => Refusal::Invalid,
        Err(error) => panic!("the store failed: {error}"),
    })
}

#[track_caller]
pub(super) fn refusal<T: Debug>(result: Result<T>) -> Refusal {
    outcome_of(result).expect_err("the store should have rejected this request")
}

pub(super) fn exists(subject: Subject) -> Refusal {
    Refusal::Conflict(Conflict::Exists(subject))
}

pub(super) fn behind(expected: u64, actual: u64) -> Refusal {
    Refusal::Conflict(Conflict::Behind { expected: Seq(expected), actual: Seq(actual) })
}

pub(super) fn lost(tree: &str) -> Refusal {
    Refusal::LeaseLost(tree.into())
}

/// Waits for `future`, and panics if it times out.
pub(super) async fn with_timeout<T>(what: &str, future: impl Future<Output = T>) -> T {
    let outcome = tokio::time::timeout(WAIT_TIMEOUT, future).await;
    outcome.unwrap_or_else(|_| panic!("waited {WAIT_TIMEOUT:?} for {what}"))
}

/// Calls `probe` repeatedly until it returns a value.
pub(super) async fn eventually<T>(
    what: &str,
    probe: impl AsyncFn() -> Result<Option<T>>,
) -> Result<T> {
    let asking = async {
        loop {
            if let Some(answer) = probe().await? {
                return Ok(answer);
            }
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    with_timeout(what, asking).await
}

/// Runs `count` tasks concurrently, spread over two handles that outlive all the tasks.
pub(super) async fn race<T: Send + 'static, F: Future<Output = T> + Send + 'static>(
    stores: &Stores,
    count: usize,
    task: impl Fn(Handle, usize) -> F,
) -> Vec<T> {
    let handles = [stores.open().await, stores.open().await];
    let tasks = (0..count).map(|n| task(handles[n % 2].clone(), n));
    tasks.collect::<tokio::task::JoinSet<_>>().join_all().await
}

/// Returns ids that a file system, a collation, a pattern or a C string could merge, reorder or
/// truncate.
pub(super) fn odd_ids() -> Vec<String> {
    let short = [
        "",
        "\0",
        "a\0b",
        "a\0c",
        "a",
        "A",
        "a ",
        "B",
        "10",
        "9",
        "%",
        "_",
        "%_",
        "a%",
        "%41",
        "*",
        "\\",
        ".",
        "..",
        "../up",
        "/",
        "a/b",
        "CON",
        ".git",
        "'\"; --",
        "\r\n",
        "\\u0000",
        "\u{e9}",
        "e\u{301}",
        "\u{2028}",
        "\u{feff}",
        "\u{ffff}",
        "😀",
        "\u{10ffff}",
    ];
    let longest = ["x".repeat(512), "x".repeat(511) + "y", "😀".repeat(128)];
    short.map(String::from).into_iter().chain(longest).collect()
}
