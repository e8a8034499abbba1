//! Prevents a sandboxed process from creating a protected path that does not exist yet.
//!
//! Only an existing path can be mounted over, so a placeholder is created there. Removing the
//! placeholder would undo the mount in every sandbox that uses it. Each sandbox therefore holds a
//! shared lock on it, and the last one to exit removes it, even if a killed process created it.

use std::{
    ffi::OsStr,
    fs::{self, DirBuilder, File},
    io::{self, Write},
    os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
};

use tempfile::NamedTempFile;

/// The mode bit that distinguishes a placeholder from the user's own files.
const STICKY: u32 = 0o1000;

pub(super) struct Placeholder {
    path: PathBuf,
    form: Form,
    lock: File,
}

#[derive(Clone)]
pub(super) enum Form {
    /// An empty folder, which git does not see.
    Folder,
    /// A file with this text, for paths where a folder would make git fail.
    File(String),
}

impl Placeholder {
    /// Creates the placeholder at `path`, or shares an existing one. Returns `None` if something
    /// else exists there.
    pub(super) fn hold(path: &Path, form: &Form) -> io::Result<Option<Self>> {
        loop {
            match Self::try_hold(path, form) {
                // The last holder has just removed the placeholder, so try again.
                Err(error) if error.kind() == io::ErrorKind::NotFound && has_parent(path) => {}
                held => return held,
            }
        }
    }

    /// Returns the placeholder's path, if it is a folder.
    pub(super) fn folder(&self) -> Option<&OsStr> {
        matches!(self.form, Form::Folder).then(|| self.path.as_os_str())
    }

    fn try_hold(path: &Path, form: &Form) -> io::Result<Option<Self>> {
        match form.create(path) {
            Err(error) if error.kind() != io::ErrorKind::AlreadyExists => return Err(error),
            _ => {}
        }
        if !form.is_at(path)? {
            return Ok(None);
        }
        let lock = File::open(path)?;
        lock.lock_shared()?;
        if lock.metadata()?.ino() != path.symlink_metadata()?.ino() {
            return Err(io::ErrorKind::NotFound.into());
        }
        Ok(Some(Self { path: path.to_owned(), form: form.clone(), lock }))
    }

    fn remove_if_last(&self) -> io::Result<()> {
        self.lock.unlock()?;
        self.lock.try_lock()?;
        // Another holder may have removed this placeholder, and a new sandbox may have created a
        // different one at the same path.
        if self.lock.metadata()?.ino() != self.path.symlink_metadata()?.ino() {
            return Ok(());
        }
        match self.form {
            // A project's files are matched case-insensitively, but an exact match wins. If a
            // process has created `ABIDE.toml`, keep the placeholder so that abide does not load
            // that file.
            Form::Folder if case_variant(&self.path).is_none() => fs::remove_dir(&self.path),
            // The user may have written to it.
            Form::File(_) if self.form.is_at(&self.path)? => fs::remove_file(&self.path),
            _ => Ok(()),
        }
    }
}

impl Drop for Placeholder {
    fn drop(&mut self) {
        let _ = self.remove_if_last();
        let _ = self.lock.unlock();
    }
}

impl Form {
    fn create(&self, path: &Path) -> io::Result<()> {
        match self {
            Self::Folder => DirBuilder::new().mode(STICKY | 0o777).create(path),
            Self::File(_) if path.symlink_metadata().is_ok() => Ok(()),
            Self::File(text) => {
                // Git must never see a partly written file, and the repository's other users must
                // be able to read it.
                let mut file = NamedTempFile::new_in(path.parent().unwrap_or(path))?;
                file.write_all(text.as_bytes())?;
                file.as_file().set_permissions(fs::Permissions::from_mode(STICKY | 0o644))?;
                file.as_file().sync_data()?;
                file.persist_noclobber(path).map(drop).map_err(|failed| failed.error)
            }
        }
    }

    fn is_at(&self, path: &Path) -> io::Result<bool> {
        let found = path.symlink_metadata()?;
        Ok(found.mode() & STICKY != 0
            && match self {
                Self::Folder => found.is_dir() && fs::read_dir(path)?.next().is_none(),
                Self::File(text) => found.is_file() && found.len() == text.len() as u64,
            })
    }
}

/// Returns whether `error`, from creating `path`, means that a sandboxed process could not create
/// the path either.
pub(super) fn is_uncreatable(error: &io::Error, path: &Path) -> bool {
    // A permission error counts only in another user's folder, because the owner of a folder can
    // change its permissions.
    let user = rustix::process::geteuid().as_raw();
    let has_other_owner = || path.with_file_name("").metadata().is_ok_and(|it| it.uid() != user);
    error.kind() == io::ErrorKind::ReadOnlyFilesystem
        || error.kind() == io::ErrorKind::PermissionDenied && has_other_owner()
}

fn has_parent(path: &Path) -> bool {
    path.parent().is_some_and(Path::is_dir)
}

/// Returns a sibling of `path` whose name differs only in letter case.
pub(super) fn case_variant(path: &Path) -> Option<PathBuf> {
    let name = path.file_name()?;
    let names = fs::read_dir(path.parent()?).ok()?.flatten().map(|entry| entry.file_name());
    let other = names.filter(|other| other != name && other.eq_ignore_ascii_case(name)).min()?;
    Some(path.with_file_name(other))
}
