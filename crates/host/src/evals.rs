//! Prepares a project's evals, and records new cases.

use std::{env, fs, path::PathBuf, sync::Arc};

use abide_evals::{RecordOptions, SuiteOptions};
use abide_project::evals::Evals;

use crate::{Context, Intent, ResolvedProject, Result, folders};

impl Context {
    /// Reads the project's eval cases.
    ///
    /// # Errors
    ///
    /// Fails if a case's file is invalid.
    pub fn evals(&self) -> Result<Evals> {
        Ok(Evals::load(&self.dir, &|name| self.variables.get(name))?)
    }
}

impl ResolvedProject {
    /// Opens the store, and returns the options for running the project's evals in it.
    ///
    /// # Errors
    ///
    /// Fails as [`options`](Self::options) does, or if the store cannot be opened.
    pub async fn suite_options(&self) -> Result<SuiteOptions> {
        let agent = self.options(self.context.open(Intent::Read).await?)?;
        let mut options = SuiteOptions::new(self.project.clone(), agent, scratch());
        options.outputs.extend(self.context.stores.paths());
        Ok(options)
    }

    /// Returns the options for recording a run that worked in the workspace as the case `id`.
    ///
    /// # Errors
    ///
    /// Fails as [`options`](Self::options) does.
    pub fn record_options(mut self, id: &str) -> Result<RecordOptions> {
        // A tool that has secrets probably calls a service, which the case must not depend on.
        // Remove such tools, so that the recorded case uses stand-ins for them.
        self.project.tools.retain(|tool| tool.secrets.is_empty());
        let mut options = RecordOptions::new(id, self.session(&self.workspace()?));
        options.custom_tools = Some(Arc::new(self.custom_tools()?));
        options.auto_review = self.context.settings.auto_review.unwrap_or(false);
        options.permissions = self.project.permissions;
        Ok(options)
    }
}

/// Returns the folder for the cases' workspaces. It is outside the project, so that an agent's
/// `git` does not find the project's repository.
fn scratch() -> PathBuf {
    let usable = folders::cache("evals").filter(|folder| fs::create_dir_all(folder).is_ok());
    usable.unwrap_or_else(|| env::temp_dir().join("abide-evals"))
}
