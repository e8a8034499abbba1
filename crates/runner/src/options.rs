use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use abide_store_api::{LocalAgentStore, TreeId};
use serde::{Deserialize, Serialize};

use crate::{
    Capacity, Error, Limits, Model, ModelOptions, Models, Price, Purpose, Release, Result, Secrets,
    Session, Subagent, ToolFilter, Toolset,
    briefing::Briefing,
    checkpoint::Checkpoints,
    guards::Guard,
    ids,
    origin::Errands,
    review::Permissions,
    safeguards::{Declared, Safeguard},
    sandbox::Sandbox,
};

/// The configuration of an [`Agent`](crate::Agent). Pass it again to resume the agent.
///
/// The model's name and options, the instructions, the subagents and the tools' descriptions are
/// pinned when a run starts, and that run keeps them whatever you pass later. A run also keeps
/// its [safeguards](crate::safeguards), such as review and limits, until you [lift](Self::lifted)
/// them. Other options are never read from the store: a resumed run uses the values that you pass.
#[derive(Clone)]
#[non_exhaustive]
pub struct AgentOptions {
    /// The store that the agent is saved in.
    pub store: Arc<dyn LocalAgentStore>,
    /// Resolves model names.
    pub models: Arc<dyn Models>,
    /// The name of the agent's model.
    pub model: String,
    /// The options for that model.
    pub model_options: ModelOptions,
    /// The system prompt.
    pub instructions: String,
    /// Instructions for every agent in the tree, such as a repository's. They follow each agent's
    /// own system prompt.
    pub shared_instructions: String,
    /// Describes the workspace to every agent, and finds the instructions for its parts.
    pub briefing: Option<Arc<dyn Briefing>>,
    /// Built-in tools and MCP servers.
    pub toolsets: Vec<Arc<dyn Toolset>>,
    /// The program's own tools, which a [`Prompt`](crate::Prompt) can replace for one run.
    pub custom_tools: Option<Arc<dyn Toolset>>,
    /// The tools that the root agent may use.
    pub tool_filter: ToolFilter,
    /// The subagents that any agent in the tree can delegate tasks to.
    pub subagents: Vec<Subagent>,
    /// Expands prompts such as `/review 42`. If unset, every prompt is sent as it was written.
    pub expander: Option<Arc<dyn crate::PromptExpander>>,
    /// Applies the definitions that prompts carry. If unset, a run that has one is refused.
    pub narrower: Option<Arc<dyn crate::Narrower>>,
    /// Whether a program supplies these options through an SDK. Only such options can resume the
    /// runs that they start, because a project's files lack the program's rules and guards.
    pub is_program: bool,
    /// The directory that tools work in. The default is the current directory.
    pub workspace: PathBuf,
    /// Saves the workspace's files with the tree, so that it can resume on another machine.
    pub checkpoints: Option<Arc<dyn Checkpoints>>,
    /// Makes the errands of runs that have an [origin](crate::origin). If unset, a run that has
    /// errands is refused.
    pub errands: Option<Arc<dyn Errands>>,
    /// The project's name, which separates its keys and listings from those of other projects in
    /// the store.
    pub project: String,
    /// Why the agent runs. An agent and its forks keep the purpose that it was created with, and
    /// options with another purpose cannot prompt or resume it.
    pub purpose: Purpose,
    /// The name of a new agent in listings. The default is the start of its first prompt.
    pub name: Option<String>,
    /// Limits on each run.
    pub limits: Limits,
    /// Limits on the project's submitted trees.
    pub capacity: Capacity,
    /// The deployed commit that these options were read from. Each run records it when it starts.
    pub release: Option<Release>,
    /// Deny rules, allowlists and the reviewer's instructions.
    pub permissions: Permissions,
    /// The guards that check prompts, calls and results, in the order in which they run.
    pub guards: Vec<Arc<dyn Guard>>,
    /// Whether a model reviews each call that is neither a built-in read nor on an allowlist.
    pub auto_review: bool,
    /// The name of the review model. The default is the model of the agent that made the call.
    pub review_model: Option<String>,
    /// Prices by model name, which take precedence over a model's [own](Model::cost).
    pub prices: BTreeMap<String, Price>,
    /// What to do about a write that was running when its process died.
    pub on_interrupted: OnInterrupted,
    /// The secrets to hide from models, tools and the store.
    pub secrets: Secrets,
    /// How long to retry a workspace that cannot be prepared, for a run that reports its
    /// [stalls](crate::origin::Moment::Stall). The default is five minutes.
    pub setup_retry_time: Duration,
    /// The sandbox that every process of a tool, an MCP server or a checkpoint runs in.
    pub sandbox: Option<Arc<Sandbox>>,
    /// The safeguards that the host enforces, such as the operator's lists.
    pub declared: Declared,
    /// The safeguards for which a resumed run uses these options, even if it began with stricter
    /// ones.
    pub lifted: BTreeSet<Safeguard>,
    /// The absolute paths of the store's files or directories, if they could be in the workspace's
    /// checkout. The agent's searches and git commands skip them.
    pub store_paths: Vec<PathBuf>,
    /// How long a timed lease lasts, which is also how long a dead owner can delay a takeover.
    pub lease: Duration,
    /// How long a run that has background commands waits for an approval, an answer or a client's
    /// result, before it stops the commands and is suspended. The default is five minutes.
    ///
    /// [`Update::awaits_answer`](crate::Update::awaits_answer) reports the start of the wait.
    pub answer_timeout: Duration,
    /// Takes a snapshot after every so many events, whatever it costs. This is for tests.
    #[doc(hidden)]
    pub snapshot_interval: Option<u64>,
}

