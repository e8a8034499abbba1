//! Measures appends per second by 32 writers on 32 trees, to SQLite in process and over HTTP.
//!
//! The client and the server have separate runtimes, as two processes would. The two measurements
//! alternate, so that noise on the machine affects both equally.

use std::{
    future::IntoFuture,
    net::Ipv4Addr,
    sync::Arc,
    time::{Duration, Instant},
};

use abide_store_api::{
    AgentRecord, Change, Claim, ClaimTarget, Expect, Json, LocalAgentStore, NewEvent, Result,
    RunRecord, Timestamp, TreeCommit, TreeId,
};
use abide_store_remote::{RemoteLocalAgentStore, router};
use abide_store_sqlite::SqliteLocalAgentStore;
use tokio::{net::TcpListener, runtime::Runtime, task::JoinSet};

const WRITERS: usize = 32;
const PAYLOAD_BYTES: usize = 1_000;
const ROUNDS: usize = 7;
const ROUND: Duration = Duration::from_secs(1);

type Store = Arc<dyn LocalAgentStore>;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let (server, client) = (Runtime::new()?, Runtime::new()?);
    let listener = server.block_on(TcpListener::bind((Ipv4Addr::LOCALHOST, 0)))?;
    let url = format!("http://{}", listener.local_addr()?);
    // The system's temporary directory may be in memory, where a sync costs nothing.
    let dir = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?;
    let open = |name| server.block_on(SqliteLocalAgentStore::open(dir.path().join(name)));

    let local: Store = Arc::new(open("local.db")?);
    let routes = router(Arc::new(open("served.db")?), Default::default());
    server.spawn(axum::serve(listener, routes).into_future());
    let remote: Store = Arc::new(client.block_on(RemoteLocalAgentStore::connect(&url, "token"))?);

    println!("in process   over HTTP   ratio");
    let mut ratios = Vec::new();
    for round in 0..ROUNDS {
        let near = client.block_on(appends_per_second(&local, round))?;
        let far = client.block_on(appends_per_second(&remote, round))?;
        println!("{near:8.0}/s  {far:8.0}/s   {:5.2}", far / near);
        ratios.push(far / near);
    }
    ratios.sort_by(f64::total_cmp);
    println!("median ratio {:.2}", ratios[ROUNDS / 2]);
    Ok(())
}

async fn appends_per_second(store: &Store, round: usize) -> Result<f64> {
    let began = Instant::now();
    let writers = (0..WRITERS).map(|n| write(store.clone(), format!("{round}-{n}").into(), began));
    let appends: Result<u64> = JoinSet::from_iter(writers).join_all().await.into_iter().sum();
    Ok(appends? as f64 / began.elapsed().as_secs_f64())
}

/// Appends fenced, conditional events for one round, as a runner does. Returns the number appended.
async fn write(store: Store, tree: TreeId, began: Instant) -> Result<u64> {
    let label = || String::from("bench");
    let root = AgentRecord {
        id: tree.root(),
        parent: None,
        origin: label(),
        project: label(),
        status: label(),
        updated_at: Timestamp::now(),
        body: Json::default(),
    };
    let (id, body) = (tree.as_str().into(), Json::default());
    let run = RunRecord { id, agent: tree.root(), turn: 1, status: label(), body };
    let event =
        NewEvent::new(run.id.clone(), label(), serde_json::json!("x".repeat(PAYLOAD_BYTES)).into());
    let create = TreeCommit::new(tree.clone()).with(Change::PutAgent(root, Expect::Absent));
    let mut head = store.commit(create.with(Change::PutRun(run, Expect::Absent)).into()).await?;

    let claim = Claim::new(ClaimTarget::Tree(tree.clone()), label(), 10 * ROUND);
    let fence = claim.fence;
    store.claim(claim).await?;
    while began.elapsed() < ROUND {
        let commit = TreeCommit::new(tree.clone()).fenced(fence).after(head.last_seq);
        head = store.commit(commit.with(Change::Append(event.clone())).into()).await?;
    }
    Ok(head.last_seq.0)
}
