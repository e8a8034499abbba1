//! The server as a process of its own, which is killed.

use std::{
    env,
    io::{BufRead, BufReader, Read, stdin},
    net::Ipv4Addr,
    path::Path,
    process::{self, Child, Command, Stdio},
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
    },
    thread,
};

use abide_store_api::{Claimed, LocalAgentStore, Maintenance, Revision, StoreError, Watch};
use abide_store_sqlite::SqliteLocalAgentStore;
use tempfile::TempDir;
use tokio::{
    net::TcpSocket,
    task::{JoinSet, block_in_place},
};

use crate::support::*;

const DATABASE_VARIABLE: &str = "ABIDE_TEST_DATABASE";
const PORT_VARIABLE: &str = "ABIDE_TEST_PORT";
const READY: &str = "the server is listening";
const CLIENTS: usize = 200;

/// A socket on `port` that others may share.
fn bind(port: u16) -> TcpSocket {
    let socket = TcpSocket::new_v4().unwrap();
    socket.set_reuseaddr(true).unwrap();
    #[cfg(unix)]
    socket.set_reuseport(true).unwrap();
    socket.bind((Ipv4Addr::LOCALHOST, port).into()).unwrap();
    socket
}

#[tokio::test]
#[ignore = "the body of the other tests' child process"]
async fn serve_until_killed() {
    let store = SqliteLocalAgentStore::open(env::var(DATABASE_VARIABLE).unwrap()).await.unwrap();
    let listener = bind(env::var(PORT_VARIABLE).unwrap().parse().unwrap()).listen(1024).unwrap();
    // Its input ends with the test, however that ends.
    thread::spawn(|| process::exit(stdin().read(&mut [0]).map_or(1, |_| 0)));
    println!("{READY}");
    axum::serve(listener, guarded(store, Default::default())).await.unwrap();
}

struct Site {
    child: Child,
    port: u16,
    /// Keeps the port from other tests while the server is down. It does not listen.
    _reservation: TcpSocket,
    dir: TempDir,
}

impl Site {
    fn start() -> Self {
        let (dir, reservation) = (TempDir::new().unwrap(), bind(0));
        let port = reservation.local_addr().unwrap().port();
        Self { child: spawn(dir.path(), port), port, _reservation: reservation, dir }
    }

    fn kill(&mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }

    fn restart(&mut self) {
        self.kill();
        self.child = spawn(self.dir.path(), self.port);
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        self.kill();
    }
}

fn spawn(dir: &Path, port: u16) -> Child {
    let mut child = Command::new(env::current_exe().unwrap())
        .args(["--exact", "kills::serve_until_killed", "--ignored", "--nocapture"])
        .env(DATABASE_VARIABLE, dir.join("state.db"))
        .env(PORT_VARIABLE, port.to_string())
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(child.stdout.as_mut().unwrap()).lines();
    assert!(block_in_place(|| lines.any(|line| line.unwrap().contains(READY))));
    child
}

/// Clients that each append 0, 1, 2… to a tree of their own, until one fails or they are stopped.
#[derive(Default)]
struct Crowd {
    writers: JoinSet<(String, usize, Option<StoreError>)>,
    acknowledged: Arc<AtomicUsize>,
    is_stopped: Arc<AtomicBool>,
}

impl Crowd {
    async fn start(connect: impl AsyncFn() -> Remote) -> Self {
        let mut crowd = Self::default();
        let mut clients = Vec::new();
        for tree in (0..CLIENTS).map(|n| format!("tree {n}")) {
            let store = connect().await;
            plant(&store, &tree).await;
            clients.push((tree, store));
        }
        for (tree, store) in clients {
            let (acknowledged, is_stopped) = (crowd.acknowledged.clone(), crowd.is_stopped.clone());
            crowd.writers.spawn(async move {
                let mut count = 0;
                while !is_stopped.load(SeqCst) {
                    if let Err(error) = store.commit(append(&tree, &count.to_string())).await {
                        return (tree, count, Some(error));
                    }
                    count += 1;
                    acknowledged.fetch_add(1, SeqCst);
                }
                (tree, count, None)
            });
        }
        crowd
    }

    async fn make_progress(&self) {
        let goal = self.acknowledged.load(SeqCst) + 5 * CLIENTS;
        until(|| self.acknowledged.load(SeqCst) >= goal).await;
    }
}

fn counting_to(count: usize) -> Vec<String> {
    (0..count).map(|n| n.to_string()).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_kill_under_200_clients_loses_no_acknowledged_write() {
    let mut site = Site::start();
    let crowd = Crowd::start(async || connect_impatiently(site.port).await).await;
    crowd.make_progress().await;
    site.kill();

    // No client tries again, so the file alone must have all that they were promised.
    let store = SqliteLocalAgentStore::open(site.dir.path().join("state.db")).await.unwrap();
    for (tree, acknowledged, error) in crowd.writers.join_all().await {
        assert!(matches!(error, Some(StoreError::Unavailable { .. })), "{error:?}");
        let stored = notes(&store, &tree).await;
        assert!([acknowledged, acknowledged + 1].map(counting_to).contains(&stored), "{tree}");
    }
    assert_eq!(store.check().await.unwrap(), []);
}

#[tokio::test(flavor = "multi_thread")]
async fn kills_under_200_clients_are_ridden_out_with_no_write_lost_or_doubled() {
    let mut site = Site::start();
    let crowd = Crowd::start(async || connect(site.port).await).await;
    for _ in 0..3 {
        crowd.make_progress().await;
        site.restart();
    }
    crowd.make_progress().await;
    crowd.is_stopped.store(true, SeqCst);

    let store = connect(site.port).await;
    for (tree, acknowledged, error) in crowd.writers.join_all().await {
        assert!(error.is_none(), "{error:?}");
        assert_eq!(notes(&store, &tree).await, counting_to(acknowledged), "{tree}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_lease_and_a_watch_outlive_the_server() {
    let mut site = Site::start();
    let (owner, rival) = (connect(site.port).await, connect(site.port).await);
    plant(&owner, "t").await;
    let lease = granted(owner.claim(claim("t", "owner")).await.unwrap());
    assert_eq!(lease.ttl, Some(LONG));
    let watcher = rival.clone();
    let watch =
        tokio::spawn(async move { watcher.watch(Watch::Tree("t".into(), Revision(1))).await });

    site.restart();
    let claimed = rival.claim(claim("t", "rival")).await.unwrap();
    assert!(matches!(&claimed, Claimed::Held(holder) if holder.name == "owner"), "{claimed:?}");
    assert!(!watch.is_finished());
    owner.renew(&lease).await.unwrap();
    owner.commit(note("t", "still mine").fenced(lease.fence).into()).await.unwrap();
    watch.await.unwrap().unwrap();
}
