//! Combines a project's files with the operator's configuration.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use abide_git::{CheckpointOptions, GitCheckpoints};
use abide_project::{Command, Project};
use abide_runner::{
    AgentOptions, Limits, ModelError, Models, Secrets, Session, checkpoint::Checkpoints,
    sandbox::Sandbox,
};
use abide_store_api::{LocalAgentStore, TreeId};
use abide_triggers::{Listed, list_plugins};

use crate::{
    Context, Error, HostConfig, Result, Warning, briefing, context::require_consent,
    definition::ProjectNarrower, folders, guards, sandbox, shell_line,
};

/// The variable that lists the repositories that deployments may come from.
const REPOSITORIES_VARIABLE: &str = "ABIDE_ALLOW_REPOS";

/// A project's files, with its secrets and its sandbox decided.
///
/// This is the only source of the options and sessions in which project code runs, so every tool,
/// hook, plugin and MCP server gets the same sandbox. It does not open the store.
pub struct ResolvedProject {
    pub(crate) config: HostConfig,
    pub(crate) context: Context,
    pub(crate) project: Project,
    pub(crate) secrets: Secrets,
    sandbox: Option<Arc<Sandbox>>,
    /// Whether agents can have the built-in tools that read files and run commands.
    pub(crate) has_file_tools: bool,
}

impl ResolvedProject {
    /// Reads the project that `config` names. This function blocks.
    ///
    /// # Errors
    ///
    /// Fails as [`Context::load`] does, if any of the project's files is invalid, if the project
    /// asks for more than the operator allows, or if this machine cannot create its sandbox.
    pub fn load(config: HostConfig) -> Result<Self> {
        if config.deployment.is_some() {
            return Err(Error::settings("a deployment can only be opened with Host::open"));
        }
        Self::in_context(Context::load(&config.location)?.with_overrides(&config), config)
    }

    pub(crate) fn in_context(context: Context, config: HostConfig) -> Result<Self> {
        Self::adjusted(context, config, |_| Ok(()))
    }

    /// Loads the project, and lets `adjust` change it before its sandbox and secrets are decided.
    pub(crate) fn adjusted(
        context: Context,
        config: HostConfig,
        adjust: impl FnOnce(&mut Project) -> Result<()>,
    ) -> Result<Self> {
        let mut project = context.project()?;
        // A release is all that its deployer may rely on, so the machine's other files do not
        // apply.
        if config.deployment.is_none() {
            let variable = |name: &str| context.variables.get(name);
            let errors =
                guards::add_surrounding(&mut project, config.workspace.as_deref(), &variable);
            if !errors.is_empty() {
                return Err(errors.into());
            }
            require_consent(&project.guards.surrounding_files, context.trusts_restored)?;
        }
        adjust(&mut project)?;
        let resolved = Self::new(context, project, config)?;
        if resolved.sandbox.is_some() {
            abide_process::sandbox::check().map_err(|error| {
                match &resolved.project.guards.sandbox {
                    Some(it) => {
                        Error::Settings(format!("{} asks for a sandbox, but {error}", it.origin))
                    }
                    None => Error::settings(error),
                }
            })?;
        }
        Ok(resolved)
    }

    /// Resolves `project` without checking that this machine can create its sandbox. If it cannot,
    /// each process fails to start.
    pub(crate) fn new(context: Context, project: Project, config: HostConfig) -> Result<Self> {
        let sandbox =
            sandbox::resolve(&context, &project, &config.sandbox, config.workspace.as_deref())?
                .map(Arc::new);
        let mut secrets = context.secrets_of(&project);
        secrets = secrets.with_env_files(config.workspace.as_deref().unwrap_or(Path::new(".")));
        for (name, value) in &config.secrets {
            secrets = secrets.with(name, value);
        }
        let credentials = config.repositories.iter().filter_map(|it| it.credential());
        for (index, credential) in credentials.enumerate() {
            // Tools do not inherit a variable that has a secret's name. Name the first credential
            // after the variable that lists the repositories, so that the whole list is hidden.
            let suffix = if index == 0 { String::new() } else { format!("_{index}") };
            secrets = secrets.with(format!("{REPOSITORIES_VARIABLE}{suffix}"), credential);
        }
        Ok(Self { config, context, project, secrets, sandbox, has_file_tools: true })
    }

    /// Returns the project's settings and the address of its store.
    pub fn context(&self) -> &Context {
        &self.context
    }

    /// Returns the contents of the project's files.
    pub fn project(&self) -> &Project {
        &self.project
    }

    /// Returns the warnings about the project's files and secrets.
    pub fn warnings(&self) -> Vec<Warning> {
        let is_missing =
            |name: &&String| self.secrets.value(name).is_none_or(|it| it.trim().is_empty());
        let missing = self.project.settings.hosting.secret_names.iter().filter(is_missing);
        let problems = self.project.warnings.iter().cloned().map(Warning::Project);
        problems.chain(missing.cloned().map(Warning::MissingSecret)).collect()
    }

    /// Returns a session for running the project's code in `workspace`, outside any stored tree.
    pub fn session(&self, workspace: &Path) -> Session {
        let tree = TreeId::from(format!("process-{}", std::process::id()));
        let mut session = Session::new(tree, workspace, self.secrets.clone());
        session.sandbox.clone_from(&self.sandbox);
        session
    }

