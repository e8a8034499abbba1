//! Restores a tree's files through the configured [`Checkpoints`](crate::checkpoint::Checkpoints).

use abide_store_api::StoreExt;

use super::{Driver, resources::setup_error, saver::CheckpointSaver};
use crate::{
    Result, Session, Status, SuspendCause, Suspension, ToolError, ToolUnavailable,
    checkpoint::{History, TemporaryError},
    load::load,
    state::Tree,
};

impl Driver {
    /// Restores the workspace, and returns the saver that takes its later checkpoints, if there is
    /// one. The inner `Err` is a temporary failure, which suspends the run.
    pub(super) async fn attach(
        &self,
        session: &Session,
        tree: &Tree,
    ) -> Result<Result<Option<CheckpointSaver>, Suspension>> {
        let Some(checkpoints) = &self.options.checkpoints else { return Ok(Ok(None)) };
        let is_retry =
            tree.head().is_some_and(|run| run.has_started() && run.request.key.is_some());
        match checkpoints.attach(session, &self.history(tree, is_retry)).await {
            Ok(checkpointer) => Ok(Ok(checkpointer.map(CheckpointSaver::new))),
            Err(error) => self.suspension_for(error).map(Err),
        }
    }

    /// Restores the files of the target run, if it has finished and is the tree's latest run.
    ///
    /// Returns a suspension if a temporary failure prevents the restore.
    pub(super) async fn restore_finished(&self) -> Result<Option<Suspension>> {
        let (store, checkpoints) = (&*self.options.store, self.options.checkpoints.as_ref());
        let is_finished = self.target.status == Status::Finished;
        let Some(checkpoints) = checkpoints.filter(|_| is_finished) else { return Ok(None) };
        // Pruning a tree keeps the outcome of each keyed run, but deletes the checkpoints, so there
        // is nothing to restore.
        if store.tree(&self.tree).await?.is_none() {
            return Ok(None);
        }
        let tree = load(store, &self.tree).await?.tree;
        if tree.current().is_none_or(|run| run.id != self.target.id) {
            return Ok(None);
        }
        let session = self.options.session(self.tree.clone());
        let restored = checkpoints.restore_finished(&session, &self.history(&tree, true)).await;
        restored.err().map(|error| self.suspension_for(error)).transpose()
    }

    fn history(&self, tree: &Tree, is_retry: bool) -> History {
        let store = self.options.store.clone();
        let mut history = History::new(store, self.tree.clone(), tree.checkpoints.clone());
        history.is_retry = is_retry;
        history
    }

    pub(super) fn suspension_for(&self, error: ToolError) -> Result<Suspension> {
        let is_temporary = error.is::<TemporaryError>()
            || matches!(error.downcast_ref(), Some(ToolUnavailable::Outage(_)));
        if !is_temporary {
            return Err(setup_error(&self.options, error));
        }
        Ok(Suspension::new(SuspendCause::Outage, self.options.secrets.redact(&error.to_string())))
    }
}
