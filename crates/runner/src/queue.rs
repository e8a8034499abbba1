//! Runs that wait in the store for any of their project's workers. There is no coordinator: a
//! worker claims a tree that is due, and a tree whose worker dies is due again.

use std::{sync::Arc, time::Duration};

use abide_store_api::{
    AgentId, AgentQuery, Change, EventRange, LocalAgentStore, RunId, RunQuery, Seq, StoreError,
    StoreExt, Timestamp, TreeCommit, TreeId, TreeRecord, Watch,
};
use futures_util::TryStreamExt;
use tokio_util::sync::CancellationToken;

pub use crate::follower::{Followed, Follower};
use crate::{
    AgentOptions, Error, Outcome, Release, Result, Run, Status, SuspendCause, Suspension,
    capacity::Seats,
    control::cancel_runs,
    driver::{self, LeaseGuard, Start, read_run},
    inspect::Log,
    journal::{Event, codec},
    load,
    origin::Origin,
    records::{ORIGIN, RunRow},
    retry,
};

/// One project's submitted trees, as a worker sees them.
#[derive(Clone)]
pub struct Queue {
    store: Arc<dyn LocalAgentStore>,
    project: String,
    lease: Duration,
    seats: Option<Seats>,
}

impl Queue {
    /// The queue of the options' project, in their store.
    pub fn new(options: &AgentOptions) -> Self {
        let limit = options.capacity.max_running_trees;
        Self {
            seats: limit.map(|limit| Seats::new(options.store.clone(), &options.project, limit)),
            store: options.store.clone(),
            project: options.project.clone(),
            lease: options.lease,
        }
    }

    /// Takes the tree that has been due the longest, if any is and the project has
    /// [room](crate::Capacity::max_running_trees) to run it.
    pub async fn claim(&self) -> Result<Option<Assignment>> {
        while let Some(guard) =
            LeaseGuard::acquire_next(&self.store, &self.project, self.lease).await?
        {
            match self.runs_left(&guard).await {
                Ok(Some(runs)) => {
                    if let Some(seats) = &self.seats
                        && !seats.take(&guard.lease.tree).await?
                    {
                        guard.release().await;
                        return Ok(None);
                    }
                    return Ok(Some(Assignment { store: self.store.clone(), guard, runs }));
                }
                Ok(None) => guard.release().await,
                // An outage is not the tree's fault.
                Err(error @ Error::Store(StoreError::Unavailable { .. })) => return Err(error),
                Err(error) => {
                    tracing::warn!("agent {} is put off: {error}", guard.lease.tree);
                    driver::put_off(&self.store, guard, error.to_string()).await?;
                }
            }
        }
        Ok(None)
    }

    /// What a worker is to do in a tree. With nothing, the tree stops being due.
    async fn runs_left(&self, guard: &LeaseGuard) -> Result<Option<ClaimedRuns>> {
        let (store, id) = (&*self.store, &guard.lease.tree);
        let tree = store.tree(id).await?.ok_or_else(|| load::no_agent(&id.root()))?;
        let agent = Some(load::agent(store, &id.root()).await?.1.id);
        let (mut left, mut with_origin) = (Vec::new(), None);
        let mut runs = store.all_runs(RunQuery { agent, ..RunQuery::default() });
        while let Some(stored) = runs.try_next().await? {
            let run = RunRow::read(&stored.record)?;
            if left.is_empty() && run.body.origin.is_some() {
                with_origin = Some(run.id.clone());
            }
            left.extend(Some(run).filter(|run| run.status.is_unfinished()));
        }
        let Some(first) = left.first().cloned() else {
            let commit = TreeCommit::new(tree.id).fenced(guard.lease.fence).after(tree.last_seq);
            retry::commit_unless_conflict(store, commit.with(Change::SetDue(None))).await?;
            return Ok(None);
        };
        // Each run that has an origin may need a checkout and settings of its own.
        let last = left.into_iter().take_while(|run| run.body.origin.is_none()).last();
        let origin = match with_origin {
            Some(run) => origin_of(store, id, run).await?,
            None => None,
        };
        Ok(Some(ClaimedRuns { last: last.unwrap_or_else(|| first.clone()), first, origin }))
    }

    /// Returns once there may be a tree to claim.
    pub async fn ready(&self) -> Result<()> {
        self.store.watch(Watch::Queue(self.project.clone())).await?;
        match &self.seats {
            Some(seats) => seats.vacancy().await,
            None => Ok(()),
        }
    }

