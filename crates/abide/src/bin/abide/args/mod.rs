//! The command-line arguments. The doc comments in this module are the help text.

mod agents;
mod evals;
mod github;
mod history;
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
    agents::*, evals::*, github::*, history::*, project::*, running::*, secret::*, service::*,
    store::*, team::*, triggers::*,
};

const EXIT_CODES: &str = "Exit codes:
   0  finished
   1  failed permanently, or cancelled
   2  invalid usage or settings; nothing ran
   3  waiting for an approval or an answer
  75  suspended: run the command again to resume";

/// Runs trees of agents, and resumes them where they left off after any interruption. A tree is one
/// agent together with the subagents that it starts.
#[derive(Parser)]
#[command(version, after_help = EXIT_CODES, max_term_width = 100)]
pub(crate) struct Cli {
    #[command(subcommand)]
    pub(crate) command: Command,
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Send a prompt to an agent and print its answer. If interrupted, repeat the command to resume
    #[command(after_help = EXIT_CODES)]
    Run(Run),
    /// Resume an unfinished agent (by default, the latest one)
    #[command(after_help = EXIT_CODES)]
    Resume(Resume),
    /// List root agents
    Ls(Ls),
    /// Show an agent and its subagents
    Show(Show),
    /// Print the journal of an agent and its subagents
    Logs(Logs),
    /// Find words in the prompts, replies and calls of every agent and subagent
    Search(Search),
    /// Add up tokens and money by day, model or person
    Usage(Spending),
    /// Send a message to a running agent or subagent, which sees it before its next model request
    Steer(Steer),
    /// Permanently cancel an agent's unfinished runs, even if another process is running them
    Cancel(Cancel),
    /// Hide a finished agent from `ls` without deleting its history
    Archive(Archive),
    /// Delete an agent and its subagents
    Rm(Target),
    /// List the tool calls that are pending approval, and the unanswered questions
    Approvals(Approvals),
    /// Approve a pending tool call
    Approve(Verdict),
    /// Deny a pending tool call, or decline a question
    Deny(Verdict),
    /// Answer an agent's question
    Answer(Answer),
    /// Create a new agent from an earlier point in another agent's history, including its files
    Fork(Fork),
    /// Commit an agent's changes to a local branch
    Apply(Apply),
    /// Queue a prompt for the project's workers to run at the current commit
    Submit(Submit),
    /// Run the project's queued agents, each in its own checkout
    Worker(Worker),
    /// List the live workers, and the agents that each is running
    Workers(Workers),
    /// Serve the project over HTTP, with a web page and a worker. Its token is ABIDE_TOKEN, or a
    /// random one that it prints
    Serve(Serve),
    /// Run the agents that a Python or TypeScript program defines. The SDKs start this command
    Stdio(Stdio),
    /// Print the OpenAPI document of the HTTP service and the stdio protocol
    Openapi,
    /// Poll the automations' plugins, fire the schedules that are due, and run the resulting agents
    #[command(after_help = EXIT_CODES)]
    Dispatch(Dispatch),
    /// Inspect trigger plugins
    #[command(subcommand)]
    Plugins(Plugins),
    /// Test a GitHub channel with a real pull request
    #[command(subcommand)]
    Github(Github),
    /// Create a small project that works without an API key. Existing files are not overwritten
    Init(Init),
    /// Check the project and report every problem. Exits with 2 if there are errors
    Validate(ProjectArgs),
    /// Show the project's resolved settings, subagents, tools and permissions
    Info(Info),
    /// Call the project's tools manually
    #[command(subcommand)]
    Tool(Tool),
    /// Try the project in a web page. Agents edit your files directly, and the project reloads when
    /// it changes
    Dev(Dev),
    /// Serve the project's custom tools to an MCP client, over standard input and output
    Mcp(Mcp),
    /// Run the project's evals. If interrupted, repeat the command to resume
    Eval(Box<Eval>),
    /// Manage secrets that are saved on this machine, outside any project or store
    #[command(subcommand)]
    Secret(Secret),
    /// Deploy a pushed commit for servers and workers to run
    Deploy(Deploy),
    /// Manage the tokens of the project's servers
    #[command(subcommand)]
    Token(Token),
    /// Check, repair, copy and maintain a store
    #[command(subcommand)]
    Store(Store),
    /// Print a shell completion script
    Completions {
        /// The shell to print the script for
        shell: clap_complete::Shell,
    },
}

/// The location of the project and its store.
#[derive(Args, Clone)]
#[command(next_help_heading = "Project and store")]
pub(crate) struct LocationArgs {
    /// The project directory, from which settings are read [default: the nearest one at or above
    /// the current directory]
    #[arg(long, value_name = "DIR")]
    pub(crate) dir: Option<PathBuf>,
    /// The store: sqlite:PATH, jsonl:DIR, postgres://…, https://… or memory: [default:
    /// abide/state.db in git's directory]
    #[arg(long, env = "ABIDE_STORE", value_name = "URL", hide_env_values = true)]
    pub(crate) store: Option<String>,
    /// A separate store for blobs, such as s3://BUCKET/PREFIX
    #[arg(long, env = "ABIDE_BLOBS", value_name = "URL", hide_env_values = true)]
    pub(crate) blobs: Option<String>,
    /// Allow the use of settings files that were restored from a checkpoint
    #[arg(long)]
    pub(crate) trust_restored: bool,
    /// Print one JSON object per line
    #[arg(long)]
    pub(crate) json: bool,
}

fn positive_duration(text: &str) -> Result<Duration, String> {
    match parse_duration(text) {
        Ok(Duration::ZERO) => Err("the duration must be more than zero".to_owned()),
        parsed => parsed.map_err(|error| error.to_string()),
    }
}
