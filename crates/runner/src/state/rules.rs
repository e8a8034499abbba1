//! The current settings that affect what happens next. None of them is read from the store.

use std::{collections::HashMap, path::Path, sync::Arc};

use crate::{
    AgentOptions, OnInterrupted, ToolSpec, ids,
    journal::{Plan, codec},
};

pub(crate) struct Rules {
    pub(crate) options: Arc<AgentOptions>,
    /// The absolute path of the workspace.
    pub(crate) workspace: Arc<Path>,
    /// The plan that a root run is pinned to if it starts now.
    pub(crate) plan: Arc<Plan>,
    /// The current tools, by name.
    pub(crate) tools: HashMap<String, CurrentTool>,
}

impl Rules {
    pub(super) fn asks_when_interrupted(&self) -> bool {
        self.options.on_interrupted == OnInterrupted::Ask
    }
}

/// A tool's current definition.
pub(crate) struct CurrentTool {
    pub(crate) spec: ToolSpec,
    /// A hash of the definition.
    pub(crate) digest: String,
    pub(crate) runs_in_client: bool,
}

impl From<ToolSpec> for CurrentTool {
    fn from(spec: ToolSpec) -> Self {
        Self { digest: ids::digest(&[codec::json(&spec).as_str()]), spec, runs_in_client: false }
    }
}
