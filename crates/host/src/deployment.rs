//! Loads a project from a deployment, and switches to each new release.
//!
//! A [`Host`] contains the project that a server or a worker is currently using. This module
//! replaces that project when the deployment's current release changes.

use std::{
    path::Path,
    sync::Arc,
    time::{Duration, Instant},
};

use abide_deploy::{Checkouts, Deployer, Deployments, Pin, Repository};
use abide_project::Settings;
use abide_runner::{Release, hooks::Hooks, queue::Assignment};
use tokio::{sync::watch, time::sleep};

use crate::{
    Context, Error, Host, HostConfig, LoadedProject, ResolvedProject, Result, Stores, Warning,
    folders, validate::DeployValidator,
};

/// How often the store is asked which release is current.
const POLL: Duration = Duration::from_secs(1);
/// How soon a release that could not be loaded is tried again.
const RETRY: Duration = Duration::from_secs(10);

/// Returns a deployer that fetches from `repositories`, and refuses a commit that is not valid.
///
/// # Errors
///
/// Fails if the user has no cache folder for the clones.
pub fn deployer(repositories: Vec<Repository>) -> Result<Deployer> {
    Ok(Deployer::new(checkouts(repositories)?, DeployValidator))
}

fn checkouts(repositories: Vec<Repository>) -> Result<Checkouts> {
    let nowhere = || Error::settings("cannot find a home directory: set XDG_CACHE_HOME");
    Ok(Checkouts::new(folders::cache("deployments").ok_or_else(nowhere)?, repositories))
}

impl Host {
    /// Moves to each release of the deployment as it becomes current, until the future is dropped.
    ///
    /// A release that cannot be loaded is logged, and the previous one stays in use. If the host
    /// has no deployment, this function returns at once.
    pub async fn follow_deployment(&self) {
        let Some(deployment) = &self.deployment else { return };
        loop {
            sleep(POLL).await;
            if let Err(error) = deployment.advance(self, RETRY).await {
                // Log only at debug level, because the worker and the server already report a store
                // that is unavailable.
                tracing::debug!("cannot read deployment {}: {error}", deployment.slug);
            }
        }
    }

    /// Returns the project that a worker uses for as long as it owns a claimed tree.
    pub(crate) async fn project_for(&self, assignment: &Assignment) -> Result<Arc<LoadedProject>> {
        let Some(release) = assignment.release() else {
            if let Some(deployment) = &self.deployment {
                // A run that starts just after a deploy should use the new release, so check for
                // one without waiting for the next poll. `Duration::MAX` skips a release that has
                // already failed to load. `follow_deployment` retries it, and until then runs use
                // the last good release.
                deployment.advance(self, Duration::MAX).await?;
            }
            return Ok(self.current());
        };
        let found = match &self.deployment {
            Some(deployment) => {
                deployment.project(self, release).await.map_err(|it| it.to_string())
            }
            None => Err(format!("this worker does not have --deployment {}", release.deployment)),
        };
        match found {
            Ok(project) => Ok(project),
            // A concluded run, such as a cancelled one, has only errands left. The current project
            // can run those, so the run ends even if its release cannot be loaded.
            Err(_) if assignment.is_concluded() => Ok(self.current()),
            Err(why) => {
                Err(Error::Settings(format!("the run was started on {release}, but {why}")))
            }
        }
    }
}

/// The deployment that a [`Host`] follows.
pub(crate) struct Deployment {
    slug: String,
    /// The operator's configuration, which no deployed commit can change.
    config: HostConfig,
    stores: Stores,
    deployments: Deployments,
    checkouts: Checkouts,
    last_failure: watch::Sender<Option<FailedLoad>>,
}

/// A release that could not be loaded.
struct FailedLoad {
    release: Release,
    reason: String,
    at: Instant,
}

impl Deployment {
    /// Opens a host on the current release of the deployment `slug`.
    pub(crate) async fn open(slug: String, config: HostConfig) -> Result<Host> {
        let stores = Context::load(&config.location)?.stores;
        if config.repositories.is_empty() {
            return Err(Error::settings(
                "list the repositories that a deployment may come from with --allow-repo",
            ));
        }
        let checkouts = checkouts(config.repositories.clone())?;
        let store = stores.open_existing().await?;
        // Look up where the current release's files are. A `Pin` is that location.
        let deployments = Deployments::new(store.clone());
        let pin = deployments.pin(&slug, None).await?;
        // Restrict later lookups to the project that the current release belongs to.
        let deployment = Self {
            slug,
            config,
            stores,
            deployments: deployments.of(pin.project.clone()),
            checkouts,
            last_failure: watch::Sender::new(None),
        };

        let folder = deployment.checkouts.open(&pin).await?;
        let resolved = deployment.resolve(&pin, folder.as_ref())?;
        let mut options = resolved.options(store)?;
        let hooks = Hooks::attach(&mut options);
        let project = released(LoadedProject::new(resolved, options)?, &pin, folder);
        let mut host = Host::new(project, hooks);
        host.deployment = Some(Arc::new(deployment));
        Ok(host)
    }

