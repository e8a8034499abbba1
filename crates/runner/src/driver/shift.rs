//! The loop that moves one root run on until it ends or nothing more can be done.

use std::{
    collections::{HashSet, VecDeque},
    future, mem,
    time::Duration,
};

use abide_store_api::{RunId, Seq, StoreError};
use tokio::{
    sync::watch,
    time::{Instant, timeout, timeout_at},
};

use super::{
    Driver,
    flights::{Flights, Landing},
    jobs,
    kit::Kit,
    ledger::Ledger,
    saver::Saver,
    stop::until,
    tenancy::Tenancy,
};
use crate::{
    Result, SuspendCause, Suspension,
    checkpoint::Occasion,
    journal::HoldCause,
    state::{Rules, Step, Work},
};

/// How long running tools have to finish once the run is told to stop.
const TOOL_GRACE: Duration = Duration::from_secs(3);
/// How long a tree is kept for a client's result, since most come at once.
const CLIENT_GRACE: Duration = Duration::from_secs(3);
/// How long to wait for aborted jobs to be dropped.
const ABORT_GRACE: Duration = Duration::from_millis(500);
/// How long a reply's commit waits for its reads, and so how soon a tool must answer to be quick.
const QUICK: Duration = Duration::from_millis(2);

/// What an owner keeps from one root run to the next.
pub(super) struct Post<'a> {
    pub(super) tenancy: &'a Tenancy,
    pub(super) ledger: Ledger,
    pub(super) saver: Option<Saver>,
    /// The tree's last event, as a watcher last saw it.
    pub(super) last_seq: watch::Receiver<Seq>,
}

/// Works until the run `head` ends, or returns why it cannot yet. No job outlives this.
pub(super) async fn work(
    driver: &Driver,
    kit: &Kit,
    post: &mut Post<'_>,
    head: &RunId,
) -> Result<Option<Suspension>> {
    let mut standing = post.tenancy.standing.clone();
    let (flights, waiting, quick_tools, blocked, stopping) = Default::default();
    let mut shift =
        Shift { driver, kit, post, head, flights, waiting, quick_tools, blocked, stopping };
    let result = tokio::select! {
        biased;
        () = standing.lost() => Err(StoreError::LeaseLost(driver.tree.clone()).into()),
        result = shift.turn_over() => result,
    };
    timeout(ABORT_GRACE, shift.flights.abort_all()).await.ok();
    post.saver.iter_mut().for_each(Saver::abandon);
    result
}

struct Shift<'a, 'p> {
    driver: &'a Driver,
    kit: &'a Kit,
    post: &'a mut Post<'p>,
    head: &'a RunId,
    flights: Flights,
    /// Runs that want a model while no further request may be sent.
    waiting: VecDeque<RunId>,
    /// The tools whose latest call in this shift was [`QUICK`].
    quick_tools: HashSet<String>,
    /// Why no more requests will be sent. Tools still run, so that nothing is thrown away.
    blocked: Option<Suspension>,
    /// Why nothing more will begin at all, and until when running tools may finish.
    stopping: Option<(Suspension, Instant)>,
}

