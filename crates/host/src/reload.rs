//! Reloads a host's project when its files change.

use std::{
    path::Path,
    time::{Duration, SystemTime},
};

use abide_process::unblock;
use abide_project::{Problems, Project};
use tokio::time::sleep;

use crate::{Error, Host, ResolvedProject, Result, guards, scripts, variables::Variables};

/// How often the project is read. Unlike file system notifications, polling works through links, on
/// shared folders and however an editor saves.
const POLL: Duration = Duration::from_millis(250);

/// The contents of a project's files, and the time at which each of its scripts was last written.
type Snapshot = Result<(Project, Vec<Option<SystemTime>>), Problems>;

impl Host {
    /// Reads the project again, or for a deployment, moves to its current release.
    ///
    /// Runs that have started keep the project that they have.
    ///
    /// # Errors
    ///
    /// Fails as [`open`](Self::open) does, or if the project's name or store has changed. The
    /// previous snapshot then stays in use.
    pub async fn reload(&self) -> Result<()> {
        let _reloading = self.reloading.lock().await;
        if let Some(deployment) = &self.deployment {
            return deployment.reload(self).await;
        }
        let last = self.current();
        let config = last.resolved.config.clone();
        let mut project = unblock(move || ResolvedProject::load(config)).await?;
        project.context.identity = last.context().identity.clone();
        let (old, new) = (last.context(), &project.context);
        if new.project_name() != old.project_name() || new.stores != old.stores {
            return Err(Error::settings(
                "the project's name or store has changed, which needs a restart",
            ));
        }
        self.replace(self.connect(project)?);
        Ok(())
    }

    /// Reloads whenever the project's files change, until the future is dropped.
    ///
    /// The result of each [`reload`](Self::reload) is passed to `report`.
    pub async fn watch_files(&self, report: impl Fn(Result<()>)) {
        let (dir, workspace, mut seen) = {
            let current = self.current();
            let ResolvedProject { config, project, .. } = &current.resolved;
            (project.dir.clone(), config.workspace.clone(), Ok(with_script_times(project.clone())))
        };
        loop {
            sleep(POLL).await;
            let now = snapshot(&dir, workspace.as_deref()).await;
            if now == seen {
                continue;
            }
            // A file that is being saved is empty or missing for a moment, so reload only if a
            // second read finds the same contents.
            sleep(POLL / 5).await;
            if snapshot(&dir, workspace.as_deref()).await == now {
                seen = now;
                report(self.reload().await);
            }
        }
    }
}

async fn snapshot(dir: &Path, workspace: Option<&Path>) -> Snapshot {
    let (dir, workspace) = (dir.to_owned(), workspace.map(Path::to_owned));
    unblock(move || {
        let mut project = Project::load(&dir, &Variables::lookup())?;
        let errors =
            guards::add_surrounding(&mut project, workspace.as_deref(), &Variables::lookup());
        project.warnings.extend(errors);
        Ok(with_script_times(project))
    })
    .await
}

fn with_script_times(project: Project) -> (Project, Vec<Option<SystemTime>>) {
    let written = |(script, _)| project.dir.join::<&str>(script).metadata().ok()?.modified().ok();
    let times = scripts::named(&project).into_iter().map(written).collect();
    (project, times)
}
