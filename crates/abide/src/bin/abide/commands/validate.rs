//! `validate`.

use abide::{
    host,
    project::{Problem, Severity},
};
use serde_json::json;

use crate::{
    args,
    exit::{Exit, Result},
    output::{self, human, json, note},
};

pub(super) async fn validate(args: args::ProjectArgs) -> Result {
    let problems = host::validate(&args.location().config(&args.sandbox)).await;
    for problem in &problems {
        if args.json {
            let Problem { severity, file, line, message, .. } = problem;
            let (severity, file) = (severity.to_string(), file.to_string_lossy());
            json::print(
                &json!({"severity": severity, "file": file, "line": line, "message": message}),
            )?;
        } else {
            output::print(problem)?;
        }
    }
    let errors = problems.iter().filter(|problem| problem.severity == Severity::Error).count();
    let count = |count: usize, what| human::count(count as u64, what);
    let warnings = count(problems.len() - errors, "warning");
    match errors {
        0 if problems.is_empty() => note("the project is valid"),
        0 => note(format_args!("the project is valid, with {warnings}")),
        _ => note(format_args!("the project has {} and {warnings}", count(errors, "error"))),
    }
    Ok(if errors == 0 { Exit::Finished } else { Exit::Usage })
}