    /// Moves `host` to the current release, and fails if that release cannot be loaded.
    pub(crate) async fn reload(&self, host: &Host) -> Result<()> {
        host.replace(self.load(host, &self.deployments.pin(&self.slug, None).await?).await?);
        Ok(())
    }

    /// Moves `host` to the current release, unless loading it failed less than `retry` ago.
    ///
    /// A release that cannot be loaded is logged. Only a failure to read the store is an error.
    async fn advance(&self, host: &Host, retry: Duration) -> Result<()> {
        let pin = self.deployments.pin(&self.slug, None).await?;
        // There is nothing to do if the host is up to date, or if this release failed recently.
        let is_settled = || {
            let is_recent = |it: &FailedLoad| it.release == pin.release && it.at.elapsed() < retry;
            let current = host.current();
            current.options.release.as_ref().is_some_and(|it| it.number >= pin.release.number)
                || self.last_failure.borrow().as_ref().is_some_and(is_recent)
        };
        if is_settled() {
            return Ok(());
        }
        let _reloading = host.reloading.lock().await;
        if is_settled() {
            return Ok(());
        }
        match self.load(host, &pin).await {
            Ok(project) => {
                host.replace(project);
                tracing::info!("switched to {}", pin.release);
            }
            Err(error) => self.note_failure(host, pin.release, &error),
        }
        Ok(())
    }

    /// Returns the project of a run that was started on `release`.
    async fn project(&self, host: &Host, release: &Release) -> Result<Arc<LoadedProject>> {
        if release.deployment != self.slug {
            return Err(Error::Settings(format!("this worker has --deployment {}", self.slug)));
        }
        let current = host.current();
        if current.options.release.as_ref() == Some(release) {
            return Ok(current);
        }
        // `release` comes from the run's journal, and anyone who can write to the store could put
        // any git commit there. Load that commit only if it was really deployed under this release
        // number.
        let pin = self.deployments.pin(&self.slug, Some(release.number)).await?;
        if pin.release != *release {
            let commit = pin.release.commit;
            return Err(Error::Settings(format!("that release refers to commit {commit}")));
        }
        Ok(Arc::new(self.load(host, &pin).await?))
    }

    /// Logs why `release` is not used, once for each reason.
    fn note_failure(&self, host: &Host, release: Release, error: &Error) {
        let reason = host.current().options.secrets.redact(&error.to_string()).into_owned();
        let is_known = |it: &FailedLoad| (&it.release, &it.reason) == (&release, &reason);
        if !self.last_failure.borrow().as_ref().is_some_and(is_known) {
            tracing::error!(
                "cannot load {release}, so the last valid release stays in use: {reason}"
            );
        }
        self.last_failure.send_replace(Some(FailedLoad { release, reason, at: Instant::now() }));
    }

    async fn load(&self, host: &Host, pin: &Pin) -> Result<LoadedProject> {
        let folder = self.checkouts.open(pin).await?;
        let project = host.connect(self.resolve(pin, folder.as_ref())?)?;
        project.warnings().iter().for_each(Warning::log);
        Ok(released(project, pin, folder))
    }

    /// Reads the project of a release from `folder`.
    ///
    /// The `name`, `store` and `blobs` in the release's `abide.toml` are ignored. The name comes
    /// from the deployment, and the stores come from the operator's configuration.
    fn resolve(&self, pin: &Pin, folder: &Path) -> Result<ResolvedProject> {
        let mut settings = Settings::load(folder)?;
        (settings.name, settings.store, settings.blobs) = (Some(pin.project.clone()), None, None);
        let mut config = self.config.clone();
        config.location.dir = folder.to_owned();
        config.workspace.get_or_insert_with(|| folder.to_owned());
        let mut context = Context::new(&config.location, settings)?.with_overrides(&config);
        context.stores = self.stores.clone();
        ResolvedProject::in_context(context, config)
    }
}

/// Labels `project` with the release that it was loaded from.
///
/// The project also takes ownership of `folder`, so that the release's files stay on disk while the
/// project is in use.
fn released(
    mut project: LoadedProject,
    pin: &Pin,
    folder: impl AsRef<Path> + Send + Sync + 'static,
) -> LoadedProject {
    project.options.release = Some(pin.release.clone());
    project.release_folder = Some(Box::new(folder));
    project
}
