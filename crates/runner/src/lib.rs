//! Runs trees of agents from a journal, and resumes them after any stop.

mod definition;
mod limits;
mod message;
mod model;
pub mod review;
mod secrets;
mod tool;
mod usage;

pub use async_trait::async_trait;

pub use definition::{Subagent, ToolFilter};
pub use limits::Limits;
pub use message::{Block, CallId, Message, Reply, StopReason, ToolCall, ToolResult};
pub use model::{Delta, Model, ModelError, ModelOptions, ModelRequest, Models, OnDelta};
pub use secrets::Secrets;
pub use tool::{
    Effect, InvalidArguments, Purpose, Session, Tool, ToolContext, ToolError, ToolOrigin, ToolSpec,
    Toolset,
};
pub use usage::Usage;
