//! Confines the runs that events start, whether or not the project or the operator asks for it.
//!
//! The prompt of such a run, and often its checkout, come from people whom the operator does not
//! control.

mod untracked;

use std::sync::Arc;

use abide_runner::{AgentOptions, Secrets};

use self::untracked::Untracked;
use crate::{Error, ResolvedProject, Result};

impl ResolvedProject {
    /// Returns `options` with the sandbox for a run that an event started, unless the operator has
    /// lifted it. This does not [check](Self::check_confinement) that the sandbox can be created.
    pub(crate) fn confine(&self, options: AgentOptions) -> Result<AgentOptions> {
        if self.config.no_sandbox {
            return Ok(options);
        }
        let mut options = self.with_clean_sandbox(options)?;
        let Untracked { paths, credentials } = Untracked::of(&self.project);
        if let Some(sandbox) = &mut options.sandbox {
            Arc::make_mut(sandbox).withheld = paths;
        }
        // Secret files are out of reach even if the project's folder is the run's workspace.
        options.secrets = credentials.into_iter().fold(options.secrets, Secrets::with_file);
        Ok(options)
    }

    fn with_clean_sandbox(&self, mut options: AgentOptions) -> Result<AgentOptions> {
        let mut config = self.config.sandbox.clone();
        config.enabled = true;
        let workspace = self.config.workspace.as_deref();
        options.sandbox =
            super::resolve(&self.context, &self.project, &config, workspace)?.map(|mut it| {
                it.has_clean_environment = true;
                // The project's folder is readable, and these files would reveal the variables.
                it.hidden.extend(Secrets::env_files_under(&self.project.dir));
                Arc::new(it)
            });
        Ok(options)
    }

    /// Checks that this machine can confine a run that an event started, or need not.
    pub(crate) fn check_confinement(&self) -> Result<()> {
        if self.config.no_sandbox {
            return Ok(());
        }
        abide_process::sandbox::check().map_err(|why| {
            Error::Settings(format!(
                "runs that channels and automations start are sandboxed, but {why}; to run them \
                 with full access to this machine and its variables, pass --no-sandbox"
            ))
        })
    }

    /// Returns whether the project has a channel or an automation.
    pub(crate) fn has_event_sources(&self) -> bool {
        let settings = &self.project.settings;
        !settings.channels.is_empty() || !settings.triggers.automations.is_empty()
    }
}
