//! A test project whose automations run without a worker.

use std::{
    fs,
    process::Command,
    sync::{Arc, LazyLock},
};

use abide_project::{Problem, Project};
use abide_runner::{AgentOptions, ModelError, Secrets};
use abide_store_api::MemoryLocalAgentStore;
use abide_triggers::{Automations, Round};
use serde_json::json;
use tempfile::TempDir;

const CRATE: &str = env!("CARGO_MANIFEST_DIR");

/// The path of a Python interpreter that has Curupira's SDK installed.
static PYTHON: LazyLock<String> = LazyLock::new(|| {
    let output =
        Command::new(format!("{CRATE}/../../scripts/install-curupira-sdk")).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().trim_end().to_owned()
});

/// Returns the settings that configure `jobs.py` as the plugin `alias`.
pub(crate) fn jobs_plugin(alias: &str) -> String {
    let args = json!([*PYTHON, format!("{CRATE}/tests/jobs.py")]);
    format!("[plugins.{alias}]\ntype = 'command'\nargs = {args}\n")
}

pub(crate) struct TestProject {
    pub(crate) dir: TempDir,
    pub(crate) options: AgentOptions,
}

impl TestProject {
    pub(crate) fn new() -> Self {
        let no_model = |_: &str| Err(ModelError::Settings("no model is needed".to_owned()));
        let mut options = AgentOptions::new(Arc::new(MemoryLocalAgentStore::new()), no_model, "");
        options.secrets = Secrets::default().with("JOBS_TOKEN", "hunter2-hunter2");
        Self { dir: TempDir::new().unwrap(), options }
    }

    pub(crate) fn write(&self, name: &str, text: &str) {
        fs::write(self.dir.path().join(name), text).unwrap();
    }

    pub(crate) fn lines(&self, name: &str) -> Vec<String> {
        let text = fs::read_to_string(self.dir.path().join(name)).unwrap_or_default();
        text.lines().map(str::to_owned).collect()
    }

    pub(crate) fn project(&self, settings: &str) -> Project {
        let variables =
            format!("MARKS = {}\nJOBS_TOKEN = 'hunter2-hunter2'", json!(self.dir.path()));
        self.write("abide.toml", &format!("{settings}\n[environment.vars]\n{variables}"));
        Project::load(&self.dir, &|_| None).unwrap_or_else(|problems| panic!("{problems}"))
    }

    pub(crate) fn try_load(&self, settings: &str) -> Result<Automations, Vec<Problem>> {
        Automations::new(&self.project(settings), &self.options)
    }

    /// Loads the automations in `settings`, as a new process using the same store would.
    pub(crate) fn load(&self, settings: &str) -> Automations {
        self.try_load(settings).unwrap()
    }
}

/// Returns the prompts of the new work in `rounds`. Panics if any round has an error.
#[track_caller]
pub(crate) fn prompts(rounds: Vec<Round>) -> Vec<String> {
    let errors: Vec<_> = rounds.iter().flat_map(|round| &round.errors).collect();
    assert!(errors.is_empty(), "{errors:#?}");
    rounds.into_iter().flat_map(|round| round.found).map(|found| found.event.prompt).collect()
}
