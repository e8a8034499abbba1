//! Sets of paths, written in the syntax of `.gitignore`.

use std::{
    fmt,
    path::{Component, Path, PathBuf},
};

use ignore::gitignore::{Gitignore, GitignoreBuilder};

use super::shell::UNKNOWN;

/// The directory that a [`PathPattern`] starts from.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum PathBase {
    /// This project directory, and also the workspace, which may be another checkout of it.
    Project(PathBuf),
    /// This home directory, which a shell script may also write as `~` or `$HOME`.
    Home(PathBuf),
    /// Exactly this directory.
    Directory(PathBuf),
}

/// The reason why a line is not a valid [`PathPattern`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{reason}")]
#[non_exhaustive]
pub struct InvalidPattern {
    /// The position of the line, counting from 0.
    pub index: usize,
    reason: String,
}

/// The paths that some lines of a `.gitignore` file would ignore, in any letter case.
#[derive(Clone)]
pub struct PathPattern {
    base: PathBase,
    lines: Vec<String>,
    matcher: Gitignore,
}

impl PathPattern {
    /// Compiles `lines`, as if they were a `.gitignore` file in `base`.
    ///
    /// # Errors
    ///
    /// Fails if a line is not a valid glob.
    pub fn new(
        base: PathBase,
        lines: impl IntoIterator<Item = impl Into<String>>,
    ) -> Result<Self, InvalidPattern> {
        let lines: Vec<String> = lines.into_iter().map(Into::into).collect();
        let invalid =
            |index, error: ignore::Error| InvalidPattern { index, reason: error.to_string() };
        let mut builder = GitignoreBuilder::new(".");
        builder.case_insensitive(true).map_err(|error| invalid(0, error))?;
        for (index, line) in lines.iter().enumerate() {
            builder.add_line(None, line).map_err(|error| invalid(index, error))?;
        }
        let matcher = builder.build().map_err(|error| invalid(0, error))?;
        Ok(Self { base, lines, matcher })
    }

    /// Returns whether `path` matches from any of the directories that the base stands for.
    pub(super) fn may_match(&self, path: &str, workspace: &Path) -> bool {
        self.matches(path, workspace).contains(&true)
    }

    /// Returns whether `path` matches from every such directory that contains it.
    pub(super) fn must_match(&self, path: &str, workspace: &Path) -> bool {
        let matches = self.matches(path, workspace);
        !matches.is_empty() && !matches.contains(&false)
    }

    fn matches(&self, path: &str, workspace: &Path) -> Vec<bool> {
        let in_home = ["~", UNKNOWN].iter().find_map(|it| path.strip_prefix(it)?.strip_prefix('/'));
        let (path, bases) = match &self.base {
            PathBase::Project(project) => (workspace.join(path), vec![workspace, project]),
            PathBase::Home(home) => {
                (in_home.map_or(workspace.join(path), |it| home.join(it)), vec![home.as_path()])
            }
            PathBase::Directory(directory) => (workspace.join(path), vec![directory.as_path()]),
        };
        let path = normalise(&path);
        let relative = bases.into_iter().filter_map(|base| path.strip_prefix(normalise(base)).ok());
        relative.filter(|it| it.is_relative()).map(|it| self.covers(it)).collect()
    }

    /// Returns whether `path` or one of its directories is ignored.
    fn covers(&self, path: &Path) -> bool {
        let mut places = path.ancestors().filter(|it| !it.as_os_str().is_empty()).enumerate();
        places.any(|(height, place)| self.matcher.matched(place, height > 0).is_ignore())
    }
}

/// Resolves `.` and `..` without reading the file system.
pub(super) fn normalise(path: &Path) -> PathBuf {
    let mut normal = PathBuf::new();
    for component in path.components() {
        match component {
            Component::CurDir => {}
            Component::ParentDir => _ = normal.pop(),
            other => normal.push(other),
        }
    }
    normal
}

impl PartialEq for PathPattern {
    fn eq(&self, other: &Self) -> bool {
        (&self.base, &self.lines) == (&other.base, &other.lines)
    }
}

impl Eq for PathPattern {}

impl fmt::Debug for PathPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("PathPattern").field(&self.base).field(&self.lines).finish()
    }
}
