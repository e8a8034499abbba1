//! Runs a set of cases concurrently.

use std::{num::NonZeroUsize, path::PathBuf, sync::Arc, time::Duration};

use abide_models::Script;
use abide_project::{
    Project,
    evals::{Case, CaseModel, Expectation, Input},
};
use abide_runner::{AgentOptions, Model, Purpose, Secrets, Toolset};
use abide_store_api::{EntryCommit, LocalAgentStore, limits::MAX_CHANGES};
use abide_triggers::channels::Channels;
use futures_util::{Stream, StreamExt, stream};
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use crate::{
    CaseReport, Error, Result, attempt::AttemptSlot, case_runner::CaseRunner,
    fingerprint::Fingerprint, stand_ins::StandIns, unblock,
};

/// The model name that is pinned and displayed for a case's inline script.
const OWN_SCRIPT: &str = "script/(the case's)";
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10 * 60);

/// Options for a [`Suite`].
#[non_exhaustive]
pub struct SuiteOptions {
    /// The project. Changes to its files invalidate the results of an interrupted suite.
    pub project: Project,
    /// The agent's normal options.
    ///
    /// The suite replaces the workspace, checkpoints and purpose. It also appends `/evals` to the
    /// project's name, so that eval runs are listed separately.
    pub agent: AgentOptions,
    /// A persistent folder, outside any repository, in which workspaces are created.
    pub scratch: PathBuf,
    /// Paths that are written while the suite runs, such as its store. Changes to them do not count
    /// as changes to the project.
    pub outputs: Vec<PathBuf>,
    /// The judge's model for cases that specify neither a script nor a judge model.
    pub judge_model: Option<String>,
    /// The maximum number of cases that run concurrently.
    pub max_concurrency: NonZeroUsize,
    /// Whether to ignore the progress of an interrupted suite.
    pub fresh: bool,
}

impl SuiteOptions {
    /// Creates options that run four cases concurrently and resume an interrupted suite.
    pub fn new(project: Project, agent: AgentOptions, scratch: impl Into<PathBuf>) -> Self {
        Self {
            project,
            agent,
            scratch: scratch.into(),
            outputs: Vec::new(),
            judge_model: None,
            max_concurrency: const { NonZeroUsize::new(4).unwrap() },
            fresh: false,
        }
    }
}

/// A set of cases that are ready to run.
///
/// Until a suite is [completed](Self::complete), a new suite with the same cases and project
/// resumes where it stopped, whatever the cause. A case starts again from the beginning if the
/// case, the project's files or the settings have changed.
///
/// See the [crate documentation](crate) for an example.
pub struct Suite {
    store: Arc<dyn LocalAgentStore>,
    runners: Vec<CaseRunner>,
    max_concurrency: NonZeroUsize,
}

impl Suite {
    /// Prepares `cases` without running them.
    ///
    /// # Errors
    ///
    /// Returns [`Error::Case`] if a case has an unavailable model, an invalid script or an invalid
    /// input. Checking first avoids paying for a suite that cannot finish. Returns [`Error::File`]
    /// if the project's folder cannot be accessed.
    pub async fn new(cases: Vec<Case>, mut options: SuiteOptions) -> Result<Self> {
        options.outputs.push(options.scratch.clone());
        unblock(move || {
            let shared = Fingerprint::of_settings(&options.agent, options.judge_model.as_deref())
                .with_project(&options.project, &options.outputs);
            let runners =
                cases.into_iter().map(|case| case_runner(Arc::new(case), &options, &shared));
            let runners = runners.collect::<Result<_>>()?;
            Ok(Self {
                store: options.agent.store,
                runners,
                max_concurrency: options.max_concurrency,
            })
        })
        .await
    }

    /// Runs the cases, and yields each one's report as it ends.
    ///
    /// After `stop` is cancelled, the remaining cases are reported as unfinished.
    pub fn run(&self, stop: &CancellationToken) -> impl Stream<Item = CaseReport> + Unpin {
        let reports = stream::iter(&self.runners).map(|runner| runner.run(stop));
        reports.buffer_unordered(self.max_concurrency.get())
    }

