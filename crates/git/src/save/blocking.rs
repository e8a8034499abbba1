//! Adapts the saver, which blocks, to the runner's asynchronous interface.

use std::mem;

use abide_process::unblock;
use abide_runner::{
    WrittenFile,
    checkpoint::{Checkpointer, NewCheckpoint, Occasion},
};
use async_trait::async_trait;

use super::Saver;

/// Runs a [`Saver`] on a blocking thread for each save.
pub(crate) struct BlockingSaver {
    saver: Option<Saver>,
    written: Vec<WrittenFile>,
}

impl From<Saver> for BlockingSaver {
    fn from(saver: Saver) -> Self {
        Self { saver: Some(saver), written: Vec::new() }
    }
}

#[async_trait]
impl Checkpointer for BlockingSaver {
    fn note_written(&mut self, files: Vec<WrittenFile>) {
        self.written.extend(files);
    }

    async fn note_idle(&mut self) {
        let Some(mut saver) = self.saver.take() else { return };
        let note = move || {
            let Saver { workspace, finder, files, needs_scan, .. } = &mut saver;
            *needs_scan = *needs_scan || finder.note_idle(workspace, files).is_err();
            saver
        };
        self.saver = Some(unblock(note).await);
    }

    async fn save(&mut self, occasion: Occasion) -> Option<NewCheckpoint> {
        let (mut saver, written) = (self.saver.take()?, mem::take(&mut self.written));
        let (checkpoint, saver) = unblock(move || (saver.save(occasion, written), saver)).await;
        self.saver = Some(saver);
        checkpoint
    }
}
