//! Performs the I/O that the state machine asks for.
//!
//! Starting a run and resuming one follow the same path: acquire the tree, load it, and work until
//! the run ends or cannot continue.

mod commands;
mod delays;
mod finish;
mod give_up;
mod guard_jobs;
mod jobs;
mod journal_writer;
mod lease;
mod outcome;
mod reply;
mod resources;
pub(crate) mod retries;
mod run_loop;
mod running_jobs;
mod safeguards;
mod saver;
mod stop;
mod summary;
mod watcher;
mod workspace;

use std::{mem, sync::Arc, time::Duration};

use abide_store_api::{
    Change, LocalAgentStore, RunId, StoreError, StoreExt, Timestamp, TreeCommit, TreeId,
};
use tokio::{sync::watch, task::JoinSet, time::sleep};

pub(crate) use give_up::put_off_or_give_up;
pub(crate) use journal_writer::JournalWriter;
pub(crate) use lease::{LeaseGuard, holder_name};
pub(crate) use stop::Stop;

use self::{
    resources::RunResources, run_loop::OwnedTree, safeguards::RunSettings, watcher::watch_tree,
};
use crate::{
    AgentOptions, Error, Outcome, Result, Status, SuspendCause, Suspension,
    journal::{Event, format},
    records::RunRow,
    safeguards::Safeguards,
    state::Run,
    update::Updates,
};

/// The run is suspended after this many consecutive owners have died without making progress.
const MAX_STRIKES: u32 = 5;
/// A run that is told to stop returns within this time, whatever its tools and store are doing.
const STOP_LIMIT: Duration = Duration::from_millis(4_500);

/// One process's attempt to finish a root run, and the runs queued before it.
pub(crate) struct Driver {
    pub(crate) options: Arc<AgentOptions>,
    pub(crate) tree: TreeId,
    /// The run to finish, as it was last read.
    pub(crate) target: RunRow,
    pub(crate) stop: Stop,
    pub(crate) updates: Updates,
}

/// How a driver gets its tree.
pub(crate) enum Start {
    /// The driver acquires the lease.
    Acquire,
    /// The driver acquires the lease for a prompt that has just been sent. If the prompt's key
    /// belongs to a run that has already finished, the driver only restores that run's files.
    Sent,
    /// The driver acquires the lease, and switches the current run to the models in its options.
    SwitchModel,
    /// A worker has already claimed the tree from a queue. If this process cannot work on the tree,
    /// the driver must postpone it, or workers would claim it again immediately.
    Assigned(LeaseGuard),
}

impl Driver {
    pub(crate) async fn drive(self, start: Start) -> Result<Outcome> {
        if !self.target.status.is_unfinished() {
            if matches!(start, Start::Sent)
                && let Some(suspension) = self.restore_finished().await?
            {
                return Ok(Outcome::suspended(self.target, suspension));
            }
            return Outcome::stored(&*self.options.store, &self.tree, self.target).await;
        }
        let overdue = async {
            loop {
                self.stop.requested().await;
                sleep(STOP_LIMIT).await;
                // Check again, because the time limit is lifted if the run now has only errands
                // left.
                if let Some(suspension) = self.stop.reason() {
                    break suspension;
                }
            }
        };
        let mut writer = None;
        let suspension = tokio::select! {
            suspension = overdue => suspension,
            result = self.acquire_and_work(start, &mut writer) => match result {
                Err(error @ (Error::Owned { .. } | Error::Store(StoreError::LeaseLost(_)))) => {
                    Suspension::new(SuspendCause::Owned, error.to_string())
                }
                Err(error @ Error::Store(StoreError::Unavailable { .. })) => {
                    Suspension::new(SuspendCause::Store, error.to_string())
                }
                result => return result,
            },
        };
        Ok(self.interrupted(writer.as_ref(), suspension).await)
    }

    /// Works on the tree. Its state is left in `writer`, even if this future is dropped.
    async fn acquire_and_work(
        &self,
        start: Start,
        writer: &mut Option<JournalWriter>,
    ) -> Result<Outcome> {
        let AgentOptions { store, lease, .. } = &*self.options;
        let switch_model = matches!(start, Start::SwitchModel);
        let (guard, is_assigned) = match start {
            Start::Assigned(guard) => (guard, true),
            Start::Acquire | Start::Sent | Start::SwitchModel => tokio::select! {
                guard = LeaseGuard::acquire(store, &self.tree, *lease, &self.updates) => {
                    (guard?, false)
                }
                stop = self.stop.requested() => {
                    return Ok(Outcome::suspended(self.target.clone(), stop));
                }
            },
        };
        let mut opened = None;
        let outcome = self.work(&guard, writer, &mut opened, switch_model).await;
        self.finish(guard, opened, &outcome, is_assigned).await?;
        outcome
    }

