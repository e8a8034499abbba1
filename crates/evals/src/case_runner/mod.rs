//! Runs one case: resumes or starts an attempt, sends the inputs, and evaluates the checks.

mod evaluate;
mod inputs;

use std::{path::PathBuf, sync::Arc, time::Duration};

use abide_project::evals::Case;
use abide_runner::{Agent, AgentOptions, Session, control};
use abide_store_api::{AgentId, StoreError, StoreExt};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::{
    CaseReport, Error, Verdict,
    attempt::{self, Attempt, AttemptSlot},
    unblock,
};

/// The name that the journal records for approvals and cancellations made by an eval.
const ACTOR: &str = "abide eval";

/// A case and everything that is needed to run it.
pub(crate) struct CaseRunner {
    pub(crate) case: Arc<Case>,
    /// The prompt for each of the case's inputs.
    pub(crate) prompts: Vec<String>,
    /// The agent's options. Each attempt sets its own workspace.
    pub(crate) options: AgentOptions,
    pub(crate) judge_model: String,
    pub(crate) timeout: Duration,
    pub(crate) project_dir: PathBuf,
    pub(crate) slot: AttemptSlot,
    pub(crate) fingerprint: String,
    pub(crate) may_resume: bool,
}

/// The reason why a case ended before all of its checks were evaluated.
enum CaseError {
    /// The case was interrupted, and resumes when it is run again.
    Unfinished(String),
    /// The case cannot run with the project in its current state.
    Broken(String),
}

impl CaseError {
    fn stopped() -> Self {
        Self::Unfinished("the suite was stopped".to_owned())
    }
}

impl<E: Into<Error>> From<E> for CaseError {
    fn from(error: E) -> Self {
        use abide_runner::Error::{Owned, Store};

        match error.into() {
            error @ Error::Runner(
                Owned { .. } | Store(StoreError::Unavailable { .. } | StoreError::LeaseLost(_)),
            ) => Self::Unfinished(error.to_string()),
            error => Self::Broken(error.to_string()),
        }
    }
}

/// A case that is being run.
struct CaseRun<'a> {
    runner: &'a CaseRunner,
    attempt: Attempt,
    agent: AgentId,
    /// The [`CaseRunner`]'s options, with the attempt's workspace.
    options: AgentOptions,
    stop: &'a CancellationToken,
}

impl CaseRunner {
    pub(crate) async fn run(&self, stop: &CancellationToken) -> CaseReport {
        let (mut report, began) = (CaseReport::unfinished(&self.case), Instant::now());
        let (status, reason) = match self.run_attempt(&mut report, stop).await {
            Ok(verdict) => (verdict, None),
            Err(CaseError::Unfinished(reason)) => (Verdict::Unfinished, Some(reason)),
            Err(CaseError::Broken(reason)) => (Verdict::Failed, Some(reason)),
        };
        CaseReport {
            status,
            reason: reason.map(|reason| self.options.secrets.redact(&reason).into_owned()),
            duration_ms: began.elapsed().as_millis().try_into().unwrap_or(u64::MAX),
            ..report
        }
    }

    async fn run_attempt(
        &self,
        report: &mut CaseReport,
        stop: &CancellationToken,
    ) -> Result<Verdict, CaseError> {
        if stop.is_cancelled() {
            return Err(CaseError::stopped());
        }
        let slot = self.slot.clone();
        let Some(_lock) = unblock(move || slot.lock()).await? else {
            return Err(CaseError::Unfinished("another process is running this case".to_owned()));
        };
        let attempt =
            stop.run_until_cancelled(self.attempt()).await.ok_or_else(CaseError::stopped)??;
        let options = self.options.clone().workspace(self.slot.workspace(&attempt));
        let agent = self.agent_of(&attempt);
        let mut case_run = CaseRun { runner: self, attempt, agent, options, stop };
        report.reused = case_run.attempt.is_done;

        let sent = case_run.send_inputs().await;
        if self.options.store.agent(&case_run.agent).await?.is_some() {
            report.agent_id = Some(case_run.agent.clone());
        }
        sent?;
        case_run.evaluate(report).await?;
        if !case_run.attempt.is_done {
            case_run.attempt.is_done = true;
            self.slot.save(&*self.options.store, &case_run.attempt).await?;
        }
        if report.checks.iter().any(|check| !check.passed) {
            report.workspace = Some(case_run.options.workspace).filter(|it| it.is_dir());
            return Ok(Verdict::Failed);
        }
        let slot = self.slot.clone();
        unblock(move || slot.clear()).await;
        Ok(Verdict::Passed)
    }

    /// Returns the attempt from an interrupted suite if it can be resumed, or else starts a new
    /// one.
    async fn attempt(&self) -> Result<Attempt, CaseError> {
        let store = &self.options.store;
        if let Some(left) = self.slot.read(&**store).await?
            && let agent = self.agent_of(&left)
            && store.agent(&agent).await?.is_some()
        {
            let has_its_files = left.is_done || self.slot.workspace(&left).is_dir();
            if self.may_resume && left.fingerprint == self.fingerprint && has_its_files {
                return Ok(left);
            }
            if self.may_resume {
                let why = match has_its_files {
                    true => "the case, a setting or a project file has changed",
                    false => "its workspace is gone",
                };
                tracing::warn!("case {} starts afresh because {why}", self.case.id);
            }
            control::cancel(store, &agent, &format!("{ACTOR}, to start the case afresh")).await?;
        }
        let attempt = Attempt::new(&self.fingerprint);
        let (slot, case) = (self.slot.clone(), self.case.clone());
        let workspace = slot.workspace(&attempt);
        unblock(move || {
            slot.clear();
            attempt::create_workspace(&workspace, &case.files)
        })
        .await?;
        // Save the attempt last, so that a stored attempt always has all of its fixtures.
        self.slot.save(&**store, &attempt).await?;
        Ok(attempt)
    }

    fn agent_of(&self, attempt: &Attempt) -> AgentId {
        Agent::keyed(&attempt.key, self.options.clone()).id().clone()
    }
}

impl CaseRun<'_> {
    fn session(&self) -> Session {
        self.options.session(self.agent.as_tree())
    }

    /// Awaits `work` unless the suite is stopped first. `work` must be safe to drop.
    async fn unless_stopped<T>(&self, work: impl Future<Output = T>) -> Result<T, CaseError> {
        self.stop.run_until_cancelled(work).await.ok_or_else(CaseError::stopped)
    }
}
