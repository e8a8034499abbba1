//! Where a server or a worker gets its project: from a folder, or from a deployment.

use std::{
    path::Path,
    sync::Arc,
    time::{Duration, Instant},
};

use abide::{
    Release,
    deploy::{Checkouts, Deployments, Pin, Repository},
    project::Settings,
    server::Token,
};
use tokio::{
    sync::{Mutex, watch},
    time::sleep,
};

use crate::{
    args::{Hosted, Place, Running},
    context::{Context, cache_folder},
    equipment::Equipment,
    exit::{Failure, Result},
    loaded::{Loaded, Source},
    output::note,
    stores::{Stores, TOKEN_VARIABLE},
};

/// How often the store is asked which release is current.
const POLL: Duration = Duration::from_secs(1);
/// How soon a release that could not be loaded is tried again.
const RETRY: Duration = Duration::from_secs(10);
const REPOSITORIES_VARIABLE: &str = "ABIDE_ALLOW_REPOS";

/// All that whoever starts the process decides, and no deployed commit can change.
pub(crate) struct Operator {
    place: Place,
    running: Running,
    hosted: Hosted,
    repositories: Vec<Repository>,
    /// The token of the server, if the process is one.
    pub(crate) token: Option<Token>,
    /// Whether the process is to run trees, if its project names a model.
    pub(crate) works: bool,
}

impl Operator {
    pub(crate) fn new(place: &Place, running: &Running, hosted: &Hosted) -> Result<Self> {
        let listed = hosted.allow_repo.iter().filter(|url| !url.trim().is_empty());
        let repositories = listed.map(|url| url.parse()).collect::<std::result::Result<_, _>>()?;
        let (place, running, hosted) = (place.clone(), running.clone(), hosted.clone());
        Ok(Self { place, running, hosted, repositories, token: None, works: true })
    }

    /// `None` if no repository is listed.
    pub(crate) fn checkouts(&self) -> Result<Option<Checkouts>> {
        (!self.repositories.is_empty()).then(|| checkouts(self.repositories.clone())).transpose()
    }

    /// Opens the store, and loads the project.
    pub(crate) async fn open(mut self) -> Result<Source> {
        let context = Context::load(&self.place)?;
        if self.token.is_none() {
            context.stores.require_lasting()?;
        }
        let Some(slug) = self.hosted.deployment.clone() else {
            let (context, equipment) = self.equip(context)?;
            let store = context.stores.open().await?;
            let loaded = Loaded::new(context, equipment, &self.running, store)?;
            self.check_channels(&loaded)?;
            return Ok(Source::new(loaded));
        };
        let checkouts = self.checkouts()?.ok_or_else(|| {
            Failure::usage(
                "list the repositories that a deployment may come from with --allow-repo",
            )
        })?;
        let (stores, store) = (context.stores.clone(), context.stores.open_existing().await?);
        let deployments = Deployments::new(store.clone());
        let pin = deployments.pin(&slug, None).await?;
        let folder = checkouts.open(&pin).await?;
        let (context, equipment, running) = self.read(&pin, folder.as_ref(), &stores)?;
        let mut loaded = Loaded::new(context, equipment, &running, store)?;
        self.check_channels(&loaded)?;
        self.works &= !loaded.options.model.is_empty();
        loaded.options.release = Some(pin.release);
        loaded.folder = Some(Box::new(folder));

        let deployed = Deployed {
            operator: self,
            deployments: deployments.of(pin.project),
            slug,
            checkouts,
            stores,
            setback: watch::Sender::new(None),
            moving: Mutex::new(()),
        };
        Ok(Source::new(loaded).following(deployed))
    }

    /// Reads the project of a release.
    fn read(
        &self,
        pin: &Pin,
        folder: &Path,
        stores: &Stores,
    ) -> Result<(Context, Equipment, Running)> {
        let dir = folder.to_owned();
        let mut settings = Settings::load(&dir)?;
        (settings.name, settings.store, settings.blobs) = (Some(pin.project.clone()), None, None);
        let mut running = self.running.clone();
        if running.workspace == Path::new(".") {
            running.workspace.clone_from(&dir);
        }
        let mut context = Context::new(&Place { dir, ..self.place.clone() }, settings)?;
        context.stores = stores.clone();
        let (context, equipment) = self.equip(context)?;
        Ok((context, equipment, running))
    }

    fn equip(&self, mut context: Context) -> Result<(Context, Equipment)> {
        self.hosted.capacity.apply(&mut context.settings);
        let mut equipment = Equipment::load(&context)?;
        let mut secrets = equipment.secrets.clone();
        if let Some(token) = &self.token {
            secrets = secrets.with(TOKEN_VARIABLE, token.expose());
        }
        let credentials = self.repositories.iter().filter_map(Repository::credential);
        for (index, credential) in credentials.enumerate() {
            // Under the variable's own name, the first hides the whole list from tools.
            let suffix = if index == 0 { String::new() } else { format!("_{index}") };
            secrets = secrets.with(format!("{REPOSITORIES_VARIABLE}{suffix}"), credential);
        }
        equipment.secrets = secrets;
        Ok((context, equipment))
    }

