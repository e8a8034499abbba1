//! `validate`: all that is wrong with a project. It needs no key, starts only plugins, and writes
//! nothing.

use std::{env, fs, path::Path};

use abide::{
    Secrets,
    models::{Script, ScriptError},
    project::{
        Problem, Project, Severity,
        evals::{Evals, Input},
    },
    triggers::{Automations, channels::Channels},
};
use serde_json::json;

use crate::{
    args,
    context::{Context, require_consent},
    equipment::{Equipment, custom_tool},
    exit::{Exit, Result},
    output::{self, json, note, words},
    scripts,
    survey::Survey,
    variables::Variables,
};

const SETTINGS_FILE: &str = "abide.toml";

/// What is checked beyond each file's own form. A check is given as much as could be read.
const CHECKS: &[fn(&Project) -> Vec<Problem>] = &[tool_schemas, scripts, evals, channels];

pub(super) async fn validate(args: args::Folder) -> Result {
    let problems = problems(&args, Author::User).await;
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
    let errors = problems.iter().filter(|problem| is_error(problem)).count();
    let count = |count: usize, what| words::count(count as u64, what);
    let warnings = count(problems.len() - errors, "warning");
    match errors {
        0 if problems.is_empty() => note("the project is valid"),
        0 => note(format_args!("the project is valid, with {warnings}")),
        _ => note(format_args!("the project has {} and {warnings}", count(errors, "error"))),
    }
    Ok(if errors == 0 { Exit::Finished } else { Exit::Usage })
}

/// The name of the project in `dir`, or else all of its errors but those that only its plugins know.
pub(super) async fn without_running(dir: &Path) -> std::result::Result<String, Vec<String>> {
    let folder = args::Folder { dir: dir.to_owned(), json: false };
    let problems = problems(&folder, Author::Deployer).await;
    let errors: Vec<_> =
        problems.iter().filter(|it| is_error(it)).map(Problem::to_string).collect();
    if !errors.is_empty() {
        return Err(errors);
    }
    Context::load(&folder.place()).map(|it| it.project_name()).map_err(|it| vec![it.message()])
}

/// Whose project it is, and so who is told what is wrong with it.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Author {
    /// Whoever runs this process.
    User,
    /// Whoever may deploy, who must learn nothing of this machine's files and variables. Its plugins,
    /// which check their own parameters, are not started.
    Deployer,
}

async fn problems(args: &args::Folder, author: Author) -> Vec<Problem> {
    let variable = |name: &str| match author {
        Author::Deployer if name != "HOME" => Some(unexpanded(name)),
        _ => variable_or_its_name(name),
    };
    let (project, mut problems) = match Project::read(&args.dir, &variable) {
        Ok(read) => read,
        Err(problems) => return problems.iter().cloned().collect(),
    };
    match author {
        Author::User => problems.extend(unset_variables(&project, &problems)),
        Author::Deployer => {
            let foreign = scripts::foreign(&project);
            if !foreign.is_empty() {
                return [problems, foreign].concat();
            }
        }
    }
    problems.extend(CHECKS.iter().flat_map(|check| check(&project)));
    if project.files.is_empty() && problems.is_empty() {
        let message = "there is no project here, so all is as by default; `abide init` writes one";
        problems.push(Problem::new(Severity::Warning, SETTINGS_FILE, None, message));
    }
    let is_whole = !problems.iter().any(is_error);
    match as_a_run_would(args, project, is_whole, author).await {
        Ok(more) => problems.extend(more),
        Err(failure) => problems.push(error(SETTINGS_FILE, None, failure.message())),
    }
    problems.sort_by(|a, b| (&a.file, a.line).cmp(&(&b.file, b.line)));
    problems.dedup();
    problems
}

fn is_error(problem: &Problem) -> bool {
    problem.severity == Severity::Error
}

fn error(file: impl AsRef<Path>, line: Option<usize>, message: impl ToString) -> Problem {
    Problem::new(Severity::Error, file.as_ref(), line, message.to_string())
}

/// The first line of `file` that `fits` and is no comment, for a check of what was read from it.
fn line_where(project: &Project, file: &Path, fits: impl Fn(&str) -> bool) -> Option<usize> {
    let bytes = fs::read(project.dir.join(file)).ok()?;
    let is_it = |line: &str| !line.trim_start().starts_with('#') && fits(line);
    String::from_utf8_lossy(&bytes).lines().position(is_it).map(|at| at + 1)
}

