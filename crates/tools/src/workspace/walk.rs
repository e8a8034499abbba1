//! Finds the files below a folder, as git would.

use ignore::WalkBuilder;

use super::{FileError, Place, Workspace};

impl Workspace {
    /// The files and symlinks at or below `start`, in order of path. Links are not followed.
    ///
    /// `.git` and `.abide` are passed over, as is what is hidden or cannot be read.
    pub(crate) fn walk(
        &self,
        start: &Place,
        include_ignored: bool,
    ) -> Result<impl Iterator<Item = Result<Place, FileError>>, FileError> {
        self.dir.metadata(start.path())?;
        let start = self.root.join(&start.0);
        // In a repository, rules stop at its root. Outside one, a .gitignore still counts.
        let in_repository = start.ancestors().any(|folder| folder.join(".git").exists());
        let walk = WalkBuilder::new(start)
            .standard_filters(!include_ignored)
            .hidden(false)
            .git_global(false)
            .require_git(in_repository)
            .filter_entry(|entry| entry.file_name() != ".git" && entry.file_name() != ".abide")
            .sort_by_file_name(Ord::cmp)
            .build();
        let files = walk.flatten().filter(|entry| entry.file_type().is_some_and(|it| !it.is_dir()));
        let files = files.filter(|entry| !self.is_hidden(entry.path()));
        Ok(files.map(|entry| self.check_cancelled().and_then(|()| self.place(entry.path()))))
    }

    /// Whether `place` is itself a symlink, which only [`walk`](Self::walk) can yield.
    pub(crate) fn is_symlink(&self, place: &Place) -> bool {
        self.dir.symlink_metadata(place.path()).is_ok_and(|found| found.is_symlink())
    }
}
