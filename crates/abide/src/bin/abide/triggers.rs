//! What starts a project's agents from events, and what a worker needs to run those.

use std::{collections::HashMap, sync::Arc};

use abide::{
    AgentOptions,
    checkpoint::Checkpoints,
    project::LimitSettings,
    triggers::{Automations, Placement, Repositories, Sources, channels::Channels},
};

use crate::{
    args::Running,
    context::Context,
    equipment::{Equipment, checkpoints},
    exit::Result,
    loaded::Loaded,
};

pub(crate) struct Triggers {
    pub(crate) automations: Automations,
    pub(crate) channels: Channels,
    pub(crate) repositories: Repositories,
    pub(crate) sources: Arc<Sources>,
    /// By repository, since each has a `setup` of its own.
    checkpoints: HashMap<String, Option<Arc<dyn Checkpoints>>>,
    /// The limits that flags and variables set, which beat a profile's.
    limits: LimitSettings,
}

impl Triggers {
    pub(crate) fn new(
        context: &Context,
        equipment: &Equipment,
        flags: &Running,
        options: &AgentOptions,
    ) -> Result<Self> {
        let project = &equipment.project;
        let automations = Automations::new(project, options)?;
        let mut sources = Sources::default();
        automations.add_to(&mut sources);
        let channels = Channels::new(&project.settings, &options.secrets)?;
        channels.add_to(&mut sources);

        let repositories = project.settings.triggers.repositories.iter();
        let checkpoints = repositories
            .map(|(alias, it)| (alias.clone(), checkpoints(context, flags, it.setup.as_ref())));
        Ok(Self {
            automations,
            channels,
            repositories: Repositories::new(project, &options.session("".into())),
            sources: Arc::new(sources),
            checkpoints: checkpoints.collect(),
            limits: flags.limits(),
        })
    }
}

impl Loaded {
    /// What a worker gives a run that an event started, but for its workspace.
    pub(crate) fn options_for(&self, placement: &Placement) -> AgentOptions {
        let (mut options, settings) = (self.options.clone(), &self.context.settings.triggers);
        options.errands = Some(self.triggers.sources.clone());
        options.limits.timeout = settings.task_timeout.or(options.limits.timeout);
        if let Some(profile) = settings.profile(placement.profile.as_deref()) {
            let (own, chosen) = (profile.model_options.clone(), &mut options.model_options);
            chosen.effort = own.effort.or(chosen.effort.take());
            chosen.max_output_tokens = own.max_output_tokens.or(chosen.max_output_tokens);
            options.model = profile.model.clone().unwrap_or(options.model);
            options.limits = profile.limits.over(options.limits);
        }
        options.limits = self.triggers.limits.over(options.limits);
        if let Some(own) =
            placement.repository.as_ref().and_then(|it| self.triggers.checkpoints.get(it))
        {
            options.checkpoints.clone_from(own);
        }
        options
    }
}
