//! The untracked files that were in the workspace before the agent, and so are the user's.

use std::{
    collections::{HashMap, HashSet},
    fs,
    path::Path,
};

use crate::{names::RepoPath, workspace::disk::Stamp};

/// The user's untracked files. Their contents are not read unless the agent changes them.
#[derive(Default)]
pub(super) struct UsersFiles {
    /// It is `None` if the workspace could not be examined before the agent worked in it.
    by_path: Option<HashMap<RepoPath, Stamp>>,
    stamps: HashSet<Stamp>,
}

impl UsersFiles {
    fn new(files: Vec<(RepoPath, Stamp)>) -> Self {
        let stamps = files.iter().map(|(_, stamp)| *stamp).collect();
        Self { by_path: Some(HashMap::from_iter(files)), stamps }
    }

    /// Creates the list, and leaves a copy at `path` for a process that takes over after a crash.
    pub(super) fn save(files: Vec<(RepoPath, Stamp)>, path: &Path) -> Self {
        let json = serde_json::to_vec(&files).expect("a list of files is plain data");
        if fs::write(path, json).is_err() {
            let _ = fs::remove_file(path);
        }
        Self::new(files)
    }

    /// Reads the copy that [`save`](Self::save) left, if it is intact.
    pub(super) fn load(path: &Path) -> Self {
        let files = fs::read(path).ok().and_then(|json| serde_json::from_slice(&json).ok());
        files.map(Self::new).unwrap_or_default()
    }

    /// Returns whether `path` is the user's, and still as the user left it.
    pub(super) fn is_untouched(&self, path: &RepoPath, stamp: Stamp) -> bool {
        self.by_path.as_ref().is_some_and(|files| files.get(path) == Some(&stamp))
    }

    /// Returns whether a file may have been the user's, under this name or another.
    pub(super) fn may_include(&self, path: &RepoPath, stamp: Stamp) -> bool {
        self.had(path) || self.by_path.is_none() || self.stamps.contains(&stamp)
    }

    /// Returns whether the user had a file at `path`.
    pub(super) fn had(&self, path: &RepoPath) -> bool {
        self.by_path.as_ref().is_some_and(|files| files.contains_key(path))
    }
}
