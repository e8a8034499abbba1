//! A simulated workspace and its checkpoints. Each file is the [`Place`] of the call that wrote it.

use std::{
    collections::BTreeSet,
    sync::{Arc, Mutex},
};

use abide_runner::{
    Session, ToolError, WrittenFile, async_trait,
    checkpoint::{Checkpointer, Checkpoints, History, NewCheckpoint, Occasion},
};
use serde_json::json;

use crate::{history::World, scenario::Place};

#[derive(Clone)]
pub(crate) struct Workspace {
    world: Arc<World>,
    files: Arc<Mutex<BTreeSet<Place>>>,
}

impl Workspace {
    pub(crate) fn new(world: Arc<World>) -> Self {
        Self { world, files: Arc::default() }
    }

    pub(crate) fn write(&self, file: Place) {
        self.files.lock().unwrap().insert(file);
    }
}

#[async_trait]
impl Checkpoints for Workspace {
    async fn attach(
        &self,
        _: &Session,
        history: &History,
    ) -> Result<Option<Box<dyn Checkpointer>>, ToolError> {
        let mut saved = BTreeSet::new();
        for blob in history.checkpoints.iter().flat_map(|checkpoint| &checkpoint.blobs) {
            saved.extend(serde_json::from_slice::<Vec<Place>>(&history.blob(blob).await?)?);
        }
        self.world.oracle().check_restore(&saved);
        self.files.lock().unwrap().extend(&saved);
        let count = history.checkpoints.len();
        let notice = (count > 0).then(|| format!("restored {count}"));
        Ok(Some(Box::new(Saving { workspace: self.clone(), saved, declared: Vec::new(), notice })))
    }
}

struct Saving {
    workspace: Workspace,
    saved: BTreeSet<Place>,
    declared: Vec<WrittenFile>,
    /// What the first checkpoint after a restore tells the model.
    notice: Option<String>,
}

/// Returns the declaration of the file at `place`.
pub(crate) fn declaration(place: Place) -> WrittenFile {
    WrittenFile::new(format!("{place:?}"), true)
}

#[async_trait]
impl Checkpointer for Saving {
    fn note_written(&mut self, files: Vec<WrittenFile>) {
        self.declared.extend(files);
    }

    async fn save(&mut self, occasion: Occasion) -> Option<NewCheckpoint> {
        let mut new = &*self.workspace.files.lock().unwrap() - &self.saved;
        if occasion == Occasion::FilesWritten {
            new.retain(|place| self.declared.contains(&declaration(*place)));
        }
        self.workspace.world.random_delay().await;
        if new.is_empty() && self.notice.is_none() {
            return None;
        }
        let manifest = json!(new);
        self.saved.append(&mut new);
        let blobs = vec![manifest.to_string().into()];
        let mut checkpoint = NewCheckpoint::new(manifest, blobs, Vec::new());
        checkpoint.notice = self.notice.take();
        Some(checkpoint)
    }
}