    fn check_channels(&self, loaded: &Loaded) -> Result<()> {
        if self.token.is_some() {
            loaded.triggers.channels.require_secrets()?;
        }
        Ok(())
    }
}

/// This machine's checkouts of `repositories`.
pub(crate) fn checkouts(repositories: Vec<Repository>) -> Result<Checkouts> {
    let folder = cache_folder("deployments");
    let nowhere = || Failure::usage("there is no home folder: set XDG_CACHE_HOME");
    Ok(Checkouts::new(folder.ok_or_else(nowhere)?, repositories))
}

/// The deployment that a [`Source`] follows.
pub(crate) struct Deployed {
    operator: Operator,
    slug: String,
    deployments: Deployments,
    checkouts: Checkouts,
    stores: Stores,
    setback: watch::Sender<Option<Setback>>,
    /// Held while a new release is being loaded.
    moving: Mutex<()>,
}

/// The latest release that could not be loaded.
struct Setback {
    release: Release,
    reason: String,
    at: Instant,
}

impl Deployed {
    /// Moves `source` to each release as it becomes current. It never returns.
    pub(crate) async fn follow(&self, source: &Source) {
        loop {
            sleep(POLL).await;
            if let Err(failure) = self.advance(source, RETRY).await {
                // Whatever needs the store says loudly enough that it is away.
                tracing::debug!("cannot read deployment {}: {}", self.slug, failure.message());
            }
        }
    }

    /// Moves `source` to the current release, so that a run that starts after a deploy has it.
    pub(crate) async fn catch_up(&self, source: &Source) -> Result<()> {
        self.advance(source, Duration::MAX).await
    }

    /// The project of a run that was started on `release`.
    pub(crate) async fn project(&self, source: &Source, release: &Release) -> Result<Arc<Loaded>> {
        if release.deployment != self.slug {
            return Err(Failure::usage(format!("this worker has --deployment {}", self.slug)));
        }
        let current = source.current();
        if current.options.release.as_ref() == Some(release) {
            return Ok(current);
        }
        // Whoever can write a run could name any commit, so the deployment has to vouch for it.
        let pin = self.deployments.pin(&self.slug, Some(release.number)).await?;
        if pin.release != *release {
            return Err(Failure::usage(format!(
                "that release is of commit {}",
                pin.release.commit
            )));
        }
        Ok(Arc::new(self.load(&pin, &current).await?))
    }

    /// Moves to the current release, unless that has failed within `rest`, or fails now.
    async fn advance(&self, source: &Source, rest: Duration) -> Result<()> {
        let pin = self.deployments.pin(&self.slug, None).await?;
        let is_settled = || {
            let is_resting = |it: &Setback| it.release == pin.release && it.at.elapsed() < rest;
            let current = source.current();
            current.options.release.as_ref().is_some_and(|it| it.number >= pin.release.number)
                || self.setback.borrow().as_ref().is_some_and(is_resting)
        };
        if is_settled() {
            return Ok(());
        }
        let _moving = self.moving.lock().await;
        if is_settled() {
            return Ok(());
        }
        let last = source.current();
        match self.load(&pin, &last).await {
            Ok(loaded) => {
                source.replace(loaded);
                note(format_args!("moved to {}", pin.release));
            }
            Err(failure) => self.stay(pin.release, &last, &failure),
        }
        Ok(())
    }

    /// Says why `release` is not used, once for each reason.
    fn stay(&self, release: Release, last: &Loaded, failure: &Failure) {
        let reason = last.equipment.secrets.redact(&failure.message()).into_owned();
        let is_known = |it: &Setback| (&it.release, &it.reason) == (&release, &reason);
        if !self.setback.borrow().as_ref().is_some_and(is_known) {
            tracing::error!("cannot load {release}, so the last good one stays in use: {reason}");
        }
        self.setback.send_replace(Some(Setback { release, reason, at: Instant::now() }));
    }

    async fn load(&self, pin: &Pin, last: &Loaded) -> Result<Loaded> {
        let folder = self.checkouts.open(pin).await?;
        let (context, equipment, running) =
            self.operator.read(pin, folder.as_ref(), &self.stores)?;
        let mut loaded = last.successor(context, equipment, &running)?;
        self.operator.check_channels(&loaded)?;
        if self.operator.works {
            loaded.needs_checkouts()?;
            loaded.options.check_models()?;
        }
        loaded.options.release = Some(pin.release.clone());
        loaded.folder = Some(Box::new(folder));
        Ok(loaded)
    }
}
