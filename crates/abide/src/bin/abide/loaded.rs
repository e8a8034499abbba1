//! A project that is ready to run agents, and where a worker gets it from.

use std::sync::Arc;

use abide::{AgentOptions, queue::Assignment, store::LocalAgentStore};
use tokio::sync::watch;

use crate::{args::Running, context::Context, equipment::Equipment, exit::Result};

/// One reading of a project's files, with all that follows from it.
pub(crate) struct Loaded {
    pub(crate) context: Context,
    pub(crate) equipment: Equipment,
    pub(crate) options: AgentOptions,
}

impl Loaded {
    pub(crate) fn new(
        context: Context,
        equipment: Equipment,
        flags: &Running,
        store: Arc<dyn LocalAgentStore>,
    ) -> Result<Self> {
        let options = equipment.options(&context, flags, store)?;
        Ok(Self { context, equipment, options })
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
        self.0.send_replace(Arc::new(loaded));
    }
}
