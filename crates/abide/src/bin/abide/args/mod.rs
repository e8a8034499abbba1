//! What a user types. The doc comments here are the help text.

mod agents;
mod evals;
mod github;
mod project;
mod running;
mod secret;
mod service;
mod store;
mod team;
mod triggers;

use std::{path::PathBuf, time::Duration};

use abide::project::parse_duration;
use clap::{Args, Parser, Subcommand};

pub(crate) use self::{
    agents::*, evals::*, github::*, project::*, running::*, secret::*, service::*, store::*,
    team::*, triggers::*,
};

const EXIT_CODES: &str = "Exit codes:
   0  finished
   1  failed for good, or cancelled
   2  wrong usage or settings; nothing ran
   3  waiting for an approval
  75  suspended: run it again";

/// Runs trees of agents that go on where they were after any stop.
#[derive(Parser)]
#[command(version, after_help = EXIT_CODES, max_term_width = 100)]
pub(crate) struct Cli {
    #[command(subcommand)]
    pub(crate) command: Command,
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Give an agent a prompt and print its answer. After a stop, the same command resumes it
    #[command(after_help = EXIT_CODES)]
    Run(Run),
    /// Go on with an unfinished agent: by default, the latest
    #[command(after_help = EXIT_CODES)]
    Resume(Resume),
    /// List root agents
    Ls(Ls),
    /// Show an agent and its subagents
    Show(Show),
    /// Print an agent's journal, with its subagents'
    Logs(Logs),
    /// End an agent's unfinished runs for good, whichever process has them
    Cancel(Cancel),
    /// Hide a finished agent from `ls`, and keep its history
    Archive(Archive),
    /// Delete an agent and its subagents
    Rm(Target),
    /// List the calls that wait for an answer
    Approvals(Approvals),
    /// Let a held call run
    Approve(Verdict),
    /// Refuse a held call
    Deny(Verdict),
    /// Start a new agent from an earlier point of another, files included
    Fork(Fork),
    /// Put what an agent changed on a local branch
    Apply(Apply),
    /// Queue a prompt for the project's workers, at the commit that is checked out
    Submit(Submit),
    /// Run the project's submitted agents, each in a checkout of its own
    Worker(Worker),
    /// Serve the project over HTTP, with a web page and a worker. Clients need ABIDE_TOKEN
    Serve(Serve),
    /// Poll the automations' plugins, fire the schedules that are due, and run what they start
    #[command(after_help = EXIT_CODES)]
    Dispatch(Dispatch),
    /// Look at trigger plugins
    #[command(subcommand)]
    Plugins(Plugins),
    /// Try a GitHub channel on a real pull request
    #[command(subcommand)]
    Github(Github),
    /// Write a small project that works with no key. It overwrites nothing
    Init(Init),
    /// Report all that is wrong with the project, and exit with 2 on any error
    Validate(Folder),
    /// Show what the project comes to: models, tools, who may call them, and the rules
    Info(Info),
    /// Try the project's tools by hand
    #[command(subcommand)]
    Tool(Tool),
    /// Try the project in a web page, on the files as they are. It reloads on change
    Dev(Dev),
    /// Serve the project's custom tools to an MCP client, over standard input and output
    Mcp(Mcp),
    /// Run the project's evals. After a stop, the same command resumes them
    Eval(Box<Eval>),
    /// Keep secrets on this machine, outside any project and store
    #[command(subcommand)]
    Secret(Secret),
    /// Make a pushed commit the one that servers and workers run
    Deploy(Deploy),
    /// Manage the tokens of the project's servers
    #[command(subcommand)]
    Token(Token),
    /// Look after a store
    #[command(subcommand)]
    Store(Store),
    /// Print a script that completes commands and flags in a shell
    Completions {
        /// The shell that is to load it
        shell: clap_complete::Shell,
    },
}

/// Where the project and its agents are.
#[derive(Args, Clone)]
#[command(next_help_heading = "Project and store")]
pub(crate) struct Place {
    /// The project's folder, where settings are read from
    #[arg(long, default_value = ".", value_name = "DIR")]
    pub(crate) dir: PathBuf,
    /// sqlite:PATH, jsonl:DIR, postgres://…, https://… or memory: [default: abide/state.db in git's directory]
    #[arg(long, env = "ABIDE_STORE", value_name = "URL", hide_env_values = true)]
    pub(crate) store: Option<String>,
    /// Keep blobs in this store instead
    #[arg(long, env = "ABIDE_BLOBS", value_name = "URL", hide_env_values = true)]
    pub(crate) blobs: Option<String>,
    /// Consent to using settings files that a checkpoint has restored
    #[arg(long)]
    pub(crate) trust_restored: bool,
    /// Print one JSON object a line
    #[arg(long)]
    pub(crate) json: bool,
}

fn positive_duration(text: &str) -> Result<Duration, String> {
    match parse_duration(text) {
        Ok(Duration::ZERO) => Err("it must be more than zero".to_owned()),
        parsed => parsed.map_err(|error| error.to_string()),
    }
}
