//! One scenario, run to its end through one list of faults.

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
    Agent, Outcome, Prompt, Result, Status, SuspendCause, approvals, control, inspect,
    journal::Answer,
};
use abide_store_api::{AgentId, EventRange, Lease, LocalAgentStore, RunQuery, Seq, StoreExt};
use futures_util::{FutureExt, TryStreamExt};
use tokio::time::{sleep, timeout};

use crate::{
    Clock, Coverage, Simulation, Tapped, cast,
    fault::{Fault, Faults, Process},
    oracle::Oracle,
    scenario::Scenario,
    sender,
};

/// A process that takes longer is taken to hang.
const MAX_LIFE: Duration = Duration::from_secs(300);

/// What outlives processes, besides the store.
pub(crate) struct World {
    pub(crate) scenario: Arc<Scenario>,
    pub(crate) has_stall: bool,
    /// The leases that were granted to the processes now alive.
    pub(crate) leases: Mutex<Vec<Lease>>,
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
        clock: simulation.clock,
        faults: Mutex::new(faults.clone()),
        commits: AtomicUsize::new(0),
        oracle: Mutex::new(Oracle::new(scenario.clone())),
    });
    // Each fault can cost a process, and so can each call, by being held.
    let calls = scenario.scripts.iter().flat_map(|it| &it.turns).map(|it| it.calls.len());
    let max_lives = 3 * faults.len() + calls.sum::<usize>() + 5;
    let is_over = (0..max_lives).any(|life| {
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        runtime.enable_all().start_paused(simulation.clock == Clock::Paused);
        let living = async { timeout(MAX_LIFE, world.live(simulation, life)).await };
        let runtime = runtime.build().expect("a runtime can be built");
        match runtime.block_on(AssertUnwindSafe(living).catch_unwind()) {
            Ok(Ok(Ok(is_over))) => return is_over || !world.oracle().objections.is_empty(),
            Ok(Ok(Err(error))) => world.oracle().object(format!("the runner failed: {error}")),
            Ok(Err(_)) => world.oracle().object("the runner hangs"),
            Err(_) => world.oracle().object("a process panicked"),
        }
        true
    });
    let mut oracle = world.oracle();
    oracle.require(is_over, || "the run does not finish once the faults are over".into());
    assert!(
        oracle.objections.is_empty(),
        "{}\nwith {faults:?}\nafter {}\nReplay it with ABIDE_SIM_SEED={}",
        oracle.objections.join("\n"),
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

    /// Counts a commit, and says what goes wrong with it.
    pub(crate) fn fault(&self, suspends: bool) -> Option<Fault> {
        self.faults.lock().unwrap().take(self.commits.fetch_add(1, Relaxed), suspends)
    }

    pub(crate) async fn pass(&self, ticks: u32) {
        match (self.clock, ticks) {
            (_, 0) => tokio::task::yield_now().await,
            (Clock::Paused, _) => sleep(Duration::from_millis(20) * ticks).await,
            (Clock::Real, _) => sleep(Duration::from_millis(ticks.min(3).into())).await,
        }
    }

    pub(crate) async fn dawdle(&self) {
        self.pass(fastrand::u32(..3)).await;
    }

    /// One process, which sends every prompt as if it were the first to. Returns whether it saw
    /// them all end.
    async fn live(self: &Arc<Self>, simulation: &Simulation, life: usize) -> Result<bool> {
        let store = (simulation.open)().await;
        // Timed leases run out. The others must have ended with their processes.
        let leases = mem::take(&mut *self.leases.lock().unwrap());
        for lease in leases.iter().filter(|lease| lease.ttl.is_some()) {
            store.release(lease).await?;
        }
        let process = Arc::new(Process::new(self, &store));
        let agent = cast::agent(&process, life);
        let mut outcomes = Vec::new();
        for script in &self.scenario.prompts {
            let outcome = tokio::select! {
                biased;
                () = process.died.notified() => return Ok(false),
                outcome = work(&process, &agent, *script) => outcome?,
            };
            match outcome.cause {
                // It lost the tree after the run's last commit, and its successor still has it.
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
                Some(_) => panic!("no fault causes {outcome:?}"),
            }
        }
        self.audit(&store, agent.id(), &outcomes).await?;
        control::remove(&store, agent.id()).await?;
        Ok(true)
    }

    /// Has another process commit something with no lease.
    pub(crate) async fn intrude(self: &Arc<Self>, fault: Fault, store: &Arc<dyn LocalAgentStore>) {
        let (visitor, tapped) = self.visitor(store);
        let visit = async {
            match fault {
                Fault::Cancel(pick) => {
                    let agent = self.oracle().journal.unfinished_agent(pick);
                    let Some(agent) = agent else { return Ok(()) };
                    control::cancel(&tapped, &agent, "someone").await.map(drop)
                }
                Fault::FollowUp => {
                    // The first prompt is left to the process whose commit this may be ahead of.
                    let queued = self.oracle().journal.root_runs();
                    let next = self.scenario.prompts.get(queued).filter(|_| queued > 0);
                    let Some(script) = next else { return Ok(()) };
                    cast::agent(&visitor, 0).send(prompt(&self.scenario, *script)).await.map(drop)
                }
                _ => self.answer(store).await,
            }
        };
        tokio::select! {
            () = visitor.died.notified() => {}
            visited = visit => if let Err(error) = visited {
                self.oracle().object(format!("{fault:?} failed: {error}"));
            },
        }
    }

    /// Answers every held call, each from a process of its own.
    async fn answer(self: &Arc<Self>, store: &Arc<dyn LocalAgentStore>) -> Result<()> {
        let mut filter = approvals::Filter::default();
        filter.root = self.oracle().journal.root.clone();
        let pending = approvals::pending(&**store, filter).await?;
        for approval in &pending {
            let approved = self.scenario.call(cast::place(&approval.input)).person_approves;
            let answer =
                if approved { Answer::approve("someone") } else { Answer::deny("someone") };
            let (visitor, tapped) = self.visitor(store);
            tokio::select! {
                () = visitor.died.notified() => {}
                answered = approvals::answer(&*tapped, &approval.id, answer) => drop(answered?),
            }
        }
        Ok(())
    }

    /// A process that dies after one commit, and its view of the store.
    fn visitor(
        self: &Arc<Self>,
        store: &Arc<dyn LocalAgentStore>,
    ) -> (Arc<Process>, Arc<dyn LocalAgentStore>) {
        let mut visitor = Process::new(self, store);
        visitor.is_fleeting = true;
        let visitor = Arc::new(visitor);
        (visitor.clone(), Arc::new(Tapped { store: store.clone(), tap: visitor }))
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
        let is_at_rest = record.is_some_and(|it| it.due_at.is_none() && it.holder.is_none());
        oracle.require(is_at_rest, || "the finished tree is still due or held".into());
        oracle.audit(&events, &runs, &nodes);
        for (script, outcome) in self.scenario.prompts.iter().zip(outcomes) {
            let expected = match outcome.status {
                Status::Finished => self.scenario.answer(*script),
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
    prompt.origin = scenario.has_origin.then(sender::origin);
    prompt
}
