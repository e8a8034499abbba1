//! The run loop's dealings with checkpoints while no call is running.

use abide_store_api::RunId;
use tokio::time::sleep;

use super::{OwnedTree, RunLoop, TOOL_GRACE};
use crate::{Result, checkpoint::Occasion, state::Run};

impl RunLoop<'_, '_> {
    /// Takes a checkpoint before this owner starts any work. The checkpoint includes any changes
    /// that an interrupted call made after the previous one.
    pub(super) async fn save_first(&mut self) {
        let OwnedTree { saver: Some(saver), writer, .. } = self.owned else { return };
        let has_started = writer.tree.head().is_some_and(|run| run.has_started());
        let mut calls = writer.tree.live().flat_map(Run::calls);
        let occasion = match has_started {
            false => Occasion::RunStart,
            true if calls.any(|call| call.may_have_changed_files()) => Occasion::Progress,
            true => Occasion::Resume,
        };
        drop(calls);
        tokio::select! {
            biased;
            _ = self.driver.stop.requested() => {}
            saved = saver.save_idle(occasion) => writer.stage_checkpoint(self.head, saved),
        }
    }

    pub(super) fn closing_save(&self) -> Option<Occasion> {
        self.owned.saver.as_ref()?.closing_save()
    }

    /// Takes one of the checkpoints that must precede the run's end or suspension.
    ///
    /// The model's answer stays staged meanwhile. If it were committed first, a crash would let the
    /// next owner finish the run without this checkpoint.
    pub(super) async fn save_last(&mut self) -> Result<()> {
        let occasion = self.closing_save();
        let OwnedTree { saver, writer, .. } = self.owned;
        writer.mark_dirty(self.head.clone());
        let (Some(saver), Some(occasion)) = (saver, occasion) else { return Ok(()) };
        if writer.has_staged_checkpoint() {
            writer.sync().await?;
        }
        tokio::select! {
            saved = saver.save_idle(occasion) => writer.stage_checkpoint(self.head, saved),
            () = async { self.driver.stop.requested().await; sleep(TOOL_GRACE).await } => {}
        }
        Ok(())
    }

    /// Tells the checkpointer if one of the `ready` runs is about to start the only running call.
    pub(super) async fn note_idle(&mut self, ready: &[RunId]) {
        let OwnedTree { saver: Some(saver), writer, .. } = self.owned else { return };
        let has_call = |run: &Run| run.calls().iter().any(|call| call.has_our_intent());
        let will_call = ready.iter().filter_map(|id| writer.tree.run(id)).any(has_call);
        if will_call && self.running.has_only_requests() {
            saver.note_idle().await;
        }
    }
}
