//! A project's `abide.toml`, variables and store.

use std::{
    env,
    num::NonZeroUsize,
    path::{Path, PathBuf},
    sync::{Arc, OnceLock},
};

use abide_models::Provider;
use abide_project::{Project, Settings};
use abide_runner::{Secrets, inspect::Found, projects, safeguards::Declared};
use abide_store_api::{LocalAgentStore, MemoryLocalAgentStore};

use crate::{
    Error, HostConfig, Location, Result, StoreUrl, Stores, TOKEN_VARIABLE, find,
    folders::{self, absolute},
    identity::Identity,
    mcp_secrets,
    variables::Variables,
};

pub(crate) const SETTINGS_FILE: &str = "abide.toml";

/// A project's `abide.toml` and the address of its store.
///
/// A context is enough to inspect, approve and submit. It cannot start any of the project's code.
///
/// ```no_run
/// # async fn show() -> abide_host::Result<()> {
/// let context = abide_host::Context::load(&abide_host::Location::new("my-agent"))?;
/// let (store, found) = context.find("3f2a").await?;
/// println!("{}", abide_runner::inspect::agent(&*store, &found.agent).await?.status);
/// # Ok(()) }
/// ```
#[derive(Clone)]
#[non_exhaustive]
pub struct Context {
    /// The project's folder, as an absolute path.
    pub dir: PathBuf,
    /// The contents of `abide.toml`.
    pub settings: Settings,
    /// The project's store.
    pub stores: Stores,
    pub(crate) variables: Variables,
    pub(crate) trusts_restored: bool,
    /// What [`identify`](Self::identify) has found out about an unnamed project.
    pub(crate) identity: Arc<OnceLock<Identity>>,
    name_suffix: String,
}

impl Context {
    /// Reads only `abide.toml`, so that an error in another file does not hide the stored agents.
    ///
    /// # Errors
    ///
    /// Fails if `abide.toml`, a store's URL or the secrets file is invalid, or if a checkpoint
    /// restored `abide.toml` and the user has not consented to it.
    pub fn load(location: &Location) -> Result<Self> {
        require_consent(&[absolute(&location.dir)?.join(SETTINGS_FILE)], location.trust_restored)?;
        Self::new(location, Settings::load(&location.dir)?)
    }

    /// Creates a context without checking whether a checkpoint restored `settings`. Use this only
    /// for settings that are already trusted, or that will only be displayed.
    pub(crate) fn new(location: &Location, settings: Settings) -> Result<Self> {
        let dir = absolute(&location.dir)?;
        // A relative path from the caller is resolved from the current folder. One from
        // `abide.toml` is resolved from the project's folder.
        let url = |given: &Option<String>, file: &Option<String>| match (given, file) {
            (Some(url), _) => StoreUrl::parse(url, Path::new(".")).map(Some),
            (None, file) => file.as_ref().map(|url| StoreUrl::parse(url, &dir)).transpose(),
        };
        let records = url(&location.store, &settings.store)?;
        let records = records.unwrap_or_else(|| StoreUrl::default_for(&dir));
        // If the caller names a server, the bucket in `abide.toml` is for that server to use.
        let names_server = location.store.is_some() && matches!(records, StoreUrl::Remote(_));
        let blobs = url(&location.blobs, &settings.blobs)?
            .filter(|url| !(names_server && location.blobs.is_none() && url.is_bucket()));
        let stores = Stores::new(records, blobs)?;
        let (variables, trusts_restored) = (Variables::load()?, location.trust_restored);
        let (identity, name_suffix) = Default::default();
        let mut context =
            Self { dir, settings, stores, variables, trusts_restored, identity, name_suffix };
        context.stores.context = Some(Arc::new(context.clone()));
        Ok(context)
    }

    pub(crate) fn with_overrides(mut self, config: &HostConfig) -> Self {
        self.name_suffix.clone_from(&config.name_suffix);
        self.stores.workspace.clone_from(&config.workspace);
        self.limit_trees(config.max_queued_trees, config.max_running_trees);
        self
    }

    /// Overrides the project's limits on queued and running trees with those that are given.
    pub fn limit_trees(&mut self, queued: Option<NonZeroUsize>, running: Option<NonZeroUsize>) {
        let hosting = &mut self.settings.hosting;
        hosting.max_queued_trees = queued.or(hosting.max_queued_trees);
        hosting.max_running_trees = running.or(hosting.max_running_trees);
    }

    /// Returns the name under which the project's agents are stored.
    ///
    /// On a shared store, an unnamed project must be [identified](Self::identify) first.
    pub fn project_name(&self) -> String {
        let name = self.settings.name.as_ref().or(self.identity.get().map(|it| &it.name));
        name.map_or(projects::DEFAULT, String::as_str).to_owned() + &self.name_suffix
    }

    /// Returns how the journal names `workspace` and the project's folder.
    pub fn declared(&self, workspace: &Path) -> Declared {
        let mut declared = Declared::default();
        declared.workspace = folders::named(workspace, &self.dir);
        declared.dir = folders::named(&self.dir, &self.dir);
        declared
    }

