//! Finds the changes in submodules, without running any program that their settings name.

use std::path::Path;

use super::{
    Workspace,
    scan::{Listing, Status},
};
use crate::{
    error::{Result, garbled},
    names::{Entry, Oid, RepoPath},
    repo::Git,
    scratch::parse_entries,
};

impl Workspace {
    /// Returns the status of the repository at `top`, with paths that are relative to `top`.
    pub(super) fn status_of(
        &self,
        git: &Git,
        top: &RepoPath,
        pathspec: &[&Path],
    ) -> Result<Status> {
        let Listing { mut status, mut submodules } = Listing::read(git, pathspec)?;
        if git.is_sandboxed() {
            let listed = git.call(&["ls-files", "-s", "-z"]).args(pathspec).run()?;
            let entries = parse_entries(&listed, 1).ok_or_else(|| garbled("ls-files"))?;
            for (path, _) in entries.into_iter().filter(|(_, it)| it.mode == Entry::SUBMODULE) {
                submodules.entry(path).or_default();
            }
        }
        for (path, has_moved) in submodules {
            let folder = top.join(&path.0);
            let inner = self.status_of_submodule(&folder)?;
            let mut nested = inner.repositories.values();
            if has_moved || !inner.changed.is_empty() || nested.any(Option::is_some) {
                status.repositories.insert(path, Some(self.digest(&folder, &inner)));
            } else if !inner.untracked.is_empty() || !inner.repositories.is_empty() {
                status.repositories.insert(path, None);
            }
        }
        Ok(status)
    }

    fn status_of_submodule(&self, folder: &RepoPath) -> Result<Status> {
        // The index can name any path, and `exists` follows no link out of the checkout.
        if !folder.is_safe() || !self.disk.exists(&folder.join(b".git")) {
            return Ok(Status::default());
        }
        let top = self.repo.top.join(folder.as_path());
        let mut git = self.repo.git.clone().env("GIT_DIR", top.join(".git"));
        git = git.env("GIT_WORK_TREE", top);
        if git.is_sandboxed() {
            // A partial clone fetches a missing object with a program that its settings choose.
            git = git.env("GIT_ALLOW_PROTOCOL", "").without_filters()?;
        }
        self.status_of(&git, folder, &[])
    }

    /// Returns a value that changes when the submodule's commit or one of its tracked files does.
    fn digest(&self, folder: &RepoPath, status: &Status) -> Oid {
        let stamp =
            |path: &RepoPath| Some(self.disk.find(&folder.join(&path.0)).ok()?.file()?.stamp);
        let files = Vec::from_iter(status.changed.iter().map(|path| (path, stamp(path))));
        let nested = Vec::from_iter(status.repositories.iter().filter(|(_, it)| it.is_some()));
        let state = serde_json::to_vec(&(&status.head.commit, files, nested));
        Oid::of_blob(&state.expect("a status is plain data"), false)
    }
}
