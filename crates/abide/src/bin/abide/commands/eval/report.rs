//! Prints cases and their results.

use abide::{
    Usage,
    evals::{CaseReport, Verdict},
    project::evals::Case,
};
use serde_json::json;

use crate::{
    args::LocationArgs,
    exit::{Exit, Result},
    output::{self, human, one_line, table},
};

pub(super) fn list(cases: &[Case], as_json: bool) -> Result {
    if as_json {
        for Case { id, file, tags, description, .. } in cases {
            let file = file.to_string_lossy();
            let row = json!({"id": id, "file": file, "tags": tags, "description": description});
            output::json::print(&row)?;
        }
    } else {
        let row = |case: &Case| {
            [case.id.clone(), case.tags.join(","), case.description.clone().unwrap_or_default()]
        };
        let rows: Vec<_> = cases.iter().map(row).collect();
        table::lay_out(&rows, &[]).iter().try_for_each(output::print)?;
    }
    Ok(Exit::Finished)
}

pub(super) fn case(location: &LocationArgs, report: &CaseReport) -> Result<()> {
    if location.json {
        let mut line = json!({"type": "case"});
        if let (Some(line), serde_json::Value::Object(fields)) =
            (line.as_object_mut(), json!(report))
        {
            line.extend(fields);
        }
        line["usage"] = output::json::usage(&report.usage);
        line["workspace"] = json!(report.workspace.as_ref().map(|it| it.to_string_lossy()));
        return output::json::print(&line);
    }
    let id = one_line(&report.id);
    let cost = match report.reused {
        true => "finished earlier".to_owned(),
        false => format!("{:.1}s", report.duration_ms as f64 / 1e3),
    };
    let mut text = match report.status {
        Verdict::Passed => return output::print(format_args!("pass  {id} ({cost})")),
        Verdict::Failed => format!("FAIL  {id} ({cost})\n{}", report.explain()),
        _ => format!("todo  {id}: {}", report.explain()),
    };
    if let Some(agent) = report.agent_id.as_ref().filter(|_| report.status == Verdict::Failed) {
        text += &format!("run:   {}\n", location.command(format_args!("logs {agent}")));
    }
    if let Some(workspace) = &report.workspace {
        text += &format!("files: {}\n", workspace.display());
    }
    output::print(text.trim_end().replace('\n', "\n      "))
}

pub(super) fn summary(reports: &[CaseReport], verdict: Verdict, as_json: bool) -> Result<()> {
    let [passed, failed, unfinished] = [Verdict::Passed, Verdict::Failed, Verdict::Unfinished]
        .map(|verdict| reports.iter().filter(|report| report.status == verdict).count());
    let mut usage = Usage::default();
    reports.iter().for_each(|report| usage += report.usage);
    if as_json {
        return output::json::print(&json!({
            "type": "result",
            "status": verdict,
            "passed": passed,
            "failed": failed,
            "unfinished": unfinished,
            "usage": output::json::usage(&usage),
        }));
    }
    let unfinished =
        if unfinished > 0 { format!(", {unfinished} unfinished") } else { String::new() };
    let tokens = human::count(usage.total_tokens(), "token");
    output::print(format_args!("\n{passed} passed, {failed} failed{unfinished}; {tokens}"))
}
