//! Finds the git checkout around a folder. It runs no process, so git need not be installed.

use std::{
    fs,
    path::{Path, PathBuf},
};

/// The git checkout that a folder is in.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Checkout {
    /// Its top folder.
    pub top: PathBuf,
    /// The directory that all worktrees of its repository share.
    pub common_dir: PathBuf,
    /// The path of the folder that was asked about, from the top of the checkout.
    pub subfolder: PathBuf,
}

impl Checkout {
    /// Returns the checkout that contains `folder`, if there is one.
    pub fn around(folder: &Path) -> Option<Self> {
        let folder = folder.canonicalize().ok()?;
        let (top, git_dir) = folder.ancestors().find_map(|top| Some((top, git_dir(top)?)))?;
        let common = fs::read_to_string(git_dir.join("commondir")).unwrap_or_default();
        Some(Self {
            top: top.to_owned(),
            common_dir: git_dir.join(common.trim()).canonicalize().ok()?,
            subfolder: folder.strip_prefix(top).ok()?.to_owned(),
        })
    }
}

fn git_dir(top: &Path) -> Option<PathBuf> {
    let dot_git = top.join(".git");
    let git_dir = match fs::read_to_string(&dot_git) {
        Ok(link) => top.join(link.strip_prefix("gitdir:")?.trim()),
        Err(_) => dot_git,
    };
    git_dir.join("HEAD").exists().then_some(git_dir)
}