    /// Starts each of the project's plugins to ask for its triggers, and lists installed plugins.
    pub async fn plugins(&self) -> Vec<Listed> {
        list_plugins(&self.project, &self.session(&self.context.dir)).await
    }

    /// Returns the options of the project's agents, on `store`. They include no hooks.
    ///
    /// # Errors
    ///
    /// Fails if the workspace is not a folder, or if a custom tool's name or schema is invalid.
    pub fn options(&self, store: Arc<dyn LocalAgentStore>) -> Result<AgentOptions> {
        let Self { config, context, project, .. } = self;
        context.start_traces();
        let settings = &context.settings;
        let model = config.model.as_deref().or(settings.model.as_deref());
        let profile = settings.triggers.profile(None);
        let model = model.or_else(|| profile?.model.as_deref()).unwrap_or_default();
        let model = settings.full_model_name(model);
        let mut options =
            AgentOptions::new(store, self.models(), model).workspace(self.workspace()?);
        briefing::add(project, &mut options);
        options.model_options = settings.model_options.clone();
        options.project = context.project_name();
        options.subagents = project.subagents.clone();
        options.expander = Some(Arc::new(project.commands.clone()));
        options.narrower = Some(Arc::new(ProjectNarrower::of(self)));
        options.tool_filter = project.settings.tools.clone();
        options.limits = config.limits.over(settings.limits.over(Limits::default()));
        options.capacity = settings.hosting.capacity();
        options.lease = config.lease.or(settings.lease).unwrap_or(options.lease);
        options.setup_retry_time = settings.setup_retry_time.unwrap_or(options.setup_retry_time);
        options.secrets = self.secrets.clone();
        options.store_paths = context.stores.paths().collect();
        options.sandbox.clone_from(&self.sandbox);
        options.declared = context.declared(&options.workspace);
        options.declared.allow_domains.clone_from(&config.sandbox.allow_domains);
        options.declared.allow_secrets.clone_from(&config.sandbox.allow_secrets);
        options.lifted.clone_from(&config.lifted);
        options.permissions = project.permissions.clone();
        guards::add(project, &mut options);
        options.auto_review =
            config.auto_review.or(settings.auto_review).unwrap_or(project.guards.needs_review);
        options.prices = settings.prices.clone();
        let review_model = config.review_model.as_deref().or(settings.review_model.as_deref());
        options.review_model = review_model.map(|name| settings.full_model_name(name).to_owned());
        options.on_interrupted =
            config.on_interrupted.or(settings.on_interrupted).unwrap_or_default();
        options.checkpoints = self.checkpoints(settings.setup.as_ref());
        self.add_tools(options)
    }

    /// Returns the absolute path of the folder where tools work.
    ///
    /// # Errors
    ///
    /// Fails if the folder does not exist.
    pub fn workspace(&self) -> Result<PathBuf> {
        folders::workspace(self.config.workspace.as_deref().unwrap_or(Path::new(".")))
    }

    /// Returns checkpoints that run `setup` after a restore, unless checkpoints are turned off.
    pub(crate) fn checkpoints(&self, setup: Option<&Command>) -> Option<Arc<dyn Checkpoints>> {
        let Self { config, context, .. } = self;
        if !config.checkpoints || context.settings.checkpoints == Some(false) {
            return None;
        }
        let mut options = CheckpointOptions::default();
        let secrets_folder = context.variables.folder().map(Path::to_owned);
        options.exclude = context.stores.paths().chain(secrets_folder).collect();
        if !context.trusts_restored {
            options.guarded = Project::script_folders(&context.dir);
            options.guarded.extend(self.project.scripts().map(|it| context.dir.join(it)));
        }
        options.setup = setup.map(shell_line);
        options.restore = config.restore;
        options.permissions = self.project.permissions.clone();
        if let Some(mib) = context.settings.max_checkpoint_mib {
            options.max_bytes = mib.saturating_mul(1 << 20);
        }
        Some(Arc::new(GitCheckpoints::new(options)))
    }

    fn models(&self) -> impl Models {
        let Self { config, context, .. } = self;
        let mut providers = context.variables.providers();
        if let Some(timeout) = config.idle_timeout.or(context.settings.idle_timeout) {
            providers = providers.with_idle_timeout(timeout);
        }
        let (here, project) = (providers.clone(), context.dir.clone());
        let providers = providers.with_script_dir(&project);
        move |name: &str| {
            match name.strip_prefix("script/").map(Path::new) {
                _ if name.is_empty() => Err(ModelError::Settings(
                    "no model is set: pass --model, set ABIDE_MODEL, or put model in abide.toml"
                        .into(),
                )),
                // A path on the command line may be relative to the current folder.
                Some(script) if !project.join(script).exists() && script.exists() => {
                    here.resolve(name)
                }
                _ => providers.resolve(name).map_err(|error| match error {
                    ModelError::Settings(why) if !name.contains('/') => ModelError::Settings(
                        format!("{why}, or define it under [model_aliases] in abide.toml"),
                    ),
                    error => error,
                }),
            }
        }
    }
}
