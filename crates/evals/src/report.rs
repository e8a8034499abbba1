//! The results of cases and checks.

use std::{fmt::Write, path::PathBuf};

use abide_project::evals::Case;
use abide_runner::Usage;
use abide_store_api::AgentId;
use serde::{Deserialize, Serialize};

/// The maximum size of a text in a report. The full text is in the run's journal.
const EXCERPT_BYTES: usize = 1_000;

/// The status of a case. The variants are ordered from best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub enum Verdict {
    /// Every check passed.
    Passed,
    /// A check failed, or the agent could not be started.
    Failed,
    /// The case was stopped or hit an outage. It resumes when the suite runs again.
    Unfinished,
}

/// The result of a case. Known secrets are redacted from all of its text.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct CaseReport {
    /// The case's id.
    pub id: String,
    /// The case's file, relative to the project's folder.
    pub file: String,
    /// The case's status.
    pub status: Verdict,
    /// Why the checks did not run, if they did not.
    pub reason: Option<String>,
    /// The case's agent, if it exists in the store.
    pub agent_id: Option<AgentId>,
    /// The case's workspace, if it was kept.
    #[serde(skip)]
    pub workspace: Option<PathBuf>,
    /// Whether the result comes from an interrupted suite that had already finished this case.
    pub reused: bool,
    /// The results of the checks, in order.
    pub checks: Vec<CheckReport>,
    /// The tokens used by the case's agents and judges.
    pub usage: Usage,
    /// The time that this process spent on the case.
    pub duration_ms: u64,
}

impl CaseReport {
    pub(crate) fn unfinished(case: &Case) -> Self {
        Self {
            id: case.id.clone(),
            file: case.file.display().to_string(),
            status: Verdict::Unfinished,
            reason: None,
            agent_id: None,
            workspace: None,
            reused: false,
            checks: Vec::new(),
            usage: Usage::default(),
            duration_ms: 0,
        }
    }

    /// Explains why the case did not pass, listing each failed check's expected and actual values.
    ///
    /// Text from a model or a tool is indented, so that it cannot imitate a line of the report.
    pub fn explain(&self) -> String {
        let indent = |text: &str| text.trim_end().replace('\n', "\n            ");
        let mut text = self.reason.as_ref().map(|it| indent(it) + "\n").unwrap_or_default();
        for CheckReport { line, expected, actual, .. } in self.checks.iter().filter(|it| !it.passed)
        {
            let line = line.map(|line| format!(":{line}")).unwrap_or_default();
            let (file, expected, actual) = (&self.file, indent(expected), indent(actual));
            writeln!(text, "{file}{line}\n  expected  {expected}\n  actual    {actual}").ok();
        }
        text
    }
}

/// The result of one check.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct CheckReport {
    /// The check's line in the case's file, or `None` for an implicit check.
    pub line: Option<usize>,
    /// Whether the check passed.
    pub passed: bool,
    /// What the check expected.
    pub expected: String,
    /// What the check found.
    pub actual: String,
}

/// Returns `text`, with its middle removed if it is long.
pub(crate) fn excerpt(text: &str) -> String {
    if text.len() <= EXCERPT_BYTES {
        return text.to_owned();
    }
    let head = &text[..text.floor_char_boundary(EXCERPT_BYTES / 2)];
    let tail = &text[text.ceil_char_boundary(text.len() - EXCERPT_BYTES / 2)..];
    format!("{head} [… {} bytes …] {tail}", text.len() - head.len() - tail.len())
}
