//! The tools that abide's agents call.
//!
//! [`BuiltinTools`] reads, searches and edits a workspace, and runs commands in it. The `mcp`
//! feature adds `McpServer`, a client for any MCP server, and `CustomTools`, which makes tools of
//! Rust functions and of commands, and `CommandHook`. [`Skills`] are instructions on demand.
//!
//! No process that a tool starts outlives its call, or this process, however either ends. Each
//! can be confined to a [`sandbox`].
//!
//! ```
//! use abide_runner::AgentOptions;
//! use abide_tools::BuiltinTools;
//!
//! fn equip(options: AgentOptions) -> AgentOptions {
//!     options.workspace("checkout").tools(BuiltinTools::new().protect("checkout/state.db"))
//! }
//! ```

mod builtin;
#[cfg(feature = "mcp")]
mod custom;
#[cfg(feature = "mcp")]
mod hook;
#[cfg(feature = "mcp")]
mod mcp;
mod schema;
mod secret_file;
mod workspace;

pub use abide_git as checkpoint;
pub use abide_process::sandbox;
pub use builtin::{BuiltinTools, Skill, Skills};
#[cfg(feature = "mcp")]
pub use custom::{CommandLine, CommandTool, CustomTool, CustomTools, InvalidTool};
#[cfg(feature = "mcp")]
pub use hook::CommandHook;
#[cfg(feature = "mcp")]
pub use mcp::{McpServer, McpTransport};
pub use secret_file::{SecretFile, SecretFileError};
