//! Simulates GitHub's runner for `action.yml`, with a directory in place of the cache service.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
};

use crate::{clones::clone, support::*};

pub(super) fn yaml(path: &str) -> Value {
    serde_saphyr::from_str(&fs::read_to_string(in_repository(path)).unwrap()).unwrap()
}

/// One attempt of a job, on a fresh machine.
pub(super) struct Job<'a> {
    pub(super) sandbox: &'a Sandbox,
    pub(super) attempt: u32,
    pub(super) inputs: &'a [(&'a str, &'a str)],
    /// Whether the machine survives long enough to save the store.
    pub(super) saves: bool,
    /// The event that started the workflow.
    pub(super) event: &'a str,
}

/// The observable results of a job.
#[derive(Debug, Default)]
pub(super) struct JobResult {
    pub(super) failure: Option<Option<i32>>,
    pub(super) outputs: BTreeMap<String, String>,
    pub(super) log: String,
    /// The log lines that the runner would have treated as workflow commands.
    pub(super) commands: Vec<String>,
    pub(super) summary: String,
}

/// The values that expressions can refer to.
#[derive(Default)]
struct Contexts(BTreeMap<String, String>);

impl Contexts {
    fn get(&self, name: &str) -> &str {
        self.0.get(name).map_or("", String::as_str)
    }

    /// Evaluates a value. In `action.yml`, an expression is never embedded in other text.
    fn evaluate(&self, value: &Value) -> String {
        let value = value.as_str().unwrap_or_default();
        let name = value.strip_prefix("${{ ").and_then(|rest| rest.strip_suffix(" }}"));
        name.map_or(value, |name| self.get(name)).to_owned()
    }

    fn allows(&self, condition: &Value, has_failed: bool) -> bool {
        let terms: Vec<_> =
            condition.as_str().into_iter().flat_map(|it| it.split(" && ")).collect();
        (!has_failed || terms.contains(&"always()"))
            && terms.iter().all(|term| *term == "always()" || !self.get(term).is_empty())
    }
}

impl<'a> Job<'a> {
    /// Returns the first attempt of a job that a push started.
    pub(super) fn new(sandbox: &'a Sandbox, inputs: &'a [(&'a str, &'a str)]) -> Self {
        Self { sandbox, attempt: 1, inputs, saves: true, event: "push" }
    }

    pub(super) fn run(&self) -> JobResult {
        self.run_with(|run| run.wait())
    }

    /// Runs the job, and passes the process of the step that runs the agent to `end`.
    pub(super) fn run_with(&self, end: impl Fn(Process) -> Output) -> JobResult {
        let (action, root) = (yaml("action.yml"), &self.sandbox.root);
        self.sandbox
            .sh("cd ..; rm -rf checkout temp; mkdir -p temp cache; : > temp/summary")
            .succeeds();
        clone(self.sandbox, "checkout", "--depth 1");
        let mut contexts = Contexts::default();
        let defaults = [("working-directory", "."), ("binary", env!("CARGO_BIN_EXE_abide"))];
        for (name, value) in defaults.iter().chain(self.inputs) {
            assert!(action["inputs"][name].is_object(), "there is no input {name}");
            contexts.0.insert(format!("inputs.{name}"), (*value).to_owned());
        }

        let mut result = JobResult::default();
        for step in action["runs"]["steps"].as_array().unwrap() {
            let id = text(step, "id");
            if !contexts.allows(&step["if"], result.failure.is_some()) {
                continue;
            }
            let outputs = if step["uses"].is_string() {
                self.use_cache(step, &contexts)
            } else {
                let process = self.shell(step, &contexts).spawn();
                let output = if id == "run" { end(process) } else { process.wait() };
                let outcome = if output.status.success() { "success" } else { "failure" };
                contexts.0.insert(format!("steps.{id}.outcome"), outcome.into());
                if !output.status.success() {
                    result.failure.get_or_insert(output.status.code());
                }
                result.log += &output.printed();
                read_outputs(&root.join("temp/output"))
            };
            let named = |(name, value)| (format!("steps.{id}.outputs.{name}"), value);
            contexts.0.extend(outputs.into_iter().map(named));
        }
        for (name, output) in action["outputs"].as_object().unwrap() {
            result.outputs.insert(name.clone(), contexts.evaluate(&output["value"]));
        }
        result.commands = commands(&result.log);
        result.summary = self.sandbox.read("../temp/summary");
        result
    }

