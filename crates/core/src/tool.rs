//! What the runner needs of a tool.

use std::{path::Path, sync::Arc};

use abide_store_api::{AgentId, TreeId};
use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::{CallId, Secrets, ToolOutput, sandbox::Sandbox};

/// Something that an agent can call.
#[async_trait]
pub trait Tool: Send + Sync + 'static {
    /// Its name, arguments and effect.
    fn spec(&self) -> &ToolSpec;

    /// Runs one call. An error or a panic becomes an error result for the model.
    ///
    /// The runner stops a call by dropping its future, so whatever it started must end on drop.
    async fn call(
        &self,
        input: Map<String, Value>,
        context: ToolContext,
    ) -> Result<ToolOutput, ToolError>;
}

/// A source of tools, such as the built-in ones or an MCP server.
#[async_trait]
pub trait Toolset: Send + Sync + 'static {
    /// Readies the tools for a tree that this process has just taken, before anything of it runs.
    ///
    /// This is where to start servers, and to see that a dead owner's processes are gone. The tools
    /// are dropped when the tree is let go. An error stops the run from starting or resuming.
    async fn open(&self, session: &Session) -> Result<Vec<Arc<dyn Tool>>, ToolError>;
}

/// Tools that need no setting up.
#[async_trait]
impl Toolset for Vec<Arc<dyn Tool>> {
    async fn open(&self, _: &Session) -> Result<Vec<Arc<dyn Tool>>, ToolError> {
        Ok(self.clone())
    }
}

/// Why a tool failed. Its text is what the model, or the user, is told.
pub type ToolError = Box<dyn std::error::Error + Send + Sync>;

/// How a tool is described to the model and treated by the runner.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ToolSpec {
    /// What the model calls it. Every provider accepts `[A-Za-z0-9_-]{1,64}`, so it must match.
    pub name: String,
    /// What the model is told about it.
    pub description: String,
    /// A JSON Schema of its arguments.
    pub input_schema: Value,
    /// Whether it is safe to run again after a crash.
    pub effect: Effect,
    /// Whether a person must approve every call.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub needs_approval: bool,
    /// Where it comes from, which is what permissions name.
    pub origin: ToolOrigin,
}

impl ToolSpec {
    /// A custom tool that [writes](Effect::Write) and needs no approval.
    pub fn new(
        name: impl Into<String>,
        description: impl Into<String>,
        input_schema: Value,
    ) -> Self {
        let name = name.into();
        Self {
            origin: ToolOrigin::Mcp { server: ToolOrigin::CUSTOM.to_owned(), tool: name.clone() },
            name,
            description: description.into(),
            input_schema,
            effect: Effect::default(),
            needs_approval: false,
        }
    }

    /// The same tool with another effect.
    #[must_use]
    pub fn with_effect(self, effect: Effect) -> Self {
        Self { effect, ..self }
    }

    /// The same tool, with or without a person's approval of every call.
    #[must_use]
    pub fn with_approval(self, needs_approval: bool) -> Self {
        Self { needs_approval, ..self }
    }

    /// The same tool from elsewhere.
    #[must_use]
    pub fn with_origin(self, origin: ToolOrigin) -> Self {
        Self { origin, ..self }
    }
}

/// Where a tool comes from.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub enum ToolOrigin {
    /// abide itself.
    Builtin,
    /// An MCP server.
    Mcp {
        /// The server's name in the settings.
        server: String,
        /// The server's own name for the tool.
        tool: String,
    },
}

impl ToolOrigin {
    /// The name of the server that custom tools belong to.
    pub const CUSTOM: &str = "custom-user-tools";
}

/// What running a call a second time would do. Later cases are stricter.
///
/// Closed on purpose: these are all that can be done about a call that was cut short.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[serde(rename_all = "camelCase")]
pub enum Effect {
    /// It changes nothing. It runs beside other reads, and again after a crash.
    Read,
    /// A repeat with the same call id changes nothing more. It runs again after a crash.
    Idempotent,
    /// It might act twice, so after a crash it is reported as interrupted and not run again.
    #[default]
    Write,
}

/// Why a run is being made.
///
/// Closed on purpose: tools decide by it whether to act.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Purpose {
    /// For its effects.
    #[default]
    Live,
    /// To test the agent.
    Eval,
}

impl Purpose {
    /// Returns whether the run is made for its effects.
    pub fn is_live(&self) -> bool {
        *self == Self::Live
    }
}

/// One owner's time with a tree.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Session {
    /// The tree.
    pub tree: TreeId,
    /// The folder where tools work.
    pub workspace: Arc<Path>,
    /// What to keep out of tools' environments and output.
    pub secrets: Arc<Secrets>,
    /// The sandbox that every process of the session runs in, if there is one.
    pub sandbox: Option<Arc<Sandbox>>,
}

impl Session {
    /// Creates a session with no sandbox, for opening tools outside a run.
    ///
    /// If you have `AgentOptions`, call its `session` method instead, which keeps the sandbox.
    pub fn new(
        tree: TreeId,
        workspace: impl AsRef<Path>,
        secrets: impl Into<Arc<Secrets>>,
    ) -> Self {
        Self { tree, workspace: workspace.as_ref().into(), secrets: secrets.into(), sandbox: None }
    }

    /// Returns a session with the same secrets and sandbox, in another workspace.
    #[must_use]
    pub fn in_workspace(&self, workspace: impl AsRef<Path>) -> Self {
        Self { workspace: workspace.as_ref().into(), ..self.clone() }
    }
}

/// What a tool knows about the call that it is serving.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ToolContext {
    /// The call. It is the same after a crash, so it can serve as an idempotency key.
    pub call_id: CallId,
    /// The agent that made it.
    pub agent_id: AgentId,
    /// Why the run is being made.
    pub purpose: Purpose,
    /// The tree and its workspace.
    pub session: Session,
}

impl ToolContext {
    /// A context for calling a tool outside a run. The runner makes its own.
    pub fn new(call_id: CallId, agent_id: AgentId, purpose: Purpose, session: Session) -> Self {
        Self { call_id, agent_id, purpose, session }
    }
}

/// The [`ToolError`] for arguments that a tool would not run with.
///
/// A model is told of these only so many times in a row before its run fails.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct InvalidArguments(String);

impl InvalidArguments {
    /// `problem` is what the model is told.
    pub fn new(problem: impl Into<String>) -> Self {
        Self(problem.into())
    }
}
