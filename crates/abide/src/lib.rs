//! Runs trees of agents from the store of your choice, and resumes them after any interruption.
//!
//! ```no_run
//! use std::sync::Arc;
//!
//! use abide::{Agent, AgentOptions, Prompt, Subagent};
//! use abide::{models::Providers, sqlite::SqliteLocalAgentStore, tools::BuiltinTools};
//!
//! # #[tokio::main]
//! # async fn main() -> abide::Result<()> {
//! let store = Arc::new(SqliteLocalAgentStore::open("agents.db").await?);
//! let options = AgentOptions::new(store, Providers::from_env(), "anthropic/claude-sonnet-4-6")
//!     .tools(BuiltinTools::new().protect("agents.db"))
//!     .subagent(Subagent::new("tester", "Writes tests.", "You write and run tests."));
//! // If this program is killed, running it again resumes the same run, because of the keys.
//! let agent = Agent::keyed("review-42", options);
//! let run = agent.send(Prompt::new("Review the last commit.").key("review-42")).await?;
//! println!("{}", run.wait().await?.text);
//! # Ok(())
//! # }
//! ```
//!
//! The runner and [`store`] are always available. Every other module is behind the feature of the
//! same name. The `mcp` feature adds custom tools and the MCP client to `tools`, and `web` adds
//! `web_fetch`. The default feature, `cli`, enables all of them, so a library should set
//! `default-features = false`.

#[cfg(feature = "cursor")]
pub use abide_cursor as cursor;
#[cfg(feature = "deploy")]
pub use abide_deploy as deploy;
#[cfg(feature = "evals")]
pub use abide_evals as evals;
#[cfg(feature = "frameworks")]
pub use abide_frameworks as frameworks;
#[cfg(feature = "host")]
pub use abide_host as host;
#[cfg(feature = "models")]
pub use abide_models as models;
#[cfg(feature = "project")]
pub use abide_project as project;
pub use abide_runner::*;
#[cfg(feature = "search")]
pub use abide_search as search;
#[cfg(feature = "server")]
pub use abide_server as server;
pub use abide_store_api as store;
#[cfg(feature = "jsonl")]
pub use abide_store_jsonl as jsonl;
#[cfg(feature = "postgres")]
pub use abide_store_postgres as postgres;
#[cfg(feature = "remote")]
pub use abide_store_remote as remote;
#[cfg(feature = "s3")]
pub use abide_store_s3 as s3;
#[cfg(feature = "sqlite")]
pub use abide_store_sqlite as sqlite;
#[cfg(feature = "telemetry")]
pub use abide_telemetry as telemetry;
#[cfg(feature = "tools")]
pub use abide_tools as tools;
#[cfg(feature = "triggers")]
pub use abide_triggers as triggers;

/// Compiles the manual's examples as doctests.
#[cfg(doctest)]
mod manual {
    #[doc = include_str!("../../../docs/guides/backends.md")]
    struct Backends;
    #[doc = include_str!("../../../docs/concepts/checkpoints.md")]
    struct Checkpoints;
    #[doc = include_str!("../../../docs/reference/custom-tools.md")]
    struct CustomTools;
    #[doc = include_str!("../../../docs/reference/hooks.md")]
    struct Hooks;
    #[doc = include_str!("../../../docs/guides/host.md")]
    struct Host;
    #[doc = include_str!("../../../docs/guides/library.md")]
    struct Library;
    #[doc = include_str!("../../../docs/reference/models.md")]
    struct Models;
    #[doc = include_str!("../../../docs/reference/postgres.md")]
    struct Postgres;
    #[doc = include_str!("../../../docs/reference/store-contract.md")]
    struct StoreContract;
    #[doc = include_str!("../../../docs/reference/tools.md")]
    struct Tools;
    #[doc = include_str!("../../../docs/reference/traces.md")]
    struct Traces;
}