    async fn work(
        &self,
        guard: &LeaseGuard,
        writer: &mut Option<JournalWriter>,
        opened: &mut Option<RunResources>,
        switch_model: bool,
    ) -> Result<Outcome> {
        let AgentOptions { store, snapshot_interval, .. } = &*self.options;
        let opening = JournalWriter::open(store.clone(), guard.lease.clone(), self.updates.clone());
        let writer = writer.insert(opening.await?.with_snapshot_interval(*snapshot_interval));
        let (seen, last_seq) = watch::channel(writer.seq);
        let (mut watcher, delays) = (JoinSet::new(), delays::Delays::default());
        watcher.spawn(watch_tree(
            store.clone(),
            self.tree.clone(),
            writer.committed.subscribe(),
            seen,
            delays.clone(),
        ));
        let mut owned = OwnedTree { guard, writer, saver: None, last_seq };

        let (mut is_continuing, mut definition) = (true, None);
        // `next_head` ends any cancelled runs. Resolve models and tools only after that, so that a
        // run can be cancelled even if its settings are wrong.
        while let Some(head) = self.next_head(owned.writer).await? {
            self.require_errands(owned.writer)?;
            let RunSettings { options, changed } = RunSettings::decide(
                &self.options,
                &owned.writer.tree,
                mem::take(&mut is_continuing),
            )?;
            self.stop.update_time_limit(&owned.writer.tree, options.limits.timeout);
            // Tools keep the sandbox that they were opened in, and a definition can change it.
            let current = owned.writer.tree.head().and_then(|it| it.request.definition.clone());
            if mem::replace(&mut definition, current) != definition
                && let Some(resources) = opened.take()
            {
                resources.close().await;
            }
            let mut empty;
            let resources = match opened {
                _ if owned.writer.tree.head().is_some_and(Run::has_only_errands) => {
                    empty = RunResources::empty(&options, &self.tree);
                    &mut empty
                }
                Some(resources) => {
                    resources.rules.options = options;
                    resources.resolve(&owned.writer.tree, false)?;
                    resources
                }
                None => tokio::select! {
                    resources = self.prepare(&options, &mut owned, switch_model) => match resources? {
                        Ok(_) if owned.writer.tree.head().is_some_and(Run::has_only_errands) => {
                            continue;
                        }
                        Ok(resources) => opened.insert(resources),
                        Err(outage) => {
                            return self.suspend_unprepared(&mut owned, &head, outage, true).await;
                        }
                    },
                    stop = self.stop.requested() => {
                        let is_queued = self.target.status == Status::Queued;
                        return self.suspend_unprepared(&mut owned, &head, stop, is_queued).await;
                    }
                },
            };
            (resources.delays, resources.retries) = (delays.clone(), guard.retries.clone());
            let suspension = match record_claim(owned.writer, changed) {
                Some(crash_loop) => Some(crash_loop),
                None => run_loop::work(self, resources, &mut owned, &head).await?,
            };
            if let Some(suspension) = suspension {
                // If this owner continues, it must treat the calls that it just aborted as
                // interrupted.
                owned.writer.take_over();
                match owned.writer.tree.run(&head) {
                    // The time limit expired as the run concluded, but does not apply to errands.
                    Some(run)
                        if run.conclusion().is_some()
                            && suspension.cause == SuspendCause::Limit =>
                    {
                        continue;
                    }
                    Some(run) if run.must_stall_for(&suspension) => {
                        owned.writer.stage(&head, Event::RunStalled(suspension));
                        continue;
                    }
                    _ => owned.writer.stage(&head, Event::Suspended(suspension.clone())),
                }
                // A conflict means that another process has just appended an event. That event may
                // be the answer that the run is waiting for, or a cancellation, so loop again.
                let had_conflict = owned.writer.sync().await?;
                if !had_conflict || suspension.cause == SuspendCause::CrashLoop {
                    return Ok(self.suspended(owned.writer, suspension));
                }
            }
        }
        self.ended(owned.writer).await
    }

    fn require_errands(&self, writer: &JournalWriter) -> Result<()> {
        match writer.tree.head().and_then(|head| head.origin_with_errands()) {
            Some(origin) if self.options.errands.is_none() => Err(Error::Settings(format!(
                "this agent has a run from {origin}: leave it to one of the project's workers"
            ))),
            _ => Ok(()),
        }
    }

    /// Returns the root run to work on next, or `None` if the target has ended.
    async fn next_head(&self, writer: &mut JournalWriter) -> Result<Option<RunId>> {
        writer.settle().await?;
        let is_left = writer.tree.run(&self.target.id).is_some_and(|run| !run.has_ended());
        Ok(writer.tree.head().filter(|_| is_left).map(|run| run.id.clone()))
    }

