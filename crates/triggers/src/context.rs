//! The settings that triggers share, and how they run a project's plugins and setup scripts.

use std::{
    env,
    ffi::OsStr,
    path::{Path, PathBuf},
};

use abide_process::{Launcher, ProcessSpec, git::Git};
use abide_project::{Project, triggers::Triggers};
use abide_runner::Session;

/// A project's current trigger settings, with the session that its programs run in.
pub(crate) struct TriggerContext {
    /// The project's folder.
    pub(crate) dir: PathBuf,
    pub(crate) settings: Triggers,
    pub(crate) session: Session,
}

impl TriggerContext {
    pub(crate) fn new(project: &Project, session: &Session) -> Self {
        let settings = project.settings.triggers.clone();
        Self { dir: project.dir.clone(), settings, session: session.clone() }
    }

    /// Returns a launcher whose processes run in `folder`, and can write there in a sandbox.
    pub(crate) fn launcher(&self, folder: &Path) -> Launcher {
        Launcher::for_session(&self.session.in_workspace(folder))
    }

    /// Describes a run of `program` with the project's variables and the secrets named in `wanted`.
    pub(crate) fn spec(&self, program: impl AsRef<OsStr>, wanted: &[String]) -> ProcessSpec {
        let secrets =
            wanted.iter().filter_map(|name| Some((name, self.session.secrets.value(name)?)));
        ProcessSpec::new(program).envs(&self.settings.environment).envs(secrets)
    }

    /// Prepares to run git in `folder`, outside any sandbox.
    pub(crate) fn git(&self, folder: &Path) -> Git {
        // With `GIT_SSH_COMMAND`, a project could run any program outside its sandbox.
        let variables = self.settings.environment.iter().filter(|_| self.session.sandbox.is_none());
        variables.fold(Git::new(folder), |git, (name, value)| git.env(name, value))
    }

    /// Resolves a path from `abide.toml` against the project's folder, and expands a leading `~`.
    pub(crate) fn path(&self, written: &Path) -> PathBuf {
        match (written.strip_prefix("~"), env::home_dir()) {
            (Ok(rest), Some(home)) => home.join(rest),
            _ => self.dir.join(written),
        }
    }
}
