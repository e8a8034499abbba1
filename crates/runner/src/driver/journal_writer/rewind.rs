//! Takes back staged decisions that a steer has overtaken.
//!
//! Events are applied when they are staged, and another process can commit a steer before they are
//! committed. The sender has then been told that the run will see the steer, so the run must not
//! finish. This is rare, so the writer rebuilds its state from the store instead of making every
//! event reversible.

use std::mem;

use abide_store_api::{EventRange, Receipt, RunId, StoreExt, Timestamp};
use futures_util::TryStreamExt;

use super::{Batch, JournalWriter};
use crate::{
    Result,
    journal::{Answer, Event},
    load,
};

/// The staged events that were the results of I/O, and so cannot be decided again.
pub(super) struct Results(Vec<(RunId, Timestamp, Event)>);

impl JournalWriter {
    /// Treats the calls that this owner has started, and has since aborted, as interrupted.
    pub(crate) fn take_over(&mut self) {
        self.tree.take_over();
        let revision = self.committed.borrow().revision;
        self.taken_over_at = Receipt { revision, last_seq: self.seq };
    }

    /// Returns whether `event`, which another process committed to `run`, may change a decision
    /// that is staged.
    pub(super) fn is_overtaken_by(&self, run: &RunId, event: &Event) -> bool {
        // Another prompt changes the follow-up's turn, and a cancellation prevents the follow-up.
        if self.batch.has_follow_up {
            return true;
        }
        // An urgent steer may have abandoned the question, whose answer is now stored.
        if let Event::HoldAnswered { answer: Answer { text: Some(_), .. }, .. } = event {
            return !self.is_synced() && self.tree.run(run).is_some_and(|run| run.is_steered());
        }
        let Event::Steered(steer) = event else { return false };
        let is_ending =
            self.tree.run(run).is_none_or(|run| run.has_ended() || run.conclusion().is_some());
        !self.is_synced() && (steer.now || is_ending)
    }

    /// Returns to the committed state, and drops the staged decisions.
    pub(super) async fn rewind(&mut self) -> Result<Results> {
        let (store, id, seq) = (self.store.clone(), self.lease.tree.clone(), self.seq);
        let mut tree = load::state_at(&*store, &id, self.taken_over_at, &self.hints).await?.tree;
        tree.take_over();
        let mut events = store.all_events(id, EventRange::After(self.taken_over_at.last_seq));
        while let Some(stored) = events.try_next().await?.filter(|it| it.seq <= seq) {
            load::replay_event(&*store, &mut tree, &stored).await?;
        }
        self.tree.replace(tree);

        let Batch { mut events, decisions, rows, has_checkpoint, .. } = mem::take(&mut self.batch);
        let staged = events.take_events().into_iter().enumerate();
        let results = staged.filter(|(at, _)| !decisions.iter().any(|range| range.contains(at)));
        // The failure that queued a follow-up does so again when it is restaged.
        let results = results.filter(|(_, (.., event))| !matches!(event, Event::RunQueued(_)));
        let results = Results(results.map(|(_, event)| event).collect());
        self.batch = Batch { events, has_checkpoint, ..Batch::default() };
        rows.keys().for_each(|run| self.mark_affected(run, true));
        self.mark_all_dirty();
        Ok(results)
    }

    /// Stages again the events that [`rewind`](Self::rewind) kept.
    pub(super) fn restage(&mut self, Results(results): Results) {
        for (id, at, event) in results {
            // A notice or a change of tools may be for a run whose start was dropped.
            let Some(run) = self.tree.run(&id) else { continue };
            if run.active().is_some() || !matches!(event, Event::ToolsChanged { .. }) {
                self.stage_completed(&id, at, event);
            }
        }
    }
}
