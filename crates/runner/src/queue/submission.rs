use std::sync::Arc;

use abide_store_api::{
    AgentId, EventRange, LocalAgentStore, RunId, Seq, StoreExt, TreeId, TreeRecord, Watch,
};
use futures_util::TryStreamExt;

use super::Follower;
use crate::{
    Error, Outcome, Result, Status, SuspendCause, Suspension, control::cancel_runs,
    driver::read_run, inspect::Log, journal::format, load, records::RunRow,
};

/// A run that was [submitted](crate::Agent::submit).
#[derive(Clone)]
pub struct Submission {
    pub(crate) store: Arc<dyn LocalAgentStore>,
    pub(crate) tree: TreeId,
    pub(crate) run: RunRow,
    pub(crate) is_new: bool,
}

impl Submission {
    /// Any stored run, whoever works on it.
    pub async fn find(store: &Arc<dyn LocalAgentStore>, id: &RunId) -> Result<Self> {
        let stored = store.run(id).await?;
        let stored = stored.ok_or_else(|| Error::NotFound(format!("there is no run {id}")))?;
        load::agent(&**store, &stored.record.agent).await?;
        let run = RunRow::read(&stored.record)?;
        Ok(Self { store: store.clone(), tree: stored.tree, run, is_new: false })
    }

    /// Whether submitting stored it, and did not find it by its key.
    pub fn is_new(&self) -> bool {
        self.is_new
    }

    /// Follows its tree's events from its own first on, or from after `seen` if that is later.
    pub async fn follow(&self, seen: Seq) -> Result<Follower> {
        let first = self.store.event(&self.tree, EventRange::Run(self.run.id.clone(), 0)).await?;
        let before = first.map_or(0, |first| first.seq.0.saturating_sub(1));
        let log = Log::new(self.store.clone(), &self.tree.root(), seen.max(Seq(before)));
        let has_seen_end = seen.0 > before && self.end().await?.is_some_and(|end| end <= seen);
        Ok(Follower::new(self.clone(), log, has_seen_end))
    }

    /// Its last event, if it had ended when it was read.
    async fn end(&self) -> Result<Option<Seq>> {
        if self.run.status.is_unfinished() {
            return Ok(None);
        }
        let events =
            self.store.all_events(self.tree.clone(), EventRange::Run(self.run.id.clone(), 0));
        Ok(events.try_fold(None, async |_, event| Ok(Some(event.seq))).await?)
    }

    /// Where it stands now. The tallies of a live run are as of its last change of status.
    pub async fn outcome(&self) -> Result<Outcome> {
        let run =
            if self.run.status.is_unfinished() { self.read().await? } else { self.run.clone() };
        Outcome::stored(&*self.store, &self.tree, run).await
    }

    /// Reads the run's current record.
    async fn read(&self) -> Result<RunRow> {
        let run = read_run(&*self.store, &self.run.id).await;
        format::check(&*self.store, &self.tree).await?;
        run
    }

    /// Ends it and its subagents for good, and returns once they have ended.
    pub async fn cancel(&self, by: &str) -> Result<()> {
        cancel_runs(&self.store, &self.tree, std::slice::from_ref(&self.run.id), by).await
    }

    /// Its agent.
    pub fn agent_id(&self) -> &AgentId {
        &self.run.agent
    }

    /// The run.
    pub fn run_id(&self) -> &RunId {
        &self.run.id
    }

    /// Names the run in logs.
    pub fn request_id(&self) -> &str {
        &self.run.body.request_id
    }

    /// Where it stood when it was submitted. A repeated key's run may have ended.
    pub fn status(&self) -> Status {
        self.run.status
    }

    /// Waits until it has ended, or its tree waits for a person.
    pub async fn wait(&self) -> Result<Outcome> {
        let (store, id) = (&*self.store, self.tree.clone());
        let mut run = self.run.clone();
        while run.status.is_unfinished() {
            let tree = store.tree(&id).await?.ok_or_else(|| load::no_agent(&id.root()))?;
            run = self.read().await?;
            if !run.status.is_unfinished() {
                break;
            }
            if is_parked(&tree)
                && let Some(suspension) = head_suspension(store, &id).await?
            {
                return Ok(Outcome::suspended(run, suspension));
            }
            store.watch(Watch::Tree(id.clone(), tree.revision)).await?;
        }
        Outcome::stored(store, &id, run).await
    }
}

/// Whether no process has the tree, and no worker is going to take it.
fn is_parked(tree: &TreeRecord) -> bool {
    tree.due_at.is_none() || tree.queue.is_none() && tree.holder.is_none()
}

async fn head_suspension(store: &dyn LocalAgentStore, id: &TreeId) -> Result<Option<Suspension>> {
    let loaded = load::load(store, id).await?;
    let head = loaded.tree.head().filter(|_| is_parked(&loaded.record));
    Ok(head.and_then(|head| head.suspension.clone()).filter(|it| it.cause != SuspendCause::Client))
}
