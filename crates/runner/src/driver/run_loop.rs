//! The loop that advances one root run until it ends or cannot continue.

mod briefing;
mod checkpoints;
mod commands;
mod limits;
mod messages;
mod read_ahead;

use std::{
    collections::{HashSet, VecDeque},
    future, mem,
    time::Duration,
};

use abide_store_api::{AgentId, RunId, Seq, StoreError};
use tokio::{
    sync::watch,
    time::{Instant, timeout},
};

use super::{
    Driver, jobs,
    journal_writer::JournalWriter,
    lease::LeaseGuard,
    resources::RunResources,
    running_jobs::{FinishedJob, RunningJobs},
    saver::CheckpointSaver,
    stop::until,
};
use crate::{
    Limits, Result, SuspendCause, Suspension, WrittenFiles,
    journal::{Event, HoldCause},
    state::{Rules, Run, Step, Work},
};

/// How long running tools have to finish after the run is told to stop.
const TOOL_GRACE: Duration = Duration::from_secs(3);
/// How long the owner waits for a client's result before it suspends the run and releases the tree.
/// Most results arrive quickly, so waiting avoids having to claim and load the tree again.
const CLIENT_GRACE: Duration = Duration::from_secs(3);
/// How long to wait for aborted jobs to be dropped.
const ABORT_GRACE: Duration = Duration::from_millis(500);
/// How long the commit of a model reply is delayed so that it can include the results of the reads
/// that the reply requested. A tool whose latest call returned within this time counts as *quick*.
const QUICK: Duration = Duration::from_millis(2);

/// The state that an owner keeps from one root run to the next.
pub(super) struct OwnedTree<'a> {
    pub(super) guard: &'a LeaseGuard,
    pub(super) writer: &'a mut JournalWriter,
    pub(super) saver: Option<CheckpointSaver>,
    /// The tree's last sequence number, as the watcher last saw it.
    pub(super) last_seq: watch::Receiver<Seq>,
}

/// Works until the run `head` ends, or returns why it must be suspended. No job outlives this call.
pub(super) async fn work(
    driver: &Driver,
    resources: &mut RunResources,
    owned: &mut OwnedTree<'_>,
    head: &RunId,
) -> Result<Option<Suspension>> {
    let review_model = resources.rules.options.review_model.as_deref();
    owned.writer.trace_with(&resources.session.secrets, review_model);
    let mut lease_status = owned.guard.lease_status.clone();
    let (running, waiting, quick_tools, blocked, stopping, is_ending) = Default::default();
    let mut run_loop = RunLoop {
        driver,
        resources,
        owned,
        head,
        running,
        waiting,
        quick_tools,
        blocked,
        stopping,
        is_ending,
        recalls: Vec::new(),
        awaited_at: None,
    };
    let result = tokio::select! {
        biased;
        () = lease_status.lost() => Err(StoreError::LeaseLost(driver.tree.clone()).into()),
        result = run_loop.run() => result,
    };
    timeout(ABORT_GRACE, run_loop.running.abort_all()).await.ok();
    owned.saver.iter_mut().for_each(CheckpointSaver::abandon);
    resources.commands = Default::default();
    if matches!(result, Ok(None)) {
        resources.end_run().await;
    }
    Ok(result?.map(|suspension| resources.delays.add_to(suspension)))
}

struct RunLoop<'a, 'p> {
    driver: &'a Driver,
    resources: &'a mut RunResources,
    owned: &'a mut OwnedTree<'p>,
    head: &'a RunId,
    running: RunningJobs,
    /// The runs that need a model call, but are waiting until [`has_room`](Self::has_room) allows
    /// another request.
    waiting: VecDeque<RunId>,
    /// The tools whose latest call in this loop was [`QUICK`].
    quick_tools: HashSet<String>,
    /// Why no more model requests will be sent. The calls in replies that have already arrived
    /// still run.
    blocked: Option<Suspension>,
    /// Why nothing more will be started, and the deadline for running tools.
    stopping: Option<(Suspension, Instant)>,
    /// Whether the event that ends the root run is waiting for a last save.
    is_ending: bool,
    /// The runs that asked for a [`Step::Recall`], with its subagent and turn.
    recalls: Vec<(RunId, AgentId, i64)>,
    /// The position of the latest [`Event::AnswerAwaited`].
    awaited_at: Option<Seq>,
}

