//! The journal's model of a root run's limit on steps, and the person who raises it.

use std::sync::{Arc, atomic::Ordering::Relaxed};

use abide_runner::{Result, control, journal::Raise};
use abide_store_api::RunId;
use serde_json::Value;

use crate::{fakes, fault::Process, journal::Journal};

/// The limit that the first process has, if the scenario limits steps.
pub(crate) const FIRST_STEPS: u64 = 1;
const RAISED_STEPS: u64 = 3;

#[derive(Debug, Default)]
pub(crate) struct StepLimit {
    steps: Option<u64>,
    /// Whether the run has been suspended at a limit, and has not been claimed or raised since.
    is_stopped: bool,
    /// Whether the limit has been raised, and the run has not stopped at it since.
    is_raised: bool,
}

impl StepLimit {
    /// Applies one of the run's events. Returns `None` if the event is invalid.
    pub(crate) fn apply(&mut self, kind: &str, payload: &Value) -> Option<()> {
        match kind {
            "runQueued" | "claimed" => {
                if let Some(safeguards) = payload.get("safeguards") {
                    let steps = safeguards["maxSteps"].as_u64();
                    // Continuing lifts only a limit at which the run has stopped.
                    (!self.is_raised || steps == self.steps).then_some(())?;
                    self.steps = steps;
                }
                self.is_stopped = false;
            }
            "suspended" if payload["cause"] == "limit" => {
                let names_raised = format!("the limit is {RAISED_STEPS}");
                (!self.is_raised || payload["reason"].as_str()?.ends_with(&names_raised))
                    .then_some(())?;
                (self.is_stopped, self.is_raised) = (true, false);
            }
            "limitsRaised" => {
                let steps = payload["maxSteps"].as_u64()?;
                (self.is_stopped && steps > self.steps?).then_some(())?;
                *self = Self { steps: Some(steps), is_stopped: false, is_raised: true };
            }
            _ => {}
        }
        Some(())
    }
}

impl Journal {
    /// Returns whether the current root run and its subagents are within the run's limit.
    pub(crate) fn is_within_step_limit(&self) -> bool {
        // The scripts of a root run's subagents follow its own, and precede the next root run's.
        let mut runs =
            self.runs.values().skip_while(|it| it.agent != self.root || it.ending.is_some());
        let Some(head) = runs.next() else { return true };
        let below: u64 = runs.take_while(|it| it.agent != self.root).map(|it| it.own.steps).sum();
        head.limit.steps.is_none_or(|limit| head.own.steps + below <= limit)
    }

    /// Returns the run that has stopped at the first process's limit, if there is one.
    pub(crate) fn run_to_raise(&self) -> Option<RunId> {
        let found = self.scripts.iter().find(|(_, script)| {
            let run = &self.runs[*script];
            let is_first = run.limit.steps == Some(FIRST_STEPS);
            run.limit.is_stopped && is_first && !run.is_cancelled && run.ending.is_none()
        });
        found.map(|(id, _)| id.clone())
    }
}

/// Raises the run's limit twice over, as a client that missed the first reply would.
pub(crate) async fn raise(process: &Arc<Process>, number: usize, run: &RunId) -> Result<()> {
    let options = fakes::options(process, number);
    let mut raise = Raise::by("someone");
    raise.max_steps = Some(RAISED_STEPS);
    for _ in 0..2 {
        let result = control::raise_limits(&options, run, raise.clone()).await;
        if process.is_stale.load(Relaxed) {
            break;
        }
        result?;
    }
    Ok(())
}
