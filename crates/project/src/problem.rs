//! What is wrong with a project, and where.

use std::{fmt, fmt::Write, path::PathBuf};

/// Whether a [`Problem`] stops a project from loading.
///
/// Closed on purpose: a problem stops a run or does not.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Severity {
    /// It does.
    Error,
    /// It does not, but something may not work as its author meant.
    Warning,
}

/// One thing that is wrong. It displays as one line, `file:line: severity: message`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Problem {
    /// Whether it stops the project from loading.
    pub severity: Severity,
    /// The file, from the project's folder.
    pub file: PathBuf,
    /// The line, counted from 1, unless it concerns the whole file.
    pub line: Option<usize>,
    /// The cause and the likely fix. It never holds a variable's value.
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
    /// A problem that a further check has found.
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

/// Why a project did not load: at least one error, and any warnings. It displays one to a line.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}", .0.iter().map(Problem::to_string).collect::<Vec<_>>().join("\n"))]
pub struct Problems(pub(crate) Vec<Problem>);

impl Problems {
    /// The problems, by file and then by line.
    pub fn iter(&self) -> impl Iterator<Item = &Problem> {
        self.0.iter()
    }
}

/// The one of `known` that `name` is most likely a misspelling of.
pub(crate) fn likely<'k>(name: &str, known: impl IntoIterator<Item = &'k str>) -> Option<&'k str> {
    let fold = |name: &str| name.to_lowercase().replace(['_', '-', ' '], "");
    let name = fold(name);
    let distances = known.into_iter().map(|k| (strsim::osa_distance(&name, &fold(k)), k));
    distances.filter(|(distance, k)| *distance <= k.len().div_ceil(4).min(3)).min().map(|(_, k)| k)
}

/// What to write in place of `name`, which is not one of `known`.
pub(crate) fn advice(name: &str, known: &[&str]) -> String {
    match likely(name, known.iter().copied()) {
        Some(meant) => format!("did you mean `{meant}`?"),
        None => format!("use one of {}", known.join(", ")),
    }
}
