//! Finds and checks the folders that a host uses.

use std::{
    env,
    path::{self, Path, PathBuf},
};

use abide_git::Checkout;
use abide_project::Project;
use abide_runner::safeguards::Folder;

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

/// Returns the folder of the project that contains the current folder, or else the current folder.
pub(crate) fn current_project() -> PathBuf {
    let above = Path::new(".").canonicalize().ok().and_then(|here| {
        let top = Checkout::around(&here).map(|checkout| checkout.top);
        Project::locate(&here, top.as_deref()).filter(|dir| *dir != here)
    });
    above.unwrap_or_else(|| PathBuf::from("."))
}

/// Names `folder` for the journal of a run of the project in `project`.
///
/// A folder in the current folder's checkout is named from the top of that checkout, because any
/// clone can take its place. Outside git, the project's folder counts as the checkout. The user has
/// chosen any other folder on purpose, so it is named by its whole path.
pub(crate) fn named(folder: &Path, project: &Path) -> Option<Folder> {
    let project = project.canonicalize().ok()?;
    let top = |path: &Path| match Checkout::around(path) {
        Some(checkout) => checkout.top,
        None if path.starts_with(&project) => project.clone(),
        None => path.to_owned(),
    };
    let path = folder.canonicalize().ok()?;
    let own_top = top(&path);
    let is_here = Path::new(".").canonicalize().is_ok_and(|here| top(&here) == own_top);
    let folder = Folder::new(path, own_top);
    Some(if is_here { folder } else { folder.absolute() })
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