    fn shell(&self, step: &Value, contexts: &Contexts) -> Invocation {
        let temp = self.sandbox.root.join("temp");
        fs::write(temp.join("step.sh"), text(step, "run")).unwrap();
        fs::write(temp.join("output"), "").unwrap();
        let folder = contexts.evaluate(&step["working-directory"]);
        let shell = self
            .sandbox
            .program("bash", ["--noprofile", "--norc", "-eo", "pipefail"])
            .args([temp.join("step.sh")])
            .in_dir(self.sandbox.root.join("checkout").join(folder))
            .env("GITHUB_ACTION_PATH", in_repository(""))
            .env("GITHUB_EVENT_NAME", self.event)
            .env("GITHUB_JOB", "fix")
            .env("GITHUB_WORKSPACE", self.sandbox.root.join("checkout"))
            .env("GITHUB_RUN_ID", "7")
            .env("GITHUB_RUN_ATTEMPT", self.attempt.to_string())
            .env("GITHUB_OUTPUT", temp.join("output"))
            .env("GITHUB_STEP_SUMMARY", temp.join("summary"))
            .env("RUNNER_TEMP", &temp);
        let variables = step["env"].as_object().unwrap().iter();
        variables.fold(shell, |shell, (name, value)| shell.env(name, contexts.evaluate(value)))
    }

    fn use_cache(&self, step: &Value, contexts: &Contexts) -> Vec<(String, String)> {
        let with = |name: &str| contexts.evaluate(&step["with"][name]);
        let cache = self.sandbox.root.join("cache");
        let copy = |from: PathBuf, to: PathBuf| {
            assert!(!to.exists(), "{to:?} cannot be replaced");
            self.sandbox.program("cp", ["-R"]).args([from, to]).succeeds();
        };
        if text(step, "uses").starts_with("actions/cache/save@") {
            // GitHub refuses the save for these events, but the step still succeeds.
            let is_read_only = ["issue_comment", "issues"].contains(&self.event);
            let is_reached = self.saves || text(step, "id") != "save";
            if is_reached && !is_read_only && Path::new(&with("path")).exists() {
                copy(with("path").into(), cache.join(with("key")));
            }
            return Vec::new();
        }
        let saves =
            fs::read_dir(&cache).unwrap().map(|it| it.unwrap().file_name().into_string().unwrap());
        let prefix =
            with(if step["with"]["restore-keys"].is_null() { "key" } else { "restore-keys" });
        let latest = saves.filter(|key| key.starts_with(&prefix)).max();
        if with("lookup-only") != "true" {
            latest.iter().for_each(|key| copy(cache.join(key), with("path").into()));
        }
        Vec::from_iter(latest.map(|key| ("cache-matched-key".to_owned(), key)))
    }
}

fn read_outputs(path: &Path) -> Vec<(String, String)> {
    let text = fs::read_to_string(path).unwrap();
    let (mut lines, mut outputs) = (text.lines(), Vec::new());
    while let Some(line) = lines.next() {
        let (name, value) = match line.split_once("<<") {
            Some((name, end)) => {
                (name, lines.by_ref().take_while(|it| *it != end).collect::<Vec<_>>().join("\n"))
            }
            None => line.split_once('=').map(|(name, value)| (name, value.into())).unwrap(),
        };
        outputs.push((name.to_owned(), value));
    }
    outputs
}

/// Returns the workflow commands in a log. The older `##[` syntax counts anywhere in a line.
fn commands(log: &str) -> Vec<String> {
    let (mut lines, mut commands) = (log.lines(), Vec::new());
    while let Some(line) = lines.next() {
        if let Some(token) = line.strip_prefix("::stop-commands::") {
            let resume = format!("::{token}::");
            assert!(lines.any(|line| line == resume), "commands stay off:\n{log}");
        } else if line.trim_start().starts_with("::") || line.contains("##[") {
            commands.push(line.to_owned());
        }
    }
    commands
}
