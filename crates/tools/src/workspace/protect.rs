//! What file tools may not write.
//!
//! Names are compared without regard to case on every system, since a checkout can move to one
//! that ignores it.

use std::path::{Path, PathBuf};

use super::{FileError, Place, Workspace, resolve};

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
        let mut added = self.protected.iter().filter_map(|path| resolve(path).ok());

        let is_protected = has_protected_name(&place.0)
            || spelled.is_relative() && has_protected_name(spelled)
            || linked.any(|path| fold(&real).starts_with(fold(&path)))
            || added.any(|path| is_within_or_beside(&real, &path));
        if is_protected { Err(FileError::Protected) } else { Ok(place) }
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
