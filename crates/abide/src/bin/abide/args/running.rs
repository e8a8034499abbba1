//! The flags of every command that runs agents.

use std::{num::NonZeroUsize, path::PathBuf, time::Duration};

use abide::{Usd, safeguards::Safeguard, sandbox::Domain, tools::SecretFile};
use clap::{
    Args, ValueEnum,
    builder::{FalseyValueParser, PossibleValuesParser, TypedValueParser},
};

use super::positive_duration;

/// Flags that control how agents run.
#[derive(Args, Clone, Default)]
#[command(next_help_heading = "Running")]
pub(crate) struct RunArgs {
    /// The model: anthropic/NAME, openai/NAME, openai-responses/NAME or script/PATH
    #[arg(long, env = "ABIDE_MODEL")]
    pub(crate) model: Option<String>,
    /// The directory in which tools run [default: the current directory]
    #[arg(long, value_name = "DIR")]
    pub(crate) workspace: Option<PathBuf>,
    /// Suspend after this many model calls, counted over the whole tree and across restarts
    #[arg(long, value_name = "N")]
    pub(crate) max_steps: Option<u64>,
    /// Suspend after this many tokens, counted over the whole tree and across restarts
    #[arg(long, value_name = "N")]
    pub(crate) max_tokens: Option<u64>,
    /// Suspend after spending this many US dollars, counted over the whole tree and across restarts
    #[arg(long, value_name = "USD")]
    pub(crate) max_cost: Option<Usd>,
    /// How deeply subagents may nest [default: 16]
    #[arg(long, value_name = "N")]
    pub(crate) max_depth: Option<u32>,
    /// How many subagents a run may start [default: 1000]
    #[arg(long, value_name = "N")]
    pub(crate) max_subagents: Option<u64>,
    /// How many model requests a tree may have in flight [default: 32]
    #[arg(long, value_name = "N")]
    pub(crate) max_concurrency: Option<NonZeroUsize>,
    /// How many times to retry a request during an outage [default: 6]
    #[arg(long, value_name = "N")]
    pub(crate) max_retries: Option<u32>,
    /// Summarise older turns as a conversation nears this size [default: the model's, if known]
    #[arg(long, value_name = "N")]
    pub(crate) context_tokens: Option<u64>,
    /// Suspend after this long, such as 90s or 1h30m
    #[arg(long, value_name = "TIME", value_parser = positive_duration)]
    pub(crate) timeout: Option<Duration>,
    /// Retry a request if the model sends nothing for this long [default: 5m]
    #[arg(long, env = "ABIDE_IDLE_TIMEOUT", value_name = "TIME", value_parser = positive_duration)]
    pub(crate) idle_timeout: Option<Duration>,
    /// On Postgres or a remote store, how long other machines wait to take over from a dead process [default: 15s]
    #[arg(long, env = "ABIDE_LEASE", value_name = "TIME", value_parser = positive_duration)]
    pub(crate) lease: Option<Duration>,
    /// Have a model review each tool call, except reads and calls on an allowlist
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true)]
    #[arg(default_missing_value = "true")]
    pub(crate) auto_review: Option<bool>,
    /// The model that reviews tool calls [default: the agent's own model]
    #[arg(long, env = "ABIDE_REVIEW_MODEL", value_name = "MODEL")]
    pub(crate) review_model: Option<String>,
    /// How to handle a write that was running when its process died [default: tell]
    #[arg(long, value_name = "WHAT")]
    pub(crate) on_interrupted: Option<OnInterrupted>,
    /// Do not save or restore the workspace's files
    #[arg(long)]
    pub(crate) no_checkpoints: bool,
    /// Resume with the workspace as it is, without restoring saved files
    #[arg(long)]
    pub(crate) no_restore: bool,
    /// Use the current settings for these safeguards, even in a run that began with stricter ones
    #[arg(long, value_name = "A,B", value_delimiter = ',', value_parser = safeguard())]
    pub(crate) lift: Vec<Safeguard>,
    /// Let runs that an event starts work outside the sandbox. With `run` and `resume`, also lift
    /// the sandbox of a run that began in it
    #[arg(long, env = "ABIDE_NO_SANDBOX", value_parser = FalseyValueParser::new())]
    pub(crate) no_sandbox: bool,
    #[command(flatten)]
    pub(crate) sandbox: SandboxArgs,
}

fn safeguard() -> impl TypedValueParser<Value = Safeguard> {
    PossibleValuesParser::new(Safeguard::ALL.iter().map(|it| it.as_str())).try_map(|it| it.parse())
}

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum OnInterrupted {
    /// Tell the model that the call may or may not have taken effect
    Tell,
    /// Wait for a person to approve or deny running the call again
    Ask,
}

impl From<OnInterrupted> for abide::OnInterrupted {
    fn from(choice: OnInterrupted) -> Self {
        match choice {
            OnInterrupted::Tell => Self::Tell,
            OnInterrupted::Ask => Self::Ask,
        }
    }
}

/// Sandbox flags. They cap what a project may request.
#[derive(Args, Clone, Default)]
#[command(next_help_heading = "Sandbox")]
pub(crate) struct SandboxArgs {
    /// Allow tools to write only in the workspace, and to connect only to hosting.egress_domains
    #[arg(long, env = "ABIDE_SANDBOX", value_parser = FalseyValueParser::new())]
    pub(crate) sandbox: bool,
    /// Additional files and directories that sandboxed tools can read, such as a toolchain
    #[arg(long, env = "ABIDE_SANDBOX_READ", value_name = "PATHS", value_delimiter = ':')]
    pub(crate) sandbox_read: Vec<PathBuf>,
    /// Reject a project that requests any host outside this list ('' allows none). Implies
    /// --sandbox
    #[arg(long, env = "ABIDE_ALLOW_DOMAINS", value_name = "A,B", value_parser = domains)]
    pub(crate) allow_domains: Option<List<Domain>>,
    /// Reject a project that requests any secret or variable outside this list. Implies --sandbox
    #[arg(long, env = "ABIDE_ALLOW_SECRETS", value_name = "A,B", value_parser = names)]
    pub(crate) allow_secrets: Option<List<String>>,
}

/// A list that is parsed from one value, so that an empty list differs from an absent flag.
#[derive(Clone)]
pub(crate) struct List<T>(pub(crate) Vec<T>);

fn items(text: &str) -> impl Iterator<Item = &str> {
    text.split([',', ' ', '\t', '\r', '\n']).filter(|item| !item.is_empty())
}

fn domains(text: &str) -> Result<List<Domain>, String> {
    let domain = |item: &str| item.parse().map_err(|fix| format!("for {item}, {fix}"));
    items(text).map(domain).collect::<Result<_, _>>().map(List)
}

fn names(text: &str) -> Result<List<String>, String> {
    items(text).try_for_each(SecretFile::check_name).map_err(|error| error.to_string())?;
    Ok(List(items(text).map(str::to_owned).collect()))
}