    /// Returns the project's store, or an empty store if it has not been created yet.
    ///
    /// # Errors
    ///
    /// Fails if the store exists but cannot be opened.
    pub async fn store_or_empty(&self) -> Result<Arc<dyn LocalAgentStore>> {
        self.stores.records.repair().await;
        if !self.stores.exists() {
            return Ok(Arc::new(MemoryLocalAgentStore::new()));
        }
        Ok(self.stores.open().await?)
    }

    /// Opens the store, and finds the agent whose id starts with `prefix`.
    ///
    /// # Errors
    ///
    /// Fails if the store does not exist, or unless exactly one agent matches.
    pub async fn find(&self, prefix: &str) -> Result<(Arc<dyn LocalAgentStore>, Found)> {
        let store = self.stores.open_existing().await?;
        let found = find(&*store, prefix).await?;
        Ok((store, found))
    }

    /// Returns the project's secrets, for redacting text.
    ///
    /// If the project's other files are invalid, the secrets that only they name are missing.
    pub fn known_secrets(&self) -> Secrets {
        match Project::load(&self.dir, &|name| self.variables.get(name)) {
            Ok(project) => self.secrets_of(&project),
            Err(_) => self.secrets(),
        }
    }

    /// Reads all of the project's files, and checks that the user has consented to them.
    pub(crate) fn project(&self) -> Result<Project> {
        let project = Project::load(&self.dir, &|name| self.variables.get(name))?;
        require_consent(&project.protected_paths(), self.trusts_restored)?;
        Ok(project)
    }

    /// Starts to export this process's traces, if the variables ask for that.
    pub(crate) fn start_traces(&self) {
        abide_telemetry::start(&|name| self.variables.get(name));
    }

    /// Returns the secrets that are known from `abide.toml`, the variables and the `.env` files.
    pub fn secrets(&self) -> Secrets {
        let keys = Provider::ALL.iter().map(|provider| provider.key_variable());
        let asked_for = self.settings.hooks.iter().flat_map(|hook| &hook.secrets);
        let named = self.settings.secret_names.iter().chain(asked_for).map(String::as_str);
        let mut secrets =
            self.variables.add(self.variables.stored(), named.chain([TOKEN_VARIABLE]));
        // A local model or database often has a stub in these variables.
        for name in keys.chain(["PGPASSWORD"]) {
            if let Some(value) = self.variables.get(name) {
                secrets = secrets.with_variable(name, value);
            }
        }
        for (name, value) in env::vars_os() {
            secrets = secrets.with_inferred(&name.to_string_lossy(), &value.to_string_lossy());
        }
        secrets = secrets.with_env_files(&self.dir);
        // Tools do not inherit a variable that has a secret's name. Name each password after the
        // variable that may contain its URL, so that the whole variable is hidden too.
        for (url, name) in self.stores.urls().zip(["ABIDE_STORE", "ABIDE_BLOBS"]) {
            if let Some(password) = url.password() {
                secrets = secrets.with(name, password);
            }
        }
        #[cfg(feature = "s3")]
        if self.stores.urls().any(StoreUrl::is_bucket) {
            secrets = self.variables.add_aws(secrets);
        }
        let providers = self.variables.providers();
        for &provider in Provider::ALL {
            if let Some(password) = providers.base_url_password(provider) {
                secrets = secrets.with(provider.base_url_variable(), password);
            }
            let variable = provider.headers_variable();
            secrets = self.variables.add(secrets, [variable]);
            for (number, value) in (1..).zip(providers.header_secrets(provider)) {
                secrets = secrets.with(format!("{variable}-{number}"), value);
            }
        }
        secrets = abide_telemetry::hide_headers(secrets, &|name| self.variables.get(name));
        if self.settings.redact_key_shapes == Some(false) {
            secrets.without_shapes()
        } else {
            secrets
        }
    }

    /// Returns [`secrets`](Self::secrets), with those of the project's tools, plugins and servers.
    pub(crate) fn secrets_of(&self, project: &Project) -> Secrets {
        let plugins = project.settings.triggers.plugins.values().flat_map(|plugin| &plugin.secrets);
        let names = project.tools.iter().flat_map(|tool| &tool.secrets).chain(plugins);
        let mut secrets = self.variables.add(self.secrets(), names.map(String::as_str));
        let declared = &self.settings.secret_names;
        for (name, value) in &project.guards.variables {
            secrets = mcp_secrets::add_setting(secrets, name, value, declared);
        }
        project.mcp_servers.iter().fold(secrets, |all, it| mcp_secrets::add(all, it, declared))
    }
}

/// Refuses settings files that a checkpoint restored, unless the user consents now or did earlier.
///
/// Anyone who can write to the store could have put such a file into a checkpoint.
pub(crate) fn require_consent(settings: &[PathBuf], consents: bool) -> Result<()> {
    let restored = abide_git::restored_unconfirmed(settings);
    match restored.first() {
        Some(_) if consents => Ok(abide_git::confirm(&restored)?),
        Some(path) => Err(Error::Settings(format!(
            "a checkpoint restored {}: review the change, then undo it or pass --trust-restored",
            path.display()
        ))),
        None => Ok(()),
    }
}
