//! The folder in which a worker makes its checkouts.
//!
//! A tree gets a new checkout each time a worker claims it, restored from the tree's checkpoints.
//! Nothing therefore depends on which worker had the tree before, and the tools of a frozen worker
//! cannot reach the files of the next owner.

use std::{
    fs, io,
    path::{Path, PathBuf},
    sync::atomic::{AtomicU64, Ordering},
};

use abide_git::Worktree;
use abide_store_api::backend::Presence;
use tokio::task::spawn_blocking;

use super::WorkerOptions;
use crate::{Error, LoadedProject, Result, folders};

/// The subfolder for the locks that show which workers are alive.
const LOCKS: &str = "locks";
/// The start of the name of a worker's own subfolder. The id of its lock follows.
const WORKER: &str = "worker-";

pub(super) struct WorktreePool {
    /// The remote that the worker's own repository fetches from.
    pub(super) remote: String,
    /// Whether every tree works directly in the workspace, whatever commit it was submitted at.
    pub(super) is_in_place: bool,
    /// `None` if there is nothing to check out.
    folders: Option<Folders>,
    checkouts_made: AtomicU64,
}

struct Folders {
    /// The folder that all of this machine's workers share.
    shared: PathBuf,
    /// This worker's subfolder.
    own: PathBuf,
    _presence: Presence,
}

impl WorktreePool {
    /// Reserves a subfolder, and starts to remove the checkouts that dead workers left.
    pub(super) fn open(project: &LoadedProject, options: &WorkerOptions) -> Result<Self> {
        let (remote, is_in_place) = (options.remote.clone(), options.in_place);
        let mut pool = Self { remote, is_in_place, folders: None, checkouts_made: 0.into() };
        if is_in_place {
            return Ok(pool);
        }
        if !project.resolved.config.restore {
            return Err(Error::settings(
                "a worker must restore each tree's files: remove --no-restore",
            ));
        }
        // A deployment's later release may need checkouts even if this one does not.
        if !project.needs_checkouts()? && project.options.release.is_none() {
            return Ok(pool);
        }
        let shared = options.worktrees.clone().or_else(|| folders::cache("worktrees"));
        let nowhere = || Error::settings("cannot find a home directory: pass --worktrees");
        let shared = folders::absolute(&shared.ok_or_else(nowhere)?)?;
        let presence = Presence::announce(&shared.join(LOCKS)).map_err(|error| {
            Error::Settings(format!("cannot use {}: {error}; pass --worktrees", shared.display()))
        })?;
        let own = shared.join(format!("{WORKER}{}", presence.id()));
        pool.folders = Some(Folders { own, shared: shared.clone(), _presence: presence });
        spawn_blocking(move || remove_abandoned(&shared));
        Ok(pool)
    }

    /// Removes this worker's subfolder and those of dead workers. No tree may still be running.
    pub(super) async fn clean_up(&self) {
        let Some(folders) = &self.folders else { return };
        let (own, shared) = (folders.own.clone(), folders.shared.clone());
        let removing = spawn_blocking(move || {
            // If this fails, the next worker removes the folder as abandoned.
            remove_workers_folder(&own);
            remove_abandoned(&shared);
        });
        removing.await.ok();
    }

    /// Returns a path for a checkout that no other checkout has used.
    pub(super) fn next_folder(&self) -> Option<PathBuf> {
        let number = self.checkouts_made.fetch_add(1, Ordering::Relaxed);
        Some(self.folders.as_ref()?.own.join(number.to_string()))
    }
}

/// Removes a worker's subfolder, except for any checkouts in it that have unsaved work.
fn remove_workers_folder(folder: &Path) {
    for checkout in fs::read_dir(folder).into_iter().flatten().flatten().map(|it| it.path()) {
        if !Worktree::has_unsaved_work(&checkout) {
            fs::remove_dir_all(checkout).ok();
        }
    }
    fs::remove_dir(folder).ok();
}

fn remove_abandoned(shared: &Path) {
    if let Err(error) = try_remove_abandoned(shared) {
        tracing::warn!("cannot clean up {}: {error}", shared.display());
    }
}

fn try_remove_abandoned(shared: &Path) -> io::Result<()> {
    for entry in fs::read_dir(shared)? {
        let entry = entry?;
        let name = entry.file_name();
        if let Some(id) = name.to_str().and_then(|name| name.strip_prefix(WORKER)?.parse().ok())
            && !Presence::is_alive(&shared.join(LOCKS), id)?
        {
            // Another worker may be removing it too.
            remove_workers_folder(&entry.path());
        }
    }
    Ok(())
}
