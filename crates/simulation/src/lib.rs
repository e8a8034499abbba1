//! Crashes random trees of agents at every commit, and checks the runner's guarantees.
//!
//! A seed determines a scenario: how each agent's model replies, and how people answer. A *history*
//! runs one scenario to its end on the real runner and a real store, as a series of processes. Each
//! process is a Tokio runtime that is destroyed when it crashes. An oracle that shares no code with
//! the runner checks each commit, request and call, and reports any that breaks a guarantee.
//!
//! | Variable | Effect |
//! |---|---|
//! | `ABIDE_SIM_SEED` | Runs only this seed. |
//! | `ABIDE_SIM_SEEDS` | Runs this many seeds. |
//!
//! On the paused clock, a seed reproduces its scenario, faults and timing. On the real clock, it
//! reproduces only the scenario and the faults.

mod briefing;
mod command;
mod delegation;
mod fakes;
mod fault;
mod guard;
mod history;
mod images;
mod journal;
mod late_tools;
mod limits;
mod messages;
mod oracle;
mod scenario;
mod sender;
mod tap;
mod workspace;

use std::{collections::BTreeSet, env, ops::Range, sync::Arc};

use abide_store_api::LocalAgentStore;
use fastrand::Rng;
use futures_util::future::BoxFuture;
pub use tap::{Tap, Tapped};

use crate::{
    fault::{Fault, Faults},
    scenario::Scenario,
};

/// Opens another handle on one store, as a new process would.
pub type Opener = Box<dyn Fn() -> BoxFuture<'static, Arc<dyn LocalAgentStore>>>;

/// How time passes in a simulation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Clock {
    /// Time jumps forward whenever all tasks are waiting. This suits only a store that does no I/O.
    Paused,
    /// Time passes normally.
    Real,
}

/// A store to run histories on. Each method panics, naming the seed, if a guarantee is broken.
pub struct Simulation {
    /// Opens the store.
    pub open: Opener,
    /// The clock that the histories run on.
    pub clock: Clock,
    /// The most agents under each of a scenario's prompts.
    pub max_agents: usize,
}

/// A summary of some histories, so that a test can check that they were not trivial.
#[derive(Debug, Default)]
pub struct Coverage {
    /// The number of histories that were run.
    pub histories: usize,
    /// The kinds of event that were stored. Results also appear as `KIND:OUTCOME` or `KIND:STATUS`.
    pub kinds: BTreeSet<String>,
}

impl Simulation {
    /// For each seed and each of its commits, crashes once before it and once after it.
    pub fn crash_at_every_commit(&self, seeds: u64) -> Coverage {
        self.at_every_commit(seeds, &[Fault::CrashBefore, Fault::CrashAfter])
    }

    /// For each seed and each of its commits, injects each fault that the owner survives: the reply
    /// is lost, the tree is taken over during the commit, or the owner is told to stop.
    pub fn disrupt_every_commit(&self, seeds: u64) -> Coverage {
        self.at_every_commit(
            seeds,
            &[Fault::LostReply, Fault::StallBefore, Fault::StallAfter, Fault::Stop],
        )
    }

    /// For each seed and each of its commits, steers an agent just before the commit.
    pub fn steer_at_every_commit(&self, seeds: u64) -> Coverage {
        let faults = [Fault::Steer { pick: 0, now: false }, Fault::Steer { pick: 1, now: true }];
        self.at_every_commit(seeds, &faults)
    }

    /// Crashes before and after, and suspends at, each commit of a parent that messages, waits for,
    /// continues, lists and stops its background subagents.
    pub fn control_subagents_at_every_commit(&self) -> Coverage {
        delegation::at_every_commit(self)
    }

    /// For each seed, runs one history with many faults of all kinds.
    pub fn mix_faults(&self, seeds: u64) -> Coverage {
        let mut coverage = Coverage::default();
        for seed in chosen(seeds) {
            let scenario = Arc::new(Scenario::new(seed, self.max_agents));
            let faults = Faults::random(&mut Rng::with_seed(!seed));
            history::run(self, &scenario, faults, &mut coverage);
        }
        coverage
    }

    fn at_every_commit(&self, seeds: u64, faults: &[Fault]) -> Coverage {
        let mut coverage = Coverage::default();
        for seed in chosen(seeds) {
            let scenario = Arc::new(Scenario::new(seed, self.max_agents));
            for commit in 0..history::run(self, &scenario, Faults::default(), &mut coverage) {
                for fault in faults {
                    history::run(self, &scenario, Faults::one(commit, *fault), &mut coverage);
                }
            }
        }
        coverage
    }
}

/// Returns whether an environment variable has chosen the seeds. If so, no particular [`Coverage`]
/// can be expected.
pub fn seeds_are_chosen() -> bool {
    chosen(0) != (0..0)
}

fn chosen(count: u64) -> Range<u64> {
    let number = |name| {
        let value = env::var(name).ok()?;
        Some(value.parse::<u64>().unwrap_or_else(|_| panic!("{name} must be a number")))
    };
    let all = || 0..number("ABIDE_SIM_SEEDS").unwrap_or(count);
    number("ABIDE_SIM_SEED").map_or_else(all, |seed| seed..seed + 1)
}
