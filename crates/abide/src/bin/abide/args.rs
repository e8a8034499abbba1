//! What a user types. The doc comments here are the help text.

use std::{num::NonZeroUsize, path::PathBuf, time::Duration};

use abide::project::parse_duration;
use clap::{Args, Parser, Subcommand, ValueEnum};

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
    Cancel(Target),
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
    /// Serve the project's custom tools to an MCP client, over standard input and output
    Mcp(Mcp),
    /// Look after a store
    #[command(subcommand)]
    Store(Store),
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

/// How agents run.
#[derive(Args, Clone)]
#[command(next_help_heading = "Running")]
pub(crate) struct Running {
    /// anthropic/NAME, openai/NAME, openai-responses/NAME or script/PATH
    #[arg(long, env = "ABIDE_MODEL")]
    pub(crate) model: Option<String>,
    /// The folder where tools work
    #[arg(long, default_value = ".", value_name = "DIR")]
    pub(crate) workspace: PathBuf,
    /// Suspend after this many model calls, counted over the whole tree and across restarts
    #[arg(long, value_name = "N")]
    pub(crate) max_steps: Option<u64>,
    /// Suspend after this many tokens, counted likewise
    #[arg(long, value_name = "N")]
    pub(crate) max_tokens: Option<u64>,
    /// How deeply subagents may nest [default: 16]
    #[arg(long, value_name = "N")]
    pub(crate) max_depth: Option<u32>,
    /// How many subagents a run may start [default: 1000]
    #[arg(long, value_name = "N")]
    pub(crate) max_subagents: Option<u64>,
    /// How many model requests a tree may have in flight [default: 32]
    #[arg(long, value_name = "N")]
    pub(crate) max_concurrency: Option<NonZeroUsize>,
    /// How often to retry a request during an outage [default: 6]
    #[arg(long, value_name = "N")]
    pub(crate) max_retries: Option<u32>,
    /// The model's context size: older turns are summarised as a conversation nears it
    #[arg(long, value_name = "N")]
    pub(crate) context_tokens: Option<u64>,
    /// Suspend after this long, as in 90s or 1h30m
    #[arg(long, value_name = "TIME", value_parser = positive_duration)]
    pub(crate) timeout: Option<Duration>,
    /// How long a model may be silent before it is asked again [default: 5m]
    #[arg(long, env = "ABIDE_IDLE_TIMEOUT", value_name = "TIME", value_parser = positive_duration)]
    pub(crate) idle_timeout: Option<Duration>,
    /// How long a dead owner keeps a tree on Postgres [default: 15s]
    #[arg(long, env = "ABIDE_LEASE", value_name = "TIME", value_parser = positive_duration)]
    pub(crate) lease: Option<Duration>,
    /// Have a model review each call that is not a read or on an allowlist
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    pub(crate) auto_review: Option<bool>,
    /// The model that reviews [default: the agent's own]
    #[arg(long, env = "ABIDE_REVIEW_MODEL", value_name = "MODEL")]
    pub(crate) review_model: Option<String>,
    /// What to do about a write that was running when its process died [default: tell]
    #[arg(long, value_name = "WHAT")]
    pub(crate) on_interrupted: Option<OnInterrupted>,
    /// Neither save the workspace's files nor restore them
    #[arg(long)]
    pub(crate) no_checkpoints: bool,
    /// Go on from the workspace as it is, whatever files were saved
    #[arg(long)]
    pub(crate) no_restore: bool,
}

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum OnInterrupted {
    /// Tell the model that it may or may not have taken effect
    Tell,
    /// Hold it for a person
    Ask,
}

/// A prompt, and which run it means.
#[derive(Args)]
pub(crate) struct Asking {
    /// What to ask. With - or nothing, it is read from standard input
    pub(crate) prompt: Option<String>,
    /// Make the command safe to repeat anywhere: it starts the run, resumes it or prints its outcome
    #[arg(long)]
    pub(crate) key: Option<String>,
    /// Continue this agent's conversation
    #[arg(long, value_name = "ID")]
    pub(crate) agent: Option<String>,
    /// Run a key again if it failed or was cancelled
    #[arg(long, requires = "key")]
    pub(crate) retry: bool,
    /// What to call a new agent [default: how the prompt begins]
    #[arg(long, conflicts_with = "agent")]
    pub(crate) name: Option<String>,
}

#[derive(Args)]
pub(crate) struct Run {
    #[command(flatten)]
    pub(crate) asking: Asking,
    #[command(flatten)]
    pub(crate) running: Running,
    #[command(flatten)]
    pub(crate) place: Place,
}

