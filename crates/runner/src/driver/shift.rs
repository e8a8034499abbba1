//! The loop that moves one root run on until it ends or nothing more can be done.

use std::{
    collections::{HashMap, VecDeque},
    future, mem,
    time::Duration,
};

use abide_store_api::{RunId, Seq, StoreError};
use tokio::{
    sync::watch,
    task::{AbortHandle, JoinError, JoinSet},
    time::{Instant, timeout},
};

use super::{
    stop::{Stop, until},
    jobs::{self, Done},
    kit::Kit,
    ledger::Ledger,
    tenancy::Tenancy,
};
use crate::{
    Result, SuspendCause, Suspension,
    state::{Rules, Step, Work},
    update::Updates,
};

/// How long running tools have to finish once the run is told to stop.
const TOOL_GRACE: Duration = Duration::from_secs(3);
/// How long to wait for aborted jobs to be dropped, which is what ends their processes.
const ABORT_GRACE: Duration = Duration::from_millis(500);

pub(super) struct Shift<'a> {
    pub(super) ledger: &'a mut Ledger,
    pub(super) tenancy: &'a Tenancy,
    pub(super) kit: &'a Kit,
    pub(super) stop: &'a Stop,
    pub(super) updates: &'a Updates,
    /// The tree's last event, as a watcher last saw it.
    pub(super) last_seq: &'a mut watch::Receiver<Seq>,
    pub(super) flights: Flights,
}

/// The jobs under way, and those that wait for room.
#[derive(Default)]
pub(super) struct Flights {
    jobs: JoinSet<Done>,
    by_task: HashMap<tokio::task::Id, (RunId, Work)>,
    by_run: HashMap<RunId, HashMap<Work, AbortHandle>>,
    /// How many of the jobs ask a model.
    requests: usize,
    /// Runs that want a model while there is no room for another request.
    waiting: VecDeque<RunId>,
    /// Why no more requests will be sent. Tools still run, so that nothing is thrown away.
    blocked: Option<Suspension>,
    /// Why nothing more will begin at all, and until when running tools may finish.
    stopping: Option<(Suspension, Instant)>,
}

impl<'a> Shift<'a> {
    /// Works until the run `head` ends, or returns why it cannot yet. No job outlives this.
    pub(super) async fn work(mut self, head: &RunId) -> Result<Option<Suspension>> {
        let mut standing = self.tenancy.standing.clone();
        let lost = StoreError::LeaseLost(self.tenancy.lease.tree.clone());
        let result = tokio::select! {
            biased;
            () = standing.lost() => Err(lost.into()),
            result = self.turn_over(head) => result,
        };
        timeout(ABORT_GRACE, self.flights.jobs.shutdown()).await.ok();
        result
    }

    async fn turn_over(&mut self, head: &RunId) -> Result<Option<Suspension>> {
        let mut ready = Vec::new();
        loop {
            self.heed_stop();
            self.advance(head, &mut ready);
            if !self.ledger.is_synced() {
                // Whatever this takes in, such as a cancel, is acted on before any work begins.
                self.ledger.sync().await?;
                continue;
            }
            if !self.ledger.tree.is_head(head) {
                return Ok(None);
            }
            let rules = self.rules(head);
            for run in mem::take(&mut ready) {
                self.launch(&run, rules);
            }
            while self.flights.requests < self.max_requests() {
                let Some(run) = self.flights.waiting.pop_front() else { break };
                if !self.launch(&run, rules) {
                    break;
                }
            }
            if self.flights.jobs.is_empty() || !self.wait().await? {
                return Ok(Some(self.suspension()));
            }
        }
    }

