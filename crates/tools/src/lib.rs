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

#[cfg(not(unix))]
compile_error!("abide-tools needs a Unix system. On Windows, use WSL.");

mod builtin;
pub mod checkpoint;
#[cfg(feature = "mcp")]
mod custom;
mod git_variables;
#[cfg(feature = "mcp")]
mod hook;
#[cfg(feature = "mcp")]
mod mcp;
mod process;
pub mod sandbox;
mod schema;
mod secret_file;
mod supervised;
mod workspace;

pub use builtin::{BuiltinTools, Skill, Skills};
#[cfg(feature = "mcp")]
pub use custom::{CommandLine, CommandTool, CustomTool, CustomTools, InvalidTool};
#[doc(hidden)]
pub use git_variables::misleading_git_variables;
#[cfg(feature = "mcp")]
pub use hook::CommandHook;
#[cfg(feature = "mcp")]
pub use mcp::{McpServer, McpTransport};
pub use secret_file::{SecretFile, SecretFileError};
#[doc(hidden)]
pub use supervised::Supervised;

/// Runs blocking work off the async threads, and passes on its panic.
#[doc(hidden)]
pub async fn unblock<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await.map_err(|error| error.try_into_panic()) {
        Ok(value) => value,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The runtime is shutting down, and is about to drop the caller too.
        Err(Err(_)) => std::future::pending().await,
    }
}
