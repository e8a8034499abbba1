//! Prepares the folder that a tree works in while a worker owns it.

use std::path::PathBuf;

use abide_git::{Checkout, Worktree};
use abide_runner::{AgentOptions, ToolError, inspect, queue::Assignment};
use abide_triggers::{Placement, Revision, Turn};

use super::{Slot, WorktreePool};
use crate::LoadedProject;

type Result<T> = std::result::Result<T, ToolError>;

/// The folder that a worker uses while it owns one tree.
pub(super) struct TreeWorkspace<'a> {
    pool: &'a WorktreePool,
    folder: Option<PathBuf>,
    turn: Option<Turn>,
    slot: Slot,
}

/// A repository to make checkouts from.
struct Repository<'a> {
    /// The workspace in the repository's own checkout.
    workspace: PathBuf,
    /// The workspace's path from the top of a checkout, or `None` if it is not in git.
    subfolder: Option<PathBuf>,
    remote: &'a str,
    /// Whether this is one of `[repositories]` rather than the worker's own repository.
    is_clone: bool,
}

impl<'a> TreeWorkspace<'a> {
    pub(super) fn new(pool: &'a WorktreePool, slot: Slot) -> Self {
        Self { pool, folder: pool.next_folder(), turn: None, slot }
    }

    /// Checks out what the tree's next run needs, and returns the run's options.
    pub(super) async fn prepare(
        &mut self,
        project: &LoadedProject,
        assignment: &Assignment,
    ) -> Result<AgentOptions> {
        let (options, placement) = match assignment.origin() {
            // A concluded run still makes its errands, even if no checkout can be made.
            _ if assignment.is_concluded() => return Ok(project.options_for(&Placement::default())),
            Some(origin) => {
                let placement = project.sources.placement(origin)?;
                (project.options_for(&placement), placement)
            }
            None => (project.options.clone(), Placement::default()),
        };
        if self.pool.is_in_place {
            return Ok(options);
        }
        let (repository, repositories) =
            (self.repository(project, &placement).await?, &project.repositories);
        if placement.revision == Revision::InPlace {
            let (folder, agent) = (&repository.workspace, assignment.agent_id());
            let turn =
                repositories.take_turn(folder, agent, &*options.store, || self.slot.give_up());
            self.turn = Some(turn.await?);
            self.slot.regain().await;
            return Ok(options.workspace(folder));
        }
        let workspace = match repository.commit(project, assignment, &placement.revision).await? {
            Some(commit) => self.check_out(&repository, &commit).await?,
            None => repository.workspace,
        };
        Ok(options.workspace(workspace))
    }

    async fn repository(
        &self,
        project: &LoadedProject,
        placement: &Placement,
    ) -> Result<Repository<'a>> {
        let (workspace, remote) = (&project.options.workspace, &self.pool.remote);
        Ok(match &placement.repository {
            Some(alias) => Repository {
                workspace: project.repositories.open(alias).await?,
                subfolder: Some(PathBuf::new()),
                remote: "origin",
                is_clone: true,
            },
            None => Repository {
                workspace: workspace.clone(),
                subfolder: Checkout::around(workspace).map(|checkout| checkout.subfolder),
                remote,
                is_clone: false,
            },
        })
    }

    async fn check_out(&self, repository: &Repository<'_>, commit: &str) -> Result<PathBuf> {
        let (folder, subfolder) = (self.folder.as_ref().zip(repository.subfolder.as_ref()))
            .ok_or("the run needs a commit, but this worker is not in a git checkout")?;
        let worktree =
            Worktree::ensure(&repository.workspace, folder, commit, repository.remote).await?;
        let workspace = worktree.path().join(subfolder);
        if !workspace.is_dir() {
            return Err(format!("commit {commit} has no directory {}", subfolder.display()).into());
        }
        Ok(workspace)
    }

    pub(super) async fn remove(self) {
        if let Some(folder) = &self.folder
            && let Err(error) = Worktree::remove(folder).await
        {
            tracing::warn!("cannot remove a checkout: {error}");
        }
    }
}

impl Repository<'_> {
    /// Returns the commit that the tree's work builds on, or `None` if it needs no checkout.
    async fn commit(
        &self,
        project: &LoadedProject,
        assignment: &Assignment,
        revision: &Revision,
    ) -> Result<Option<String>> {
        let repositories = &project.repositories;
        let history = inspect::checkpoints(&project.options.store, assignment.agent_id()).await?;
        // A follow-up continues from the tree's own files, whatever commit its sender is at.
        let base = abide_git::base_commit(&history)?;
        if let Revision::Commit { id, reference } = revision {
            let commit = base.filter(|_| assignment.has_started()).unwrap_or_else(|| id.clone());
            let reference = reference.as_deref();
            // An agent compares the commit with its target branch, and a server's copy gets stale.
            if !assignment.has_started()
                && let Err(error) = repositories.refresh(&self.workspace, self.remote).await
            {
                tracing::warn!("the branches of {} may be out of date: {error}", self.remote);
            }
            // If this fetch fails, making the checkout fetches all branches instead.
            if let Err(error) =
                repositories.fetch(&self.workspace, self.remote, &commit, reference).await
            {
                tracing::warn!("cannot fetch commit {commit}: {error}");
            }
            return Ok(Some(commit));
        }
        Ok(match base {
            Some(base) => Some(base),
            None if self.is_clone => Some(repositories.latest(&self.workspace).await?),
            None if assignment.base_commit().is_some() => assignment.base_commit().map(Into::into),
            // The worker's own checkout contains its settings, so no tree may work directly in it.
            None if history.checkpoints.is_empty() && self.subfolder.is_some() => {
                abide_git::head_commit(&self.workspace).await?
            }
            None => None,
        })
    }
}
