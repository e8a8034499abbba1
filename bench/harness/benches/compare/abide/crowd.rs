//! Measures listing and claiming in a store that contains many agents.

use std::time::{Duration, Instant};

use abide_runner::{Agent, AgentOptions, ModelError, inspect};
use abide_store_api::{
    AgentRecord, Change, Claim, ClaimTarget, Claimed, Expect, StoreExt, Timestamp, TreeCommit,
    TreeId,
};
use futures_util::{StreamExt, TryStreamExt};

use super::{Store, spawn_all};
use crate::{
    Result,
    trial::{Report, Trial, ms_since, random_hex},
};

const PROJECT: &str = "default";
const LISTED: usize = 50;

/// Fills the store with copies of a real agent's record. Each copy is the root of a queued tree.
pub(super) async fn fill(store: &Store, trial: Trial) -> Result<Report> {
    let no_models = |_: &str| Err(ModelError::Settings("nothing runs".to_owned()));
    let first = Agent::create(AgentOptions::new(store.clone(), no_models, "bench")).await?;
    let pattern = store.agent(first.id()).await?.ok_or("the agent was not stored")?.record;
    spawn_all((0..trial.width).map(|_| {
        let (store, pattern) = (store.clone(), pattern.clone());
        async move {
            for _ in 0..trial.count {
                let (tree, now) = (TreeId::from(random_hex(20)), Timestamp::now());
                let agent = AgentRecord { id: tree.root(), updated_at: now, ..pattern.clone() };
                let create = TreeCommit::new(tree)
                    .with(Change::PutAgent(agent, Expect::Absent))
                    .with(Change::SetQueue(Some(PROJECT.into())))
                    .with(Change::SetDue(Some(now)));
                store.commit(create.into()).await?;
            }
            Ok(())
        }
    }))
    .await?;
    Ok(Report::default())
}

/// Lists agents in the same way as `abide ls`.
pub(super) async fn list(store: &Store, trial: Trial) -> Result<Report> {
    repeat(trial.count, async || {
        let began = Instant::now();
        let filter = inspect::Filter::of_project(Some(PROJECT.into()));
        let rows: Vec<_> = inspect::roots(&**store, filter).take(LISTED).try_collect().await?;
        assert_eq!(rows.len(), LISTED);
        Ok(ms_since(began))
    })
    .await
}

/// Claims trees from the queue in the same way as a worker. Only the claims are timed.
pub(super) async fn claim(store: &Store, trial: Trial) -> Result<Report> {
    repeat(trial.count, async || {
        let began = Instant::now();
        let claim =
            Claim::new(ClaimTarget::Queue(PROJECT.into()), "bench", Duration::from_secs(15));
        let Claimed::Granted(lease) = store.claim(claim).await? else {
            return Err("the queue had no tree to claim".into());
        };
        let latency_ms = ms_since(began);
        let finish = TreeCommit::new(lease.tree.clone()).fenced(lease.fence);
        store.commit(finish.with(Change::SetDue(None)).into()).await?;
        store.release(&lease).await?;
        Ok(latency_ms)
    })
    .await
}

/// Collects the latencies that `operation` returns. An extra first call, which is not counted,
/// opens connections and loads indexes.
async fn repeat(count: usize, operation: impl AsyncFn() -> Result<f64>) -> Result<Report> {
    operation().await?;
    let mut latencies_ms = Vec::with_capacity(count);
    for _ in 0..count {
        latencies_ms.push(operation().await?);
    }
    Ok(Report { elapsed_ms: latencies_ms.iter().sum(), latencies_ms })
}
