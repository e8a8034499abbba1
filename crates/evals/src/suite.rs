//! A set of cases, run side by side.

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
    CaseReport, Error, Result, attempt::Slot, fingerprint::Fingerprint, stand_ins::StandIns,
    trial::Trial, unblock,
};

/// The name under which a case's own script is pinned and shown.
const OWN_SCRIPT: &str = "script/(the case's)";
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10 * 60);

/// Everything that a [`Suite`] is given beside its cases.
#[non_exhaustive]
pub struct SuiteOptions {
    /// The project, whose files decide whether an earlier result still stands.
    pub project: Project,
    /// The agent as it runs live. Its workspace, checkpoints and purpose are replaced, and its
    /// project's name gets `/evals` after it, so that its runs are listed apart.
    pub agent: AgentOptions,
    /// A folder that lasts, outside any repository, where workspaces are made.
    pub scratch: PathBuf,
    /// What is written while the suite runs, such as its store, and so is no part of the project.
    pub outputs: Vec<PathBuf>,
    /// The model that judges, for a case that has neither a script nor a judge of its own.
    pub judge_model: Option<String>,
    /// How many cases run at once.
    pub max_concurrency: NonZeroUsize,
    /// Whether to pass over what an interrupted suite has left.
    pub fresh: bool,
}

impl SuiteOptions {
    /// Options that run four cases at once, and resume.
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

/// Cases that are ready to run.
///
/// Until it is [completed](Self::complete), a suite of the same cases in the same project goes on
/// from where this one stopped, however it stopped. A case starts afresh if it, the project's files
/// or the settings have changed.
pub struct Suite {
    store: Arc<dyn LocalAgentStore>,
    trials: Vec<Trial>,
    max_concurrency: NonZeroUsize,
}

impl Suite {
    /// Readies `cases`. It fails if one lacks a model, so that none is paid for in vain.
    pub async fn new(cases: Vec<Case>, mut options: SuiteOptions) -> Result<Self> {
        options.outputs.push(options.scratch.clone());
        unblock(move || {
            let shared = Fingerprint::of_settings(&options.agent, options.judge_model.as_deref())
                .with_project(&options.project, &options.outputs);
            let trials = cases.into_iter().map(|case| trial(Arc::new(case), &options, &shared));
            let trials = trials.collect::<Result<_>>()?;
            Ok(Self {
                store: options.agent.store,
                trials,
                max_concurrency: options.max_concurrency,
            })
        })
        .await
    }

    /// Runs the cases, and gives one report for each as it ends.
    ///
    /// Once `stop` is cancelled, the cases that are left are reported as unfinished.
    pub fn run(&self, stop: &CancellationToken) -> impl Stream<Item = CaseReport> + Unpin {
        let reports = stream::iter(&self.trials).map(|trial| trial.run(stop));
        reports.buffer_unordered(self.max_concurrency.get())
    }

    /// Lets the cases run afresh next time. Call it once none is unfinished, and their reports are
    /// safely out. Their agents stay in the store.
    pub async fn complete(self) -> Result<()> {
        for trials in self.trials.chunks(MAX_CHANGES) {
            let deletions = trials.iter().map(|trial| trial.slot.change(None));
            self.store.commit(EntryCommit::new(deletions).into()).await?;
        }
        Ok(())
    }
}

fn trial(case: Arc<Case>, suite: &SuiteOptions, shared: &Fingerprint) -> Result<Trial> {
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
            cast(&mut options, script(&case, conversations).map_err(refuse)?);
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
    Ok(Trial {
        slot: Slot::new(&suite.scratch, (&options.project, &dir), &case.id),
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

/// What the agent is asked. A delivery gives only its prompt, so there is nowhere to post to.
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
        _ => Err("this abide cannot send that input".to_owned()),
    };
    case.inputs.iter().map(prompt).collect()
}

fn script(case: &Case, conversations: &Value) -> Result<Arc<dyn Model>, String> {
    let source = toml::to_string(&json!({ "conversation": conversations }));
    let script = Script::parse(&case.file, source.map_err(|error| error.to_string())?);
    Ok(Arc::new(script.map_err(|error| error.to_string())?))
}

/// Has `script` play every part, so that no key is needed.
fn cast(options: &mut AgentOptions, script: Arc<dyn Model>) {
    let others = options.models.clone();
    options.models = Arc::new(move |name: &str| match name {
        OWN_SCRIPT => Ok(script.clone()),
        _ => others.resolve(name),
    });
    (options.model, options.review_model) = (OWN_SCRIPT.to_owned(), None);
    options.subagents.iter_mut().for_each(|subagent| subagent.model = None);
    // A script has no summaries to give.
    options.limits.context_tokens = None;
}
