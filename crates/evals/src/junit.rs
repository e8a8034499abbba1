//! Writes reports as JUnit XML.

use std::{io, time::Duration};

use quick_junit::{NonSuccessKind, Report, TestCase, TestCaseStatus, TestSuite};

use crate::{CaseReport, Verdict};

/// Writes `reports` as one JUnit test suite called `name`. An unfinished case counts as an error.
///
/// # Errors
///
/// Returns an error if writing to `writer` fails.
pub fn junit(name: &str, reports: &[CaseReport], writer: impl io::Write) -> io::Result<()> {
    let name = xml_text(name);
    let mut suite = TestSuite::new(&name);
    suite.add_test_cases(reports.iter().map(|report| test_case(&name, report)));
    let mut all = Report::new(&name);
    all.add_test_suite(suite);
    all.serialize(writer).map_err(io::Error::other)
}

fn test_case(suite: &str, report: &CaseReport) -> TestCase {
    let mut status = match report.status {
        Verdict::Passed => TestCaseStatus::success(),
        Verdict::Failed => TestCaseStatus::non_success(NonSuccessKind::Failure),
        Verdict::Unfinished => TestCaseStatus::non_success(NonSuccessKind::Error),
    };
    let first_failure = report.checks.iter().find(|check| !check.passed);
    let summary = first_failure.map(|check| format!("expected {}", check.expected));
    if let Some(summary) = report.reason.clone().or(summary) {
        status.set_message(xml_text(&summary)).set_description(xml_text(&report.explain()));
    }
    let mut case = TestCase::new(xml_text(&report.id), status);
    case.set_classname(suite).set_assertions(report.checks.len());
    case.set_time(Duration::from_millis(report.duration_ms));
    if let Some(agent) = &report.agent_id {
        case.add_property(("agentId", agent.as_str()));
    }
    case
}

/// Escapes the characters of `text` that XML cannot represent.
fn xml_text(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for c in text.chars() {
        if c.is_control() && c != '\n' || matches!(c, '\u{fffe}' | '\u{ffff}') {
            safe.extend(c.escape_default());
        } else {
            safe.push(c);
        }
    }
    safe
}
