//! Where a worker keeps its checkouts.
//!
//! Each stay of a tree gets a new one, restored from the tree's checkpoints. So nothing depends on
//! which worker had the tree before, and a frozen worker's tools cannot reach its successor's files.

use std::{
    fs, io,
    path::{Path, PathBuf},
    sync::atomic::{AtomicU64, Ordering},
};

use abide::store::backend::Presence;
use tokio::task::spawn_blocking;

use crate::{
    args::{Checkouts, Running},
    context::{absolute, cache_folder},
    exit::{Failure, Result},
    loaded::Loaded,
};

/// In the yard, the folder of the locks that show which workers are alive.
const LOCKS: &str = "locks";
/// How the name of a worker's own folder begins. It goes on with its lock's.
const WORKER: &str = "worker-";

pub(crate) struct Yard {
    /// Where the worker's own repository fetches from.
    pub(super) remote: String,
    /// Whether every tree works in the workspace itself, whatever commit it was sent at.
    pub(super) is_in_place: bool,
    /// `None` if there is nothing to check out.
    ground: Option<Ground>,
    plots: AtomicU64,
}

struct Ground {
    /// The folder that all of a machine's workers share.
    yard: PathBuf,
    /// This worker's part of it.
    folder: PathBuf,
    _presence: Presence,
}

impl Yard {
    /// No checkouts: trees work on the files in the workspace as they are.
    pub(crate) fn in_place() -> Self {
        Self { remote: String::new(), is_in_place: true, ground: None, plots: AtomicU64::new(0) }
    }

    /// Takes a part of the folder of checkouts, and begins to clear away what dead workers left there.
    pub(crate) fn open(
        loaded: &Loaded,
        running: &Running,
        Checkouts { remote, worktrees: folder }: Checkouts,
    ) -> Result<Self> {
        if running.no_restore {
            return Err(Failure::usage("a worker restores each tree's files: drop --no-restore"));
        }
        let mut yard = Self { remote, is_in_place: false, ..Self::in_place() };
        // A later release may need them.
        if !loaded.needs_checkouts()? && loaded.options.release.is_none() {
            return Ok(yard);
        }
        let folder = folder.or_else(|| cache_folder("worktrees"));
        let folder = absolute(
            &folder.ok_or_else(|| Failure::usage("there is no home folder: pass --worktrees"))?,
        )?;
        let presence = Presence::announce(&folder.join(LOCKS)).map_err(|error| {
            Failure::usage(format!("cannot use {}: {error}; pass --worktrees", folder.display()))
        })?;
        let own = folder.join(format!("{WORKER}{}", presence.id()));
        yard.ground = Some(Ground { folder: own, yard: folder.clone(), _presence: presence });
        spawn_blocking(move || sweep(&folder));
        Ok(yard)
    }

    /// Removes this worker's part, in which no stay may be left, and what dead workers left.
    pub(super) async fn tidy(&self) {
        let Some(ground) = &self.ground else { return };
        let (own, yard) = (ground.folder.clone(), ground.yard.clone());
        let tidying = spawn_blocking(move || {
            // What cannot be removed now is a dead worker's to the next one.
            fs::remove_dir_all(own).ok();
            sweep(&yard);
        });
        tidying.await.ok();
    }

    /// A place for a checkout that no other has had.
    pub(super) fn vacancy(&self) -> Option<PathBuf> {
        let number = self.plots.fetch_add(1, Ordering::Relaxed);
        Some(self.ground.as_ref()?.folder.join(number.to_string()))
    }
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
