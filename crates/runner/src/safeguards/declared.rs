//! The safeguards that a host enforces, which the runner only records and compares.

use std::path::{Path, PathBuf};

use crate::{AgentOptions, sandbox::Domain};

/// The name of a directory that is the top of its checkout.
pub(super) const TOP: &str = ".";

/// What a host says about the settings that it has enforced itself.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Declared {
    /// The operator's list of the hosts that a project may ask for.
    pub allow_domains: Option<Vec<Domain>>,
    /// The operator's list of the secrets that a project may ask for.
    pub allow_secrets: Option<Vec<String>>,
    /// The workspace. If the options are then given another workspace, such as a worker's
    /// checkout, that one counts as a copy of this.
    pub workspace: Option<Folder>,
    /// The directory that the project's rules were read from.
    pub dir: Option<Folder>,
}

impl Declared {
    /// Returns the declarations that are still true of `options`.
    pub(super) fn of(&self, options: &AgentOptions) -> Self {
        let workspace = self.workspace.clone().and_then(|folder| {
            let is_copy = !options.workspace.canonicalize().is_ok_and(|at| at == folder.path);
            (!is_copy || Path::new(&folder.name).is_relative())
                .then_some(Folder { is_copy, ..folder })
        });
        Self { workspace, ..self.clone() }
    }

    pub(super) fn domain_names(&self) -> Option<Vec<String>> {
        Some(self.allow_domains.as_ref()?.iter().map(Domain::to_string).collect())
    }

    /// Returns whether a project may ask for a host that the `earlier` list did not allow.
    pub(super) fn has_other_domains(&self, earlier: Option<&[String]>) -> bool {
        let covers = |earlier: &String, domain: &Domain| {
            earlier.parse::<Domain>().is_ok_and(|earlier| earlier.covers(domain))
        };
        is_wider(self.allow_domains.as_deref(), earlier, covers)
    }

    /// Returns whether a project may ask for a secret that the `earlier` list did not allow.
    pub(super) fn has_other_secrets(&self, earlier: Option<&[String]>) -> bool {
        is_wider(self.allow_secrets.as_deref(), earlier, String::eq)
    }
}

/// Compares two allowlists. A list that is `None` allows everything.
fn is_wider<T>(
    current: Option<&[T]>,
    earlier: Option<&[String]>,
    covers: impl Fn(&String, &T) -> bool,
) -> bool {
    let Some(earlier) = earlier else { return false };
    current.is_none_or(|list| !list.iter().all(|item| earlier.iter().any(|it| covers(it, item))))
}

/// A directory, and the name under which the journal records it.
///
/// The name is normally the path from the top of the directory's checkout, so that it means the
/// same in every clone.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Folder {
    path: PathBuf,
    top: PathBuf,
    name: String,
    /// Whether the run works in a copy of the directory, which can take the place of any checkout.
    is_copy: bool,
}

impl Folder {
    /// Names `path` from `top`, the top of its checkout. Both paths must be canonical.
    pub fn new(path: PathBuf, top: PathBuf) -> Self {
        let name = path.strip_prefix(&top).unwrap_or(&path).to_string_lossy();
        let name = if name.is_empty() { TOP.to_owned() } else { name.into_owned() };
        Self { path, top, name, is_copy: false }
    }

    /// Names the directory by its whole path, so that no other checkout can take its place.
    #[must_use]
    pub fn absolute(self) -> Self {
        Self { name: self.path.to_string_lossy().into_owned(), ..self }
    }

    pub(super) fn into_name(self) -> String {
        self.name
    }

    /// Returns the path that a recorded `name` has on this machine, unless it is this directory.
    pub(super) fn other_path(&self, name: &str) -> Option<PathBuf> {
        let path: PathBuf = self.top.join(Path::new(name)).components().collect();
        let is_replaced = self.is_copy && Path::new(name).is_absolute();
        (name != self.name && path != self.path && !is_replaced).then_some(path)
    }
}
