//! Reads the workspace: its files, what git thinks of them, and which have changed.

pub(crate) mod disk;
mod read;
pub(crate) mod scan;
pub(crate) mod scope;
mod submodules;
mod walk;
#[cfg_attr(not(target_os = "linux"), path = "no_watcher.rs")]
pub(crate) mod watcher;

use std::collections::{BTreeSet, HashMap};

pub(crate) use self::read::Conversions;
use self::{disk::Disk, scope::Scope};
use crate::{
    error::{At, Result},
    names::{RepoPath, records},
    repo::Repo,
    scratch::Scratch,
};

/// A workspace in a checkout.
pub(crate) struct Workspace {
    pub(crate) repo: Repo,
    pub(crate) scope: Scope,
    pub(crate) disk: Disk,
    pub(crate) scratch: Scratch,
}

/// What a [watcher](watcher::Watcher) has seen since it was last asked.
#[cfg_attr(not(target_os = "linux"), expect(dead_code, reason = "there is no watcher"))]
pub(crate) enum Activity {
    /// Only these paths may have changed. They include new folders that git ignores.
    Paths(BTreeSet<RepoPath>),
    /// Git's own state or a nested repository has changed, so a scan is needed. The paths are
    /// as for [`Paths`](Self::Paths), but there may be others.
    Git(BTreeSet<RepoPath>),
    /// The watcher has lost track of the workspace, so it must be replaced and a scan is needed.
    Unknown,
}

/// The files that a watcher saw leave their paths, each with its new path or `None` if deleted.
pub(crate) type Departures = HashMap<RepoPath, Option<RepoPath>>;

impl Workspace {
    pub(crate) fn new(repo: Repo, scope: Scope, scratch: Scratch) -> Result<Self> {
        Ok(Self { disk: Disk::open(&repo.top).at(&repo.top)?, repo, scope, scratch })
    }

    /// Returns those of `paths` that an ignore rule matches, whether or not git tracks them.
    pub(crate) fn ignored<'p>(
        &self,
        paths: impl IntoIterator<Item = &'p RepoPath>,
    ) -> Result<BTreeSet<RepoPath>> {
        // This command refuses literal pathspecs, and the prefix has the same effect.
        let input = paths.into_iter().flat_map(|path| [b"./", &path.0[..], b"\0"].concat());
        let input: Vec<u8> = input.collect();
        if input.is_empty() {
            return Ok(BTreeSet::new());
        }
        let git = self.repo.git.clone().env("GIT_LITERAL_PATHSPECS", "0");
        let check = git.call(&["check-ignore", "--no-index", "-z", "--stdin"]);
        let listed = check.input(&input, self.scratch.path())?.ask()?.unwrap_or_default();
        let paths = records(&listed).filter_map(|path| path.strip_prefix(b"./"));
        Ok(paths.map(|path| RepoPath(path.to_vec())).collect())
    }
}
