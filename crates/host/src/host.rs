//! [`Host`], which contains the current snapshot of a project. Each reload replaces the snapshot.

use std::{
    collections::BTreeSet,
    path::Path,
    sync::{Arc, Mutex, PoisonError},
};

use abide_runner::{
    AgentOptions, Session,
    hooks::{Hooks, Reach},
};
use abide_store_api::LocalAgentStore;
use abide_telemetry::FlushOnDrop;
use abide_triggers::{Round, channels};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::{
    HostConfig, Intent, LoadedProject, ResolvedProject, Result, deployment::Deployment,
    finish_hooks,
};

/// A condition that the project must meet for some feature of the host, such as a worker, to work.
/// Once the feature is in use, a reload that breaks the condition is refused.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Requirement {
    ChannelSecrets,
    Checkouts,
    Confinement,
    Models,
}

impl Requirement {
    fn check(self, project: &LoadedProject) -> Result<()> {
        match self {
            Self::ChannelSecrets => Ok(project.channels.require_secrets()?),
            Self::Checkouts => project.needs_checkouts().map(drop),
            Self::Confinement if !project.resolved.has_event_sources() => Ok(()),
            Self::Confinement => project.resolved.check_confinement(),
            Self::Models => Ok(project.options.check_models()?),
        }
    }
}

/// A project that is ready to run agents. Clones share the project, its store and its hooks.
///
/// ```no_run
/// use abide_host::{Host, HostConfig, WorkerOptions};
/// use abide_runner::{Agent, Prompt};
///
/// # async fn run() -> abide_host::Result<()> {
/// let host = Host::open(HostConfig::new("my-agent")).await?;
/// let queued = Agent::new(host.options()).submit(Prompt::new("Update the changelog.")).await?;
/// host.worker(WorkerOptions::default())?.drain().await?;
/// println!("{}", queued.outcome().await?.text);
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Host {
    current: watch::Sender<Arc<LoadedProject>>,
    hooks: Hooks,
    requirements: Arc<Mutex<BTreeSet<Requirement>>>,
    /// Locked while a new snapshot is loaded, so that an older one can never replace a newer one.
    pub(crate) reloading: Arc<tokio::sync::Mutex<()>>,
    pub(crate) deployment: Option<Arc<Deployment>>,
    /// Sends the last spans when the last clone is dropped.
    _traces: Arc<FlushOnDrop>,
}

impl Host {
    /// Loads the project or deployment that `config` names, and opens its store.
    ///
    /// The store is created if it does not exist, but only after the project has loaded.
    ///
    /// # Errors
    ///
    /// Fails as [`ResolvedProject::load`] does, if the store cannot be opened, if an unnamed
    /// project cannot be [identified](crate::Context::identify), or if the deployment's current
    /// release cannot be fetched.
    pub async fn open(config: HostConfig) -> Result<Self> {
        if let Some(slug) = config.deployment.clone() {
            return Deployment::open(slug, config).await;
        }
        let project = ResolvedProject::load(config)?;
        let store = project.context.open(Intent::Serve).await?;
        Self::with_store(project, store)
    }

    /// Runs `project` on a store that the caller has opened, such as a backend of its own.
    ///
    /// If the project's settings name a shared store, [identify](crate::Context::identify) the
    /// project first.
    ///
    /// # Errors
    ///
    /// Fails if the workspace is not a folder, or if a tool, automation or channel is invalid.
    pub fn with_store(project: ResolvedProject, store: Arc<dyn LocalAgentStore>) -> Result<Self> {
        let mut options = project.options(store)?;
        let hooks = Hooks::attach(&mut options);
        Ok(Self::new(LoadedProject::new(project, options)?, hooks))
    }

    pub(crate) fn new(project: LoadedProject, hooks: Hooks) -> Self {
        hooks.set(project.resolved.hooks());
        let current = watch::Sender::new(Arc::new(project));
        let (requirements, reloading) = Default::default();
        Self { current, hooks, requirements, reloading, deployment: None, _traces: Arc::default() }
    }

    /// Returns the current snapshot of the project.
    pub fn current(&self) -> Arc<LoadedProject> {
        self.current.borrow().clone()
    }

    /// Returns a receiver that sees the current snapshot, and each one that replaces it.
    pub fn subscribe(&self) -> watch::Receiver<Arc<LoadedProject>> {
        self.current.subscribe()
    }

    /// Returns the current options for the project's agents.
    pub fn options(&self) -> AgentOptions {
        self.current().options.clone()
    }

    /// Returns a session for running the project's code in `workspace`, outside any stored tree.
    pub fn session(&self, workspace: &Path) -> Session {
        self.current().resolved.session(workspace)
    }

    /// Starts to deliver events to the project's hooks in the background.
    ///
    /// Until you call this method, events stay in the store, where another process can deliver
    /// them. A [`Worker`](crate::Worker) starts and finishes the hooks itself.
    pub fn start_hooks(&self, reach: Reach) {
        self.hooks.start(reach);
    }

    /// Delivers the remaining events before the process exits. See [`finish_hooks`].
    pub async fn finish_hooks(&self, stop: &CancellationToken) {
        finish_hooks(&self.hooks, stop).await;
    }

    /// Returns the routes that receive the deliveries of the project's channels.
    ///
    /// # Errors
    ///
    /// Fails if a channel's secret is not set. A later reload with that problem is refused too.
    pub fn webhooks(&self) -> Result<axum::Router> {
        self.require(&[Requirement::ChannelSecrets])?;
        let host = self.clone();
        Ok(channels::router(move || {
            let project = host.current();
            (project.channels.clone(), project.options.clone())
        }))
    }

    /// Polls plugins, fires schedules and retries deferred deliveries until the future is dropped.
    /// The result of each poll or tick, called a [`Round`], is passed to `report`.
    pub async fn run_triggers(&self, report: impl Fn(Round) + Sync) {
        let mut readings = self.subscribe();
        loop {
            let project = readings.borrow_and_update().clone();
            let running = async {
                let LoadedProject { channels, automations, options, .. } = &*project;
                let deliveries = channels.retry_deferred(options);
                tokio::join!(deliveries, channels.introduce(), automations.watch(&report));
                // A project with no triggers may gain some at the next reload.
                std::future::pending().await
            };
            tokio::select! {
                () = running => {}
                // `self` holds the sender, so this cannot fail.
                _ = readings.changed() => {}
            }
        }
    }

    /// Checks that the current snapshot meets `required`, and makes every later reload check it
    /// too.
    pub(crate) fn require(&self, required: &[Requirement]) -> Result<()> {
        required.iter().try_for_each(|requirement| requirement.check(&self.current()))?;
        self.requirements.lock().unwrap_or_else(PoisonError::into_inner).extend(required);
        Ok(())
    }

    /// Connects a newly loaded project to this host's store, and checks it against the host's
    /// requirements.
    pub(crate) fn connect(&self, project: ResolvedProject) -> Result<LoadedProject> {
        let options = project.options(self.current().options.store.clone())?;
        let project = LoadedProject::new(project, options)?;
        let requirements = self.requirements.lock().unwrap_or_else(PoisonError::into_inner);
        requirements.iter().try_for_each(|requirement| requirement.check(&project))?;
        Ok(project)
    }

    /// Uses `project` from now on. Runs that have started keep the snapshot that they have.
    pub(crate) fn replace(&self, project: LoadedProject) {
        self.hooks.set(project.resolved.hooks());
        self.current.send_replace(Arc::new(project));
    }
}