impl<'a> Shift<'a, '_> {
    async fn turn_over(&mut self) -> Result<Option<Suspension>> {
        self.save_first().await;
        let mut ready = Vec::new();
        loop {
            self.heed_stop();
            self.advance(&mut ready);
            if !self.post.ledger.is_synced() {
                self.read_ahead().await;
                self.advance(&mut ready);
                // Whatever this takes in, such as a cancel, is acted on before more work begins.
                self.post.ledger.sync().await?;
                continue;
            }
            if !self.post.ledger.tree.is_head(self.head) {
                return Ok(None);
            }
            self.post.saver.iter_mut().for_each(Saver::begin);
            // Those that have waited go first.
            while self.has_room()
                && let Some(run) = self.waiting.pop_front()
            {
                self.launch(run);
            }
            mem::take(&mut ready).into_iter().for_each(|run| self.launch(run));
            let deadline = match (&self.stopping, self.flights.is_empty()) {
                (None, true) if self.waits_for_a_client() => Some(Instant::now() + CLIENT_GRACE),
                (_, true) => return Ok(Some(self.suspension())),
                (stopping, false) => stopping.as_ref().map(|(_, at)| *at),
            };
            if !self.wait(deadline).await? {
                return Ok(Some(self.suspension()));
            }
        }
    }

    /// Saves the files as this owner found them, which covers a call that was interrupted.
    async fn save_first(&mut self) {
        let Post { saver: Some(saver), ledger, .. } = self.post else { return };
        let has_started = ledger.tree.head().is_some_and(|run| run.has_started());
        let occasion = if has_started { Occasion::Progress } else { Occasion::RunStart };
        tokio::select! {
            biased;
            _ = self.driver.stop.requested() => {}
            saved = saver.save_first(occasion) => ledger.stage_checkpoint(self.head, saved),
        }
    }

    fn heed_stop(&mut self) {
        self.driver.stop.follow(&self.post.ledger.tree);
        if let (None, Some(suspension)) = (&self.stopping, self.driver.stop.reason()) {
            self.stopping = Some((suspension, Instant::now() + TOOL_GRACE));
            self.flights.abort_requests();
        }
    }

    /// Today's rules, unless nothing new may begin.
    fn rules(&self) -> Option<&'a Rules> {
        let may_begin = self.stopping.is_none() && self.post.ledger.tree.is_head(self.head);
        may_begin.then_some(&self.kit.rules)
    }

    /// Stages all that follows from the state without I/O, and lists the runs that want work done.
    fn advance(&mut self, ready: &mut Vec<RunId>) {
        while let Some(id) = self.post.ledger.next_stirred() {
            let tree = &self.post.ledger.tree;
            let is_cancelled = tree.run(&id).is_some_and(|run| run.cancelled_by.is_some());
            let is_aborting = is_cancelled && self.flights.abort_run(&id);
            match tree.next(&id, self.rules()) {
                // A call is written off only once it has stopped. Its landing stirs the run again.
                Step::Record(events) if is_aborting && events[0].0 == id => {}
                Step::Record(events) => self.post.ledger.stage_step(id, events),
                Step::Work(work) => ready.extend((!work.is_empty()).then_some(id)),
            }
        }
    }

    /// Runs the reads that a new reply asks for before it is committed, so that it and their
    /// results share a sync.
    ///
    /// A crash meanwhile loses the reply, as it would have a moment earlier, and reads leave no
    /// trace. The next owner knows no tool to be quick until it has stored a result of its own, so
    /// a read that kills its process cannot keep its reply from being stored.
    async fn read_ahead(&mut self) {
        let Some((id, reads)) = self.quick_reads() else { return };
        self.launch(id.clone());
        let deadline = Instant::now() + QUICK;
        while reads.iter().any(|read| self.flights.has(&id, *read))
            && !self.post.ledger.is_full()
            && let Ok(Some(landing)) = timeout_at(deadline, self.flights.land()).await
        {
            self.receive(landing);
        }
    }

    /// The calls that the one staged reply leads to, if all are reads by quick tools.
    fn quick_reads(&self) -> Option<(RunId, Vec<Work>)> {
        let Post { ledger, last_seq, .. } = &*self.post;
        // What someone else is known to have committed may be a cancel.
        let id = ledger.lone_reply().filter(|_| *last_seq.borrow() <= ledger.seq)?;
        let (tree, run) = (&ledger.tree, ledger.tree.run(id)?);
        let Step::Work(wanted) = tree.next(&run.id, self.rules()) else { return None };
        // Any other call would have had its intent staged, and the reply would not be alone.
        let is_quick_read = |work: &Work| match work {
            Work::Call(position) => self.quick_tools.contains(&run.calls[*position].call.name),
            _ => false,
        };
        wanted.iter().all(is_quick_read).then(|| (run.id.clone(), wanted))
    }

    /// Starts the work that the run `id` wants and does not have.
    fn launch(&mut self, id: RunId) {
        let tree = &self.post.ledger.tree;
        let (Some(run), Step::Work(wanted)) = (tree.run(&id), tree.next(&id, self.rules())) else {
            return;
        };
        for work in wanted {
            if self.flights.has(&id, work) {
                continue;
            }
            if work.asks_a_model() && !self.has_room() {
                self.waiting.extend((!self.waiting.contains(&id)).then(|| id.clone()));
                continue;
            }
            let standing = self.post.tenancy.standing.clone();
            let job = jobs::job(tree, run, work, self.kit, standing, &self.driver.updates);
            self.flights.launch(&id, work, job);
        }
    }

    /// Whether another request may be sent now.
    fn has_room(&self) -> bool {
        self.flights.requests() < self.driver.options.limits.max_concurrency.max(1)
            && self.blocked.is_none()
            && self.limit_reached().is_none()
    }

    /// Requests in flight count as steps, so that agents side by side cannot pass the limit.
    fn limit_reached(&self) -> Option<Suspension> {
        let limits = &self.driver.options.limits;
        limits.max_steps.or(limits.max_tokens)?;
        let spent = self.post.ledger.tree.spent();
        let steps = (limits.max_steps, spent.steps + self.flights.requests() as u64, "steps");
        let tokens = (limits.max_tokens, spent.usage.total_tokens(), "tokens");
        [steps, tokens].into_iter().find_map(|(limit, used, unit)| {
            let limit = limit.filter(|limit| used >= *limit)?;
            let reason = format!("it has used {used} {unit}, and the limit is {limit}");
            Some(Suspension::new(SuspendCause::Limit, reason))
        })
    }

    fn waits_for_a_client(&self) -> bool {
        self.post.ledger.tree.live().flat_map(|run| &run.calls).any(|call| call.is_with_a_client())
    }

    /// Why nothing is under way, though the run has not ended.
    fn suspension(&mut self) -> Suspension {
        let limit = self.limit_reached().filter(|_| !self.waiting.is_empty());
        let stopped = self.stopping.take().map(|(suspension, _)| suspension);
        let outage = self.post.ledger.tree.live().find_map(|run| run.errands.outage());
        let outage = outage.map(|reason| Suspension::new(SuspendCause::Outage, reason));
        let stall = self.post.ledger.tree.head().and_then(|head| head.stall().cloned());
        stopped.or(self.blocked.take()).or(outage).or(stall).or(limit).unwrap_or_else(|| {
            let mut holds = self.post.ledger.tree.live().flat_map(|run| run.open_holds());
            if holds.all(|hold| hold.cause == HoldCause::Client) {
                Suspension::new(SuspendCause::Client, "a call is waiting for its client")
            } else {
                Suspension::new(SuspendCause::Approval, "a call is waiting for approval")
            }
        })
    }

    /// Waits for something to act on. Returns false if `deadline` comes first.
    async fn wait(&mut self, deadline: Option<Instant>) -> Result<bool> {
        let Post { ledger, saver, last_seq, .. } = &mut *self.post;
        let seen = ledger.seq;
        let overtaken = async {
            if last_seq.wait_for(|last_seq| *last_seq > seen).await.is_err() {
                future::pending().await
            }
        };
        tokio::select! {
            biased;
            Some(landing) = self.flights.land() => {
                self.receive(landing);
                // All that finished meanwhile shares the commit.
                while !self.post.ledger.is_full()
                    && let Some(landing) = self.flights.try_land()
                {
                    self.receive(landing);
                }
            }
            Some((checkpoint, results)) = async { saver.as_mut()?.finish().await } => {
                self.post.ledger.stage_checkpoint(self.head, checkpoint);
                results.into_iter().for_each(|result| self.record(result));
            }
            _ = self.driver.stop.requested(), if self.stopping.is_none() => {}
            () = until(deadline) => return Ok(false),
            () = overtaken => self.post.ledger.catch_up().await?,
        }
        Ok(true)
    }

    fn receive(&mut self, landing: Landing) {
        let run = self.post.ledger.tree.run(&landing.run);
        let call = match (run, landing.work, &landing.done) {
            (Some(run), Work::Call(position), Some(_)) => Some(&run.calls[position]),
            _ => None,
        };
        match call.map(|it| &it.call.name) {
            Some(tool) if landing.took <= QUICK => _ = self.quick_tools.insert(tool.clone()),
            Some(tool) => _ = self.quick_tools.remove(tool),
            None => {}
        }
        let may_have_changed_files = call.is_some_and(|call| call.has_our_intent());
        match &mut self.post.saver {
            Some(saver) if may_have_changed_files => saver.hold(landing),
            _ => self.record(landing),
        }
    }

    fn record(&mut self, Landing { run, work, done, .. }: Landing) {
        self.flights.clear(&run, work);
        match done {
            Some(Ok(event)) => self.post.ledger.stage(&run, event),
            Some(Err(suspension)) => _ = self.blocked.get_or_insert(suspension),
            None => {}
        }
        self.post.ledger.stir(run);
    }
}
