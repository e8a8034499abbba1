//! Crashes random trees of agents at every commit, and checks the runner's guarantees.
//!
//! A seed gives a scenario: what each agent's model will say, and how people will answer. A
//! *history* runs one scenario to its end on the real runner and a real store, as a series of
//! processes, each a Tokio runtime that is destroyed when it crashes. An oracle that shares no code
//! with the runner sees each commit, request and call, and objects to any that breaks a guarantee.
//!
//! | Variable | Effect |
//! |---|---|
//! | `ABIDE_SIM_SEED` | runs this seed alone |
//! | `ABIDE_SIM_SEEDS` | runs this many seeds |
//!
//! On the paused clock a seed replays its scenario, faults and timing. On the real one it replays
//! the first two.

mod cast;
mod fault;
mod history;
mod journal;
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

/// How time passes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Clock {
    /// It jumps whenever all tasks wait. This suits only a store that does no I/O.
    Paused,
    /// As it does.
    Real,
}

/// A store to run histories on. Each method panics, naming the seed, if a guarantee is broken.
pub struct Simulation {
    /// Opens the store.
    pub open: Opener,
    /// How time passes.
    pub clock: Clock,
    /// The most agents under each of a scenario's prompts.
    pub max_agents: usize,
}

/// What some histories held, so that a test can tell that they were not trivial.
#[derive(Debug, Default)]
pub struct Coverage {
    /// How many were run.
    pub histories: usize,
    /// The kinds of event that they stored, and each result's as `KIND:OUTCOME` or `KIND:STATUS`.
    pub kinds: BTreeSet<String>,
}

impl Simulation {
    /// For each seed and each of its commits, crashes once before it and once after it.
    pub fn crash_at_every_commit(&self, seeds: u64) -> Coverage {
        self.at_every_commit(seeds, &[Fault::CrashBefore, Fault::CrashAfter])
    }

    /// The same, but the owner lives on: the reply is lost, the tree is taken while it waits, or it
    /// is told to stop.
    pub fn upset_every_commit(&self, seeds: u64) -> Coverage {
        self.at_every_commit(
            seeds,
            &[Fault::LostReply, Fault::StallBefore, Fault::StallAfter, Fault::Stop],
        )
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

/// Whether a variable has chosen the seeds, so that their [`Coverage`] may be anything.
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
