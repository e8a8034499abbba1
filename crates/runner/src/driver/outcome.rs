//! Builds the outcome that a driver returns.

use super::{Driver, JournalWriter, read_run};
use crate::{Outcome, Result, SuspendCause, Suspension, load::load, records::RunRow, state::Tree};

impl Driver {
    pub(super) async fn ended(&self, writer: &JournalWriter) -> Result<Outcome> {
        let store = &*self.options.store;
        match writer.tree.run(&self.target.id) {
            Some(run) => Ok(Outcome::of(RunRow::of(run), run.final_answer().to_owned())),
            None => {
                Outcome::stored(store, &self.tree, read_run(store, &self.target.id).await?).await
            }
        }
    }

    pub(super) fn suspended(&self, writer: &JournalWriter, suspension: Suspension) -> Outcome {
        Outcome::suspended(self.target_in(&writer.tree), suspension)
    }

    /// Returns the outcome of work that was interrupted before its suspension could be recorded.
    ///
    /// The run's record dates from its last change of status, so the totals come from `writer`, or
    /// from the journal if another process owns the tree.
    pub(super) async fn interrupted(
        &self,
        writer: Option<&JournalWriter>,
        suspension: Suspension,
    ) -> Outcome {
        let row = match writer {
            Some(writer) => self.target_in(&writer.tree),
            None if suspension.cause == SuspendCause::Owned
                && let Ok(loaded) = load(&*self.options.store, &self.tree).await =>
            {
                self.target_in(&loaded.tree)
            }
            None => self.target.clone(),
        };
        Outcome::suspended(row, suspension)
    }

    fn target_in(&self, tree: &Tree) -> RunRow {
        let mut row = tree.run(&self.target.id).map_or_else(|| self.target.clone(), RunRow::of);
        if tree.is_head(&row.id) {
            row.body.total = tree.total();
        }
        row
    }
}
