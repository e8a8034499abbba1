//! Runs an abide project: its configuration, store, tools, hooks, triggers and workers.
//!
//! This crate is what the `abide` command is built on. It turns a project's files and a
//! [`HostConfig`] into [`AgentOptions`](abide_runner::AgentOptions), applies the sandbox policy,
//! and runs workers. It never prints: it returns errors and [`Warning`]s, and logs with `tracing`.
//!
//! ```no_run
//! use abide_host::{Host, HostConfig};
//! use abide_runner::{Agent, Prompt};
//!
//! # async fn run() -> abide_host::Result<()> {
//! let host = Host::open(HostConfig::new("my-agent")).await?;
//! let agent = Agent::keyed("review-42", host.options());
//! let run = agent.send(Prompt::new("Review the change.").key("review-42")).await?;
//! println!("{}", run.wait().await?.text);
//! # Ok(()) }
//! ```
//!
//! A project is loaded in three steps, and a program takes only the steps that it needs:
//!
//! | Type | What it has | Use it to |
//! |---|---|---|
//! | [`Context`] | `abide.toml` and the store's address | Inspect agents and submit prompts |
//! | [`ResolvedProject`] | Every file, the secrets and the sandbox | Call tools and run evals |
//! | [`Host`] | An open store, hooks and triggers | Run agents and [`Worker`]s |
//!
//! Everything that starts project code begins with a [`ResolvedProject`], which cannot be created
//! without a [`SandboxConfig`].

mod agents;
mod briefing;
mod config;
mod context;
mod definition;
mod deployment;
mod error;
mod evals;
mod folders;
mod guards;
mod hooks;
mod host;
mod identity;
mod loaded;
mod lookup;
mod mcp_secrets;
mod program;
mod reload;
mod resolved;
mod sandbox;
mod scripts;
mod shell;
mod stores;
mod submit;
mod survey;
mod tools;
#[cfg(feature = "jsonl")]
mod transcripts;
mod validate;
mod variables;
mod worker;

pub use agents::{Recipient, find};
pub use config::{HostConfig, Location, SandboxConfig};
pub use context::Context;
pub use deployment::deployer;
pub use error::{Error, Result, Warning};
pub use folders::workspace;
pub use hooks::finish_hooks;
pub use host::Host;
pub use identity::Intent;
pub use loaded::LoadedProject;
pub use resolved::ResolvedProject;
pub use shell::{shell_line, shell_word};
pub use stores::{Backend, DeletionCheck, StoreUrl, Stores};
pub use submit::{SentSteer, Submitted};
pub use survey::Survey;
pub use validate::validate;
pub use variables::{TOKEN_VARIABLE, required_token, secret_file, token};
pub use worker::{Ending, Observer, Worker, WorkerOptions, updates};
