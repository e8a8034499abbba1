//! Where a worker keeps its checkouts.
//!
//! Each stay of a tree gets a new one, restored from the tree's checkpoints. So nothing depends on
//! which worker had the tree before, and a frozen worker's tools cannot reach its successor's files.

use std::{
    env, fs, io,
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use abide::{
    AgentOptions, ToolError, inspect,
    queue::Assignment,
    store::{LocalAgentStore, backend::Presence},
    tools::checkpoint::{self, Worktree},
};
use tokio::task::spawn_blocking;

use crate::{
    args::{Checkouts, Running},
    checkout::Checkout,
    context::absolute,
    exit::{Failure, Result},
};

/// In the yard, the folder of the locks that show which workers are alive.
const LOCKS: &str = "locks";
/// How the name of a worker's own folder begins. It goes on with its lock's.
const WORKER: &str = "worker-";

pub(crate) struct Yard {
    /// The worker's own workspace.
    workspace: PathBuf,
    /// `None` outside git.
    git: Option<Git>,
    /// Whether every tree works in the workspace itself, whatever commit it was sent at.
    is_in_place: bool,
    plots: AtomicU64,
}

struct Git {
    remote: String,
    /// The workspace, from the top of its checkout.
    subfolder: PathBuf,
    /// The folder that all of a machine's workers share.
    yard: PathBuf,
    /// This worker's part of it.
    folder: PathBuf,
    _presence: Presence,
}

impl Yard {
    /// No checkouts: trees work on the files in `workspace` as they are.
    pub(crate) fn in_place(workspace: PathBuf) -> Self {
        Self { workspace, git: None, is_in_place: true, plots: AtomicU64::new(0) }
    }

    /// Takes a part of the folder of checkouts, and begins to clear away what dead workers left there.
    pub(crate) fn open(
        options: &AgentOptions,
        running: &Running,
        Checkouts { remote, worktrees: folder }: Checkouts,
    ) -> Result<Self> {
        if running.no_restore {
            return Err(Failure::usage("a worker restores each tree's files: drop --no-restore"));
        }
        let mut yard = Self { is_in_place: false, ..Self::in_place(options.workspace.clone()) };
        let Some(Checkout { subfolder, .. }) = Checkout::around(&yard.workspace) else {
            return Ok(yard);
        };
        if options.checkpoints.is_none() {
            return Err(Failure::usage(
                "a worker in git needs checkpoints, which carry a tree's files: turn them on",
            ));
        }
        let folder = folder.or_else(default_folder);
        let folder = absolute(
            &folder.ok_or_else(|| Failure::usage("there is no home folder: pass --worktrees"))?,
        )?;
        let presence = Presence::announce(&folder.join(LOCKS)).map_err(|error| {
            Failure::usage(format!("cannot use {}: {error}; pass --worktrees", folder.display()))
        })?;
        let own = folder.join(format!("{WORKER}{}", presence.id()));
        yard.git =
            Some(Git { remote, subfolder, folder: own, yard: folder.clone(), _presence: presence });
        spawn_blocking(move || sweep(&folder));
        Ok(yard)
    }

    /// Removes this worker's part, in which no stay may be left, and what dead workers left.
    pub(super) async fn tidy(&self) {
        let Some(git) = &self.git else { return };
        let (own, yard) = (git.folder.clone(), git.yard.clone());
        let tidying = spawn_blocking(move || {
            // What cannot be removed now is a dead worker's to the next one.
            fs::remove_dir_all(own).ok();
            sweep(&yard);
        });
        tidying.await.ok();
    }

    pub(super) fn plot(&self) -> Plot<'_> {
        Plot { yard: self, number: self.plots.fetch_add(1, Ordering::Relaxed) }
    }
}

fn default_folder() -> Option<PathBuf> {
    let cache = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    Some(cache.or_else(|| Some(env::home_dir()?.join(".cache")))?.join("abide").join("worktrees"))
}

fn sweep(yard: &Path) {
    if let Err(error) = try_sweep(yard) {
        tracing::warn!("cannot tidy {}: {error}", yard.display());
    }
}

fn try_sweep(yard: &Path) -> io::Result<()> {
    for entry in fs::read_dir(yard)? {
        let entry = entry?;
        let name = entry.file_name();
        if let Some(id) = name.to_str().and_then(|name| name.strip_prefix(WORKER)?.parse().ok())
            && !Presence::is_alive(&yard.join(LOCKS), id)?
        {
            // Another sweep may be at it too.
            fs::remove_dir_all(entry.path()).ok();
        }
    }
    Ok(())
}

/// The place for one stay's checkout.
pub(super) struct Plot<'a> {
    yard: &'a Yard,
    number: u64,
}

impl Plot<'_> {
    /// Checks out the commit that the tree's work builds on, and returns where its tools work.
    pub(super) async fn prepare(
        &self,
        store: &Arc<dyn LocalAgentStore>,
        assignment: &Assignment,
    ) -> std::result::Result<PathBuf, ToolError> {
        if self.yard.is_in_place {
            return Ok(self.yard.workspace.clone());
        }
        // A follow-up goes on from the tree's own files, wherever its sender has got to.
        let history = inspect::checkpoints(store, assignment.agent_id()).await?;
        let mut commit =
            checkpoint::base_commit(&history)?.or(assignment.base_commit().map(str::to_owned));
        if commit.is_none() && history.checkpoints.is_empty() && self.yard.git.is_some() {
            // The worker's own checkout holds its settings, so no tree is let loose in it.
            commit = checkpoint::head_commit(&self.yard.workspace).await?;
        }
        let Some(commit) = commit else { return Ok(self.yard.workspace.clone()) };
        let git = self
            .yard
            .git
            .as_ref()
            .ok_or("it needs a commit, and this worker is not in a git checkout")?;
        let folder = git.folder.join(self.number.to_string());
        let worktree =
            Worktree::ensure(&self.yard.workspace, &folder, &commit, &git.remote).await?;
        let workspace = worktree.path().join(&git.subfolder);
        if !workspace.is_dir() {
            return Err(format!("commit {commit} has no folder {}", git.subfolder.display()).into());
        }
        Ok(workspace)
    }

    pub(super) async fn clear(self) {
        let Some(git) = &self.yard.git else { return };
        if let Err(error) = Worktree::remove(&git.folder.join(self.number.to_string())).await {
            tracing::warn!("a checkout is left behind: {error}");
        }
    }
}
