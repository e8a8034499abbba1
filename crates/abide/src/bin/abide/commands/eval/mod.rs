//! `eval` and `eval record`.

mod record;
mod report;

use std::{
    env,
    fs::{self, File},
    path::{Path, PathBuf},
};

use abide::{
    evals::{self, Suite, SuiteOptions, Verdict},
    project::evals::{Case, Evals, FOLDER, SUFFIX},
};
use futures_util::StreamExt;

use crate::{
    args::{self, EvalCommand},
    context::{Context, given},
    equipment::Equipment,
    exit::{Exit, Failure, Result},
    output::note,
    signals::stop_on_signal,
};

pub(super) async fn eval(mut args: args::Eval) -> Result {
    if let Some(EvalCommand::Record(args)) = args.command {
        return record::record(args).await;
    }
    if args.running.workspace != Path::new(".") {
        return Err(Failure::usage("each case has its own workspace, so leave out --workspace"));
    }
    let context = Context::load(&args.place)?;
    let cases = select(load(&context)?, &args)?;
    if args.list {
        return report::list(&cases, context.json);
    }
    let equipment = Equipment::load(&context)?.confined(&context, &args.running.confining)?;
    let stop = stop_on_signal()?;
    // Opened first, so that a wrong path costs nothing and an old report does not outlive a kill.
    let junit = args.junit.as_deref().map(create).transpose()?;

    let max_concurrency = args.running.max_concurrency.take();
    let agent = equipment.options(&context, &args.running, context.stores.open().await?)?;
    let mut options = SuiteOptions::new(equipment.project.clone(), agent, scratch());
    options.max_concurrency = max_concurrency.unwrap_or(options.max_concurrency);
    options.judge_model = given(&args.judge_model).map(str::to_owned);
    options.fresh = args.fresh;
    options.outputs.extend(context.stores.urls().filter_map(|url| url.path().map(Path::to_owned)));
    options
        .outputs
        .extend(["/dev/stdout".into(), "/dev/stderr".into()].into_iter().chain(args.junit));

    let suite = Suite::new(cases, options).await?;
    let (mut running, mut reports) = (suite.run(&stop), Vec::new());
    while let Some(case) = running.next().await {
        report::case(&context, &case)?;
        reports.push(case);
    }
    drop(running);
    reports.sort_by(|a, b| a.id.cmp(&b.id));
    if let Some(file) = junit {
        evals::junit(&context.project_name(), &reports, file).map_err(|error| {
            Failure::new(Exit::Failed, format!("cannot write the JUnit report: {error}"))
        })?;
    }
    let verdict = reports.iter().map(|case| case.status).max().unwrap_or(Verdict::Passed);
    report::summary(&reports, verdict, context.json)?;
    if verdict == Verdict::Unfinished {
        note("to go on from here, run the same command again");
        return Ok(Exit::Suspended);
    }
    suite.complete().await?;
    Ok(if verdict == Verdict::Passed { Exit::Finished } else { Exit::Failed })
}

fn load(context: &Context) -> Result<Vec<Case>> {
    let evals = Evals::load(&context.dir, &|name| context.variables.get(name))?;
    evals.warnings.iter().for_each(note);
    Ok(evals.cases)
}

/// The cases that the arguments ask for. Each id must match some, so that a typo is not a pass.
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

/// Where workspaces go: away from the project, whose repository an agent's `git` would find.
fn scratch() -> PathBuf {
    let variable = |name| env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
    let cache = variable("XDG_CACHE_HOME").or_else(|| Some(variable("HOME")?.join(".cache")));
    let usable = cache.map(|it| it.join("abide/evals")).filter(|it| fs::create_dir_all(it).is_ok());
    usable.unwrap_or_else(|| env::temp_dir().join("abide-evals"))
}

impl From<evals::Error> for Failure {
    fn from(error: evals::Error) -> Self {
        match error {
            evals::Error::Runner(error) => error.into(),
            _ => Self::usage(error),
        }
    }
}
