//! What file tools may not write.
//!
//! Names are compared without regard to case on every system, since a checkout can move to one
//! that ignores it.

use std::path::{Path, PathBuf};

use abide_process::{git::GitPaths, path::resolve};

use super::{FileError, Place, Workspace};

/// Protected at any depth.
const ALWAYS: [&str; 4] = [".git", ".abide", "bot/permissions.json", ".cursor/permissions.json"];

impl Workspace {
    /// The place that `path` names, if it may be written.
    pub(super) fn locate_writable(&self, path: &str) -> Result<Place, FileError> {
        let place = self.locate(path)?;
        let real = self.root.join(&place.0);
        let spelled = Path::new(path).strip_prefix(&self.root).unwrap_or(Path::new(path));

        // A protected path may itself be a link, and then its target is protected too.
        let always = ALWAYS.iter().map(|name| self.root.join(name));
        let mut linked = always.filter_map(|path| resolve(&path).ok());
        let of_git = self.git_settings()?;
        let mut added = self.protected.iter().chain(&of_git).filter_map(|path| resolve(path).ok());

        let is_protected = has_protected_name(&place.0)
            || spelled.is_relative() && has_protected_name(spelled)
            || linked.any(|path| fold(&real).starts_with(fold(&path)))
            || added.any(|path| is_within_or_beside(&real, &path));
        if is_protected { Err(FileError::Protected) } else { Ok(place) }
    }

    /// Whether the real path `real` may not even be read.
    pub(super) fn is_hidden(&self, real: &Path) -> bool {
        // A worker's checkouts may be kept inside a hidden folder.
        let mut hidden = self.hidden.iter().filter(|path| path.starts_with(&self.root));
        hidden.any(|path| is_within_or_beside(real, path))
    }

    /// With a sandbox, the hooks and included settings of git's, which runs outside it.
    fn git_settings(&self) -> Result<Vec<PathBuf>, FileError> {
        if !self.is_sandboxed {
            return Ok(Vec::new());
        }
        let git = GitPaths::of(&self.root).map_err(std::io::Error::other)?;
        Ok(git.map(|git| git.settings).unwrap_or_default())
    }
}

fn has_protected_name(path: &Path) -> bool {
    fold(path).ancestors().any(|path| ALWAYS.iter().any(|name| path.ends_with(name)))
}

/// Whether `path` is in `protected`, or in a sidecar of that file, such as `state.db-wal`.
fn is_within_or_beside(path: &Path, protected: &Path) -> bool {
    let (path, folded) = (fold(path), fold(protected));
    let rest =
        path.as_os_str().as_encoded_bytes().strip_prefix(folded.as_os_str().as_encoded_bytes());
    path.starts_with(&folded) || matches!(rest, Some([b'-' | b'.', ..])) && protected.is_file()
}

/// Going through upper case also folds letters such as `ſ`, as file systems do.
fn fold(path: &Path) -> PathBuf {
    path.to_string_lossy().to_uppercase().to_lowercase().into()
}