impl RunLoop<'_, '_> {
    async fn run(&mut self) -> Result<Option<Suspension>> {
        // Each of these may scan the whole workspace.
        let description = self.describe_workspace();
        let ((), environment) = tokio::join!(self.save_first(), description);
        self.record_lost_commands();
        if let Some(environment) = environment {
            self.set_environment(environment);
        }
        let mut ready = Vec::new();
        loop {
            self.check_stop();
            self.advance(&mut ready);
            if !self.owned.writer.is_synced() {
                self.read_ahead().await;
                self.advance(&mut ready);
            }
            if mem::take(&mut self.is_ending) {
                self.save_last().await?;
                continue;
            }
            if !self.owned.writer.is_synced() {
                // The commit may discover another process's event, such as a cancellation. Restart
                // the loop, so that the event is handled before more work starts.
                self.owned.writer.sync().await?;
                continue;
            }
            if !self.owned.writer.tree.is_head(self.head) {
                return Ok(None);
            }
            if !self.recalls.is_empty() {
                self.recall().await?;
                continue;
            }
            let is_with_a_client = self
                .owned
                .writer
                .tree
                .head()
                .is_some_and(|head| !head.request.client_tools.is_empty())
                && self.is_waiting_for_client();
            let is_background = self.has_only_background_writers();
            if let Some(saver) = &mut self.owned.saver {
                saver.begin(is_background);
                saver.has_unknown_changes |= is_with_a_client;
            }
            self.note_idle(&ready).await;
            // The runs that have been waiting go first.
            while self.has_room()
                && let Some(run) = self.waiting.pop_front()
            {
                self.launch(run);
            }
            mem::take(&mut ready).into_iter().for_each(|run| self.launch(run));
            if self.stop_idle_commands().await? {
                continue;
            }
            let deadline = match (&self.stopping, self.running.is_empty()) {
                (None, true) if self.is_waiting_for_client() => Some(Instant::now() + CLIENT_GRACE),
                (_, true) if !is_with_a_client && self.closing_save().is_some() => {
                    self.save_last().await?;
                    continue;
                }
                (_, true) => return Ok(Some(self.suspension())),
                (stopping, false) => stopping.as_ref().map(|(_, at)| *at),
            };
            if !self.wait(until(deadline)).await? {
                return Ok(Some(self.suspension()));
            }
        }
    }

    fn check_stop(&mut self) {
        self.driver.stop.update_time_limit(&self.owned.writer.tree, self.limits().timeout);
        if let (None, Some(suspension)) = (&self.stopping, self.driver.stop.reason()) {
            self.stopping = Some((suspension, Instant::now() + TOOL_GRACE));
            self.running.abort_requests();
        }
    }

    fn limits(&self) -> &Limits {
        &self.resources.rules.options.limits
    }

    /// Returns the current rules, or `None` if nothing new may start.
    fn rules(&self) -> Option<&Rules> {
        let may_begin = self.stopping.is_none() && self.owned.writer.tree.is_head(self.head);
        may_begin.then_some(&self.resources.rules)
    }

