//! A host as a program uses it, on a scripted project and a store in memory.

use std::{
    fs,
    sync::{Arc, Mutex},
};

use abide_host::{
    Ending, Error, Host, HostConfig, Observer, ResolvedProject, Warning, WorkerOptions, validate,
};
use abide_runner::{Agent, Prompt, Secrets, Status};
use abide_store_api::AgentId;
use serde_json::Map;
use tempfile::TempDir;

const SETTINGS: &str = "model = 'script/script.toml'\nstore = 'memory:'\n";
const SCRIPT: &str = "[[conversation]]\n[[conversation.reply]]\ntext = 'Done.'";

struct Project(TempDir);

impl Project {
    fn new(more_settings: &str) -> Self {
        let project = Self(TempDir::new().unwrap());
        project.write("abide.toml", &format!("{SETTINGS}{more_settings}"));
        project.write("script.toml", SCRIPT);
        project.write("bot/instructions.md", "First.");
        project
    }

    fn write(&self, path: &str, text: &str) {
        let path = self.0.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }

    fn config(&self) -> HostConfig {
        let mut config = HostConfig::new(self.0.path());
        config.workspace = Some(self.0.path().to_owned());
        config
    }

    async fn open(&self) -> Host {
        Host::open(self.config()).await.unwrap()
    }
}

#[derive(Default)]
struct Endings(Mutex<Vec<(AgentId, Ending)>>);

impl Observer for Endings {
    fn released(&self, root: &AgentId, ending: Ending) {
        self.0.lock().unwrap().push((root.clone(), ending));
    }
}

#[tokio::test]
async fn a_worker_runs_a_submitted_prompt_and_its_hooks() {
    let project = Project::new("[hooks.h]\nevents = ['runEnded']\ncommand = 'touch ended'");
    let (host, endings) = (project.open().await, Arc::new(Endings::default()));
    let queued = Agent::new(host.options()).submit(Prompt::new("Go.")).await.unwrap();

    let mut options = WorkerOptions::default();
    options.observer = endings.clone();
    host.worker(options).unwrap().drain().await.unwrap();

    let endings = endings.0.lock().unwrap();
    let [(root, Ending::Outcome(outcome))] = &endings[..] else { panic!("{endings:?}") };
    assert_eq!(root, queued.agent_id());
    assert_eq!((outcome.status, outcome.text.as_str()), (Status::Finished, "Done."));
    assert!(project.0.path().join("ended").exists());
}

#[tokio::test]
async fn hooks_run_for_each_worker_that_a_host_creates() {
    let project = Project::new("[hooks.h]\nevents = ['runEnded']\ncommand = 'echo >>ended'");
    let host = project.open().await;
    for ended in ["\n", "\n\n"] {
        Agent::new(host.options()).submit(Prompt::new("Go.")).await.unwrap();
        host.worker(WorkerOptions::default()).unwrap().drain().await.unwrap();
        assert_eq!(fs::read_to_string(project.0.path().join("ended")).unwrap(), ended);
    }
}

#[tokio::test]
async fn the_configuration_overrides_the_projects_settings() {
    let project = Project::new("auto_review = true\n[limits]\nmax_steps = 5\nmax_depth = 2");
    let mut config = project.config();
    (config.limits.max_steps, config.auto_review) = (Some(9), Some(false));
    let options = Host::open(config).await.unwrap().options();
    assert_eq!((options.limits.max_steps, options.limits.max_depth), (Some(9), 2));
    assert!(!options.auto_review);
}

#[tokio::test]
async fn a_reload_replaces_the_project_unless_the_new_one_is_unusable() {
    let project = Project::new("");
    let host = project.open().await;
    let _worker = host.worker(WorkerOptions::default()).unwrap();
    let first = host.current();

    project.write("bot/instructions.md", "Second.");
    host.reload().await.unwrap();
    assert!(first.options().instructions.contains("First."));

    project.write("bot/instructions.md", "Third.");
    for (settings, expected) in [
        (format!("{SETTINGS}nmae = 'x'"), "nmae"),
        (format!("{SETTINGS}name = 'other'"), "needs a restart"),
        // The worker needs a model.
        ("store = 'memory:'".to_owned(), "no model is set"),
    ] {
        project.write("abide.toml", &settings);
        let error = host.reload().await.unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
        assert!(host.options().instructions.contains("Second."));
    }
}

#[tokio::test]
async fn problems_are_returned_as_typed_errors_and_warnings() {
    let project = Project::new("checkpoints = false\n[hosting]\nsecret_names = ['ABIDE_UNSET']");
    let expected = [Warning::MissingSecret("ABIDE_UNSET".into()), Warning::CheckpointsOff];
    assert_eq!(project.open().await.current().warnings(), expected);

    let mut config = project.config();
    config.sandbox.allow_secrets = Some(Vec::new());
    let Err(Error::Project(problems)) = Host::open(config.clone()).await else { panic!() };
    assert_eq!(problems[0].message, "the secret ABIDE_UNSET is not in --allow-secrets");
    assert_eq!(validate(&config).await, problems);
}

#[tokio::test]
async fn a_tool_is_called_without_the_operators_secrets_in_its_output() {
    let project = Project::new("");
    project.write("bot/tools/say.toml", "description = 'x'\ncommand = 'echo QQQQ-secret-QQQQ'");
    let mut config = project.config();
    config.secrets.push(("KEY".into(), "QQQQ-secret-QQQQ".into()));
    let result = ResolvedProject::load(config).unwrap().call_tool("say", Map::new()).await.unwrap();
    assert_eq!((result.is_error, result.output.as_str()), (false, "[redacted:KEY]\n"));
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn replacing_the_secrets_keeps_the_sandbox() {
    let project = Project::new("[hosting]\negress_domains = []");
    let host = project.open().await;
    let mut options = host.options();
    options.secrets = Secrets::default();
    let sandbox = host.session(project.0.path()).sandbox;
    assert!(sandbox.is_some());
    assert_eq!(options.session("tree".into()).sandbox, sandbox);
}
