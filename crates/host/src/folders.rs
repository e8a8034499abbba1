//! Finds and checks the folders that a host uses.

use std::{
    env,
    path::{self, Path, PathBuf},
};

use crate::{Error, Result};

/// Returns the absolute path of a workspace.
///
/// # Errors
///
/// Fails if `folder` is not an existing folder.
pub fn workspace(folder: &Path) -> Result<PathBuf> {
    if !folder.is_dir() {
        return Err(Error::Settings(format!(
            "the workspace {} is not a directory",
            folder.display()
        )));
    }
    absolute(folder)
}

pub(crate) fn absolute(path: &Path) -> Result<PathBuf> {
    path::absolute(path).map_err(|error| Error::Settings(format!("{}: {error}", path.display())))
}

/// Returns abide's folder `name` in the user's cache, if the user has one.
pub(crate) fn cache(name: &str) -> Option<PathBuf> {
    Some(base("XDG_CACHE_HOME", ".cache")?.join("abide").join(name))
}

/// Returns the folder that an XDG `variable` names, or else its `default` in the home folder.
pub(crate) fn base(variable: &str, default: &str) -> Option<PathBuf> {
    let named = env::var_os(variable).map(PathBuf::from).filter(|path| path.is_absolute());
    named.or_else(|| Some(env::home_dir()?.join(default)))
}
