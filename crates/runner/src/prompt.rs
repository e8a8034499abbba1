use std::sync::Arc;

use crate::{ToolSpec, Toolset, origin::Origin};

/// The longest prompt.
pub const MAX_PROMPT_BYTES: usize = 8 << 20;

/// The longest key.
pub const MAX_KEY_BYTES: usize = 4 << 10;

/// What to [send](crate::Agent::send) to an agent. Plain text converts into one.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct Prompt {
    /// The words.
    pub text: String,
    /// Makes sending safe to repeat: the run that has this key in this agent is started, resumed,
    /// or if it has ended, reported. The same key with other words is an error.
    pub key: Option<String>,
    /// Whether to run the prompt again if the key's run failed or was cancelled. The agent
    /// remembers that attempt, and so what it has already done.
    pub retry: bool,
    /// Whether, with no key, to resume the agent's unfinished run of the same words if it has one.
    pub rejoin: bool,
    /// For a run that is [submitted](crate::Agent::submit), the commit that its worker is to check
    /// out.
    pub base_commit: Option<String>,
    /// Tools that the sender runs itself, through [`client_calls`](crate::client_calls). Each takes
    /// the place of any other of its name.
    pub client_tools: Vec<ToolSpec>,
    /// Replaces the agent's custom tools for this run.
    pub custom_tools: Option<Arc<dyn Toolset>>,
    /// What asked for the run, if an event did. Its key then names the event, so other words under
    /// the same key are a repeat, and an archived agent is brought back for it.
    pub origin: Option<Origin>,
}

impl Prompt {
    /// A prompt with no key.
    pub fn new(text: impl Into<String>) -> Self {
        Self { text: text.into(), ..Self::default() }
    }

    /// Sets the [`key`](field@Self::key).
    #[must_use]
    pub fn key(mut self, key: impl Into<String>) -> Self {
        self.key = Some(key.into());
        self
    }

    /// Sets the [`custom_tools`](field@Self::custom_tools).
    #[must_use]
    pub fn custom_tools(mut self, toolset: impl Toolset) -> Self {
        self.custom_tools = Some(Arc::new(toolset));
        self
    }
}

impl From<&str> for Prompt {
    fn from(text: &str) -> Self {
        Self::new(text)
    }
}

impl From<String> for Prompt {
    fn from(text: String) -> Self {
        Self::new(text)
    }
}
