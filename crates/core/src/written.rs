//! How a tool reports which files it changed.

use std::{
    path::PathBuf,
    sync::{Arc, Mutex, PoisonError},
};

/// A file that a tool created or replaced.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct WrittenFile {
    /// The path from the top of the workspace, with no symbolic link and no `..` in it.
    pub path: PathBuf,
    /// Whether the file did not exist before.
    pub is_new: bool,
}

impl WrittenFile {
    /// Describes a written file.
    pub fn new(path: impl Into<PathBuf>, is_new: bool) -> Self {
        Self { path: path.into(), is_new }
    }
}

/// The files that one call changed, if its tool knows them. Clones share the same list.
#[derive(Clone, Debug, Default)]
pub struct WrittenFiles(Arc<Mutex<Option<Vec<WrittenFile>>>>);

impl WrittenFiles {
    /// Declares that the call changed exactly these files, which may be none.
    ///
    /// The checkpoint after the call then reads only these files, and saves them even if git
    /// ignores them. Without a declaration, it looks for changes in the whole workspace.
    pub fn declare(&self, files: Vec<WrittenFile>) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = Some(files);
    }

    /// Removes and returns the declared files, or returns `None` if the tool declared nothing.
    pub fn take(&self) -> Option<Vec<WrittenFile>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).take()
    }
}
