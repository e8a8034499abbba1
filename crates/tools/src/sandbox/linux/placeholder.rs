//! Keeps a sandbox from creating a file that does not exist.
//!
//! Only what exists can be mounted over, so an empty folder stands in for it, which git does not
//! see. Removing the folder would undo that mount in every sandbox. So each holds a shared lock on
//! it, and the last one out removes it, even if it was left by a process that was killed.

use std::{
    fs::{self, DirBuilder, File},
    io,
    os::unix::fs::{DirBuilderExt, MetadataExt},
    path::{Path, PathBuf},
};

/// The mode bit that tells a placeholder from a user's own empty folder.
const STICKY: u32 = 0o1000;

pub(super) struct Placeholder {
    path: PathBuf,
    lock: File,
}

impl Placeholder {
    /// Makes or shares the placeholder at `path`. `None` if something else is there.
    pub(super) fn hold(path: &Path) -> io::Result<Option<Self>> {
        loop {
            match Self::try_hold(path) {
                // Its last holder has just removed it.
                Err(error) if error.kind() == io::ErrorKind::NotFound && has_parent(path) => {}
                held => return held,
            }
        }
    }

    fn try_hold(path: &Path) -> io::Result<Option<Self>> {
        match DirBuilder::new().mode(STICKY | 0o777).create(path) {
            Err(error) if error.kind() != io::ErrorKind::AlreadyExists => return Err(error),
            _ => {}
        }
        let found = path.symlink_metadata()?;
        if !found.is_dir() || found.mode() & STICKY == 0 || fs::read_dir(path)?.next().is_some() {
            return Ok(None);
        }
        let lock = File::open(path)?;
        lock.lock_shared()?;
        if lock.metadata()?.ino() != path.symlink_metadata()?.ino() {
            return Err(io::ErrorKind::NotFound.into());
        }
        Ok(Some(Self { path: path.to_owned(), lock }))
    }
}

impl Drop for Placeholder {
    fn drop(&mut self) {
        let _ = self.lock.unlock();
        // A project's files are found in any letter case, but the exact name wins. So if a process
        // has made `ABIDE.toml`, the placeholder stays to keep that from being read.
        if self.lock.try_lock().is_ok() && other_spelling(&self.path).is_none() {
            let _ = fs::remove_dir(&self.path);
        }
        let _ = self.lock.unlock();
    }
}

/// Whether `error`, from making `path`, means that nothing in a sandbox could make it either.
pub(super) fn is_beyond_reach(error: &io::Error, path: &Path) -> bool {
    // A folder's owner can change its permissions.
    let user = rustix::process::geteuid().as_raw();
    let is_anothers = || path.with_file_name("").metadata().is_ok_and(|it| it.uid() != user);
    error.kind() == io::ErrorKind::ReadOnlyFilesystem
        || error.kind() == io::ErrorKind::PermissionDenied && is_anothers()
}

fn has_parent(path: &Path) -> bool {
    path.parent().is_some_and(Path::is_dir)
}

/// What is beside `path` and has its name in another letter case.
pub(super) fn other_spelling(path: &Path) -> Option<PathBuf> {
    let name = path.file_name()?;
    let names = fs::read_dir(path.parent()?).ok()?.flatten().map(|entry| entry.file_name());
    let other = names.filter(|other| other != name && other.eq_ignore_ascii_case(name)).min()?;
    Some(path.with_file_name(other))
}
