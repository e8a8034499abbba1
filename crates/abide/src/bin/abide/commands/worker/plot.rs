//! The checkout for one stay of a tree.

use std::path::PathBuf;

use abide::{
    AgentOptions, ToolError, inspect,
    queue::Assignment,
    tools::checkpoint::{self, Worktree},
    triggers::{Placement, Revision, Turn},
};

use super::{Slot, Yard};
use crate::{checkout::Checkout, loaded::Loaded};

type Result<T> = std::result::Result<T, ToolError>;

/// What one stay has of a yard, until it is [cleared](Self::clear).
pub(super) struct Plot<'a> {
    yard: &'a Yard,
    folder: Option<PathBuf>,
    turn: Option<Turn>,
    slot: Slot,
}

/// A repository to make checkouts from.
struct Repository<'a> {
    /// Where tools would work in the repository's own folder.
    workspace: PathBuf,
    /// The same, from the top of a checkout. `None` if it is not in git after all.
    subfolder: Option<PathBuf>,
    remote: &'a str,
    /// Whether it is one of `[repositories]`, and not the worker's own.
    is_clone: bool,
}

impl<'a> Plot<'a> {
    pub(super) fn new(yard: &'a Yard, slot: Slot) -> Self {
        Self { yard, folder: yard.vacancy(), turn: None, slot }
    }

    /// Checks out what the tree's next run needs, and returns all that the run is given.
    pub(super) async fn prepare(
        &mut self,
        loaded: &Loaded,
        assignment: &Assignment,
    ) -> Result<AgentOptions> {
        let (options, placement) = match assignment.origin() {
            // Its errands are made even if its checkout can no longer be.
            _ if assignment.is_concluded() => return Ok(loaded.options_for(&Placement::default())),
            Some(origin) => {
                let placement = loaded.triggers.sources.placement(origin)?;
                (loaded.options_for(&placement), placement)
            }
            None => (loaded.options.clone(), Placement::default()),
        };
        if self.yard.is_in_place {
            return Ok(options);
        }
        let (repository, repositories) =
            (self.repository(loaded, &placement).await?, &loaded.triggers.repositories);
        if placement.revision == Revision::InPlace {
            let (folder, agent) = (&repository.workspace, assignment.agent_id());
            let turn =
                repositories.take_turn(folder, agent, &*options.store, || self.slot.give_up());
            self.turn = Some(turn.await?);
            self.slot.regain().await;
            return Ok(options.workspace(folder));
        }
        let workspace = match repository.commit(loaded, assignment, &placement.revision).await? {
            Some(commit) => self.check_out(&repository, &commit).await?,
            None => repository.workspace,
        };
        Ok(options.workspace(workspace))
    }

    async fn repository(&self, loaded: &Loaded, placement: &Placement) -> Result<Repository<'a>> {
        let (workspace, remote) = (&loaded.options.workspace, &self.yard.remote);
        Ok(match &placement.repository {
            Some(alias) => Repository {
                workspace: loaded.triggers.repositories.open(alias).await?,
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
            .ok_or("it needs a commit, and this worker is not in a git checkout")?;
        let worktree =
            Worktree::ensure(&repository.workspace, folder, commit, repository.remote).await?;
        let workspace = worktree.path().join(subfolder);
        if !workspace.is_dir() {
            return Err(format!("commit {commit} has no folder {}", subfolder.display()).into());
        }
        Ok(workspace)
    }

    pub(super) async fn clear(self) {
        if let Some(folder) = &self.folder
            && let Err(error) = Worktree::remove(folder).await
        {
            tracing::warn!("a checkout is left behind: {error}");
        }
    }
}

impl Repository<'_> {
    /// The commit that the tree's work builds on, or `None` if it is to work with no checkout.
    async fn commit(
        &self,
        loaded: &Loaded,
        assignment: &Assignment,
        revision: &Revision,
    ) -> Result<Option<String>> {
        let repositories = &loaded.triggers.repositories;
        let history = inspect::checkpoints(&loaded.options.store, assignment.agent_id()).await?;
        // A follow-up goes on from the tree's own files, wherever its sender has got to.
        let base = checkpoint::base_commit(&history)?;
        if let Revision::Commit { id, reference } = revision {
            let commit = base.filter(|_| assignment.has_started()).unwrap_or_else(|| id.clone());
            let reference = reference.as_deref();
            // A commit is judged against the branch that it is for, which goes stale in a server.
            if !assignment.has_started()
                && let Err(error) = repositories.refresh(&self.workspace, self.remote).await
            {
                tracing::warn!("the branches of {} may be out of date: {error}", self.remote);
            }
            // If the remote will not give it so, making the checkout tries the branches.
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
            // The worker's own checkout holds its settings, so no tree is let loose in it.
            None if history.checkpoints.is_empty() && self.subfolder.is_some() => {
                checkpoint::head_commit(&self.workspace).await?
            }
            None => None,
        })
    }
}