    /// Today's rules, unless nothing new may begin.
    fn rules(&self, head: &RunId) -> Option<&'a Rules> {
        let may_begin = self.flights.stopping.is_none() && self.ledger.tree.is_head(head);
        may_begin.then_some(&self.kit.rules)
    }

    /// Stages all that follows from the state without I/O, and lists the runs that want work done.
    fn advance(&mut self, head: &RunId, ready: &mut Vec<RunId>) {
        while let Some(id) = self.ledger.next_stirred() {
            let tree = &self.ledger.tree;
            let is_cancelled = tree.run(&id).is_some_and(|run| run.cancelled_by.is_some());
            let doomed = self.flights.by_run.get(&id).filter(|_| is_cancelled);
            doomed.into_iter().flat_map(HashMap::values).for_each(AbortHandle::abort);
            match tree.next(&id, self.rules(head)) {
                // A call is written off only once it has stopped. Its landing stirs the run again.
                Step::Record(events) if doomed.is_some() && events[0].0 == id => {}
                Step::Record(events) => self.ledger.stage_step(id, events),
                Step::Work(work) => ready.extend((!work.is_empty()).then_some(id)),
            }
        }
    }

    fn max_requests(&self) -> usize {
        self.kit.rules.options.limits.max_concurrency.max(1)
    }

    /// Starts the work that `id` wants and does not have. Returns whether there was room for all.
    fn launch(&mut self, id: &RunId, rules: Option<&Rules>) -> bool {
        let tree = &self.ledger.tree;
        let (Some(run), Step::Work(wanted)) = (tree.run(id), tree.next(id, rules)) else {
            return true;
        };
        let mut had_room = true;
        for work in wanted {
            if self.flights.by_run.get(id).is_some_and(|flying| flying.contains_key(&work)) {
                continue;
            }
            if work.asks_a_model()
                && (self.flights.requests >= self.max_requests() || self.refusal().is_some())
            {
                had_room = false;
                continue;
            }
            let standing = self.tenancy.standing.clone();
            let job = jobs::job(tree, run, work, self.kit, standing, self.updates);
            let handle = self.flights.jobs.spawn(job);
            self.flights.requests += usize::from(work.asks_a_model());
            self.flights.by_task.insert(handle.id(), (id.clone(), work));
            self.flights.by_run.entry(id.clone()).or_default().insert(work, handle);
        }
        if !had_room && !self.flights.waiting.contains(id) {
            self.flights.waiting.push_back(id.clone());
        }
        had_room
    }

    /// Why another request may not be sent now.
    fn refusal(&self) -> Option<Suspension> {
        let limits = &self.kit.rules.options.limits;
        if self.flights.blocked.is_some() || (limits.max_steps, limits.max_tokens) == (None, None) {
            return self.flights.blocked.clone();
        }
        let spent = self.ledger.tree.spent();
        let steps = spent.steps + self.flights.requests as u64;
        [(limits.max_steps, steps, "steps"), (limits.max_tokens, spent.usage.total_tokens(), "tokens")]
            .into_iter()
            .find_map(|(limit, used, unit)| {
                let limit = limit.filter(|limit| used >= *limit)?;
                let reason = format!("it has used {used} {unit}, and the limit is {limit}");
                Some(Suspension::new(SuspendCause::Limit, reason))
            })
    }

    /// Why nothing is under way, though the run has not ended.
    fn suspension(&self) -> Suspension {
        let stopped = self.flights.stopping.as_ref().map(|(suspension, _)| suspension.clone());
        let refused = || self.refusal().filter(|_| !self.flights.waiting.is_empty());
        stopped.or_else(refused).unwrap_or_else(|| {
            Suspension::new(SuspendCause::Approval, "a call is waiting for approval")
        })
    }

    fn heed_stop(&mut self) {
        if let (None, Some(suspension)) = (&self.flights.stopping, self.stop.reason()) {
            self.flights.stopping = Some((suspension, Instant::now() + TOOL_GRACE));
            let flying = self.flights.by_run.values().flatten();
            flying.filter(|(work, _)| work.asks_a_model()).for_each(|(_, job)| job.abort());
        }
    }

    /// Waits for something to act on. Returns false if the tools' time is up instead.
    async fn wait(&mut self) -> Result<bool> {
        let grace_ends = self.flights.stopping.as_ref().map(|(_, at)| *at);
        let seen = self.ledger.seq;
        let overtaken = async {
            if self.last_seq.wait_for(|last_seq| *last_seq > seen).await.is_err() {
                future::pending().await
            }
        };
        tokio::select! {
            biased;
            Some(joined) = self.flights.jobs.join_next_with_id() => {
                self.land(joined);
                // All that finished meanwhile shares the commit.
                while !self.ledger.is_full()
                    && let Some(joined) = self.flights.jobs.try_join_next_with_id()
                {
                    self.land(joined);
                }
            }
            _ = self.stop.requested(), if grace_ends.is_none() => {}
            () = until(grace_ends) => return Ok(false),
            () = overtaken => self.ledger.catch_up().await?,
        }
        Ok(true)
    }

    fn land(&mut self, joined: Result<(tokio::task::Id, Done), JoinError>) {
        let (task, done) = match joined {
            Ok((task, done)) => (task, Some(done)),
            Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
            Err(aborted) => (aborted.id(), None),
        };
        let (run, work) = self.flights.by_task.remove(&task).expect("every job is listed");
        self.flights.requests -= usize::from(work.asks_a_model());
        if let Some(flying) = self.flights.by_run.get_mut(&run) {
            flying.remove(&work);
            if flying.is_empty() {
                self.flights.by_run.remove(&run);
            }
        }
        match done {
            Some(Ok(event)) => self.ledger.stage(&run, event),
            Some(Err(suspension)) => _ = self.flights.blocked.get_or_insert(suspension),
            None => {}
        }
        self.ledger.stir(run);
    }
}
