//! Keeps the checkouts that are in use, on any process, and removes the older of the others.
//!
//! Whoever uses one holds a shared lock on its folder, which a kill gives up too.

use std::{
    cmp::Reverse,
    fs::{self, File, TryLockError},
    io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    time::SystemTime,
};

use tempfile::TempDir;

use crate::names;

/// How many of a repository's checkouts are kept while nothing uses them.
const MAX_IDLE: usize = 5;

/// The project of a release on this machine. Its files stay at least until this is dropped.
pub(crate) struct ProjectFolder {
    pub(crate) path: PathBuf,
    pub(crate) _hold: Hold,
}

impl AsRef<Path> for ProjectFolder {
    fn as_ref(&self) -> &Path {
        &self.path
    }
}

pub(crate) struct Hold(File);

impl Hold {
    /// `None` if the checkout at `top` is gone, or is going.
    pub(crate) fn take(top: &Path) -> io::Result<Option<Self>> {
        let take = || {
            let folder = File::open(top)?;
            match folder.try_lock_shared() {
                Err(TryLockError::WouldBlock) => return Ok(None),
                locked => locked?,
            }
            let is_still_there = folder.metadata()?.ino() == top.metadata()?.ino();
            Ok::<_, io::Error>(is_still_there.then(|| Self(folder)))
        };
        match take() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            taken => taken,
        }
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        // Without this it would only be removed sooner.
        self.0.set_modified(SystemTime::now()).ok();
        // A child that is just being started shares the lock, and would keep it.
        self.0.unlock().ok();
    }
}

/// Removes the idle checkouts in `folder`, but for those that were used last. It blocks.
pub(crate) fn sweep(folder: &Path) -> io::Result<()> {
    let mut idle = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        if entry.file_name().to_str().is_some_and(names::is_commit)
            && File::open(entry.path())?.try_lock().is_ok()
        {
            idle.push((Reverse(entry.metadata()?.modified()?), entry.path()));
        }
    }
    idle.sort();
    for (_, top) in idle.into_iter().skip(MAX_IDLE) {
        // It is moved aside first, so that nobody finds half of it.
        let bin = TempDir::with_prefix_in("old-", folder)?;
        let checkout = File::open(&top)?;
        if checkout.try_lock().is_ok() && checkout.metadata()?.ino() == top.metadata()?.ino() {
            fs::rename(&top, bin.path().join("checkout"))?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn only_idle_checkouts_past_the_limit_are_removed_oldest_first() {
        let folder = TempDir::new().unwrap();
        let names = ["clone.git".to_owned()].into_iter().chain((1..=8).map(|n| format!("{n:040}")));
        let all: Vec<_> = names.map(|name| folder.path().join(name)).collect();
        for (seconds, top) in (0..).zip(&all) {
            fs::create_dir_all(top.join("files")).unwrap();
            let used = SystemTime::UNIX_EPOCH + Duration::from_secs(seconds);
            File::open(top).unwrap().set_modified(used).unwrap();
        }
        let gone = || {
            sweep(folder.path()).unwrap();
            (0..all.len()).filter(|&index| !all[index].exists()).collect::<Vec<_>>()
        };

        let hold = Hold::take(&all[1]).unwrap().unwrap();
        assert_eq!(gone(), [2, 3]);
        assert!(Hold::take(&all[2]).unwrap().is_none());
        drop(hold);
        assert_eq!(gone(), [2, 3, 4]);
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1 + MAX_IDLE);
    }
}
