//! Turns flags, variables and a project's files into what an agent is given.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use abide::{
    AgentOptions, Limits, ModelError, Models, Secrets,
    checkpoint::Checkpoints,
    project::{self, Project},
    store::LocalAgentStore,
    tools::{
        BuiltinTools, CommandLine, CommandTool, CustomTools, McpServer, McpTransport, Skill,
        Skills,
        checkpoint::{CheckpointOptions, GitCheckpoints},
    },
};

use crate::{
    args::{Confining, Running},
    context::{Context, absolute, given, require_consent},
    exit::{Failure, Result},
    output::{note, shell_word},
};

/// The system prompt of a project that has none. It names no date or folder, so that it is the same
/// on every machine and every day.
const DEFAULT_INSTRUCTIONS: &str = "You are a careful software engineer, working alone in a \
    workspace with the tools that you are given. Nobody can answer questions, so find things out \
    and use your judgement. Paths are relative to the workspace. Check your work. Your last message \
    is your answer: make it complete and brief.";

/// A project, read whole.
pub(crate) struct Equipment {
    pub(crate) project: Project,
    pub(crate) secrets: Secrets,
    pub(crate) sandbox: Option<Arc<abide::sandbox::Sandbox>>,
}

impl Equipment {
    /// The project, ready to start processes: in a sandbox, if it asks for one itself.
    pub(crate) fn load(context: &Context) -> Result<Self> {
        let equipment = Self::read(context)?;
        equipment.report_missing_secrets();
        equipment.confined(context, &Confining::default())
    }

    /// The project, for a command that starts none of its processes.
    pub(crate) fn read(context: &Context) -> Result<Self> {
        let project = Project::load(&context.dir, &|name| context.variables.get(name))?;
        require_consent(&project.protected_paths(), context.trusts_restored)?;
        project.warnings.iter().for_each(note);
        Ok(Self::new(context, project))
    }

    pub(crate) fn new(context: &Context, project: Project) -> Self {
        Self { secrets: secrets(context, &project), project, sandbox: None }
    }

    pub(crate) fn session(&self, tree: String, workspace: &Path) -> abide::Session {
        let mut session = abide::Session::new(tree.into(), workspace, self.secrets.clone());
        session.sandbox.clone_from(&self.sandbox);
        session
    }

    /// Everything for an agent. Flags beat variables, which beat `abide.toml`.
    pub(crate) fn options(
        &self,
        context: &Context,
        flags: &Running,
        store: Arc<dyn LocalAgentStore>,
    ) -> Result<AgentOptions> {
        let mut options = self.options_without_checkpoints(context, flags, store)?;
        options.checkpoints = checkpoints(context, flags, context.settings.setup.as_ref());
        if options.checkpoints.is_none() {
            tracing::warn!("checkpoints are off, so files will not travel with a run");
        }
        Ok(options)
    }

    pub(crate) fn options_without_checkpoints(
        &self,
        context: &Context,
        flags: &Running,
        store: Arc<dyn LocalAgentStore>,
    ) -> Result<AgentOptions> {
        let (project, settings) = (&self.project, &context.settings);
        let model = given(&flags.model).or(settings.model.as_deref());
        let profile = settings.triggers.profile(None);
        let model = model.or_else(|| profile?.model.as_deref()).unwrap_or_default();
        let mut options = AgentOptions::new(store, models(context, flags), model)
            .instructions(project.system_prompt(DEFAULT_INSTRUCTIONS))
            .workspace(workspace(&flags.workspace)?);
        options.model_options = settings.model_options.clone();
        options.project = context.project_name();
        options.subagents = project.subagents.clone();
        options.tool_filter = settings.tools.clone();
        options.limits = flags.limits().over(settings.limits.over(Limits::default()));
        options.capacity = settings.hosting.capacity();
        options.lease = flags.lease.or(settings.lease).unwrap_or(options.lease);
        options.secrets = self.secrets.clone();
        options.sandbox.clone_from(&self.sandbox);
        options.permissions = project.permissions.clone();
        options.auto_review = flags.auto_review.or(settings.auto_review).unwrap_or(false);
        options.review_model =
            given(&flags.review_model).or(settings.review_model.as_deref()).map(str::to_owned);
        options.on_interrupted =
            flags.on_interrupted.map(Into::into).or(settings.on_interrupted).unwrap_or_default();

        let protected = store_paths(context).chain(project.protected_paths());
        let builtin = protected.fold(BuiltinTools::new(), BuiltinTools::protect);
        let variables = settings.triggers.environment.iter();
        options = options.tools(variables.fold(builtin, |tools, (name, it)| tools.env(name, it)));
        options = options.tools(Skills::new(project.skills.iter().map(|it| skill(project, it))));
        options = project.mcp_servers.iter().map(mcp_server).fold(options, AgentOptions::tools);
        if !project.tools.is_empty() {
            options = options.custom_tools(self.custom_tools()?);
        }
        Ok(options)
    }

    pub(crate) fn custom_tools(&self) -> Result<CustomTools> {
        self.project.tools.iter().try_fold(CustomTools::new(), |tools, defined| {
            let refuse = |error| Failure::usage(format!("{}: {error}", defined.file.display()));
            tools.with(custom_tool(&self.project, defined)).map_err(refuse)
        })
    }
}