    /// Discards the saved progress, so that the cases start from the beginning next time.
    ///
    /// Call this after every case has finished and the reports have been written. The cases' agents
    /// stay in the store.
    ///
    /// # Errors
    ///
    /// Returns [`Error::Runner`] if the store fails.
    pub async fn complete(self) -> Result<()> {
        for runners in self.runners.chunks(MAX_CHANGES) {
            let deletions = runners.iter().map(|runner| runner.slot.change(None));
            self.store.commit(EntryCommit::new(deletions).into()).await?;
        }
        Ok(())
    }
}

fn case_runner(case: Arc<Case>, suite: &SuiteOptions, shared: &Fingerprint) -> Result<CaseRunner> {
    let refuse = |problem: String| Error::Case { file: case.file.clone(), problem };
    let mut options = suite.agent.clone();
    options.project = format!("{}/evals", options.project);
    options.name = Some(format!("eval {}", case.id));
    options.purpose = Purpose::Eval;
    (options.checkpoints, options.errands) = (None, None);
    options.auto_review = case.auto_review.unwrap_or(options.auto_review);
    for tools in options.toolsets.iter_mut().chain(&mut options.custom_tools) {
        *tools =
            Arc::new(StandIns { tools: tools.clone(), case: case.clone() }) as Arc<dyn Toolset>;
    }
    let mut judge_model = suite.judge_model.as_ref();
    match &case.model {
        Some(CaseModel::Named(name)) => options.model.clone_from(name),
        Some(CaseModel::Scripted(conversations)) => {
            use_script(&mut options, script(&case, conversations).map_err(refuse)?);
            judge_model = None;
        }
        None => {}
    }
    let judge_model = case.judge_model.as_ref().or(judge_model).unwrap_or(&options.model).clone();

    options.check_models().map_err(|error| refuse(error.to_string()))?;
    if case.checks.iter().any(|check| matches!(check.expectation, Expectation::Judge(_))) {
        options.models.resolve(&judge_model).map_err(|error| refuse(error.to_string()))?;
    }
    let dir = suite.project.dir.canonicalize().map_err(Error::at(&suite.project.dir))?;
    Ok(CaseRunner {
        slot: AttemptSlot::new(&suite.scratch, (&options.project, &dir), &case.id),
        fingerprint: shared.clone().with_case(&case, &dir, &suite.agent.model).finish(),
        timeout: case.timeout.or(options.limits.timeout).unwrap_or(DEFAULT_TIMEOUT),
        prompts: prompts(&case, &suite.project).map_err(refuse)?,
        may_resume: !suite.fresh,
        project_dir: suite.project.dir.clone(),
        case,
        options,
        judge_model,
    })
}

/// Returns the prompts for the case's inputs. A delivery supplies only its prompt, so the run never
/// posts a reply.
fn prompts(case: &Case, project: &Project) -> Result<Vec<String>, String> {
    let prompt = |input: &Input| match input {
        Input::Message(text) => Ok(text.clone()),
        Input::Delivery { channel, body } => {
            let channels = Channels::new(&project.settings, &Secrets::default());
            let channels = channels.map_err(|problems| problems[0].to_string())?;
            channels
                .prompt_for(channel.as_deref(), body.as_bytes())
                .map_err(|error| error.to_string())
        }
        _ => Err("this version of abide does not support the input".to_owned()),
    };
    case.inputs.iter().map(prompt).collect()
}

fn script(case: &Case, conversations: &Value) -> Result<Arc<dyn Model>, String> {
    let source = toml::to_string(&json!({ "conversation": conversations }));
    let script = Script::parse(&case.file, source.map_err(|error| error.to_string())?);
    Ok(Arc::new(script.map_err(|error| error.to_string())?))
}

/// Uses `script` as the model for every agent and the reviewer, so that no API key is needed.
fn use_script(options: &mut AgentOptions, script: Arc<dyn Model>) {
    let others = options.models.clone();
    options.models = Arc::new(move |name: &str| match name {
        OWN_SCRIPT => Ok(script.clone()),
        _ => others.resolve(name),
    });
    (options.model, options.review_model) = (OWN_SCRIPT.to_owned(), None);
    options.subagents.iter_mut().for_each(|subagent| subagent.model = None);
    // Disable compaction, because a script cannot produce summaries.
    options.limits.context_tokens = None;
}
