use std::{future::IntoFuture, net::Ipv4Addr, sync::Arc, time::Duration};

use abide_store_api::{
    AgentRecord, Change, Claim, ClaimTarget, Claimed, Commit, EventRange, Expect, Json, Lease,
    LocalAgentStore, NewEvent, RunRecord, Seq, StoreExt, Timestamp, TreeCommit,
};
use abide_store_remote::router;
pub(crate) use abide_store_remote::{RemoteLocalAgentStore as Remote, RemoteOptions};
use abide_store_sqlite::SqliteLocalAgentStore;
use axum::{
    Router,
    extract::Request,
    http::{StatusCode, header::AUTHORIZATION},
    middleware::{self, Next},
    response::IntoResponse,
};
use futures_util::TryStreamExt;
use tempfile::TempDir;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

pub(crate) const TOKEN: &str = "s3cret-t0ken";

/// A duration that is longer than any operation takes on a busy machine.
pub(crate) const LONG: Duration = Duration::from_secs(600);

/// A new SQLite store, served until the runtime ends.
pub(crate) struct Server {
    pub(crate) port: u16,
    pub(crate) stopping: CancellationToken,
    _dir: TempDir,
}

impl Server {
    pub(crate) async fn start() -> Self {
        Self::behind(|routes| routes).await
    }

    /// Starts a server whose routes `front` may wrap, as a proxy would.
    pub(crate) async fn behind(front: impl FnOnce(Router) -> Router) -> Self {
        let (dir, stopping) = (TempDir::new().unwrap(), CancellationToken::new());
        let store = SqliteLocalAgentStore::open(dir.path().join("state.db")).await.unwrap();
        let port = serve(front(guarded(store, stopping.clone()))).await;
        Self { port, stopping, _dir: dir }
    }
}

/// Returns the store's routes, behind a layer that requires [`TOKEN`].
pub(crate) fn guarded(store: impl LocalAgentStore, stopping: CancellationToken) -> Router {
    let guard = async |request: Request, next: Next| match request.headers().get(AUTHORIZATION) {
        Some(given) if *given == format!("Bearer {TOKEN}") => next.run(request).await,
        given => (StatusCode::UNAUTHORIZED, format!("{given:?} is wrong")).into_response(),
    };
    router(Arc::new(store), stopping).layer(middleware::from_fn(guard))
}

/// Serves `routes` on a free port until the runtime ends, and returns the port.
pub(crate) async fn serve(routes: Router) -> u16 {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
    let port = listener.local_addr().unwrap().port();
    tokio::spawn(axum::serve(listener, routes).into_future());
    port
}

pub(crate) fn url(port: u16) -> String {
    format!("http://127.0.0.1:{port}")
}

pub(crate) fn waiting(patience: Duration, timeout: Duration) -> RemoteOptions {
    let mut options = RemoteOptions::default();
    (options.patience, options.timeout) = (patience, timeout);
    options
}

/// Connects a client that retries for longer than any test runs.
pub(crate) async fn connect(port: u16) -> Remote {
    connect_with(port, waiting(LONG, LONG)).await
}

/// Connects a client that makes only one attempt at each request.
pub(crate) async fn connect_without_retries(port: u16) -> Remote {
    connect_with(port, waiting(Duration::ZERO, LONG)).await
}

pub(crate) async fn connect_with(port: u16, options: RemoteOptions) -> Remote {
    Remote::connect_with(&url(port), TOKEN, options).await.unwrap()
}

/// Creates a tree with one run, which has the same id as the tree.
pub(crate) async fn create_tree(store: &dyn LocalAgentStore, name: &str) {
    let (status, body) = (String::from("running"), Json::default());
    let run = RunRecord { id: name.into(), agent: name.into(), turn: 1, status, body };
    let root = AgentRecord {
        id: run.agent.clone(),
        parent: None,
        origin: "test".into(),
        project: "default".into(),
        status: run.status.clone(),
        updated_at: Timestamp::now(),
        body: run.body.clone(),
    };
    let changes = vec![Change::PutAgent(root, Expect::Absent), Change::PutRun(run, Expect::Absent)];
    store.commit(TreeCommit { changes, ..TreeCommit::new(name.into()) }.into()).await.unwrap();
}

pub(crate) fn note(tree: &str, text: &str) -> TreeCommit {
    let event = NewEvent::new(tree.into(), "note", Json::encode(text).unwrap());
    TreeCommit::new(tree.into()).with(Change::Append(event))
}

/// Returns an unconditional append. Only its commit id stops it from applying twice.
pub(crate) fn append(tree: &str, text: &str) -> Commit {
    note(tree, text).into()
}

pub(crate) async fn notes(store: &dyn LocalAgentStore, tree: &str) -> Vec<String> {
    let events = store.all_events(tree.into(), EventRange::After(Seq::ZERO));
    events.map_ok(|event| event.payload.decode().unwrap()).try_collect().await.unwrap()
}

pub(crate) fn claim(tree: &str, holder: &str) -> Claim {
    Claim::new(ClaimTarget::Tree(tree.into()), holder, LONG)
}

#[track_caller]
pub(crate) fn granted(claimed: Claimed) -> Lease {
    let Claimed::Granted(lease) = claimed else { panic!("the claim was answered {claimed:?}") };
    lease
}

pub(crate) async fn until(mut holds: impl FnMut() -> bool) {
    let wait = async {
        while !holds() {
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
    };
    tokio::time::timeout(LONG, wait).await.expect("the condition comes to hold");
}
