//! The run loop's part in steering, and in continuing a subagent.

use std::{mem, time::Duration};

use abide_store_api::RunId;

use super::RunLoop;
use crate::{Result, Update, journal::Event, load};

impl RunLoop<'_, '_> {
    /// Aborts the jobs of the run `id` if it is cancelled or has an urgent steer. Returns whether
    /// any of them has yet to stop.
    pub(super) fn abort_if_needed(&mut self, id: &RunId) -> bool {
        let Some(run) = self.owned.writer.tree.run(id) else { return false };
        if run.cancelled_by.is_none() {
            let is_interrupting = self.rules().is_some_and(|rules| run.is_interrupting(rules));
            return is_interrupting && self.running.abort_turn(id);
        }
        let is_aborting = self.running.abort_run(id);
        if is_aborting {
            self.resources.commands.end_run(id);
        }
        is_aborting
    }

    /// Tells the caller to discard the text that has streamed so far, if `event` abandons a
    /// request of the run `id`.
    pub(super) fn announce_abandoned(&self, id: &RunId, event: &Event) {
        if let Event::MessagesDelivered { abandons: true, .. } = event
            && let Some(run) = self.owned.writer.tree.run(id)
        {
            self.driver.updates.send(|| Update::Retry {
                agent: run.agent.clone(),
                reason: "the request was abandoned for a steer".to_owned(),
                delay: Duration::ZERO,
            });
        }
    }

    /// Loads the histories of the subagents that are about to be continued.
    pub(super) async fn recall(&mut self) -> Result<()> {
        let driver = self.driver;
        let (parents, subagents): (Vec<_>, Vec<_>) = mem::take(&mut self.recalls)
            .into_iter()
            .map(|(run, agent, turn)| (run, (agent, turn)))
            .unzip();
        if !subagents.is_empty() {
            load::recall_all(&*driver.options.store, &mut self.owned.writer.tree, subagents)
                .await?;
        }
        parents.into_iter().for_each(|parent| self.owned.writer.mark_dirty(parent));
        Ok(())
    }
}
