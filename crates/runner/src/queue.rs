//! Runs that wait in the store for one of their project's workers.
//!
//! There is no coordinator. A worker claims a tree that is due, and if the worker dies, another can
//! claim the tree.

pub(crate) mod due;
mod follower;
mod submission;

use std::{
    collections::BTreeSet,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use abide_store_api::{
    AgentId, Change, EventRange, LocalAgentStore, RunId, StoreError, StoreExt, Timestamp,
    TreeCommit, TreeId, TreeRecord, Watch, overlap,
};
use futures_util::TryStreamExt;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

pub use self::{
    follower::{Followed, Follower},
    submission::Submission,
};
use crate::{
    AgentOptions, Error, Release, Result, Run,
    capacity::Seats,
    driver::{self, LeaseGuard, Start},
    inspect,
    journal::{Event, codec, format},
    load,
    origin::Origin,
    records::RunRow,
    retry, runs,
};

/// The shortest interval between searches for work while a newer tree is waiting in the queue.
const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// After a slow search, the interval is this many times the duration of the search.
const POLL_INTERVAL_FACTOR: u32 = 10;

/// A worker's view of one project's submitted trees.
///
/// Reuse one `Queue`, or its clones, for a worker's whole loop. The queue remembers the trees that
/// need a newer release, so that [`ready`](Self::ready) does not return for them.
///
/// # Examples
///
/// ```
/// # use abide_runner::{AgentOptions, Result, queue::Queue};
/// # async fn example(options: AgentOptions) -> Result<()> {
/// let queue = Queue::new(&options);
/// loop {
///     queue.ready().await?;
///     if let Some(assignment) = queue.claim().await? {
///         let outcome = assignment.work(options.clone()).wait().await?;
///         println!("agent {} is {}", outcome.agent_id, outcome.status);
///     }
/// }
/// # }
/// ```
#[derive(Clone)]
pub struct Queue {
    store: Arc<dyn LocalAgentStore>,
    project: String,
    lease: Duration,
    seats: Option<Seats>,
    /// The trees that [`claim`](Self::claim) skipped because they need a newer release.
    newer: Arc<Mutex<BTreeSet<TreeId>>>,
}

impl Queue {
    /// Returns the queue of the options' project, in the options' store.
    pub fn new(options: &AgentOptions) -> Self {
        let limit = options.capacity.max_running_trees;
        Self {
            seats: limit.map(|limit| Seats::new(options.store.clone(), &options.project, limit)),
            store: options.store.clone(),
            project: options.project.clone(),
            lease: options.lease,
            newer: Arc::default(),
        }
    }

    /// Claims the tree that has been due the longest. Returns `None` if no tree is due, or the
    /// project is at its [limit](crate::Capacity::max_running_trees) of running trees.
    ///
    /// A tree that needs a newer release is skipped, and stays due and unchanged. A damaged tree is
    /// [put off](Assignment::put_off). Both are logged as warnings.
    ///
    /// # Errors
    ///
    /// Returns [`Error::Settings`] if the lease's duration is out of range, and [`Error::Store`] if
    /// the store fails.
    pub async fn claim(&self) -> Result<Option<Assignment>> {
        let mut skipped = Vec::new();
        let claimed = self.claim_skipping(&mut skipped).await;
        for guard in skipped {
            guard.release().await;
        }
        claimed
    }

    /// Claims a tree, and collects in `skipped` the leases of the newer trees ahead of it.
    ///
    /// The store always offers the first due tree that has no owner. Keeping a tree's lease for a
    /// moment is the only way to reach the next tree without committing anything.
    async fn claim_skipping(&self, skipped: &mut Vec<LeaseGuard>) -> Result<Option<Assignment>> {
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
                // An outage of the store is no reason to put the tree off.
                Err(error @ Error::Store(StoreError::Unavailable { .. })) => return Err(error),
                Err(error) if format::is_newer(&*self.store, &guard.lease.tree).await => {
                    let id = &guard.lease.tree;
                    // The store offers a tree twice only if its lease expired during this search.
                    let is_repeat = skipped.iter().any(|earlier| earlier.lease.tree == *id);
                    if self.newer().insert(id.clone()) {
                        tracing::warn!("leaving agent {id} for a newer worker: {error}");
                    }
                    skipped.push(guard);
                    if is_repeat {
                        break;
                    }
                }
                Err(error) => {
                    tracing::warn!("agent {} is put off: {error}", guard.lease.tree);
                    driver::put_off(&self.store, guard, error.to_string()).await?;
                }
            }
        }
        Ok(None)
    }

    /// Returns the runs that a worker should work on. If there are none, clears the tree's due
    /// time.
    async fn runs_left(&self, guard: &LeaseGuard) -> Result<Option<ClaimedRuns>> {
        let (store, id) = (&*self.store, &guard.lease.tree);
        let tree = store.tree(id).await?.ok_or_else(|| load::no_agent(&id.root()))?;
        let root = load::agent(store, &id.root()).await?.1;
        // The listing must include the latest run with an origin, up to the current run.
        let turn = match root.body.origin_turn {
            Some(origin) => match runs::current_turn(store, &root).await? {
                current if origin == 0 => current,
                current if origin < current => origin,
                _ => 1,
            },
            None => 1,
        };
        let (mut left, mut with_origin) = (Vec::new(), None);
        let mut runs = runs::from_turn(store, root.id, turn);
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
        // Each run that has an origin may need its own checkout and settings.
        let last = left.into_iter().take_while(|run| run.body.origin.is_none()).last();
        let origin = match with_origin {
            Some(run) => origin_of(store, id, run).await?,
            None => None,
        };
        Ok(Some(ClaimedRuns { last: last.unwrap_or_else(|| first.clone()), first, origin }))
    }

    /// Waits until there may be a tree to claim.
    ///
    /// # Errors
    ///
    /// Returns [`Error::Store`] if the store fails.
    pub async fn ready(&self) -> Result<()> {
        loop {
            self.store.watch(Watch::Queue(self.project.clone())).await?;
            // The watch returns immediately while a newer tree is claimable, so poll instead.
            let began = Instant::now();
            if !self.has_claimable_newer_tree().await?
                || self.has_due_tree(|tree| tree.holder.is_none()).await?
            {
                break;
            }
            sleep(POLL_INTERVAL.max(began.elapsed() * POLL_INTERVAL_FACTOR)).await;
        }
        match &self.seats {
            Some(seats) => seats.vacancy().await,
            None => Ok(()),
        }
    }

    /// Returns whether no tree is due, ignoring trees that need a newer release.
    ///
    /// A tree that a worker owns still counts as due, because that worker may be dead.
    ///
    /// # Errors
    ///
    /// Returns [`Error::Store`] if the store fails.
    pub async fn is_drained(&self) -> Result<bool> {
        Ok(!self.has_due_tree(|_| true).await?)
    }

    /// Returns whether a due tree satisfies `is_wanted`. Newer trees are ignored.
    async fn has_due_tree(&self, is_wanted: fn(&TreeRecord) -> bool) -> Result<bool> {
        let store = &*self.store;
        let roots = store.all_agents(inspect::unfinished_roots(&self.project)).err_into();
        let mut trees = overlap::each(
            roots,
            |_| 1,
            |root| async move {
                match format::check_root(&root.record) {
                    Ok(()) => load::readable_tree(store, &root.tree).await,
                    Err(_) => Ok(None),
                }
            },
        );
        while let Some(tree) = trees.try_next().await? {
            if let Some(tree) = tree
                && self.is_due(&tree)
                && is_wanted(&tree)
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Returns whether a skipped tree is due and has no owner. Forgets those that are not due.
    async fn has_claimable_newer_tree(&self) -> Result<bool> {
        let newer = self.newer().clone();
        for id in newer {
            match load::readable_tree(&*self.store, &id).await?.filter(|tree| self.is_due(tree)) {
                Some(tree) if tree.holder.is_none() => return Ok(true),
                Some(_) => {}
                None => _ = self.newer().remove(&id),
            }
        }
        Ok(false)
    }

    fn is_due(&self, tree: &TreeRecord) -> bool {
        tree.queue.as_ref() == Some(&self.project)
            && tree.due_at.is_some_and(|due_at| due_at <= Timestamp::now())
    }

    fn newer(&self) -> MutexGuard<'_, BTreeSet<TreeId>> {
        self.newer.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A tree that this process has claimed. Dropping the assignment releases the tree in the
/// background.
pub struct Assignment {
    store: Arc<dyn LocalAgentStore>,
    guard: LeaseGuard,
    runs: ClaimedRuns,
}

/// The runs that a worker works on before it releases the tree.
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
    /// Returns the tree's root agent.
    pub fn agent_id(&self) -> &AgentId {
        &self.runs.first.agent
    }

    /// Returns the [commit](crate::Prompt::base_commit) that the next run was submitted at.
    pub fn base_commit(&self) -> Option<&str> {
        self.runs.first.body.base_commit.as_deref()
    }

    /// Returns the origin of the next run, or else of the latest earlier run that has one.
    pub fn origin(&self) -> Option<&Origin> {
        self.runs.origin.as_ref()
    }

    /// Returns the release that the next run was started on, and must be finished on.
    pub fn release(&self) -> Option<&Release> {
        self.runs.first.body.release.as_ref()
    }

    /// Returns whether the next run has already been started.
    pub fn has_started(&self) -> bool {
        self.runs.first.body.model.is_some()
    }

    /// Returns whether the next run has only errands left, which need no workspace.
    pub fn is_concluded(&self) -> bool {
        self.runs.first.body.is_concluded
    }

    /// Works on the tree's runs in the background, like
    /// [`Agent::carry_on`](crate::Agent::carry_on).
    ///
    /// A run that has an origin or a release is worked on alone, and the tree is then due again for
    /// the remaining runs. If the work ends in an error, such as a missing tool, the tree is [put
    /// off](Self::put_off).
    pub fn work(self, mut options: AgentOptions) -> Run {
        // The queue decides which project runs the tree, wherever the worker keeps its files.
        options.declared.dir = None;
        let mut previous_stopped = CancellationToken::new();
        previous_stopped.cancel();
        let last = if options.release.is_some() { self.runs.first } else { self.runs.last };
        Run::spawn(Arc::new(options), last, Start::Assigned(self.guard), &mut previous_stopped)
    }

    /// Releases the tree unchanged, so that another worker can claim it immediately.
    pub async fn give_back(self) {
        self.guard.release().await;
    }

    /// Records why this worker could not start on the tree, and releases it. Workers retry the tree
    /// after a delay that grows with each suspension without progress.
    ///
    /// # Errors
    ///
    /// Returns [`Error::Store`] if the store fails or the lease was lost.
    pub async fn put_off(self, reason: impl Into<String>) -> Result<()> {
        driver::put_off(&self.store, self.guard, reason.into()).await
    }

    /// Works like [`put_off`](Self::put_off), for a problem that no other worker could avoid, such
    /// as a commit that does not exist.
    ///
    /// A run that has not started, and that reports its [stalls](crate::origin::Moment::Stall),
    /// fails after at least three attempts, once they have been failing for `retry_time`.
    ///
    /// # Errors
    ///
    /// Returns [`Error::Store`] if the store fails or the lease was lost.
    pub async fn put_off_or_fail(
        self,
        reason: impl Into<String>,
        retry_time: Duration,
    ) -> Result<()> {
        driver::put_off_or_give_up(&self.store, self.guard, reason.into(), retry_time).await
    }
}
