//! Lists files that git does not, because they are in ignored folders.

use std::{
    collections::{HashSet, VecDeque},
    fs::{self, DirEntry},
    iter,
    os::unix::ffi::OsStrExt,
};

use super::Workspace;
use crate::names::RepoPath;

impl Workspace {
    /// Returns the entries in and below `roots`, nearest first, and at most `max_per_folder` from
    /// each folder.
    pub(crate) fn walk(
        &self,
        roots: impl IntoIterator<Item = RepoPath>,
        max_per_folder: usize,
    ) -> impl Iterator<Item = (RepoPath, DirEntry)> {
        let (mut queue, mut seen) = (VecDeque::from_iter(roots), HashSet::new());
        let read_next = move || {
            let mut folders = iter::from_fn(|| queue.pop_front());
            let folder = folders.find(|it| seen.insert(it.clone()))?;
            let entries = fs::read_dir(self.repo.top.join(folder.as_path())).into_iter().flatten();
            let entries = entries.flatten().take(max_per_folder);
            let entries = entries.map(|entry| (folder.join(entry.file_name().as_bytes()), entry));
            let entries = entries.filter(|(path, _)| path.is_safe() && self.scope.contains(path));
            let entries = Vec::from_iter(entries);
            let folders =
                entries.iter().filter(|(_, it)| it.file_type().is_ok_and(|it| it.is_dir()));
            queue.extend(folders.map(|(path, _)| path.clone()));
            Some(entries)
        };
        iter::from_fn(read_next).flatten()
    }
}
