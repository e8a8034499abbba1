//! Helpers that the tests share.

use std::{
    env,
    process::{Child, Command, Stdio},
    time::Duration,
};

pub(crate) use abide_store_api::*;
pub(crate) use abide_store_postgres::PostgresLocalAgentStore as Store;
pub(crate) use abide_test_postgres::{
    Cluster, PASSWORD, PgBouncer, Proxy, USER, fresh_name, url, wait_until,
};
use futures_util::TryStreamExt;

/// A duration that is longer than any test.
pub(crate) const LONG: Duration = Duration::from_secs(3_600);

pub(crate) async fn open(url: &str) -> Store {
    Store::connect(url).await.unwrap()
}

/// Asserts that connecting to `url` fails with a one-line `Invalid` error, and returns the message.
pub(crate) async fn refusal(url: &str) -> String {
    let error = Store::connect(url).await.unwrap_err();
    assert!(!format!("{error:?}").contains(PASSWORD), "{error:?}");
    match error {
        StoreError::Invalid(line) if !line.contains('\n') => line,
        other => panic!("{other:?}"),
    }
}

#[track_caller]
pub(crate) fn assert_contains(text: &str, words: &str) {
    assert!(text.contains(words), "{words:?} is not in {text:?}");
}

pub(crate) fn agent(id: &str, parent: Option<&str>) -> Change {
    let record = AgentRecord {
        id: id.into(),
        parent: parent.map(Into::into),
        origin: "abide".into(),
        project: "default".into(),
        status: "running".into(),
        updated_at: Timestamp(1),
        body: Json::default(),
    };
    Change::PutAgent(record, Expect::Any)
}

pub(crate) fn event(run: &str, text: &str) -> Change {
    Change::Append(NewEvent::new(run.into(), "toolFinished", Json::encode(text).unwrap()))
}

/// Returns a commit that creates a tree, its root agent and one run, all with the id `tree`.
pub(crate) fn creation(tree: &str) -> TreeCommit {
    let (status, body) = ("running".into(), Json::default());
    let run = RunRecord { id: tree.into(), agent: tree.into(), turn: 1, status, body };
    TreeCommit::new(tree.into()).with(agent(tree, None)).with(Change::PutRun(run, Expect::Absent))
}

pub(crate) async fn create_tree(store: &Store, tree: &str) {
    store.commit(creation(tree).into()).await.unwrap();
}

pub(crate) fn claim(tree: &str, ttl: Duration) -> Claim {
    Claim::new(ClaimTarget::Tree(tree.into()), "tester", ttl)
}

/// Claims `tree` as soon as it is free.
pub(crate) async fn acquire(store: &Store, tree: &str, ttl: Duration) -> Lease {
    with_timeout(async {
        loop {
            if let Claimed::Granted(lease) = store.claim(claim(tree, ttl)).await.unwrap() {
                return lease;
            }
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    })
    .await
}

/// Creates and claims `tree`.
pub(crate) async fn own(store: &Store, tree: &str) -> Lease {
    create_tree(store, tree).await;
    acquire(store, tree, LONG).await
}

/// Returns an owner's conditional append of one event.
pub(crate) fn append(lease: &Lease, after: u64, text: &str) -> TreeCommit {
    let commit = TreeCommit::new(lease.tree.clone()).fenced(lease.fence).after(Seq(after));
    commit.with(event(lease.tree.as_str(), text))
}

/// Returns the text of each of a tree's events.
pub(crate) async fn texts(store: &Store, tree: &str) -> Vec<String> {
    let events = store.all_events(tree.into(), EventRange::After(Seq::ZERO));
    events.map_ok(|event| event.payload.decode::<String>().unwrap()).try_collect().await.unwrap()
}

/// Awaits `future`, and panics instead of hanging if it never completes.
pub(crate) async fn with_timeout<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(120), future).await.expect("it never happened")
}

/// Returns the configuration for a test's own connection to the server.
pub(crate) fn config(port: u16) -> tokio_postgres::Config {
    let mut config = tokio_postgres::Config::new();
    config.host("127.0.0.1").port(port).user(USER).password(PASSWORD).dbname("postgres");
    config
}

const CHILD_URL: &str = "ABIDE_TEST_CHILD_URL";

/// Returns the URL that was passed to this process, if it was started by [`child`].
pub(crate) fn child_url() -> Option<String> {
    env::var(CHILD_URL).ok()
}

/// Returns a command that runs `test` in a child process, in which [`child_url`] returns `url`.
pub(crate) fn child(test: &str, url: &str) -> Command {
    let mut command = Command::new(env::current_exe().unwrap());
    command.args([test, "--exact"]).env(CHILD_URL, url).stdout(Stdio::piped());
    command
}

#[track_caller]
pub(crate) fn assert_passes(child: Child) {
    assert_contains(
        &String::from_utf8_lossy(&child.wait_with_output().unwrap().stdout),
        " 1 passed",
    );
}
