//! `eval` and `eval record`.

mod record;
mod report;

use std::{
    fs::{self, File},
    path::Path,
};

use abide::{
    evals::{self, Suite, Verdict},
    project::evals::{Case, FOLDER, SUFFIX},
};
use futures_util::StreamExt;

use crate::{
    args::{self, EvalCommand},
    config::{load_project, non_blank},
    exit::{Exit, Failure, Result},
    output::note,
    signals::stop_on_signal,
};

pub(super) async fn eval(mut args: args::Eval) -> Result {
    if let Some(EvalCommand::Record(args)) = args.command {
        return record::record(args).await;
    }
    if args.run_args.workspace.as_ref().is_some_and(|it| it != Path::new(".")) {
        return Err(Failure::usage("each case has its own workspace, so remove --workspace"));
    }
    let context = args.location.context()?;
    let found = context.evals()?;
    found.warnings.iter().for_each(note);
    let cases = select(found.cases, &args)?;
    if args.list {
        return report::list(&cases, args.location.json);
    }
    // The flag limits the cases that run concurrently, not the requests of one case.
    let max_concurrency = args.run_args.max_concurrency.take();
    let project = load_project(args.run_args.foreground_config(&args.location))?;
    let stop = stop_on_signal()?;
    // Create the report first, so that a bad path fails before any case runs, and so that a killed
    // suite does not leave an old report behind.
    let junit = args.junit.as_deref().map(create).transpose()?;

    let mut options = project.suite_options().await?;
    options.max_concurrency = max_concurrency.unwrap_or(options.max_concurrency);
    options.judge_model = non_blank(&args.judge_model).map(str::to_owned);
    options.fresh = args.fresh;
    options
        .outputs
        .extend(["/dev/stdout".into(), "/dev/stderr".into()].into_iter().chain(args.junit.clone()));

    let suite = Suite::new(cases, options).await?;
    let (mut results, mut reports) = (suite.run(&stop), Vec::new());
    while let Some(case) = results.next().await {
        report::case(&args.location, &case)?;
        reports.push(case);
    }
    drop(results);
    reports.sort_by(|a, b| a.id.cmp(&b.id));
    if let Some(file) = junit {
        evals::junit(&context.project_name(), &reports, file).map_err(|error| {
            Failure::new(Exit::Failed, format!("cannot write the JUnit report: {error}"))
        })?;
    }
    let verdict = reports.iter().map(|case| case.status).max().unwrap_or(Verdict::Passed);
    report::summary(&reports, verdict, args.location.json)?;
    if verdict == Verdict::Unfinished {
        note("to resume, run the same command again");
        return Ok(Exit::Suspended);
    }
    suite.complete().await?;
    Ok(if verdict == Verdict::Passed { Exit::Finished } else { Exit::Failed })
}

/// Returns the cases that the arguments select. Each id must match at least one case, so that a
/// typo cannot make the suite pass.
fn select(mut cases: Vec<Case>, args: &args::Eval) -> Result<Vec<Case>> {
    if cases.is_empty() {
        return Err(Failure::usage(format!("there are no cases: add {FOLDER}/NAME{SUFFIX}")));
    }
    let is_named = |case: &Case, id: &str| {
        let path = Path::new(id.trim_start_matches("./"));
        !id.is_empty()
            && (Path::new(&case.id).starts_with(path)
                || case.file.starts_with(path)
                || path.ends_with(&case.file))
    };
    if let Some(id) = args.ids.iter().find(|id| !cases.iter().any(|case| is_named(case, id))) {
        return Err(Failure::usage(format!("no case matches {id:?}; see `abide eval --list`")));
    }
    cases.retain(|case| {
        let has = |tag: &String| case.tags.iter().any(|it| it.eq_ignore_ascii_case(tag.trim()));
        (args.ids.is_empty() || args.ids.iter().any(|id| is_named(case, id)))
            && (args.tag.is_empty() || args.tag.iter().any(has))
    });
    if cases.is_empty() {
        let tags = args.tag.join(" or ");
        return Err(Failure::usage(format!(
            "no case matches the tag {tags}; see `abide eval --list`"
        )));
    }
    Ok(cases)
}

fn create(path: &Path) -> Result<File> {
    let folder = path.parent().map_or(Ok(()), fs::create_dir_all);
    let file = folder.and_then(|()| File::create(path));
    file.map_err(|error| Failure::usage(format!("cannot write {}: {error}", path.display())))
}

impl From<evals::Error> for Failure {
    fn from(error: evals::Error) -> Self {
        match error {
            evals::Error::Runner(error) => error.into(),
            _ => Self::usage(error),
        }
    }
}
