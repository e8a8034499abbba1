use std::{path::PathBuf, time::Duration};

use abide_store_api::{
    AgentRecord, Change, Claim, ClaimTarget, Claimed, Event, EventRange, Expect, Json, Lease,
    LocalAgentStore, NewEvent, RunRecord, Seq, StoreExt, Timestamp, TreeCommit,
};
pub(crate) use abide_store_sqlite::SqliteLocalAgentStore as Store;
use futures_util::TryStreamExt;
use rusqlite::Connection;
use tempfile::TempDir;

/// A path for a store, in a folder that is removed afterwards.
pub(crate) struct StoreFixture {
    pub(crate) dir: TempDir,
    pub(crate) path: PathBuf,
}

impl StoreFixture {
    pub(crate) fn new() -> Self {
        let dir = TempDir::new().unwrap();
        Self { path: dir.path().join("state.db"), dir }
    }

    pub(crate) async fn store(&self) -> Store {
        Store::open(&self.path).await.unwrap()
    }

    /// Opens the store and creates the tree "t" in it.
    pub(crate) async fn with_tree(&self) -> Store {
        let store = self.store().await;
        create_tree(&store, "t").await;
        store
    }

    /// Opens a raw SQLite connection, as another program would.
    pub(crate) fn sqlite(&self) -> Connection {
        Connection::open(&self.path).unwrap()
    }

    /// Returns the sorted names of the files in the folder.
    pub(crate) fn listing(&self) -> Vec<String> {
        let entries = self.dir.path().read_dir().unwrap();
        let mut names: Vec<_> =
            entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }
}

/// Creates a tree with a root agent and one run, all with the id `tree`.
pub(crate) async fn create_tree(store: &Store, tree: &str) {
    let root = AgentRecord {
        id: tree.into(),
        parent: None,
        origin: "test".into(),
        project: "project".into(),
        status: "idle".into(),
        updated_at: Timestamp(0),
        body: Json::default(),
    };
    let commit = TreeCommit::new(tree.into()).with(Change::PutAgent(root, Expect::Any));
    store.commit(commit.with(put_run(tree, tree)).into()).await.unwrap();
}

pub(crate) fn put_run(agent: &str, run: &str) -> Change {
    let (status, body) = ("running".into(), Json::default());
    Change::PutRun(
        RunRecord { id: run.into(), agent: agent.into(), turn: 0, status, body },
        Expect::Any,
    )
}

pub(crate) fn event(run: &str, text: &str) -> Change {
    Change::Append(NewEvent::new(run.into(), "note", Json::encode(text).unwrap()))
}

/// Returns a commit that appends one event to the run that [`create_tree`] created.
pub(crate) fn append(tree: &str, text: &str) -> TreeCommit {
    TreeCommit::new(tree.into()).with(event(tree, text))
}

pub(crate) async fn events(store: &Store, tree: &str, range: EventRange) -> Vec<Event> {
    store.all_events(tree.into(), range).try_collect().await.unwrap()
}

/// Returns the texts of a tree's events.
pub(crate) async fn texts(store: &Store, tree: &str) -> Vec<String> {
    let events = events(store, tree, EventRange::After(Seq::ZERO)).await;
    events.iter().map(|event| event.payload.decode().unwrap()).collect()
}

/// Returns a claim whose `ttl` is longer than any test.
pub(crate) fn claim(tree: &str, holder: &str) -> Claim {
    Claim::new(ClaimTarget::Tree(tree.into()), holder, Duration::from_secs(3_600))
}

pub(crate) async fn own(store: &Store, tree: &str) -> Lease {
    match store.claim(claim(tree, "the test")).await.unwrap() {
        Claimed::Granted(lease) => lease,
        other => panic!("{other:?}"),
    }
}
