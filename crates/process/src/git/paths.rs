//! Finds the paths of a workspace's repository that a sandbox must expose or protect.

use std::{
    env, fs,
    path::{Path, PathBuf},
};

use super::{Error, Repo, Result, Settings};

/// The maximum depth to which git follows alternate object stores.
const MAX_ALTERNATES_DEPTH: usize = 6;

/// The paths of a repository that a sandbox must expose or protect.
#[cfg_attr(not(target_os = "linux"), expect(dead_code, reason = "only a sandbox needs them all"))]
pub struct GitPaths {
    pub(crate) top: PathBuf,
    /// The checkout's own git directory.
    pub(crate) git_dir: PathBuf,
    /// The git directory that the checkout shares with its linked worktrees.
    pub(crate) common_dir: PathBuf,
    /// Git's configuration files and its hooks folder.
    pub settings: Vec<PathBuf>,
    /// The hooks folder.
    pub(crate) hooks_dir: PathBuf,
    /// The user's global ignore and attributes files.
    pub(crate) patterns: Vec<PathBuf>,
    /// Whether git would also read a `config.worktree`.
    pub(crate) has_worktree_config: bool,
    /// The alternate object stores that the repository reads objects from.
    pub(crate) alternates: Vec<PathBuf>,
}

impl GitPaths {
    /// Returns the paths of the checkout that contains `workspace`, or `None` if there is no such
    /// checkout. This function blocks.
    ///
    /// `workspace` must be a canonical path.
    ///
    /// # Errors
    ///
    /// Fails if the repository's location or configuration cannot be read.
    pub fn of(workspace: &Path) -> Result<Option<Self>> {
        match Repo::find(workspace) {
            Err(Error::NoRepository { .. }) => Ok(None),
            found => Self::within(&found?, workspace),
        }
    }

    /// Returns the paths of `repo`, which git found from `workspace`. Returns `None` if the
    /// repository is not the workspace's own.
    pub(super) fn within(repo: &Repo, workspace: &Path) -> Result<Option<Self>> {
        // Git's upward search skips a damaged repository, and can reach a dotfiles repository in
        // the home folder. Neither result is the workspace's own repository.
        let mut between = workspace.ancestors().take_while(|folder| *folder != repo.top);
        let is_past_another = between.any(|folder| folder.join(".git/config").exists());
        let home = env::home_dir().and_then(|home| home.canonicalize().ok());
        let contains_home =
            repo.top != workspace && home.is_some_and(|it| it.starts_with(&repo.top));
        if is_past_another || contains_home {
            return Ok(None);
        }
        let config = fs::read(repo.common_dir.join("config")).unwrap_or_default();
        let config = String::from_utf8_lossy(&config).to_lowercase();
        let Settings { paths: settings, patterns } = repo.settings()?;
        Ok(Some(Self {
            settings,
            patterns,
            has_worktree_config: config.contains("worktreeconfig"),
            alternates: alternates(&repo.common_dir.join("objects"), MAX_ALTERNATES_DEPTH),
            hooks_dir: repo.hooks_dir.clone(),
            top: repo.top.clone(),
            git_dir: repo.git_dir.clone(),
            common_dir: repo.common_dir.clone(),
        }))
    }
}

fn alternates(objects: &Path, depth: usize) -> Vec<PathBuf> {
    let listed = fs::read_to_string(objects.join("info/alternates")).unwrap_or_default();
    let lines =
        listed.lines().filter(|line| depth > 0 && !line.is_empty() && !line.starts_with('#'));
    let with_nested = |store: PathBuf| alternates(&store, depth - 1).into_iter().chain([store]);
    lines.map(|line| objects.join(line)).flat_map(with_nested).collect()
}
