//! The commands that run, show and change single agents.

use std::path::PathBuf;

use clap::Args;

use super::{Place, Running};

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
pub(crate) struct Cancel {
    #[command(flatten)]
    pub(crate) target: Target,
    #[command(flatten)]
    pub(crate) sandbox: super::SandboxArgs,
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
