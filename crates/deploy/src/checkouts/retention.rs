//! Protects the checkouts that any process is using, and removes the oldest unused ones.
//!
//! A process that uses a checkout holds a shared lock on its folder. The operating system releases
//! the lock if the process is killed.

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

/// The number of unused checkouts to keep for each repository.
const MAX_IDLE: usize = 5;

/// The local folder of a release's project. The folder is not removed while this value exists.
pub(crate) struct ProjectFolder {
    pub(crate) path: PathBuf,
    pub(crate) _lock: CheckoutLock,
}

impl AsRef<Path> for ProjectFolder {
    fn as_ref(&self) -> &Path {
        &self.path
    }
}

/// A shared lock that prevents the removal of a checkout.
pub(crate) struct CheckoutLock(File);

impl CheckoutLock {
    /// Locks the checkout at `root`. Returns `None` if it has been removed or is being removed.
    pub(crate) fn acquire(root: &Path) -> io::Result<Option<Self>> {
        let acquire = || {
            let folder = File::open(root)?;
            match folder.try_lock_shared() {
                Err(TryLockError::WouldBlock) => return Ok(None),
                locked => locked?,
            }
            let is_still_there = folder.metadata()?.ino() == root.metadata()?.ino();
            Ok::<_, io::Error>(is_still_there.then(|| Self(folder)))
        };
        match acquire() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            acquired => acquired,
        }
    }
}

impl Drop for CheckoutLock {
    fn drop(&mut self) {
        // Record the time of last use. If this fails, the checkout is only removed sooner.
        self.0.set_modified(SystemTime::now()).ok();
        // Unlock explicitly, because a child process that is being spawned shares the descriptor
        // and would keep the lock.
        self.0.unlock().ok();
    }
}

/// Removes the unused checkouts in `folder`, except the most recently used. Blocks the thread.
pub(crate) fn remove_idle(folder: &Path) -> io::Result<()> {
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
    for (_, root) in idle.into_iter().skip(MAX_IDLE) {
        // Rename the checkout before deleting it, so that no process sees a partly deleted one.
        let trash = TempDir::with_prefix_in("old-", folder)?;
        let checkout = File::open(&root)?;
        if checkout.try_lock().is_ok() && checkout.metadata()?.ino() == root.metadata()?.ino() {
            fs::rename(&root, trash.path().join("checkout"))?;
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
        for (seconds, root) in (0..).zip(&all) {
            fs::create_dir_all(root.join("files")).unwrap();
            let used = SystemTime::UNIX_EPOCH + Duration::from_secs(seconds);
            File::open(root).unwrap().set_modified(used).unwrap();
        }
        let removed = || {
            remove_idle(folder.path()).unwrap();
            (0..all.len()).filter(|&index| !all[index].exists()).collect::<Vec<_>>()
        };

        let lock = CheckoutLock::acquire(&all[1]).unwrap().unwrap();
        assert_eq!(removed(), [2, 3]);
        assert!(CheckoutLock::acquire(&all[2]).unwrap().is_none());
        drop(lock);
        assert_eq!(removed(), [2, 3, 4]);
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1 + MAX_IDLE);
    }
}
