//! Decides which paths the file tools may not write, and which they may not read.
//!
//! Names are compared case-insensitively on every system, because a checkout can be moved to a
//! case-insensitive file system.

use std::path::{Path, PathBuf};

use abide_process::{git::GitPaths, path::resolve_from, sandbox::is_sidecar_suffix};

use super::{FileError, Workspace, WorkspacePath};

/// The paths that are always protected, at any depth in the workspace.
const ALWAYS: [&str; 4] = [".git", ".abide", "bot/permissions.json", ".cursor/permissions.json"];
/// The permission and hook files of other tools, which are protected by name at any depth.
const OTHER_TOOLS: [&str; 9] = [
    ".claude/hooks",
    ".claude/settings.json",
    ".claude/settings.local.json",
    ".claudeignore",
    ".cursor/cli.json",
    ".cursor/hooks",
    ".cursor/hooks.json",
    ".cursor/sandbox.json",
    ".cursorignore",
];

impl Workspace {
    /// Resolves `path`, and fails if tools may not write to it.
    pub(super) fn locate_writable(&self, path: &str) -> Result<WorkspacePath, FileError> {
        let place = self.locate(path)?;
        let real = self.root.join(&place.0);
        let as_written = Path::new(path).strip_prefix(&self.root).unwrap_or(Path::new(path));

        // If a protected path is a symlink, its target is protected too.
        let always = ALWAYS.iter().map(|name| self.root.join(name));
        let mut linked = always.filter_map(|path| resolve_from(&self.root, &path).ok());
        let git_settings = self.git_settings()?;
        let mut added = self
            .protected
            .iter()
            .chain(&git_settings)
            .filter_map(|path| resolve_from(&self.root, path).ok());

        let is_protected = has_protected_name(&place.0)
            || as_written.is_relative() && has_protected_name(as_written)
            || linked.any(|path| fold_case(&real).starts_with(fold_case(&path)))
            || added.any(|path| is_inside_or_sidecar(&real, &path));
        if is_protected { Err(FileError::Protected) } else { Ok(place) }
    }

    /// Returns whether tools may not even read `real`, which must be a resolved path.
    pub(super) fn is_hidden(&self, real: &Path) -> bool {
        // Only hidden paths inside the workspace apply, because a worker's checkouts may themselves
        // be inside a hidden folder.
        let mut hidden = self.hidden.iter().filter(|path| path.starts_with(&self.root));
        hidden.any(|path| is_inside_or_sidecar(real, path))
    }

    /// Returns the paths of git's hooks and included configuration files if there is a sandbox.
    ///
    /// Git also runs outside the sandbox, so writing these files would be a way to escape it.
    fn git_settings(&self) -> Result<Vec<PathBuf>, FileError> {
        if !self.is_sandboxed {
            return Ok(Vec::new());
        }
        let git = GitPaths::of(&self.root).map_err(std::io::Error::other)?;
        Ok(git.map(|git| git.settings).unwrap_or_default())
    }
}

fn has_protected_name(path: &Path) -> bool {
    let is_named = |path: &Path| ALWAYS.iter().chain(&OTHER_TOOLS).any(|it| path.ends_with(it));
    fold_case(path).ancestors().any(is_named)
}

/// Returns whether `path` is inside `protected`, or is a sidecar of that file, such as
/// `state.db-wal`.
fn is_inside_or_sidecar(path: &Path, protected: &Path) -> bool {
    let (path, folded) = (fold_case(path), fold_case(protected));
    let rest =
        path.as_os_str().as_encoded_bytes().strip_prefix(folded.as_os_str().as_encoded_bytes());
    path.starts_with(&folded) || rest.is_some_and(is_sidecar_suffix) && protected.is_file()
}

/// Folds the case of `path`. Converting to upper case first also folds letters such as `ſ`, as file
/// systems do.
fn fold_case(path: &Path) -> PathBuf {
    path.to_string_lossy().to_uppercase().to_lowercase().into()
}