    /// Whether no tree is due. One that a worker has still is, since that worker may be dead.
    pub async fn is_drained(&self) -> Result<bool> {
        let mut roots = self.store.all_agents(AgentQuery {
            roots_only: true,
            origin: Some(ORIGIN.to_owned()),
            project: Some(self.project.clone()),
            statuses: Status::UNFINISHED.iter().map(Status::to_string).collect(),
            limit: Some(100),
            ..AgentQuery::default()
        });
        while let Some(root) = roots.try_next().await? {
            if let Some(tree) = self.store.tree(&root.tree).await?
                && tree.queue.as_ref() == Some(&self.project)
                && tree.due_at.is_some_and(|due_at| due_at <= Timestamp::now())
            {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

/// A tree that this process has claimed. Dropping it gives the tree back in the background.
pub struct Assignment {
    store: Arc<dyn LocalAgentStore>,
    guard: LeaseGuard,
    runs: ClaimedRuns,
}

/// The runs that a worker is to see through in one stay.
struct ClaimedRuns {
    first: RunRow,
    last: RunRow,
    origin: Option<Origin>,
}

async fn origin_of(store: &dyn LocalAgentStore, id: &TreeId, run: RunId) -> Result<Option<Origin>> {
    let Some(first) = store.event(id, EventRange::Run(run, 0)).await? else { return Ok(None) };
    Ok(match codec::decode(store, id, &first).await? {
        Event::RunQueued(request) => request.origin.map(|origin| *origin),
        _ => None,
    })
}

impl Assignment {
    /// Its root agent.
    pub fn agent_id(&self) -> &AgentId {
        &self.runs.first.agent
    }

    /// The [commit](crate::Prompt::base_commit) that its next run was submitted at.
    pub fn base_commit(&self) -> Option<&str> {
        self.runs.first.body.base_commit.as_deref()
    }

    /// What asked for its next run, or else for the latest before it to have an origin.
    pub fn origin(&self) -> Option<&Origin> {
        self.runs.origin.as_ref()
    }

    /// The release that its next run was started on, and is to be finished on.
    pub fn release(&self) -> Option<&Release> {
        self.runs.first.body.release.as_ref()
    }

    /// Whether its next run has been started before.
    pub fn has_started(&self) -> bool {
        self.runs.first.body.model.is_some()
    }

    /// Whether only errands are left to do, which need no workspace.
    pub fn is_concluded(&self) -> bool {
        self.runs.first.body.is_concluded
    }

    /// Works on its runs in the background, as [`Agent::carry_on`](crate::Agent::carry_on) does.
    /// A run that has an origin or a release is worked on alone, and the tree is then due again for
    /// the rest.
    ///
    /// If that ends in an error, such as a missing tool, the tree is [put off](Self::put_off).
    pub fn work(self, options: AgentOptions) -> Run {
        let mut previous_stopped = CancellationToken::new();
        previous_stopped.cancel();
        let last = if options.release.is_some() { self.runs.first } else { self.runs.last };
        Run::spawn(Arc::new(options), last, Start::Assigned(self.guard), &mut previous_stopped)
    }

    /// Gives the tree back untouched, for another worker to take at once.
    pub async fn give_back(self) {
        self.guard.release().await;
    }

    /// Gives the tree back with the reason why this worker could not begin on it. Workers try it
    /// again after a delay that grows with each setback.
    pub async fn put_off(self, reason: impl Into<String>) -> Result<()> {
        driver::put_off(&self.store, self.guard, reason.into()).await
    }
}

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
        let run = if self.run.status.is_unfinished() {
            read_run(&*self.store, &self.run.id).await?
        } else {
            self.run.clone()
        };
        Outcome::stored(&*self.store, &self.tree, run).await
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
            run = read_run(store, &run.id).await?;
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

/// Puts a tree that has work left in `project`'s queue, and wakes it if it was parked.
pub(crate) async fn offer(store: &dyn LocalAgentStore, id: &TreeId, project: &str) -> Result<()> {
    let tree = store.tree(id).await?.ok_or_else(|| load::no_agent(&id.root()))?;
    let mut commit = TreeCommit::new(tree.id);
    if tree.queue.as_deref() != Some(project) {
        commit.changes.push(Change::SetQueue(Some(project.to_owned())));
    }
    if tree.due_at.is_none() {
        commit.changes.push(Change::SetDue(Some(Timestamp::now())));
    }
    if !commit.changes.is_empty() {
        retry::commit(store, commit).await?;
    }
    Ok(())
}
