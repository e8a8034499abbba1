//! Errors and warnings about a project's files.

use std::{fmt, fmt::Write, path::PathBuf};

/// Whether a [`Problem`] prevents a project from loading.
///
/// This enum is exhaustive on purpose: a problem either prevents loading or does not.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Severity {
    /// The project cannot be loaded.
    Error,
    /// The project can be loaded, but part of it may not work as intended.
    Warning,
}

/// An error or a warning about one of a project's files.
///
/// `Display` writes one line, in the form `file:line: severity: message`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Problem {
    /// Whether the problem prevents the project from loading.
    pub severity: Severity,
    /// The path of the file, relative to the project's folder.
    pub file: PathBuf,
    /// The line number, counting from 1, or `None` if the problem applies to the whole file.
    pub line: Option<usize>,
    /// The cause and the likely fix. The message never contains the value of a variable.
    pub message: String,
}

impl fmt::Display for Severity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Error => "error",
            Self::Warning => "warning",
        })
    }
}

impl Problem {
    /// Creates a problem, for a caller that runs its own checks on a project.
    pub fn new(
        severity: Severity,
        file: impl Into<PathBuf>,
        line: Option<usize>,
        message: impl Into<String>,
    ) -> Self {
        Self { severity, file: file.into(), line, message: message.into() }
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let line = self.line.map(|line| format!(":{line}")).unwrap_or_default();
        let severity = self.severity;
        let text = format!("{}{line}: {severity}: {}", self.file.display(), self.message);
        text.chars().try_for_each(|c| {
            if c.is_control() { write!(f, "{}", c.escape_default()) } else { f.write_char(c) }
        })
    }
}

/// The error that is returned when a project cannot be loaded.
///
/// It contains at least one error, and any warnings. `Display` writes each problem on its own line.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}", .0.iter().map(Problem::to_string).collect::<Vec<_>>().join("\n"))]
pub struct Problems(pub(crate) Vec<Problem>);

impl Problems {
    /// Returns the problems, sorted by file and then by line.
    pub fn iter(&self) -> impl Iterator<Item = &Problem> {
        self.0.iter()
    }
}

/// Returns the closest name in `known`, if `name` looks like a misspelling of it.
pub(crate) fn closest_match<'k>(
    name: &str,
    known: impl IntoIterator<Item = &'k str>,
) -> Option<&'k str> {
    let fold = |name: &str| name.to_lowercase().replace(['_', '-', ' '], "");
    let name = fold(name);
    let distances = known.into_iter().map(|k| (strsim::osa_distance(&name, &fold(k)), k));
    distances.filter(|(distance, k)| *distance <= k.len().div_ceil(4).min(3)).min().map(|(_, k)| k)
}

/// Returns advice for an unknown `name`: either the closest match, or the list of `known` names.
pub(crate) fn suggestion(name: &str, known: &[&str]) -> String {
    match closest_match(name, known.iter().copied()) {
        Some(intended) => format!("did you mean `{intended}`?"),
        None => format!("use one of {}", known.join(", ")),
    }
}