impl AgentOptions {
    /// Returns options for an agent in the project `default`, with no instructions and no tools
    /// except `task`.
    pub fn new(
        store: Arc<dyn LocalAgentStore>,
        models: impl Models,
        model: impl Into<String>,
    ) -> Self {
        Self {
            store,
            models: Arc::new(models),
            model: model.into(),
            model_options: ModelOptions::default(),
            instructions: String::new(),
            shared_instructions: String::new(),
            briefing: None,
            toolsets: Vec::new(),
            custom_tools: None,
            tool_filter: ToolFilter::default(),
            subagents: Vec::new(),
            expander: None,
            narrower: None,
            is_program: false,
            workspace: PathBuf::from("."),
            checkpoints: None,
            errands: None,
            project: crate::projects::DEFAULT.to_owned(),
            purpose: Purpose::Live,
            name: None,
            limits: Limits::default(),
            capacity: Capacity::default(),
            release: None,
            permissions: Permissions::default(),
            guards: Vec::new(),
            auto_review: false,
            review_model: None,
            prices: BTreeMap::new(),
            on_interrupted: OnInterrupted::default(),
            secrets: Secrets::default(),
            setup_retry_time: Duration::from_secs(5 * 60),
            sandbox: None,
            declared: Declared::default(),
            lifted: BTreeSet::new(),
            store_paths: Vec::new(),
            lease: DEFAULT_LEASE,
            snapshot_interval: None,
            answer_timeout: Duration::from_secs(5 * 60),
        }
    }

    /// Sets the system prompt.
    #[must_use]
    pub fn instructions(mut self, instructions: impl Into<String>) -> Self {
        self.instructions = instructions.into();
        self
    }

    /// Adds built-in tools or an MCP server.
    #[must_use]
    pub fn tools(mut self, toolset: impl Toolset) -> Self {
        self.toolsets.push(Arc::new(toolset));
        self
    }

    /// Sets the program's own tools.
    #[must_use]
    pub fn custom_tools(mut self, toolset: impl Toolset) -> Self {
        self.custom_tools = Some(Arc::new(toolset));
        self
    }

    /// Adds a subagent.
    #[must_use]
    pub fn subagent(mut self, subagent: Subagent) -> Self {
        self.subagents.push(subagent);
        self
    }

    /// Adds a guard, which runs after those that were added before it.
    #[must_use]
    pub fn guard(mut self, guard: impl Guard) -> Self {
        self.guards.push(Arc::new(guard));
        self
    }

    /// Sets the directory that tools work in.
    #[must_use]
    pub fn workspace(mut self, folder: impl Into<PathBuf>) -> Self {
        self.workspace = folder.into();
        self
    }

    /// Runs every process that a tool starts in `sandbox`.
    #[must_use]
    pub fn sandbox(mut self, sandbox: Sandbox) -> Self {
        self.sandbox = Some(Arc::new(sandbox));
        self
    }

    /// Returns the session in which these options open the tools of `tree`.
    pub fn session(&self, tree: TreeId) -> Session {
        let mut session = Session::new(tree, self.absolute_workspace(), self.secrets.clone());
        session.sandbox.clone_from(&self.sandbox);
        session.stores = self.store_paths.as_slice().into();
        session
    }

    /// Checks that every model that a new run needs can be resolved. Sending a prompt does the
    /// same.
    ///
    /// # Errors
    ///
    /// Returns [`Error::Settings`] for the first model that cannot be resolved, or that has no
    /// price although there is a [limit on cost](Limits::max_cost).
    pub fn check_models(&self) -> Result<()> {
        let subagents = self.subagents.iter().filter_map(|subagent| subagent.model.as_ref());
        let reviewer = self.review_model.as_ref().filter(|_| self.auto_review);
        for name in [&self.model].into_iter().chain(subagents).chain(reviewer) {
            self.require_price(name, &*self.resolve_model(name)?)?;
        }
        Ok(())
    }

    pub(crate) fn resolve_model(&self, name: &str) -> Result<Arc<dyn Model>> {
        self.models.resolve(name).map_err(|error| Error::Settings(error.to_string()))
    }

    /// Fails unless these options may work on an agent that was created for `purpose`.
    ///
    /// An eval's options replace its tools with stubs, so any other options would run the real
    /// tools.
    pub(crate) fn check_purpose(&self, purpose: Purpose) -> Result<()> {
        let problem = match purpose {
            _ if purpose == self.purpose => return Ok(()),
            Purpose::Eval => "this agent belongs to an eval, so only `abide eval` may run it",
            Purpose::Live => "this agent does not belong to an eval, so an eval may not run it",
        };
        Err(Error::Settings(problem.to_owned()))
    }

    pub(crate) fn absolute_workspace(&self) -> Arc<Path> {
        std::path::absolute(&self.workspace).unwrap_or_else(|_| self.workspace.clone()).into()
    }

    /// Returns a hash that identifies this machine and workspace without revealing either.
    pub(crate) fn place(&self) -> String {
        ids::digest(&[&host_name(), &self.absolute_workspace().to_string_lossy()])
    }
}

pub(crate) const DEFAULT_LEASE: Duration = Duration::from_secs(15);

pub(crate) fn host_name() -> String {
    gethostname::gethostname().to_string_lossy().into_owned()
}

/// What to do about a write that was running when its process died.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub enum OnInterrupted {
    /// Tell the model that the call may or may not have taken effect.
    #[default]
    Tell,
    /// Hold the call for a person, who decides whether to run it again or continue without it.
    Ask,
}
