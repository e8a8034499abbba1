//! A simulated workspace and its checkpoints. Each file is the [`Place`] of the call that wrote it.

use std::{
    collections::BTreeSet,
    sync::{Arc, Mutex},
};

use abide_runner::{
    Session, ToolError, async_trait,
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
        Ok(Some(Box::new(Saving { workspace: self.clone(), saved })))
    }
}

struct Saving {
    workspace: Workspace,
    saved: BTreeSet<Place>,
}

#[async_trait]
impl Checkpointer for Saving {
    async fn save(&mut self, _: Occasion) -> Option<NewCheckpoint> {
        let mut new = &*self.workspace.files.lock().unwrap() - &self.saved;
        self.workspace.world.random_delay().await;
        let manifest = json!(new.first().and(Some(&new))?);
        self.saved.append(&mut new);
        let blobs = vec![manifest.to_string().into()];
        Some(NewCheckpoint::new(manifest, blobs, Vec::new()))
    }
}