    /// Stages every event that needs no I/O, and adds the runs that need I/O to `ready`.
    fn advance(&mut self, ready: &mut Vec<RunId>) {
        while let Some(id) = self.owned.writer.next_dirty() {
            let is_aborting = self.abort_if_needed(&id);
            let tree = &self.owned.writer.tree;
            match tree.next(&id, self.rules()) {
                // Do not record a call as cancelled while its job is still running. When the job
                // stops, the run is marked dirty again and the event is recorded then.
                Step::Record(events) if is_aborting && events[0].0 == id => {}
                // A run ends only after its background commands, whose ends mark it dirty again.
                Step::Record(events)
                    if matches!(events[0].1, Event::RunEnded { .. })
                        && self.resources.commands.end_run(&id) => {}
                Step::Record(events)
                    if id == *self.head
                        && matches!(events[0].1, Event::RunEnded { .. })
                        && !tree.head().is_some_and(Run::has_background_work)
                        && self.closing_save().is_some() =>
                {
                    self.is_ending = true;
                }
                Step::Record(events) => {
                    let between_requests = events.iter().filter(|(_, event)| {
                        matches!(event, Event::RunStarted { .. } | Event::CallFinished(_))
                    });
                    let runs: Vec<_> = between_requests.map(|(run, _)| run.clone()).collect();
                    self.announce_abandoned(&id, &events[0].1);
                    self.owned.writer.stage_step(id, events);
                    runs.iter().for_each(|run| self.stage_tool_changes(run));
                }
                Step::Work(work) => ready.extend((!work.is_empty()).then_some(id)),
                Step::Recall(agent, turn) => self.recalls.push((id, agent, turn)),
            }
        }
    }

    /// Starts the jobs that the run `id` needs and that are not running yet.
    fn launch(&mut self, id: RunId) {
        let tree = &self.owned.writer.tree;
        let (Some(run), Step::Work(wanted)) = (tree.run(&id), tree.next(&id, self.rules())) else {
            return;
        };
        self.resources.commands.prepare(run);
        let mut has_asked = false;
        for work in wanted {
            // If one of these jobs fails, it blocks the run and produces no event. It must then not
            // be launched again.
            let may_block = match work {
                Work::Call(position) => run.calls()[position].call.name == crate::output::NAME,
                _ => matches!(work, Work::GuardPrompt | Work::GuardSteer),
            };
            if self.running.has(&id, work) || may_block && self.blocked.is_some() {
                continue;
            }
            if work.asks_a_model() && !self.has_room() {
                self.waiting.extend((!self.waiting.contains(&id)).then(|| id.clone()));
                continue;
            }
            let lease_status = self.owned.guard.lease_status.clone();
            let (updates, written) = (&self.driver.updates, WrittenFiles::default());
            let job = jobs::job(tree, run, work, self.resources, lease_status, updates, &written);
            self.running.launch(&id, work, job, written);
            has_asked |= matches!(work, Work::Reply | Work::Summary(_));
        }
        if has_asked {
            self.owned.writer.tree.note_request(&id);
        }
    }

    fn is_waiting_for_client(&self) -> bool {
        self.owned.writer.tree.live().flat_map(Run::calls).any(|call| call.is_with_a_client())
    }

    /// Returns why no job is running although the run has not ended.
    fn suspension(&mut self) -> Suspension {
        let limit = self.limit_reached().filter(|_| !self.waiting.is_empty());
        let stopped = self.stopping.take().map(|(suspension, _)| suspension);
        let outage = self.owned.writer.tree.live().find_map(|run| run.errands.outage());
        let outage = outage.map(|reason| Suspension::new(SuspendCause::Outage, reason));
        let stall = self.owned.writer.tree.head().and_then(|head| head.stall().cloned());
        stopped.or(self.blocked.take()).or(outage).or(stall).or(limit).unwrap_or_else(|| {
            let holds = self.owned.writer.tree.live().flat_map(|run| run.open_holds());
            let for_people: Vec<_> = holds.filter(|it| it.cause != HoldCause::Client).collect();
            if for_people.is_empty() && self.is_waiting_for_client() {
                Suspension::new(SuspendCause::Client, "a call is waiting for its client")
            } else if for_people.is_empty() {
                // Unlike a wait, an outage is retried, and a new owner may be able to proceed.
                Suspension::new(SuspendCause::Outage, "no agent can proceed: report this as a bug")
            } else if for_people.iter().all(|hold| hold.cause == HoldCause::Question) {
                Suspension::new(SuspendCause::Approval, "a question is waiting for an answer")
            } else {
                Suspension::new(SuspendCause::Approval, "a call is waiting for approval")
            }
        })
    }