    /// Prepares tools and models, and only then restores the files, so that wrong settings leave
    /// the workspace unchanged. The inner `Err` is a temporary failure of either step.
    ///
    /// After repeated failures, this may instead leave the run with only errands.
    async fn prepare(
        &self,
        options: &Arc<AgentOptions>,
        owned: &mut OwnedTree<'_>,
        switch_model: bool,
    ) -> Result<Result<RunResources, Suspension>> {
        let mut resources = match RunResources::open(options, &self.tree).await {
            Ok(resources) => resources,
            Err(error) => return self.suspension_for(error).map(Err),
        };
        let tree = &owned.writer.tree;
        resources.resolve(tree, switch_model)?;
        match self.attach(&resources.session, tree).await {
            Ok(Ok(saver)) => owned.saver = saver,
            Ok(Err(outage)) => return Ok(Err(outage)),
            Err(Error::Settings(reason)) => {
                return match give_up::event(owned.writer, &reason, options.setup_retry_time) {
                    None => Err(Error::Settings(reason)),
                    Some((_, Event::Suspended(suspension))) => Ok(Err(suspension)),
                    Some((run, ending)) => {
                        owned.writer.stage(&run, ending);
                        Ok(Ok(resources))
                    }
                };
            }
            Err(error) => return Err(error),
        }
        if switch_model {
            resources
                .switches(tree)
                .into_iter()
                .for_each(|(run, event)| owned.writer.stage(&run, event));
        }
        Ok(Ok(resources))
    }

    /// Suspends a run before any work has begun. Writes to the journal only if `is_recorded`.
    async fn suspend_unprepared(
        &self,
        owned: &mut OwnedTree<'_>,
        head: &RunId,
        suspension: Suspension,
        is_recorded: bool,
    ) -> Result<Outcome> {
        if is_recorded {
            owned.writer.stage(head, Event::Suspended(suspension.clone()));
            owned.writer.sync().await?;
        }
        Ok(self.suspended(owned.writer, suspension))
    }
}

/// Stages this process's claim to the head run. Returns a suspension instead if the run's owners
/// keep dying.
fn record_claim(
    writer: &mut JournalWriter,
    safeguards: Option<Box<Safeguards>>,
) -> Option<Suspension> {
    let (head, spent) = (writer.tree.head()?, writer.tree.total());
    let progress = spent.steps.saturating_add(spent.calls);
    let strikes = head
        .claim
        .filter(|(at, _)| *at == progress)
        .map_or(0, |(_, strikes)| strikes.saturating_add(1));
    if strikes >= MAX_STRIKES {
        let reason = format!("its process died {strikes} times in a row without making progress");
        return Some(Suspension::new(SuspendCause::CrashLoop, reason));
    }
    let claim = Event::Claimed { holder: holder_name(), progress, strikes, safeguards };
    writer.stage(&head.id.clone(), claim);
    writer.mark_all_dirty();
    None
}

/// Ends the runs that have already answered, failed or been cancelled, and releases the tree.
///
/// This needs no settings. A run that still has errands cannot end here, so it is suspended for a
/// worker to finish.
pub(crate) async fn settle(store: &Arc<dyn LocalAgentStore>, guard: LeaseGuard) -> Result<()> {
    let writer = JournalWriter::open(store.clone(), guard.lease.clone(), Updates::default());
    let settled = async {
        let mut writer = writer.await?;
        writer.settle().await?;
        if let Some(head) = writer.tree.head()
            && let Some((conclusion, origin)) = head.conclusion().zip(head.origin_with_errands())
        {
            let status = conclusion.status;
            let reason = format!("it will end as {status} after a worker has notified {origin}");
            let suspension = Suspension::new(SuspendCause::Stopped, reason);
            writer.stage(&head.id.clone(), Event::Suspended(suspension));
        }
        writer.sync().await.map(drop)
    };
    let settled = settled.await;
    guard.release().await;
    settled
}

/// Releases a tree that this process cannot work on, and delays the next attempt by workers.
pub(crate) async fn put_off(
    store: &Arc<dyn LocalAgentStore>,
    guard: LeaseGuard,
    reason: String,
) -> Result<()> {
    let lease = &guard.lease;
    let recorded = async {
        let mut writer =
            JournalWriter::open(store.clone(), lease.clone(), Updates::default()).await?;
        writer.settle().await?;
        if let Some(head) = writer.tree.head().map(|head| head.id.clone()) {
            writer.stage(&head, Event::Suspended(Suspension::new(SuspendCause::Settings, reason)));
        }
        writer.sync().await.map(drop)
    };
    let mut result = recorded.await;
    let is_transient = |error: &Error| {
        matches!(error, Error::Store(StoreError::LeaseLost(_) | StoreError::Unavailable { .. }))
    };
    if result.as_ref().is_err_and(|error| !is_transient(error)) {
        result = if format::is_newer(&**store, &lease.tree).await {
            // The tree's format is too new for this process. Leave the tree due, so that a worker
            // with a newer release of abide can claim it immediately.
            Ok(())
        } else {
            // The journal is unreadable, so the reason cannot be recorded in it. Only delay the
            // tree, so that workers do not claim it in a loop.
            let later = Change::SetDue(Some(Timestamp::now().plus(delays::MAX_RETRY_DELAY)));
            let commit = TreeCommit::new(lease.tree.clone()).fenced(lease.fence).with(later);
            store.commit(commit.into()).await.map(drop).map_err(Error::from)
        };
    }
    guard.release().await;
    result
}

pub(crate) async fn read_run(store: &dyn LocalAgentStore, id: &RunId) -> Result<RunRow> {
    let stored = store.run(id).await?;
    RunRow::read(&stored.ok_or_else(|| Error::NotFound(format!("there is no run {id}")))?.record)
}
