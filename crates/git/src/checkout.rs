//! Finds the git checkout around a folder. It runs no process, so git need not be installed.

use std::{
    ffi::OsStr,
    fs,
    os::unix::ffi::OsStrExt,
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
        let mut candidates = folder.ancestors().filter_map(|top| Some((top, git_dir(top)?)));
        let (top, git_dir) = candidates.find(|(_, git_dir)| git_dir.join("HEAD").exists())?;
        let common = fs::read_to_string(git_dir.join("commondir")).unwrap_or_default();
        Some(Self {
            top: top.to_owned(),
            common_dir: git_dir.join(common.trim()).canonicalize().ok()?,
            subfolder: folder.strip_prefix(top).ok()?.to_owned(),
        })
    }
}

/// Returns where the git directory of a checkout at `top` would be. It need not exist.
pub(crate) fn git_dir(top: &Path) -> Option<PathBuf> {
    let dot_git = top.join(".git");
    let Ok(link) = fs::read(&dot_git) else { return Some(dot_git) };
    Some(top.join(OsStr::from_bytes(link.strip_prefix(b"gitdir:")?.trim_ascii())))
}
