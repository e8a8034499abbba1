//! Measures appends like those of a tree's owner: fenced, and conditional on the last event.

use std::time::{Duration, Instant};

use abide_store_api::{
    AgentRecord, Change, Claim, ClaimTarget, Claimed, EventRange, Expect, Json, Lease, NewEvent,
    Receipt, RunId, RunRecord, Seq, StoreExt, Timestamp, TreeCommit, TreeId,
};
use futures_util::TryStreamExt;

use super::{Store, spawn_all};
use crate::{
    Result,
    trial::{EVENT_BYTES, Report, Trial, ms_since, random_hex},
};

pub(super) async fn run(store: &Store, trial: Trial) -> Result<Report> {
    let owners = spawn_all((0..trial.width).map(|_| Owner::of_new_tree(store.clone()))).await?;
    let began = Instant::now();
    let appends = owners.iter().map(|owner| owner.clone().append_many(trial.count));
    let latencies_ms = spawn_all(appends).await?.concat();
    let elapsed_ms = ms_since(began);

    for Owner { lease, payload, .. } in owners {
        let events = store.all_events(lease.tree, EventRange::After(Seq::ZERO));
        let stored: Vec<_> = events.map_ok(|event| event.payload).try_collect().await?;
        assert!(stored == vec![payload; trial.count], "the events that were read back differ");
    }
    Ok(Report { elapsed_ms, latencies_ms })
}

#[derive(Clone)]
pub(super) struct Owner {
    store: Store,
    lease: Lease,
    run: RunId,
    payload: Json,
}

impl Owner {
    pub(super) async fn of_new_tree(store: Store) -> Result<Self> {
        let (tree, run) = (TreeId::from(random_hex(20)), RunId::from(random_hex(20)));
        let agent = AgentRecord {
            id: tree.root(),
            parent: None,
            origin: "bench".into(),
            project: "default".into(),
            status: "running".into(),
            updated_at: Timestamp::now(),
            body: Json::default(),
        };
        let (status, body) = (agent.status.clone(), Json::default());
        let record = RunRecord { id: run.clone(), agent: tree.root(), turn: 1, status, body };
        let create = TreeCommit::new(tree.clone())
            .with(Change::PutAgent(agent, Expect::Absent))
            .with(Change::PutRun(record, Expect::Absent));
        store.commit(create.into()).await?;

        let claim = Claim::new(ClaimTarget::Tree(tree), "bench", Duration::from_secs(600));
        let Claimed::Granted(lease) = store.claim(claim).await? else {
            return Err("a new tree could not be claimed".into());
        };
        Ok(Self { store, lease, run, payload: Json::encode(&random_hex(EVENT_BYTES - 2))? })
    }

    pub(super) fn tree(&self) -> &TreeId {
        &self.lease.tree
    }

    pub(super) async fn append(&self, last_seq: Seq) -> Result<Receipt> {
        let event = NewEvent::new(self.run.clone(), "note", self.payload.clone());
        let commit = TreeCommit::new(self.tree().clone()).fenced(self.lease.fence).after(last_seq);
        Ok(self.store.commit(commit.with(Change::Append(event)).into()).await?)
    }

    async fn append_many(self, count: usize) -> Result<Vec<f64>> {
        let (mut last_seq, mut latencies_ms) = (Seq::ZERO, Vec::with_capacity(count));
        for _ in 0..count {
            let sent = Instant::now();
            last_seq = self.append(last_seq).await?.last_seq;
            latencies_ms.push(ms_since(sent));
        }
        Ok(latencies_ms)
    }
}
