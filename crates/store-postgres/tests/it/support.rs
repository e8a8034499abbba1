//! What the tests share.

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

/// Outlasts any test.
pub(crate) const LONG: Duration = Duration::from_secs(3_600);

pub(crate) async fn open(url: &str) -> Store {
    Store::connect(url).await.unwrap()
}

/// The one line with which `url` is refused as invalid.
pub(crate) async fn refusal(url: &str) -> String {
    let error = Store::connect(url).await.unwrap_err();
    assert!(!format!("{error:?}").contains(PASSWORD), "{error:?}");
    match error {
        StoreError::Invalid(line) if !line.contains('\n') => line,
        other => panic!("{other:?}"),
    }
}

#[track_caller]
pub(crate) fn assert_says(text: &str, words: &str) {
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

/// A commit that creates a tree with its root agent and one run, all three named `tree`.
pub(crate) fn seed(tree: &str) -> TreeCommit {
    let (status, body) = ("running".into(), Json::default());
    let run = RunRecord { id: tree.into(), agent: tree.into(), turn: 1, status, body };
    TreeCommit::new(tree.into()).with(agent(tree, None)).with(Change::PutRun(run, Expect::Absent))
}

pub(crate) async fn plant(store: &Store, tree: &str) {
    store.commit(seed(tree).into()).await.unwrap();
}

pub(crate) fn claim(tree: &str, ttl: Duration) -> Claim {
    Claim::new(ClaimTarget::Tree(tree.into()), "tester", ttl)
}

/// Claims `tree` as soon as it is free.
pub(crate) async fn take(store: &Store, tree: &str, ttl: Duration) -> Lease {
    soon(async {
        loop {
            if let Claimed::Granted(lease) = store.claim(claim(tree, ttl)).await.unwrap() {
                return lease;
            }
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    })
    .await
}

/// Plants and claims `tree`.
pub(crate) async fn own(store: &Store, tree: &str) -> Lease {
    plant(store, tree).await;
    take(store, tree, LONG).await
}

/// An owner's conditional append of one event.
pub(crate) fn append(lease: &Lease, after: u64, text: &str) -> TreeCommit {
    let commit = TreeCommit::new(lease.tree.clone()).fenced(lease.fence).after(Seq(after));
    commit.with(event(lease.tree.as_str(), text))
}

/// The text of each of a tree's events.
pub(crate) async fn texts(store: &Store, tree: &str) -> Vec<String> {
    let events = store.all_events(tree.into(), EventRange::After(Seq::ZERO));
    events.map_ok(|event| event.payload.decode::<String>().unwrap()).try_collect().await.unwrap()
}

/// Fails, in place of hanging, if `future` never ends.
pub(crate) async fn soon<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(120), future).await.expect("it never happened")
}

/// For sessions of a test's own.
pub(crate) fn config(port: u16) -> tokio_postgres::Config {
    let mut config = tokio_postgres::Config::new();
    config.host("127.0.0.1").port(port).user(USER).password(PASSWORD).dbname("postgres");
    config
}

const CHILD_URL: &str = "ABIDE_TEST_CHILD_URL";

/// The URL that this process was given, if it is a test's [`child`].
pub(crate) fn child_url() -> Option<String> {
    env::var(CHILD_URL).ok()
}

/// A command that runs `test` in another process, where [`child_url`] tells it its part.
pub(crate) fn child(test: &str, url: &str) -> Command {
    let mut command = Command::new(env::current_exe().unwrap());
    command.args([test, "--exact"]).env(CHILD_URL, url).stdout(Stdio::piped());
    command
}

#[track_caller]
pub(crate) fn assert_passes(child: Child) {
    assert_says(&String::from_utf8_lossy(&child.wait_with_output().unwrap().stdout), " 1 passed");
}
