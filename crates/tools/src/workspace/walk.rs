//! Lists the files below a folder, following git's ignore rules.

use std::path::Path;

use abide_process::path::resolve;
use ignore::WalkBuilder;

use super::{FileError, Workspace, WorkspacePath};

impl Workspace {
    /// Returns the files and symlinks at or below `start`, sorted by path.
    ///
    /// Symlinks are not followed. `.git`, `.abide`, the stores, paths that are hidden or denied,
    /// and unreadable entries are skipped.
    pub(crate) fn walk(
        &self,
        start: &WorkspacePath,
        include_ignored: bool,
    ) -> Result<impl Iterator<Item = Result<WorkspacePath, FileError>>, FileError> {
        self.dir.metadata(start.path())?;
        let start = self.root.join(&start.0);
        // In a repository, ignore files above its root do not apply. Outside a repository,
        // `.gitignore` files are still respected.
        let in_repository = start.ancestors().any(|folder| folder.join(".git").exists());
        let stores = self.stores.clone();
        let walk = WalkBuilder::new(start)
            .standard_filters(!include_ignored)
            .hidden(false)
            .git_global(false)
            .require_git(in_repository)
            .filter_entry(move |entry| {
                entry.file_name() != ".git"
                    && entry.file_name() != ".abide"
                    && !stores.iter().any(|store| entry.path() == store)
            })
            .sort_by_file_name(Ord::cmp)
            .build();
        let files = walk.flatten().filter(|entry| entry.file_type().is_some_and(|it| !it.is_dir()));
        let files = files.filter(|entry| !self.is_hidden(entry.path()));
        // A file is read through its link, so the rules must allow the link's target too.
        let files = files.filter(|entry| {
            let is_denied = |path: &Path| {
                path.strip_prefix(&self.root).is_ok_and(|it| self.rules.denial(it).is_some())
            };
            let target = entry.path_is_symlink().then(|| resolve(entry.path()).ok()).flatten();
            !is_denied(entry.path()) && !target.is_some_and(|it| is_denied(&it))
        });
        Ok(files.map(|entry| self.check_cancelled().and_then(|()| self.place(entry.path()))))
    }

    /// Returns whether `place` is itself a symlink. Only [`walk`](Self::walk) yields such paths.
    pub(crate) fn is_symlink(&self, place: &WorkspacePath) -> bool {
        self.dir.symlink_metadata(place.path()).is_ok_and(|found| found.is_symlink())
    }
}