/// A project is checked where its keys are not, so every variable counts as set.
fn variable_or_its_name(name: &str) -> Option<String> {
    Some(env::var(name).unwrap_or_else(|_| unexpanded(name)))
}

fn unexpanded(variable: &str) -> String {
    format!("${{{variable}}}")
}

/// What would go wrong only for want of a variable, as warnings.
fn unset_variables(project: &Project, known: &[Problem]) -> Vec<Problem> {
    let read = Project::read(&project.dir, &Variables::lookup());
    let mut problems = read.map(|(_, problems)| problems).unwrap_or_default();
    problems.retain(|problem| !known.contains(problem));
    problems.iter_mut().for_each(|problem| problem.severity = Severity::Warning);
    problems
}

fn tool_schemas(project: &Project) -> Vec<Problem> {
    let check = |tool| abide::tools::CustomTools::new().with(custom_tool(project, tool)).err();
    let wrong = project.tools.iter().filter_map(|tool| Some((&tool.file, check(tool)?)));
    let is_input = |line: &str| line.trim_start_matches(['[', ' ', '\t']).starts_with("input");
    wrong.map(|(file, why)| error(file, line_where(project, file, is_input), why)).collect()
}

fn scripts(project: &Project) -> Vec<Problem> {
    let check =
        |(script, file): (&str, &Path)| match Script::load(project.dir.join(script)).err()? {
            ScriptError::Invalid { line, problem, .. } => Some(error(script, Some(line), problem)),
            ScriptError::Unreadable { cause, .. } => {
                let fix = "its path starts in the project's folder";
                let line = line_where(project, file, |line| line.contains(script));
                Some(error(file, line, format!("cannot read the script {script}: {cause}; {fix}")))
            }
            other => Some(error(script, None, other)),
        };
    scripts::named(project).into_iter().filter_map(check).collect()
}

/// Their settings, their variables, and the deliveries that evals give them.
fn channels(project: &Project) -> Vec<Problem> {
    let (settings, lookup) = (&project.settings, Variables::lookup());
    let set = settings.secret_names.iter().filter_map(|name| Some((name, lookup(name)?)));
    let secrets = set.fold(Secrets::default(), |secrets, (name, value)| secrets.with(name, value));
    let channels = match Channels::new(settings, &secrets) {
        Ok(channels) => channels,
        Err(problems) => return problems,
    };
    let mut problems = channels.require_secrets().err().unwrap_or_default();
    problems.iter_mut().for_each(|problem| problem.severity = Severity::Warning);
    for case in Evals::load(&project.dir, &variable_or_its_name).into_iter().flat_map(|it| it.cases)
    {
        for input in &case.inputs {
            if let Input::Delivery { channel, body } = input
                && let Err(why) = channels.prompt_for(channel.as_deref(), body.as_bytes())
            {
                let line = line_where(project, &case.file, |line| line.contains("delivery"));
                problems.push(error(&case.file, line, why));
            }
        }
    }
    problems
}

fn evals(project: &Project) -> Vec<Problem> {
    match Evals::load(&project.dir, &variable_or_its_name) {
        Ok(evals) => evals.warnings,
        Err(problems) => problems.iter().cloned().collect(),
    }
}

/// Puts the parts together. If some are missing, what follows from that would only mislead.
async fn as_a_run_would(
    args: &args::Folder,
    mut project: Project,
    is_whole: bool,
    author: Author,
) -> Result<Vec<Problem>> {
    let context = Context::new(&args.place(), project.settings.clone())?;
    if !is_whole {
        return Ok(Vec::new());
    }
    project.mcp_servers.clear();
    let equipment = Equipment::new(&context, project);
    let survey = Survey::open(&context, &equipment, &context.dir).await?;
    survey.plan(&[])?;
    let automations = match Automations::new(&equipment.project, &survey.options) {
        Ok(automations) => automations,
        Err(problems) => return Ok(problems),
    };
    if author == Author::Deployer {
        return Ok(Vec::new());
    }
    if !context.settings.triggers.plugins.is_empty() {
        // Plugins are commands from the settings.
        require_consent(&[context.dir.join(SETTINGS_FILE)], context.trusts_restored)?;
    }
    Ok(automations.validate().await)
}
