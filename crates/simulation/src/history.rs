//! Runs one scenario to its end, with one list of faults.

use std::{
    mem,
    panic::AssertUnwindSafe,
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use abide_runner::{
    Agent, Outcome, OutputSchema, Prompt, Result, Status, Steer, SuspendCause, approvals, control,
    inspect, journal::Answer,
};
use abide_store_api::{AgentId, EventRange, Lease, LocalAgentStore, RunQuery, Seq, StoreExt};
use futures_util::{FutureExt, TryStreamExt};
use tokio::time::{sleep, timeout};

use crate::{
    Clock, Coverage, Simulation, Tapped, fakes,
    fault::{Claims, Fault, Faults, Process},
    images, limits,
    oracle::Oracle,
    scenario::Scenario,
    sender,
};

/// A process that runs for longer than this is considered to hang.
pub(crate) const PROCESS_TIMEOUT: Duration = Duration::from_secs(300);

/// The state that outlives each process, apart from the store.
pub(crate) struct World {
    pub(crate) scenario: Arc<Scenario>,
    pub(crate) has_stall: bool,
    /// The leases that were granted to the processes that are still alive.
    pub(crate) leases: Mutex<Vec<Lease>>,
    pub(crate) claims: Claims,
    clock: Clock,
    faults: Mutex<Faults>,
    commits: AtomicUsize,
    oracle: Mutex<Oracle>,
}

/// Runs a history, and returns how many commits it attempted.
pub(crate) fn run(
    simulation: &Simulation,
    scenario: &Arc<Scenario>,
    faults: Faults,
    coverage: &mut Coverage,
) -> usize {
    fastrand::seed(scenario.seed);
    let world = Arc::new(World {
        scenario: scenario.clone(),
        has_stall: faults.has_stall(),
        leases: Mutex::default(),
        claims: Claims::default(),
        clock: simulation.clock,
        faults: Mutex::new(faults.clone()),
        commits: AtomicUsize::new(0),
        oracle: Mutex::new(Oracle::new(scenario.clone())),
    });
    // Each fault can need another process, and so can each call, because it may need approval.
    let calls = scenario.scripts.iter().flat_map(|it| &it.turns).map(|it| it.calls.len());
    // A run with a limit needs one process to raise it, and others to reach it and to lift it.
    let max_processes = 3 * (faults.len() + scenario.prompts.len()) + calls.sum::<usize>() + 5;
    let is_over = (0..max_processes).any(|process_number| {
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        runtime.enable_all().start_paused(simulation.clock == Clock::Paused);
        let process = world.claims.outlast(world.run_process(simulation, process_number));
        let running = async { timeout(PROCESS_TIMEOUT, process).await };
        let runtime = runtime.build().expect("a runtime can be built");
        match runtime.block_on(AssertUnwindSafe(running).catch_unwind()) {
            Ok(Ok(Ok(is_over))) => return is_over || !world.oracle().violations.is_empty(),
            Ok(Ok(Err(error))) => world.oracle().report(format!("the runner failed: {error}")),
            Ok(Err(_)) => world.oracle().report("the runner hangs"),
            Err(_) => world.oracle().report("a process panicked"),
        }
        true
    });
    let mut oracle = world.oracle();
    oracle.require(is_over, || "the run does not finish once the faults are over".into());
    assert!(
        oracle.violations.is_empty(),
        "{}\nwith {faults:?}\nafter {}\nReplay it with ABIDE_SIM_SEED={}",
        oracle.violations.join("\n"),
        oracle.journal.trace.join(" "),
        scenario.seed,
    );
    coverage.histories += 1;
    coverage.kinds.append(&mut oracle.journal.kinds);
    world.commits.load(Relaxed)
}

impl World {
    pub(crate) fn oracle(&self) -> MutexGuard<'_, Oracle> {
        self.oracle.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Counts a commit, and returns the fault to inject at it.
    pub(crate) fn fault(&self, suspends: bool) -> Option<Fault> {
        self.faults.lock().unwrap().take(self.commits.fetch_add(1, Relaxed), suspends)
    }

    pub(crate) async fn sleep_ticks(&self, ticks: u32) {
        match (self.clock, ticks) {
            (_, 0) => tokio::task::yield_now().await,
            (Clock::Paused, _) => sleep(Duration::from_millis(20) * ticks).await,
            (Clock::Real, _) => sleep(Duration::from_millis(ticks.min(3).into())).await,
        }
    }

    pub(crate) async fn random_delay(&self) {
        self.sleep_ticks(fastrand::u32(..3)).await;
    }

    /// Runs one process, which sends every prompt as if no earlier process had. Returns whether all
    /// the runs ended.
    async fn run_process(
        self: &Arc<Self>,
        simulation: &Simulation,
        process_number: usize,
    ) -> Result<bool> {
        let store = (simulation.open)().await;
        // Expire the timed leases. Other leases must have ended with their processes.
        let leases = mem::take(&mut *self.leases.lock().unwrap());
        for lease in leases.iter().filter(|lease| lease.ttl.is_some()) {
            store.release(lease).await?;
        }
        let process = Arc::new(Process::new(self, &store));
        let agent = fakes::agent(&process, process_number);
        self.compare_snapshot(&store, agent.id()).await?;
        let stopped = self.oracle().journal.run_to_raise();
        if let Some(run) = stopped {
            tokio::select! {
                biased;
                () = process.died.notified() => {}
                raised = limits::raise(&process, process_number, &run) => raised?,
            }
            return Ok(false);
        }
        let mut outcomes = Vec::new();
        for script in &self.scenario.prompts {
            let outcome = tokio::select! {
                biased;
                () = process.died.notified() => return Ok(false),
                outcome = work(&process, &agent, *script) => outcome?,
            };
            match outcome.cause {
                // The process lost the tree after the run's last commit, and its successor still
                // owns it.
                None if process.is_stale.load(Relaxed) => return Ok(false),
                None => outcomes.push(outcome),
                Some(SuspendCause::Approval) => {
                    self.answer(&store).await?;
                    let tree = store.tree(&agent.id().as_tree()).await?;
                    let is_due = tree.is_some_and(|tree| tree.due_at.is_some());
                    self.oracle().require(is_due, || "no answer makes the tree runnable".into());
                    return Ok(false);
                }
                Some(SuspendCause::Stopped | SuspendCause::Owned | SuspendCause::CrashLoop) => {
                    return Ok(false);
                }
                Some(SuspendCause::Limit) if self.scenario.has_origin => return Ok(false),
                Some(SuspendCause::Loop) => return Ok(false),
                Some(_) => panic!("no fault causes {outcome:?}"),
            }
        }
        self.compare_snapshot(&store, agent.id()).await?;
        self.audit(&store, agent.id(), &outcomes).await?;
        control::remove(&store, agent.id()).await?;
        Ok(true)
    }

    /// Checks that the latest snapshot and the events after it give the state of a full replay.
    async fn compare_snapshot(
        &self,
        store: &Arc<dyn LocalAgentStore>,
        root: &AgentId,
    ) -> Result<()> {
        if self.scenario.snapshot_interval().is_some() {
            inspect::verify(store, root).await?;
        }
        Ok(())
    }

    /// Makes another process commit something without a lease.
    pub(crate) async fn commit_from_outside(
        self: &Arc<Self>,
        fault: Fault,
        store: &Arc<dyn LocalAgentStore>,
    ) {
        let (outsider, tapped) = self.outsider(store);
        let action = async {
            match fault {
                Fault::Cancel(pick) => {
                    let agent = self.oracle().journal.unfinished_agent(pick);
                    let Some(agent) = agent else { return Ok(()) };
                    control::cancel(&tapped, &agent, "someone").await.map(drop)
                }
                Fault::Steer { pick, now } => {
                    let agent = self.oracle().journal.unfinished_agent(pick);
                    let is_concluding = self.oracle().journal.is_concluding();
                    let Some(agent) = agent.filter(|_| !is_concluding) else { return Ok(()) };
                    let text = format!("Steer {}.", self.commits.load(Relaxed));
                    let mut steer = Steer::new(&text).key(text).to(agent);
                    steer.now = now;
                    fakes::agent(&outsider, 0).steer(steer).await.map(drop)
                }
                Fault::FollowUp => {
                    // Never send the first prompt, because the commit that is being delayed may be
                    // that prompt.
                    let queued = self.oracle().journal.root_runs();
                    let next = self.scenario.prompts.get(queued).filter(|_| queued > 0);
                    let Some(script) = next else { return Ok(()) };
                    fakes::agent(&outsider, 0).send(prompt(&self.scenario, *script)).await.map(drop)
                }
                _ => self.answer(store).await,
            }
        };
        tokio::select! {
            () = outsider.died.notified() => {}
            result = action => if let Err(error) = result {
                self.oracle().report(format!("{fault:?} failed: {error}"));
            },
        }
    }

    /// Answers every pending approval, each from a separate process.
    async fn answer(self: &Arc<Self>, store: &Arc<dyn LocalAgentStore>) -> Result<()> {
        let mut filter = approvals::Filter::default();
        filter.root = self.oracle().journal.root.clone();
        let pending = approvals::pending(&**store, filter).await?;
        for approval in &pending {
            let place = fakes::place(&approval.input);
            let answer = match (self.scenario.call(place).person_approves, approval.is_question()) {
                (true, true) => Answer::reply("someone", format!("{place:?}")),
                (true, false) => Answer::approve("someone"),
                (false, _) => Answer::deny("someone"),
            };
            let (outsider, tapped) = self.outsider(store);
            tokio::select! {
                () = outsider.died.notified() => {}
                answered = approvals::answer(&*tapped, &approval.id, answer) => drop(answered?),
            }
        }
        Ok(())
    }

    /// Returns a process that dies after one commit, and its connection to the store.
    fn outsider(
        self: &Arc<Self>,
        store: &Arc<dyn LocalAgentStore>,
    ) -> (Arc<Process>, Arc<dyn LocalAgentStore>) {
        let mut outsider = Process::new(self, store);
        outsider.dies_after_commit = true;
        let outsider = Arc::new(outsider);
        (outsider.clone(), Arc::new(Tapped { store: store.clone(), tap: outsider }))
    }

    /// Checks what a finished history has left in the store.
    async fn audit(
        &self,
        store: &Arc<dyn LocalAgentStore>,
        root: &AgentId,
        outcomes: &[Outcome],
    ) -> Result<()> {
        let tree = root.as_tree();
        let events = store.all_events(tree.clone(), EventRange::After(Seq::ZERO));
        let events: Vec<_> = events.try_collect().await?;
        let runs = store.all_runs(RunQuery { tree: Some(tree.clone()), ..RunQuery::default() });
        let runs: Vec<_> = runs.map_ok(|run| run.record).try_collect().await?;
        let (record, nodes) = (store.tree(&tree).await?, inspect::tree(&**store, root).await?);

        let mut oracle = self.oracle();
        let is_idle = record.is_some_and(|it| it.due_at.is_none() && it.holder.is_none());
        oracle.require(is_idle, || "the finished tree is still due or held".into());
        oracle.audit(&events, &runs, &nodes);
        for (script, outcome) in self.scenario.prompts.iter().zip(outcomes) {
            let expected = match outcome.status {
                Status::Finished => {
                    let output = oracle.journal.runs[script].output.clone();
                    output.unwrap_or_else(|| oracle.journal.answer(*script))
                }
                _ => String::new(),
            };
            oracle.require(outcome.text == expected, || format!("wrong answer: {outcome:?}"));
            oracle.audit_outcome(*script, outcome);
        }
        Ok(())
    }
}

async fn work(process: &Process, agent: &Agent, script: usize) -> Result<Outcome> {
    let mut run = agent.send(prompt(&process.world.scenario, script)).await?;
    loop {
        tokio::select! {
            biased;
            () = process.told_to_stop.notified() => run.suspend(),
            update = run.update() => if update.is_none() {
                return run.wait().await;
            },
        }
    }
}

fn prompt(scenario: &Scenario, script: usize) -> Prompt {
    let mut prompt = Prompt::new(format!("#{script}")).key(script.to_string());
    prompt.attachments = images::attachments(scenario, script);
    let schema = || OutputSchema::parse(br#"{"type": "integer"}"#).expect("the schema is valid");
    prompt.output_schema = scenario.has_schema(script).then(schema);
    prompt.origin = scenario.has_origin.then(sender::origin);
    prompt
}
