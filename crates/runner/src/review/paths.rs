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

    /// Returns this pattern without the paths of `exception`, as if it were followed by `!` lines.
    ///
    /// Returns `None` if the two patterns start from different directories.
    pub fn except(&self, exception: &Self) -> Option<Self> {
        let negated = exception.lines.iter().map(|line| format!("!{line}"));
        let lines = self.lines.iter().cloned().chain(negated);
        Self::new(self.base.clone(), lines).ok().filter(|_| self.base == exception.base)
    }

    /// Returns the directories that the pattern starts from.
    pub fn bases<'a>(&'a self, workspace: &'a Path) -> Vec<&'a Path> {
        match &self.base {
            PathBase::Project(project) => vec![workspace, project],
            PathBase::Home(dir) | PathBase::Directory(dir) => vec![dir],
        }
    }

    /// Returns where to search for matches: paths from a [base](Self::bases), each with the number
    /// of levels to search below it, or `None` for all levels.
    pub fn search_roots(&self) -> impl Iterator<Item = (PathBuf, Option<usize>)> {
        self.lines.iter().filter(|line| !line.starts_with('!')).map(|line| {
            let Some(anchored) = line.strip_prefix('/') else { return (PathBuf::new(), None) };
            let is_literal = |part: &&str| !part.contains(['*', '?', '[', '{', '\\']);
            let root: PathBuf = anchored.split('/').take_while(is_literal).collect();
            let depth = anchored.split('/').skip_while(is_literal).count();
            (root, (!line.contains("**")).then_some(depth))
        })
    }

    /// Returns whether the pattern names `path`, which is relative to a [base](Self::bases). The
    /// directories above `path` are not considered.
    pub fn names(&self, path: &Path, is_dir: bool) -> bool {
        self.matcher.matched(path, is_dir).is_ignore()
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
        let path = normalise(&match (&self.base, in_home) {
            (PathBase::Home(home), Some(in_home)) => home.join(in_home),
            _ => workspace.join(path),
        });
        let bases = self.bases(workspace);
        let relative = bases.into_iter().filter_map(|base| path.strip_prefix(normalise(base)).ok());
        relative.filter(|it| it.is_relative()).map(|it| self.covers(it)).collect()
    }

    /// Returns whether `path` or one of its directories is ignored.
    fn covers(&self, path: &Path) -> bool {
        let mut places = path.ancestors().filter(|it| !it.as_os_str().is_empty()).enumerate();
        places.any(|(height, place)| self.names(place, height > 0))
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
