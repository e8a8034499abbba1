//! Polls a project's automations once, and runs the work that they find.

use abide_runner::queue::Queue;
use abide_store_api::Timestamp;
use abide_triggers::{AutomationError, Mode, Placement, Round};
use futures_util::{StreamExt, stream};
use tokio_util::sync::CancellationToken;

use super::{Observer, Worker, drained};
use crate::{LoadedProject, Result};

impl LoadedProject {
    /// Checks that the models of every automation's profile can be resolved.
    ///
    /// # Errors
    ///
    /// Fails for the first model that cannot.
    pub fn check_automations(&self) -> Result<()> {
        for automation in self.context().settings.triggers.automations.values() {
            let mut placement = Placement::default();
            placement.profile.clone_from(&automation.profile);
            self.options_for(&placement).check_models()?;
        }
        Ok(())
    }
}

impl Worker {
    /// Polls every automation once, fires the schedules that are due, and drains the queue.
    ///
    /// Returns the result of each poll as a [`Round`], or `None` if the worker was stopped before
    /// the poll ended.
    ///
    /// # Errors
    ///
    /// Fails as [`run`](Self::run) does. An automation's own errors are in its round.
    pub async fn dispatch(self) -> Result<Option<Vec<Round>>> {
        let (project, options) = (self.0.host.current(), &self.0.options);
        let (observer, stop) = (&*options.observer, &options.stop);
        let rounds = project.automations.rounds(Timestamp::now(), Mode::Queue);
        let mut rounds = rounds.inspect(|round| observer.round(round));
        // Work begins when the first round ends, so a plugin that hangs does not delay the others.
        let Some(first) = stop.run_until_cancelled(rounds.next()).await else { return Ok(None) };
        let drain = CancellationToken::new();
        let polling = stop.run_until_cancelled(async {
            let rounds: Vec<_> = stream::iter(first).chain(rounds).collect().await;
            observer.polled(&rounds);
            let rounds = poll_past_full_queues(&project, observer, rounds).await;
            drain.cancel();
            rounds
        });
        let (rounds, worked) = tokio::join!(polling, self.0.work_until_drained(&drain));
        worked.map(|()| rounds)
    }
}

/// If a full queue interrupted `rounds`, polls again each time the queue drains, until a poll finds
/// nothing.
async fn poll_past_full_queues(
    project: &LoadedProject,
    observer: &dyn Observer,
    mut rounds: Vec<Round>,
) -> Vec<Round> {
    let queue = Queue::new(&project.options);
    while rounds.iter().flat_map(|round| &round.errors).any(AutomationError::is_full_queue)
        && drained(&queue).await.is_ok()
    {
        let next = project.automations.finish(&rounds, Timestamp::now()).await;
        next.iter().for_each(|round| observer.round(round));
        observer.polled(&next);
        let is_last = next.iter().all(|round| round.found.is_empty());
        rounds.iter_mut().for_each(|round| round.errors.retain(|error| !error.is_full_queue()));
        rounds.extend(next);
        if is_last {
            break;
        }
    }
    rounds
}
