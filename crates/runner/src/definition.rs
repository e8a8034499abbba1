//! What agents are told and given.

use crate::ModelOptions;

/// An agent that any other in the tree can hand a task to.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Subagent {
    /// What `task` calls it.
    pub name: String,
    /// Tells other agents when to use it.
    pub description: String,
    /// Its system prompt.
    pub prompt: String,
    /// Its model. If unset, it inherits the model and options of the agent that starts it.
    pub model: Option<String>,
    /// The options for its own `model`.
    pub model_options: ModelOptions,
    /// Which tools it gets.
    pub tools: ToolFilter,
}

impl Subagent {
    /// A subagent that inherits its model and gets every tool.
    pub fn new(
        name: impl Into<String>,
        description: impl Into<String>,
        prompt: impl Into<String>,
    ) -> Self {
        let (name, description, prompt) = (name.into(), description.into(), prompt.into());
        Self { name, description, prompt, ..Self::default() }
    }

    /// Gives it a model of its own.
    #[must_use]
    pub fn model(mut self, model: impl Into<String>) -> Self {
        self.model = Some(model.into());
        self
    }

    /// Sets [`ToolFilter::only`].
    #[must_use]
    pub fn tools(mut self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.tools.only = Some(names.into_iter().map(Into::into).collect());
        self
    }

    /// Sets [`ToolFilter::readonly`].
    #[must_use]
    pub fn readonly(mut self) -> Self {
        self.tools.readonly = true;
        self
    }
}

/// Which tools an agent gets. A name that ends in `*` stands for all that begin so.
///
/// It binds that agent alone: a subagent that it starts has its own.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ToolFilter {
    /// If set, the built-in and MCP tools that it gets. `task` and custom tools need no listing.
    pub only: Option<Vec<String>>,
    /// Tools of any kind that it does not get.
    pub except: Vec<String>,
    /// Whether to leave out every tool that is not a [read](crate::Effect::Read).
    pub readonly: bool,
}
