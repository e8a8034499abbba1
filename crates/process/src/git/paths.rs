//! Where a workspace's repository is, for a sandbox to show and to guard.

use std::{
    env, fs,
    path::{Path, PathBuf},
};

use super::{Error, Repo, Result, Settings};

/// How far git follows borrowed objects.
const MAX_BORROWING_DEPTH: usize = 6;

/// The places of a repository that a sandbox must show or protect.
#[cfg_attr(not(target_os = "linux"), expect(dead_code, reason = "only a sandbox needs them all"))]
pub struct GitPaths {
    pub(crate) top: PathBuf,
    /// The checkout's own git directory.
    pub(crate) git_dir: PathBuf,
    /// The one that it shares with its linked worktrees.
    pub(crate) common_dir: PathBuf,
    /// The files that git reads its settings from, and the folder of its hooks.
    pub settings: Vec<PathBuf>,
    /// That folder.
    pub(crate) hooks_dir: PathBuf,
    /// The user's own lists of ignored files and of attributes.
    pub(crate) patterns: Vec<PathBuf>,
    /// Whether git would also read a `config.worktree`.
    pub(crate) has_worktree_config: bool,
    /// The folders of the objects that it borrows.
    pub(crate) borrowed: Vec<PathBuf>,
}

impl GitPaths {
    /// Those of the checkout that `workspace`, which is a real path, belongs to. It blocks.
    pub fn of(workspace: &Path) -> Result<Option<Self>> {
        match Repo::find(workspace) {
            Err(Error::NoRepository { .. }) => Ok(None),
            found => Self::within(&found?, workspace),
        }
    }

    /// Those of `repo`, which git found from `workspace`, unless it is not the workspace's own.
    pub(super) fn within(repo: &Repo, workspace: &Path) -> Result<Option<Self>> {
        // Git looks past a repository that is damaged, and as far as one of a home folder's dotfiles.
        let mut between = workspace.ancestors().take_while(|folder| *folder != repo.top);
        let is_past_another = between.any(|folder| folder.join(".git/config").exists());
        let home = env::home_dir().and_then(|home| home.canonicalize().ok());
        let holds_home = repo.top != workspace && home.is_some_and(|it| it.starts_with(&repo.top));
        if is_past_another || holds_home {
            return Ok(None);
        }
        let config = fs::read(repo.common_dir.join("config")).unwrap_or_default();
        let config = String::from_utf8_lossy(&config).to_lowercase();
        let Settings { paths: settings, patterns } = repo.settings()?;
        Ok(Some(Self {
            settings,
            patterns,
            has_worktree_config: config.contains("worktreeconfig"),
            borrowed: lenders(&repo.common_dir.join("objects"), MAX_BORROWING_DEPTH),
            hooks_dir: repo.hooks_dir.clone(),
            top: repo.top.clone(),
            git_dir: repo.git_dir.clone(),
            common_dir: repo.common_dir.clone(),
        }))
    }
}

fn lenders(objects: &Path, depth: usize) -> Vec<PathBuf> {
    let listed = fs::read_to_string(objects.join("info/alternates")).unwrap_or_default();
    let lines =
        listed.lines().filter(|line| depth > 0 && !line.is_empty() && !line.starts_with('#'));
    let with_theirs = |lender: PathBuf| lenders(&lender, depth - 1).into_iter().chain([lender]);
    lines.map(|line| objects.join(line)).flat_map(with_theirs).collect()
}
