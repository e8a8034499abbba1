//! Asks git for the state of the whole workspace. The time that this takes grows with its size.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    path::Path,
};

use super::Workspace;
use crate::{
    error::{Result, garbled},
    names::{Branch, Oid, RepoPath, records},
    repo::{Git, Head},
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
    pub(crate) repositories: Repositories,
}

/// The nested repositories that are untracked or have changes.
///
/// A submodule whose commit or tracked files have changed has a digest of those changes.
pub(crate) type Repositories = BTreeMap<RepoPath, Option<Oid>>;

/// The records of one `git status`.
#[derive(Default)]
pub(super) struct Listing {
    pub(super) status: Status,
    /// The submodules that git reports, and whether each has a new commit or a staged change.
    pub(super) submodules: BTreeMap<RepoPath, bool>,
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
        let (top, pathspec) = (RepoPath::default(), Vec::from_iter(self.scope.pathspec()));
        let mut status = self.status_of(&self.repo.git, &top, &pathspec)?;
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

impl Listing {
    /// Runs `git status`. In a sandbox, git does not look at the files of submodules, because it
    /// would run the filters that their settings name, and a tool can write those settings.
    pub(super) fn read(git: &Git, pathspec: &[&Path]) -> Result<Self> {
        // Without this variable, git would rewrite the user's index.
        let git = git.clone().env("GIT_OPTIONAL_LOCKS", "0");
        let status = git.call(&["status", "--porcelain=v2", "-z", "--branch", "-uall"]);
        let submodules = if git.is_sandboxed() { "dirty" } else { "none" };
        let submodules = format!("--ignore-submodules={submodules}");
        let options = ["--ignored=matching", "--no-ahead-behind", "--no-renames", &submodules];
        let mut listing = Self::default();
        for record in records(&status.args(options).args(pathspec).run()?) {
            listing.add(record).ok_or_else(|| garbled("status"))?;
        }
        Ok(listing)
    }

    /// Adds one record of `git status --porcelain=v2`.
    fn add(&mut self, record: &[u8]) -> Option<()> {
        let Self { status, submodules } = self;
        let fields = |count| record.splitn(count, |&byte| byte == b' ').collect::<Vec<_>>();
        let path = |name: &[u8]| RepoPath(name.strip_suffix(b"/").unwrap_or(name).to_vec());
        match record {
            [b'#', ..] => match fields(3)[..] {
                [_, b"branch.oid", commit] => status.head.commit = Oid::parse(commit),
                [_, b"branch.head", name] if name != b"(detached)" => {
                    status.head.branch = Some(Branch(String::from_utf8_lossy(name).into()));
                }
                _ => {}
            },
            [b'?', b' ', name @ .., b'/'] => _ = status.repositories.insert(path(name), None),
            [b'?', b' ', name @ ..] => _ = status.untracked.insert(path(name)),
            [b'!', b' ', name @ ..] => _ = status.ignored.insert(path(name)),
            [kind @ (b'1' | b'u'), ..] => match fields(if *kind == b'1' { 9 } else { 11 })[..] {
                [_, [staged, unstaged], [b'S', commit, ..], .., name] => {
                    let has_moved = *staged != b'.' || *unstaged != b'M' || *commit == b'C';
                    submodules.insert(path(name), has_moved);
                }
                [_, _, _, .., name] => _ = status.changed.insert(path(name)),
                _ => return None,
            },
            _ => return None,
        }
        Some(())
    }
}