    /// Waits for something to handle. Returns `false` if `limit` completes first.
    async fn wait(&mut self, limit: impl Future<Output = ()>) -> Result<bool> {
        let OwnedTree { writer, saver, last_seq, .. } = &mut *self.owned;
        let seen = writer.seq;
        let outside_commit = async {
            if last_seq.wait_for(|last_seq| *last_seq > seen).await.is_err() {
                future::pending().await
            }
        };
        tokio::select! {
            biased;
            Some(finished) = self.running.next_finished() => {
                self.receive(finished);
                // Every job that has finished meanwhile shares the same commit.
                while !self.owned.writer.is_full()
                    && let Some(finished) = self.running.try_next_finished()
                {
                    self.receive(finished);
                }
            }
            Some((checkpoint, results)) = async { saver.as_mut()?.finish().await } => {
                self.owned.writer.stage_checkpoint(self.head, checkpoint);
                results.into_iter().for_each(|result| self.record(result));
            }
            _ = self.driver.stop.requested(), if self.stopping.is_none() => {}
            () = limit => return Ok(false),
            () = outside_commit => self.owned.writer.catch_up().await?,
        }
        Ok(true)
    }

    fn receive(&mut self, finished: FinishedJob) {
        let run = self.owned.writer.tree.run(&finished.run);
        let call = match (run, finished.work, &finished.result) {
            (Some(run), Work::Call(position), Some(_)) => Some(&run.calls()[position]),
            _ => None,
        };
        match call.map(|it| &it.call.name) {
            Some(tool) if finished.took <= QUICK => _ = self.quick_tools.insert(tool.clone()),
            Some(tool) => _ = self.quick_tools.remove(tool),
            None => {}
        }
        let is_aborted_call = finished.result.is_none() && matches!(finished.work, Work::Call(_));
        // A guard that follows a write may change files too, as a formatter does.
        let follows_write = matches!((run, finished.work), (Some(run), Work::GuardResult(position))
            if run.calls().get(position).is_some_and(|it| it.has_had_effect()));
        // Even a read may report on files that a background command has written.
        let follows_command = matches!(finished.work, Work::Call(_) | Work::Command(_))
            && run.is_some_and(|run| !run.commands.is_empty());
        let may_have_changed_files = is_aborted_call
            || follows_write
            || follows_command
            || call.is_some_and(|it| it.has_our_intent());
        match &mut self.owned.saver {
            Some(saver) if may_have_changed_files => saver.defer(finished),
            Some(saver) if finished.work == Work::Errand || finished.work.asks_guards() => {
                saver.has_run_errand = true;
                self.record(finished);
            }
            _ => self.record(finished),
        }
    }

    /// Gives the run `id` the tools that have changed. The run must not have sent a request since
    /// its last event, so that a request that is sent again is still the same.
    fn stage_tool_changes(&mut self, id: &RunId) {
        let tree = &self.owned.writer.tree;
        if let Some(event) = tree.run(id).and_then(|run| self.resources.tool_changes(tree, run)) {
            self.owned.writer.stage(id, event);
        }
    }

    fn stage_result(&mut self, FinishedJob { run, work, result, .. }: FinishedJob) {
        self.running.clear(&run, work);
        if let (Work::Call(_), Some(_)) = (work, &result) {
            self.blocked = self.blocked.take().or(self.resources.unavailability.take());
            self.stage_tool_changes(&run);
            self.stage_instructions(&run, work);
        }
        let has_ended = self.owned.writer.tree.run(&run).is_none_or(Run::has_ended);
        match result {
            // A run can fail while the guards are checking one of its steers.
            Some(Ok(Event::SteerChecked { .. })) if has_ended => {}
            Some(Ok(event)) => self.owned.writer.stage(&run, event),
            Some(Err(suspension)) => self.block(&run, suspension),
            None => {}
        }
        self.owned.writer.mark_dirty(run);
    }
}
