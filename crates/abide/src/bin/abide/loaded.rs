//! A project that is ready to run agents, and where a worker gets it from.

use std::sync::Arc;

use abide::{AgentOptions, hooks::Hooks, queue::Assignment, store::LocalAgentStore};
use tokio::sync::watch;

use crate::{
    args::Running, context::Context, equipment::Equipment, exit::Result, hooks, triggers::Triggers,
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
        hooks.set(hooks::defined(&context, &equipment.secrets));
        let triggers = Triggers::new(&context, &equipment, flags, &options)?;
        Ok(Self { context, equipment, options, hooks, triggers })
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
        options.check_models()?;
        let triggers = Triggers::new(&context, &equipment, flags, &options)?;
        Ok(Self { context, equipment, options, hooks: self.hooks.clone(), triggers })
    }
}

/// The project that a long-lived process works with. Clones share it.
#[derive(Clone)]
pub(crate) struct Source(watch::Sender<Arc<Loaded>>);

impl Source {
    pub(crate) fn new(loaded: Loaded) -> Self {
        Self(watch::Sender::new(Arc::new(loaded)))
    }

    pub(crate) fn current(&self) -> Arc<Loaded> {
        self.0.borrow().clone()
    }

    /// The project to work on a claimed tree with, for the whole of its stay.
    pub(crate) fn for_tree(&self, _: &Assignment) -> Arc<Loaded> {
        self.current()
    }

    /// Uses `loaded` from now on. It must have the same name, store and workspace.
    pub(crate) fn replace(&self, loaded: Loaded) {
        loaded.hooks.set(hooks::defined(&loaded.context, &loaded.equipment.secrets));
        self.0.send_replace(Arc::new(loaded));
    }
}
