//! What came of a case.

use std::{fmt::Write, path::PathBuf};

use abide_project::evals::Case;
use abide_runner::Usage;
use abide_store_api::AgentId;
use serde::{Deserialize, Serialize};

/// The most that is shown of one text. The rest is in the run's journal.
const EXCERPT_BYTES: usize = 1_000;

/// How a case stands. Later ones are worse.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub enum Verdict {
    /// Every check passed.
    Passed,
    /// A check failed, or the agent could not be started.
    Failed,
    /// It was stopped or met an outage, and goes on when the suite is run again.
    Unfinished,
}

/// What came of a case. No text in it holds a known secret.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct CaseReport {
    /// The case.
    pub id: String,
    /// Its file, from the project's folder.
    pub file: String,
    /// How it stands.
    pub status: Verdict,
    /// Why it was not checked.
    pub reason: Option<String>,
    /// Its agent, if that is in the store.
    pub agent_id: Option<AgentId>,
    /// Its workspace, if that has been kept.
    #[serde(skip)]
    pub workspace: Option<PathBuf>,
    /// Whether an interrupted suite had finished it already.
    pub reused: bool,
    /// Its checks, in order.
    pub checks: Vec<CheckReport>,
    /// The tokens of its agents and its judges.
    pub usage: Usage,
    /// How long this process spent on it.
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

    /// Why it did not pass, for a person: each failed check, with expected above actual.
    ///
    /// What a model or a tool wrote is indented, so that it cannot pose as a line of the report.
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

/// What came of one check.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct CheckReport {
    /// Its line in the case's file, unless it is one that the case only implies.
    pub line: Option<usize>,
    /// Whether it passed.
    pub passed: bool,
    /// What it looked for.
    pub expected: String,
    /// What it found.
    pub actual: String,
}

/// `text`, or its two ends if it is long.
pub(crate) fn excerpt(text: &str) -> String {
    if text.len() <= EXCERPT_BYTES {
        return text.to_owned();
    }
    let head = &text[..text.floor_char_boundary(EXCERPT_BYTES / 2)];
    let tail = &text[text.ceil_char_boundary(text.len() - EXCERPT_BYTES / 2)..];
    format!("{head} [… {} bytes …] {tail}", text.len() - head.len() - tail.len())
}