#[derive(Args)]
pub(crate) struct Resume {
    /// The agent, or any unique prefix of its id
    pub(crate) id: Option<String>,
    /// Resume each of the project's unfinished agents, oldest first
    #[arg(long, conflicts_with = "id")]
    pub(crate) all: bool,
    /// Move the run from the models that it was pinned to, to MODEL or else today's
    #[arg(long, value_name = "MODEL")]
    pub(crate) switch_model: Option<Option<String>>,
    #[command(flatten)]
    pub(crate) running: Running,
    #[command(flatten)]
    pub(crate) place: Place,
}

#[derive(Args)]
pub(crate) struct Ls {
    /// Include archived agents, and those of every project
    #[arg(long)]
    pub(crate) all: bool,
    /// List at most this many [default: 50, or with --all or --json no limit]
    #[arg(long, value_name = "N")]
    pub(crate) limit: Option<usize>,
    #[command(flatten)]
    pub(crate) place: Place,
}

#[derive(Args)]
pub(crate) struct Target {
    /// The agent, or any unique prefix of its id
    pub(crate) id: String,
    #[command(flatten)]
    pub(crate) place: Place,
}

#[derive(Args)]
pub(crate) struct Show {
    /// Print a summary in Markdown, as for a CI job's page
    #[arg(long, conflicts_with = "json")]
    pub(crate) markdown: bool,
    /// Print what its tree changed in the workspace, as a patch
    #[arg(long, conflicts_with_all = ["json", "markdown"])]
    pub(crate) diff: bool,
    /// The agent, or any unique prefix of its id
    #[arg(required_unless_present = "key")]
    pub(crate) id: Option<String>,
    /// Show the agent that this key started instead
    #[arg(long, conflicts_with = "id")]
    pub(crate) key: Option<String>,
    #[command(flatten)]
    pub(crate) clone: AnyClone,
    #[command(flatten)]
    pub(crate) place: Place,
}

/// Where an agent's files are put together.
#[derive(Args)]
pub(crate) struct AnyClone {
    /// The workspace, in any clone [default: the project if it is in git, or else the current folder]
    #[arg(long, value_name = "DIR")]
    pub(crate) workspace: Option<PathBuf>,
}

#[derive(Args)]
pub(crate) struct Logs {
    /// Keep printing until the agent has no work left
    #[arg(long, short)]
    pub(crate) follow: bool,
    /// Print prompts, replies and results whole
    #[arg(long)]
    pub(crate) full: bool,
    /// Begin after this event
    #[arg(long, value_name = "SEQ", default_value_t = 0)]
    pub(crate) after: u64,
    #[command(flatten)]
    pub(crate) target: Target,
}

#[derive(Args)]
pub(crate) struct Archive {
    /// Bring it back instead
    #[arg(long)]
    pub(crate) undo: bool,
    #[command(flatten)]
    pub(crate) target: Target,
}

#[derive(Args)]
pub(crate) struct Approvals {
    /// Include those of every project
    #[arg(long)]
    pub(crate) all: bool,
    #[command(flatten)]
    pub(crate) place: Place,
}

#[derive(Args)]
pub(crate) struct Verdict {
    /// The approval, or any unique prefix of its id
    pub(crate) id: String,
    /// Why. For a denial, the model is told
    #[arg(long, value_name = "TEXT")]
    pub(crate) reason: Option<String>,
    /// Whom to record as having answered [default: USER@HOST]
    #[arg(long, value_name = "NAME")]
    pub(crate) by: Option<String>,
    #[command(flatten)]
    pub(crate) place: Place,
}

#[derive(Args)]
pub(crate) struct Fork {
    /// The last event to keep, as `logs` numbers them [default: the latest]
    #[arg(long, value_name = "SEQ")]
    pub(crate) at: Option<u64>,
    #[command(flatten)]
    pub(crate) clone: AnyClone,
    #[command(flatten)]
    pub(crate) target: Target,
}

#[derive(Args)]
pub(crate) struct Apply {
    /// The branch to make [default: abide/ and the start of the id]
    #[arg(long, value_name = "NAME")]
    pub(crate) branch: Option<String>,
    #[command(flatten)]
    pub(crate) clone: AnyClone,
    #[command(flatten)]
    pub(crate) target: Target,
}

