//! Delays the results of calls that may have changed files until a checkpoint covers them.

use std::collections::VecDeque;

use tokio::task::JoinSet;

use super::running_jobs::FinishedJob;
use crate::checkpoint::{Checkpointer, NewCheckpoint, Occasion};

/// The most results that share one checkpoint, and therefore one commit.
const MAX_RESULTS: usize = 16;

type Saved = (Option<NewCheckpoint>, Vec<FinishedJob>);

/// Takes a tree's checkpoints, one at a time.
pub(super) struct CheckpointSaver {
    /// `None` while a save is running, and after a save was abandoned.
    checkpointer: Option<Box<dyn Checkpointer>>,
    waiting: VecDeque<FinishedJob>,
    saving: JoinSet<(Box<dyn Checkpointer>, Saved)>,
}

impl CheckpointSaver {
    pub(super) fn new(checkpointer: Box<dyn Checkpointer>) -> Self {
        Self { checkpointer: Some(checkpointer), waiting: VecDeque::new(), saving: JoinSet::new() }
    }

    /// Takes a checkpoint before any work has started.
    pub(super) async fn save_first(&mut self, occasion: Occasion) -> Option<NewCheckpoint> {
        let mut checkpointer = self.checkpointer.take()?;
        let checkpoint = checkpointer.save(occasion).await;
        self.checkpointer = Some(checkpointer);
        checkpoint
    }

    pub(super) fn defer(&mut self, result: FinishedJob) {
        self.waiting.push_back(result);
    }

    /// Starts a save for the waiting results. The previous checkpoint must have been committed.
    pub(super) fn begin(&mut self) {
        if let Some(mut checkpointer) = self.checkpointer.take_if(|_| !self.waiting.is_empty()) {
            let results = self.waiting.drain(..self.waiting.len().min(MAX_RESULTS)).collect();
            self.saving.spawn(async move {
                let checkpoint = checkpointer.save(Occasion::Progress).await;
                (checkpointer, (checkpoint, results))
            });
        }
    }

    /// Waits for the running save, or returns `None` if there is none.
    pub(super) async fn finish(&mut self) -> Option<Saved> {
        let joined = self.saving.join_next().await?;
        let (checkpointer, saved) =
            joined.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()));
        self.checkpointer = Some(checkpointer);
        Some(saved)
    }

    /// Discards the waiting results. If a save was running, no further saves are made.
    pub(super) fn abandon(&mut self) {
        self.waiting.clear();
        self.saving = JoinSet::new();
    }
}
