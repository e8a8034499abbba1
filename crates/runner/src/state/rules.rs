//! Today's settings, as far as they decide what happens next. None of this comes from the store.

use std::{collections::HashMap, sync::Arc};

use crate::{
    AgentOptions, OnInterrupted, ToolSpec, ids,
    journal::{Plan, codec},
};

pub(crate) struct Rules {
    pub(crate) options: Arc<AgentOptions>,
    /// What a root run that starts now is pinned to.
    pub(crate) plan: Arc<Plan>,
    /// The tools as they are today, by name.
    pub(crate) tools: HashMap<String, CurrentTool>,
}

impl Rules {
    pub(super) fn asks_when_interrupted(&self) -> bool {
        self.options.on_interrupted == OnInterrupted::Ask
    }
}

/// A tool's definition today.
pub(crate) struct CurrentTool {
    pub(crate) spec: ToolSpec,
    /// Changes whenever the definition does.
    pub(crate) digest: String,
    pub(crate) runs_in_client: bool,
}

impl From<ToolSpec> for CurrentTool {
    fn from(spec: ToolSpec) -> Self {
        Self { digest: ids::digest(&[codec::json(&spec).as_str()]), spec, runs_in_client: false }
    }
}
