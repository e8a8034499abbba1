//! A project that is ready to run agents, and where a worker gets it from.

use std::{path::Path, sync::Arc};

use abide::{AgentOptions, hooks::Hooks, queue::Assignment, store::LocalAgentStore};
use tokio::sync::watch;

use crate::{
    args::Running, checkout::Checkout, context::Context, equipment::Equipment, exit::Failure,
    exit::Result, hooks, hosted::Deployed, triggers::Triggers,
};

/// One reading of a project's files, with all that follows from it.
pub(crate) struct Loaded {
    pub(crate) context: Context,
    pub(crate) equipment: Equipment,
    /// Hooks hear of whatever is committed to its store.
    pub(crate) options: AgentOptions,
    /// They deliver once they are started, and are to be [wound down](hooks::wind_down).
    pub(crate) hooks: Hooks,
    pub(crate) triggers: Triggers,
    /// Keeps the files of a deployed project from being removed.
    pub(crate) folder: Option<Box<dyn AsRef<Path> + Send + Sync>>,
}

impl Loaded {
    pub(crate) fn new(
        context: Context,
        equipment: Equipment,
        flags: &Running,
        store: Arc<dyn LocalAgentStore>,
    ) -> Result<Self> {
        let equipment = equipment.confined(&context, &flags.confining)?;
        let mut options = equipment.options(&context, flags, store)?;
        let hooks = Hooks::attach(&mut options);
        hooks.set(hooks::defined(&context, &equipment.secrets, &equipment.sandbox));
        let triggers = Triggers::new(&context, &equipment, flags, &options)?;
        Ok(Self { context, equipment, options, hooks, triggers, folder: None })
    }

    /// Another reading of the same project, on the same store, for [`Source::replace`].
    pub(crate) fn successor(
        &self,
        context: Context,
        equipment: Equipment,
        flags: &Running,
    ) -> Result<Self> {
        let equipment = equipment.confined(&context, &flags.confining)?;
        let options = equipment.options(&context, flags, self.options.store.clone())?;
        let triggers = Triggers::new(&context, &equipment, flags, &options)?;
        Ok(Self { context, equipment, options, hooks: self.hooks.clone(), triggers, folder: None })
    }

    /// Whether a worker gives its trees checkouts of their own. It fails if they need them, but
    /// their files could not follow them there.
    pub(crate) fn needs_checkouts(&self) -> Result<bool> {
        let is_in_git = Checkout::around(&self.options.workspace).is_some()
            || !self.context.settings.triggers.repositories.is_empty();
        if is_in_git && self.options.checkpoints.is_none() {
            return Err(Failure::usage(
                "a worker in git needs checkpoints, which carry a tree's files: turn them on",
            ));
        }
        Ok(is_in_git)
    }
}

/// The project that a long-lived process works with. Clones share it.
#[derive(Clone)]
pub(crate) struct Source {
    current: watch::Sender<Arc<Loaded>>,
    deployed: Option<Arc<Deployed>>,
}

impl Source {
    pub(crate) fn new(loaded: Loaded) -> Self {
        Self { current: watch::Sender::new(Arc::new(loaded)), deployed: None }
    }

    pub(crate) fn following(self, deployed: Deployed) -> Self {
        Self { deployed: Some(Arc::new(deployed)), ..self }
    }

    pub(crate) fn current(&self) -> Arc<Loaded> {
        self.current.borrow().clone()
    }

    /// The project as it is now, and at each change.
    pub(crate) fn subscribe(&self) -> watch::Receiver<Arc<Loaded>> {
        self.current.subscribe()
    }

    /// Keeps up with its deployment, if it has one, until it is dropped.
    pub(crate) async fn follow(&self) {
        if let Some(deployed) = &self.deployed {
            deployed.follow(self).await;
        }
    }

    /// The project to work on a claimed tree with, for the whole of its stay.
    pub(crate) async fn for_tree(&self, assignment: &Assignment) -> Result<Arc<Loaded>> {
        let Some(release) = assignment.release() else {
            if let Some(deployed) = &self.deployed {
                deployed.catch_up(self).await?;
            }
            return Ok(self.current());
        };
        let found = match &self.deployed {
            Some(deployed) => deployed.project(self, release).await.map_err(|it| it.message()),
            None => Err(format!("it needs a worker with --deployment {}", release.deployment)),
        };
        match found {
            Ok(loaded) => Ok(loaded),
            // A run must be able to end, as by a cancel, even if its commit is gone for good.
            Err(_) if assignment.is_concluded() => Ok(self.current()),
            Err(why) => Err(Failure::usage(format!("it was started on {release}, but {why}"))),
        }
    }

    /// Uses `loaded` from now on. It must have the same name and store.
    pub(crate) fn replace(&self, loaded: Loaded) {
        loaded.hooks.set(hooks::defined(
            &loaded.context,
            &loaded.equipment.secrets,
            &loaded.equipment.sandbox,
        ));
        self.current.send_replace(Arc::new(loaded));
    }
}