#[derive(Args)]
pub(crate) struct Submit {
    #[command(flatten)]
    pub(crate) asking: Asking,
    /// Queue an unfinished agent instead of a prompt, such as one that a limit has stopped
    #[arg(long, value_name = "ID", conflicts_with = "Asking")]
    pub(crate) resume: Option<String>,
    /// Follow the run, and exit as `run` would
    #[arg(long)]
    pub(crate) wait: bool,
    /// The checkout whose commit is submitted
    #[arg(long, default_value = ".", value_name = "DIR")]
    pub(crate) workspace: PathBuf,
    #[command(flatten)]
    pub(crate) place: Place,
}

#[derive(Args)]
pub(crate) struct Worker {
    /// How many trees to run at once
    #[arg(long, value_name = "N", default_value = "4")]
    pub(crate) concurrency: NonZeroUsize,
    /// Exit once nothing is runnable
    #[arg(long)]
    pub(crate) drain: bool,
    #[command(flatten)]
    pub(crate) checkouts: Checkouts,
    #[command(flatten)]
    pub(crate) running: Running,
    #[command(flatten)]
    pub(crate) place: Place,
}

/// How a worker comes by its trees' checkouts.
#[derive(Args)]
pub(crate) struct Checkouts {
    /// The git remote to fetch a submitted commit from, if it is not here
    #[arg(long, env = "ABIDE_REMOTE", value_name = "NAME", default_value = "origin")]
    pub(crate) remote: String,
    /// Where to keep the trees' checkouts [default: ~/.cache/abide/worktrees]
    #[arg(long, env = "ABIDE_WORKTREES", value_name = "DIR")]
    pub(crate) worktrees: Option<PathBuf>,
}

#[derive(Args)]
pub(crate) struct Serve {
    /// The address and port. Port 0 takes any free one
    #[arg(long, env = "ABIDE_LISTEN", value_name = "ADDR", default_value = "127.0.0.1:7077")]
    pub(crate) listen: String,
    /// How many trees to run at once. With 0, they are left to other workers
    #[arg(long, value_name = "N", default_value_t = 4)]
    pub(crate) concurrency: usize,
    #[command(flatten)]
    pub(crate) checkouts: Checkouts,
    #[command(flatten)]
    pub(crate) running: Running,
    #[command(flatten)]
    pub(crate) place: Place,
}

#[derive(Args)]
pub(crate) struct Mcp {
    /// The folder where tools work
    #[arg(long, default_value = ".", value_name = "DIR")]
    pub(crate) workspace: PathBuf,
    #[command(flatten)]
    pub(crate) place: Place,
}

#[derive(Subcommand)]
pub(crate) enum Store {
    /// Read everything, and name what is damaged
    Check(Place),
    /// Mend what can be mended, keeping a copy of what is changed
    Repair(Place),
    /// Count what the store holds
    Stats(Place),
    /// Create the store, or bring its format up to date
    Migrate(Place),
    /// Copy trees to another store. It is safe to repeat, and never overwrites a tree that differs
    Copy(Copy),
    /// Add what a store of the Cursor SDK holds. It is safe to repeat, and overwrites nothing
    Import(Import),
    /// Delete old trees that have no work left. Their keys stay spent
    Prune(Prune),
}

#[derive(Args)]
pub(crate) struct Copy {
    /// The store to read
    pub(crate) from: String,
    /// The store to write
    pub(crate) to: String,
    /// Copy only these agents' trees
    #[arg(value_name = "ID")]
    pub(crate) ids: Vec<String>,
    /// Where FROM keeps its blobs, if apart
    #[arg(long, value_name = "URL")]
    pub(crate) from_blobs: Option<String>,
    /// Where TO is to keep its blobs, if apart
    #[arg(long, value_name = "URL")]
    pub(crate) to_blobs: Option<String>,
    /// Print one JSON object a line
    #[arg(long)]
    pub(crate) json: bool,
}

#[derive(Args)]
pub(crate) struct Import {
    /// The folder with the SDK's index.db or agents.ndjson. Nothing in it is changed
    pub(crate) path: PathBuf,
    #[command(flatten)]
    pub(crate) place: Place,
}

#[derive(Args)]
pub(crate) struct Prune {
    /// How long a tree must have been unchanged, as in 30d
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    pub(crate) older_than: Duration,
    /// List what would be deleted
    #[arg(long)]
    pub(crate) dry_run: bool,
    /// Include the trees of every project
    #[arg(long)]
    pub(crate) all: bool,
    #[command(flatten)]
    pub(crate) place: Place,
}

fn positive_duration(text: &str) -> Result<Duration, String> {
    match parse_duration(text) {
        Ok(Duration::ZERO) => Err("it must be more than zero".to_owned()),
        parsed => parsed.map_err(|error| error.to_string()),
    }
}
