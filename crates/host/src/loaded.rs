//! A snapshot of a project, connected to its store.

use std::{collections::HashMap, path::Path, sync::Arc};

use abide_git::Checkout;
use abide_runner::{AgentOptions, checkpoint::Checkpoints};
use abide_triggers::{Automations, Placement, Repositories, Sources, channels::Channels};

use crate::{Context, Error, ResolvedProject, Result, Warning};

/// An immutable snapshot of a [`Host`](crate::Host)'s project. A reload replaces it with another.
pub struct LoadedProject {
    pub(crate) resolved: ResolvedProject,
    pub(crate) options: AgentOptions,
    pub(crate) automations: Automations,
    pub(crate) channels: Channels,
    pub(crate) repositories: Repositories,
    pub(crate) sources: Arc<Sources>,
    /// The checkpoints for each of `[repositories]`, each of which has its own `setup`.
    checkpoints: HashMap<String, Option<Arc<dyn Checkpoints>>>,
    /// Prevents the files of a deployed release from being removed.
    pub(crate) release_folder: Option<Box<dyn AsRef<Path> + Send + Sync>>,
}

impl LoadedProject {
    pub(crate) fn new(resolved: ResolvedProject, options: AgentOptions) -> Result<Self> {
        let project = &resolved.project;
        let automations = Automations::new(project, &options)?;
        let channels = Channels::new(&project.settings, &options.secrets)?;
        let mut sources = Sources::default();
        automations.add_to(&mut sources);
        channels.add_to(&mut sources);

        let repositories = project.settings.triggers.repositories.iter();
        let checkpoints = repositories
            .map(|(alias, it)| (alias.clone(), resolved.checkpoints(it.setup.as_ref())));
        Ok(Self {
            automations,
            channels,
            repositories: Repositories::new(project, &resolved.session(&project.dir)),
            sources: Arc::new(sources),
            checkpoints: checkpoints.collect(),
            release_folder: None,
            options,
            resolved,
        })
    }

    /// Returns the project's settings and the address of its store.
    pub fn context(&self) -> &Context {
        &self.resolved.context
    }

    /// Returns the options of the project's agents.
    pub fn options(&self) -> &AgentOptions {
        &self.options
    }

    /// Returns the project's plugins and schedules.
    pub fn automations(&self) -> &Automations {
        &self.automations
    }

    /// Returns the warnings about the project and its configuration.
    pub fn warnings(&self) -> Vec<Warning> {
        let mut warnings = self.resolved.warnings();
        warnings.extend(self.options.checkpoints.is_none().then_some(Warning::CheckpointsOff));
        warnings
    }

    /// Returns whether a worker gives each tree its own checkout.
    ///
    /// Fails if the trees need checkouts but have no checkpoints to restore their files from.
    pub(crate) fn needs_checkouts(&self) -> Result<bool> {
        let is_in_git = Checkout::around(&self.options.workspace).is_some()
            || !self.context().settings.triggers.repositories.is_empty();
        if is_in_git && self.options.checkpoints.is_none() {
            return Err(Error::settings(
                "a worker in a git checkout needs checkpoints to restore files: turn them on",
            ));
        }
        Ok(is_in_git)
    }

    /// Returns the options for a run that an automation or a channel started. The worker must still
    /// set the workspace in those options.
    pub(crate) fn options_for(&self, placement: &Placement) -> AgentOptions {
        let (mut options, settings) = (self.options.clone(), &self.context().settings.triggers);
        options.errands = Some(self.sources.clone());
        options.limits.timeout = settings.task_timeout.or(options.limits.timeout);
        if let Some(profile) = settings.profile(placement.profile.as_deref()) {
            let (own, chosen) = (profile.model_options.clone(), &mut options.model_options);
            chosen.effort = own.effort.or(chosen.effort.take());
            chosen.max_output_tokens = own.max_output_tokens.or(chosen.max_output_tokens);
            options.model = profile.model.clone().unwrap_or(options.model);
            options.limits = profile.limits.over(options.limits);
        }
        // The operator's limits override the profile's.
        options.limits = self.resolved.config.limits.over(options.limits);
        if let Some(own) = placement.repository.as_ref().and_then(|it| self.checkpoints.get(it)) {
            options.checkpoints.clone_from(own);
        }
        options
    }
}
