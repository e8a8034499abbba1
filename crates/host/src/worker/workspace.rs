//! Prepares the folder that a tree works in while a worker owns it.
//!
//! A tree normally gets a temporary git worktree. The worktree is made from a source repository,
//! which is either a clone listed in `[repositories]` or the repository that contains the worker's
//! configured workspace.

use std::path::PathBuf;

use abide_git::{Checkout, Worktree};
use abide_runner::{
    AgentOptions, Session, ToolError, checkpoint::History, inspect, queue::Assignment,
};
use abide_triggers::{Placement, Revision, Turn};

use super::{Slot, WorktreePool};
use crate::LoadedProject;

type Result<T> = std::result::Result<T, ToolError>;

/// The folder that a worker uses while it owns one tree.
pub(super) struct TreeWorkspace<'a> {
    pool: &'a WorktreePool,
    /// Where to create the tree's worktree, or `None` if this worker makes no checkouts.
    folder: Option<PathBuf>,
    /// The lock on the source repository's folder, if the tree works directly in it.
    turn: Option<Turn>,
    slot: Slot,
    /// Whether the commit that the run's origin names could not be checked out, although the remote
    /// was reachable. Waiting is then unlikely to help.
    pub(super) has_unusable_commit: bool,
}

/// The source repository from which a tree's worktree is made.
struct Repository<'a> {
    /// The workspace's path in the source repository, as opposed to in the tree's worktree.
    workspace: PathBuf,
    /// The workspace's path relative to the top of the repository, or `None` if the workspace is
    /// not in a git repository. The tree works at the same relative path in its worktree.
    subfolder: Option<PathBuf>,
    remote: &'a str,
    /// Whether this is a clone listed in `[repositories]`. If not, it is the repository that
    /// contains the worker's configured workspace.
    is_clone: bool,
}

impl<'a> TreeWorkspace<'a> {
    pub(super) fn new(pool: &'a WorktreePool, slot: Slot) -> Self {
        Self { pool, folder: pool.next_folder(), turn: None, slot, has_unusable_commit: false }
    }

    /// Prepares the workspace for the tree's next run, and returns options that point the run at
    /// it.
    pub(super) async fn prepare(
        &mut self,
        project: &LoadedProject,
        assignment: &Assignment,
    ) -> Result<AgentOptions> {
        let (options, placement) = match assignment.origin() {
            // A concluded run has only errands left, which need no workspace. Skip the checkout, so
            // that a failure to create one cannot stop the run from ending.
            _ if assignment.is_concluded() => {
                return Ok(project.resolved.confine(project.options_for(&Placement::default()))?);
            }
            Some(origin) => {
                let placement = project.sources.placement(origin)?;
                project.resolved.check_confinement()?;
                (project.resolved.confine(project.options_for(&placement))?, placement)
            }
            None => (project.options.clone(), Placement::default()),
        };
        if self.pool.is_in_place {
            return Ok(options);
        }
        let session = options.session(assignment.agent_id().as_tree());
        let (repository, repositories) =
            (self.repository(project, &placement, &session).await?, &project.repositories);
        if placement.revision == Revision::InPlace {
            // Only one agent may use the folder at a time. While this tree waits, release its slot
            // so that the worker can run another tree.
            let (folder, agent) = (&repository.workspace, assignment.agent_id());
            let turn =
                repositories.take_turn(folder, agent, &*options.store, || self.slot.give_up());
            self.turn = Some(turn.await?);
            self.slot.regain().await;
            return Ok(options.workspace(folder));
        }
        let Some(commit) = repository.commit(project, assignment, &placement.revision).await?
        else {
            return Ok(options.workspace(repository.workspace));
        };
        let workspace = self.check_out(&repository, &commit).await;
        if workspace.is_err() && matches!(placement.revision, Revision::Commit { .. }) {
            let refreshed = repositories.refresh(&repository.workspace, repository.remote).await;
            self.has_unusable_commit = refreshed.is_ok();
        }
        Ok(options.workspace(workspace?))
    }

    async fn repository(
        &self,
        project: &LoadedProject,
        placement: &Placement,
        session: &Session,
    ) -> Result<Repository<'a>> {
        let (workspace, remote) = (&project.options.workspace, &self.pool.remote);
        Ok(match &placement.repository {
            Some(alias) => Repository {
                workspace: project.repositories.open_for(alias, session).await?,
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
    /// Returns the git commit at which to create the tree's worktree, or `None` if the tree works
    /// directly in the source repository's folder.
    async fn commit(
        &self,
        project: &LoadedProject,
        assignment: &Assignment,
        revision: &Revision,
    ) -> Result<Option<String>> {
        let repositories = &project.repositories;
        let history = inspect::checkpoints(&project.options.store, assignment.agent_id()).await?;
        // The tree's checkpoints can be restored only on the commit that they are based on. That
        // commit therefore takes priority over the one that a follow-up prompt was submitted from.
        let base = abide_git::base_commit(&history)?;
        if let Revision::Commit { id, reference } = revision {
            // The run's origin names a commit, such as the head of a pull request. A new run uses
            // that commit, but a run that has already started stays on the base of its checkpoints.
            let commit = base.filter(|_| assignment.has_started()).unwrap_or_else(|| id.clone());
            let reference = reference.as_deref();
            // The agent is likely to compare a pull request with the branch that it will be merged
            // into. Update the remote-tracking branches first, or a long-running worker would offer
            // an old version of that branch.
            if !assignment.has_started()
                && let Err(error) = repositories.refresh(&self.workspace, self.remote).await
            {
                tracing::warn!("the branches of {} may be out of date: {error}", self.remote);
            }
            // A failure here is only a warning, because `Worktree::ensure` fetches all branches if
            // the commit is still missing.
            if let Err(error) =
                repositories.fetch(&self.workspace, self.remote, &commit, reference).await
            {
                tracing::warn!("cannot fetch commit {commit}: {error}");
            }
            return Ok(Some(commit));
        }
        Ok(match base {
            Some(base) if assignment.origin().is_some() && !assignment.has_started() => {
                Some(self.newer_commit(project, &history, &base).await.unwrap_or(base))
            }
            Some(base) => Some(base),
            None if self.is_clone => Some(repositories.latest(&self.workspace).await?),
            None if assignment.base_commit().is_some() => assignment.base_commit().map(Into::into),
            // The run names no commit, so use a worktree at the source repository's `HEAD`. If the
            // tree worked in the source repository itself, it could edit the worker's settings.
            None if history.checkpoints.is_empty() && self.subfolder.is_some() => {
                abide_git::head_commit(&self.workspace).await?
            }
            None => None,
        })
    }

    /// Returns the repository's latest commit if that is not `base`, and the tree has no work that
    /// it would lose by starting there. Otherwise a long conversation would stay on old code.
    async fn newer_commit(
        &self,
        project: &LoadedProject,
        history: &History,
        base: &str,
    ) -> Option<String> {
        let latest = match self.is_clone {
            true => project.repositories.latest(&self.workspace).await.ok()?,
            false => abide_git::head_commit(&self.workspace).await.ok()??,
        };
        if latest == base {
            return None;
        }
        let work = abide_git::diff(history, &self.workspace).await.ok()?;
        (work.patch.is_empty() && work.other_branches.is_empty()).then_some(latest)
    }
}