pub(crate) fn custom_tool(project: &Project, defined: &project::CommandTool) -> CommandTool {
    let (spec, line) = (defined.spec.clone(), command_line(&defined.command));
    let mut tool = CommandTool::new(spec.name, spec.description, line);
    tool.project_dir = Some(project.dir.clone());
    tool.effect = spec.effect;
    tool.needs_approval = spec.needs_approval;
    tool.input_schema = spec.input_schema;
    tool.timeout = defined.timeout.unwrap_or(tool.timeout);
    tool.secrets = defined.secrets.clone();
    tool
}

fn skill(project: &Project, defined: &project::Skill) -> Skill {
    let mut skill = Skill::new(&defined.name, &defined.description, &defined.body);
    skill.folder = defined.folder.as_ref().map(|folder| project.dir.join(folder));
    skill
}

/// Checkpoints that run `setup` after a restore, unless they are turned off.
pub(crate) fn checkpoints(
    context: &Context,
    flags: &Running,
    setup: Option<&project::Command>,
) -> Option<Arc<dyn Checkpoints>> {
    let settings = &context.settings;
    if flags.no_checkpoints || settings.checkpoints == Some(false) {
        return None;
    }
    let mut options = CheckpointOptions::default();
    options.exclude =
        store_paths(context).chain(context.variables.folder().map(Path::to_owned)).collect();
    options.guarded = match context.trusts_restored {
        true => Vec::new(),
        false => Project::script_folders(&context.dir),
    };
    options.setup = setup.map(shell_line);
    options.restore = !flags.no_restore;
    if let Some(mib) = settings.max_checkpoint_mib {
        options.max_bytes = mib.saturating_mul(1 << 20);
    }
    Some(Arc::new(GitCheckpoints::new(options)))
}

fn store_paths(context: &Context) -> impl Iterator<Item = PathBuf> {
    context.stores.urls().filter_map(|url| url.path().map(Path::to_owned))
}

pub(crate) fn workspace(folder: &Path) -> Result<PathBuf> {
    if !folder.is_dir() {
        let folder = folder.display();
        return Err(Failure::usage(format!("the workspace {folder} is not a folder")));
    }
    absolute(folder)
}

fn models(context: &Context, flags: &Running) -> impl Models {
    let mut providers = context.variables.providers();
    if let Some(timeout) = flags.idle_timeout.or(context.settings.idle_timeout) {
        providers = providers.with_idle_timeout(timeout);
    }
    let (here, project) = (providers.clone(), context.dir.clone());
    let providers = providers.with_script_dir(&project);
    move |name: &str| {
        match name.strip_prefix("script/").map(Path::new) {
            _ if name.is_empty() => Err(ModelError::Settings(
                "no model is set: pass --model, set ABIDE_MODEL, or put model in abide.toml".into(),
            )),
            // A path on the command line may well start where the user is.
            Some(script) if !project.join(script).exists() && script.exists() => here.resolve(name),
            _ => providers.resolve(name),
        }
    }
}

/// All secrets that can be known, for a command that must work even if the project does not load.
pub(crate) fn known_secrets(context: &Context) -> Secrets {
    match Project::load(&context.dir, &|name| context.variables.get(name)) {
        Ok(project) => secrets(context, &project),
        Err(_) => context.secrets(),
    }
}

/// The context's secrets, and those that the project's tools and servers are given.
fn secrets(context: &Context, project: &Project) -> Secrets {
    let asked_for = project.tools.iter().flat_map(|tool| &tool.secrets);
    let plugins = project.settings.triggers.plugins.values();
    let asked_for = asked_for.chain(plugins.flat_map(|plugin| &plugin.secrets));
    let secrets = context.variables.add(context.secrets(), asked_for.map(String::as_str));
    let expanded = project.mcp_servers.iter().flat_map(|server| &server.secrets);
    expanded.fold(secrets, |secrets, (name, value)| secrets.with(name, value))
}

pub(crate) fn command_line(command: &project::Command) -> CommandLine {
    match command.clone() {
        project::Command::Shell(line) => CommandLine::Shell(line),
        project::Command::Argv(argv) => CommandLine::Argv(argv),
    }
}

pub(crate) fn shell_line(command: &project::Command) -> String {
    match command {
        project::Command::Shell(line) => line.clone(),
        project::Command::Argv(argv) => {
            argv.iter().map(|it| shell_word(it)).collect::<Vec<_>>().join(" ")
        }
    }
}

fn mcp_server(server: &project::McpServer) -> McpServer {
    let transport = match server.transport.clone() {
        project::McpTransport::Stdio { command, args, env, cwd } => {
            McpTransport::Stdio { command, args, env, cwd: Some(cwd) }
        }
        project::McpTransport::Http { url, headers } => McpTransport::Http { url, headers },
    };
    let mut client = McpServer::new(&server.name, transport);
    client.start_timeout = server.start_timeout.unwrap_or(client.start_timeout);
    client.call_timeout = server.call_timeout.unwrap_or(client.call_timeout);
    client
}
