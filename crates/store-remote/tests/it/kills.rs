//! Runs the server in a separate process, and kills it.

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

/// Binds a socket to `port`, allowing other sockets to bind the same port.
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
    // Exit when standard input closes, which happens however the parent test ends.
    thread::spawn(|| process::exit(stdin().read(&mut [0]).map_or(1, |_| 0)));
    println!("{READY}");
    axum::serve(listener, guarded(store, Default::default())).await.unwrap();
}

struct ServerProcess {
    child: Child,
    port: u16,
    /// Reserves the port against other tests while the server is down. This socket does not listen.
    _reservation: TcpSocket,
    dir: TempDir,
}

impl ServerProcess {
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

impl Drop for ServerProcess {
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

/// Clients that each append 0, 1, 2… to their own tree, until a commit fails or they are stopped.
#[derive(Default)]
struct Writers {
    writers: JoinSet<(String, usize, Option<StoreError>)>,
    acknowledged: Arc<AtomicUsize>,
    is_stopped: Arc<AtomicBool>,
}

impl Writers {
    async fn start(connect: impl AsyncFn() -> Remote) -> Self {
        let mut load = Self::default();
        let mut clients = Vec::new();
        for tree in (0..CLIENTS).map(|n| format!("tree {n}")) {
            let store = connect().await;
            create_tree(&store, &tree).await;
            clients.push((tree, store));
        }
        for (tree, store) in clients {
            let (acknowledged, is_stopped) = (load.acknowledged.clone(), load.is_stopped.clone());
            load.writers.spawn(async move {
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
        load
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
    let mut server = ServerProcess::start();
    let load = Writers::start(async || connect_without_retries(server.port).await).await;
    load.make_progress().await;
    server.kill();

    // No client retries, so the database file alone must contain every acknowledged write.
    let store = SqliteLocalAgentStore::open(server.dir.path().join("state.db")).await.unwrap();
    for (tree, acknowledged, error) in load.writers.join_all().await {
        assert!(matches!(error, Some(StoreError::Unavailable { .. })), "{error:?}");
        let stored = notes(&store, &tree).await;
        assert!([acknowledged, acknowledged + 1].map(counting_to).contains(&stored), "{tree}");
    }
    assert_eq!(store.check().await.unwrap(), []);
}

#[tokio::test(flavor = "multi_thread")]
async fn restarts_under_200_clients_lose_and_duplicate_no_write() {
    let mut server = ServerProcess::start();
    let load = Writers::start(async || connect(server.port).await).await;
    for _ in 0..3 {
        load.make_progress().await;
        server.restart();
    }
    load.make_progress().await;
    load.is_stopped.store(true, SeqCst);

    let store = connect(server.port).await;
    for (tree, acknowledged, error) in load.writers.join_all().await {
        assert!(error.is_none(), "{error:?}");
        assert_eq!(notes(&store, &tree).await, counting_to(acknowledged), "{tree}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_lease_and_a_watch_outlive_the_server() {
    let mut server = ServerProcess::start();
    let (owner, rival) = (connect(server.port).await, connect(server.port).await);
    create_tree(&owner, "t").await;
    let lease = granted(owner.claim(claim("t", "owner")).await.unwrap());
    assert_eq!(lease.ttl, Some(LONG));
    let watcher = rival.clone();
    let watch =
        tokio::spawn(async move { watcher.watch(Watch::Tree("t".into(), Revision(1))).await });

    server.restart();
    let claimed = rival.claim(claim("t", "rival")).await.unwrap();
    assert!(matches!(&claimed, Claimed::Held(holder) if holder.name == "owner"), "{claimed:?}");
    assert!(!watch.is_finished());
    owner.renew(&lease).await.unwrap();
    owner.commit(note("t", "still mine").fenced(lease.fence).into()).await.unwrap();
    watch.await.unwrap().unwrap();
}
