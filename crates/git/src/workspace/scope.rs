//! Decides which of a checkout's paths belong to the workspace.

use std::{
    os::unix::ffi::OsStrExt,
    path::{self, Component, Path, PathBuf},
};

use crate::{
    error::{At, Error, Result},
    names::RepoPath,
    repo::Repo,
};

/// The name that a file has while a restore is writing it.
pub(crate) const PARTIAL_FILE: &str = ".abide-restore.tmp";

/// The paths that checkpoints save and restore.
#[derive(Clone, Debug)]
pub(crate) struct Scope {
    /// The workspace, from the top of the checkout. Empty if it is the top.
    pub(crate) folder: PathBuf,
    excluded: PathSet,
}

impl Scope {
    pub(crate) fn new(repo: &Repo, workspace: &Path, excluded: &[PathBuf]) -> Result<Self> {
        let workspace = workspace.canonicalize().at(workspace)?;
        let Ok(folder) = workspace.strip_prefix(&repo.top).map(Path::to_owned) else {
            let why = format!("its repository's files are in {}", repo.top.display());
            return Err(Error::NoRepository { folder: workspace, why });
        };
        let excluded = PathSet::new(repo, excluded.iter().chain([&repo.git_dir, &repo.common_dir]));
        Ok(Self { folder, excluded })
    }

    pub(crate) fn contains(&self, path: &RepoPath) -> bool {
        let is_within = path.as_path().starts_with(&self.folder) && path.as_path() != self.folder;
        is_within && !path.as_path().ends_with(PARTIAL_FILE) && !self.excludes(path)
    }

    /// Returns whether `path` belongs to the store or to git.
    pub(crate) fn excludes(&self, path: &RepoPath) -> bool {
        self.excluded.covers(path)
    }

    /// Returns the arguments that limit a command to the workspace.
    pub(crate) fn pathspec(&self) -> impl Iterator<Item = &Path> {
        let is_top = self.folder.as_os_str().is_empty();
        [Path::new("--"), &self.folder].into_iter().filter(move |_| !is_top)
    }

    /// Returns whether git ignores the whole workspace.
    pub(crate) fn is_ignored(&self, repo: &Repo) -> Result<bool> {
        if self.folder.as_os_str().is_empty() {
            return Ok(false);
        }
        // This command refuses literal pathspecs, and the prefix has the same effect.
        let git = repo.git.clone().env("GIT_LITERAL_PATHSPECS", "0");
        let asked = git.call(&["check-ignore", "-q"]).args([Path::new(".").join(&self.folder)]);
        Ok(asked.ask()?.is_some())
    }

    /// Returns the folder as manifests record it.
    pub(crate) fn name(&self) -> String {
        self.folder.to_string_lossy().into_owned()
    }
}

/// Files and folders in a checkout, with their sidecars. Case is ignored, as it is on some disks.
#[derive(Clone, Debug)]
pub(crate) struct PathSet(Vec<Member>);

#[derive(Clone, Debug)]
struct Member {
    path: Vec<u8>,
    /// Only a file has sidecars, as `state.db` has `state.db-wal`.
    has_sidecars: bool,
}

impl PathSet {
    pub(crate) fn new<'p>(repo: &Repo, paths: impl IntoIterator<Item = &'p PathBuf>) -> Self {
        let member = |path: PathBuf| {
            let within = path.strip_prefix(&repo.top).ok()?.as_os_str().as_bytes().to_vec();
            (!within.is_empty()).then(|| Member { path: within, has_sidecars: path.is_file() })
        };
        Self(paths.into_iter().flat_map(|path| resolution_steps(path)).filter_map(member).collect())
    }

    pub(crate) fn covers(&self, path: &RepoPath) -> bool {
        self.0.iter().any(|member| {
            path.0.split_at_checked(member.path.len()).is_some_and(|(start, rest)| {
                start.eq_ignore_ascii_case(&member.path)
                    && (matches!(rest, [] | [b'/', ..]) || member.has_sidecars && rest[0] == b'-')
            })
        })
    }

    /// Returns whether replacing `path` would change a member, or what a member's name resolves to.
    pub(crate) fn depends_on(&self, path: &RepoPath) -> bool {
        let is_below = |member: &Member| {
            let split = member.path.split_at_checked(path.0.len());
            split.is_some_and(|(start, rest)| {
                start.eq_ignore_ascii_case(&path.0) && rest.starts_with(b"/")
            })
        };
        self.covers(path) || self.0.iter().any(is_below)
    }
}

/// Returns the real path of `path`, and each symbolic link on the way there. It need not exist.
pub(crate) fn resolution_steps(path: &Path) -> Vec<PathBuf> {
    const MAX_LINKS: usize = 40;
    let mut found = Vec::new();
    let mut reached = PathBuf::new();
    let mut rest = path::absolute(path).unwrap_or_default();
    loop {
        let mut components = rest.components();
        let Some(component) = components.next() else { break };
        let mut after = components.as_path().to_owned();
        match component {
            Component::CurDir => {}
            Component::ParentDir => _ = reached.pop(),
            name => reached.push(name),
        }
        if let (Ok(target), true) = (reached.read_link(), found.len() < MAX_LINKS) {
            found.push(reached.clone());
            reached.pop();
            after = target.join(after);
        }
        rest = after;
    }
    found.push(reached);
    found
}
