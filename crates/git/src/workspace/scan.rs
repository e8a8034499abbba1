//! Asks git for the state of the whole workspace. The time that this takes grows with its size.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use super::Workspace;
use crate::{
    error::{Result, garbled},
    names::{Branch, Oid, RepoPath, records},
    repo::Head,
};

/// What `git status` reports about the workspace.
#[derive(Default)]
pub(crate) struct Status {
    pub(crate) head: Head,
    /// The tracked files that differ from `HEAD`, in the index or on disk.
    pub(crate) changed: BTreeSet<RepoPath>,
    pub(crate) untracked: BTreeSet<RepoPath>,
    /// The files and folders that an ignore rule matches.
    pub(crate) ignored: BTreeSet<RepoPath>,
    /// The nested repositories that are untracked or have changes. The value is whether the
    /// repository is a submodule whose commit or tracked files have changed.
    pub(crate) repositories: BTreeMap<RepoPath, bool>,
}

/// What the user's index records about the workspace.
#[derive(Default)]
pub(crate) struct Index {
    /// The folders that contain tracked files, at any depth.
    pub(crate) folders: HashSet<RepoPath>,
    /// The files that the user has told `git status` not to check.
    pub(crate) unchecked: BTreeSet<RepoPath>,
    /// The files that a sparse checkout omits. They are absent, but not deleted.
    pub(crate) omitted: HashSet<RepoPath>,
}

impl Workspace {
    pub(crate) fn status(&self) -> Result<Status> {
        // Without this variable, git would rewrite the user's index.
        let git = self.repo.git.clone().env("GIT_OPTIONAL_LOCKS", "0");
        let status = git.call(&["status", "--porcelain=v2", "-z", "--branch", "-uall"]);
        // In a submodule, git runs the filters that its settings name, which a tool can write.
        let submodules = if git.is_sandboxed() { "dirty" } else { "none" };
        let submodules = format!("--ignore-submodules={submodules}");
        let options = ["--ignored=matching", "--no-ahead-behind", "--no-renames", &submodules];
        let output = status.args(options).args(self.scope.pathspec()).run()?;

        let mut status = Status::default();
        for record in records(&output) {
            status.add(record).ok_or_else(|| garbled("status"))?;
        }
        for paths in [&mut status.changed, &mut status.untracked, &mut status.ignored] {
            paths.retain(|path| self.scope.contains(path));
        }
        status.repositories.retain(|path, _| self.scope.contains(path));
        Ok(status)
    }

    pub(crate) fn index(&self) -> Result<Index> {
        let list = self.repo.git.call(&["ls-files", "-z", "-v"]).args(self.scope.pathspec());
        let (listed, mut index) = (list.run()?, Index::default());
        let mut last_folder = &[][..];
        for record in records(&listed) {
            let [tag, b' ', name @ ..] = record else { return Err(garbled("ls-files")) };
            let folder = &name[..memchr::memrchr(b'/', name).unwrap_or(0)];
            let path = || RepoPath(name.to_vec());
            if folder != last_folder {
                index.folders.extend(path().folders());
                last_folder = folder;
            }
            match tag {
                b'H' | b'M' => {}
                b'S' | b's' if !self.disk.exists(&path()) => _ = index.omitted.insert(path()),
                _ => _ = index.unchecked.insert(path()),
            }
        }
        Ok(index)
    }
}

impl Status {
    /// Adds one record of `git status --porcelain=v2`.
    fn add(&mut self, record: &[u8]) -> Option<()> {
        let fields = |count| record.splitn(count, |&byte| byte == b' ').collect::<Vec<_>>();
        let path = |name: &[u8]| RepoPath(name.strip_suffix(b"/").unwrap_or(name).to_vec());
        match record {
            [b'#', ..] => match fields(3)[..] {
                [_, b"branch.oid", commit] => self.head.commit = Oid::parse(commit),
                [_, b"branch.head", name] if name != b"(detached)" => {
                    self.head.branch = Some(Branch(String::from_utf8_lossy(name).into()));
                }
                _ => {}
            },
            [b'?', b' ', name @ .., b'/'] => _ = self.repositories.insert(path(name), false),
            [b'?', b' ', name @ ..] => _ = self.untracked.insert(path(name)),
            [b'!', b' ', name @ ..] => _ = self.ignored.insert(path(name)),
            [kind @ (b'1' | b'u'), ..] => match fields(if *kind == b'1' { 9 } else { 11 })[..] {
                [_, _, [b'S', flags @ ..], .., name] => {
                    self.repositories.insert(path(name), flags != b"..U");
                }
                [_, _, _, .., name] => _ = self.changed.insert(path(name)),
                _ => return None,
            },
            _ => return None,
        }
        Some(())
    }
}
