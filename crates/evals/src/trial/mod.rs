//! Runs one case: finds or begins its attempt, talks to its agent, and makes its checks.

mod assess;
mod converse;

use std::{path::PathBuf, sync::Arc, time::Duration};

use abide_project::evals::Case;
use abide_runner::{Agent, AgentOptions, Session, control};
use abide_store_api::{AgentId, StoreError, StoreExt};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::{
    CaseReport, Error, Verdict,
    attempt::{self, Attempt, Slot},
    unblock,
};

/// Who answers held calls and cancels runs, in the journal.
const ACTOR: &str = "abide eval";

/// A case, with all that it needs to run.
pub(crate) struct Trial {
    pub(crate) case: Arc<Case>,
    /// What its inputs come to.
    pub(crate) prompts: Vec<String>,
    /// Its agent's, but for the workspace.
    pub(crate) options: AgentOptions,
    pub(crate) judge_model: String,
    pub(crate) timeout: Duration,
    pub(crate) project_dir: PathBuf,
    pub(crate) slot: Slot,
    pub(crate) fingerprint: String,
    pub(crate) may_resume: bool,
}

/// Why a case's checks were not all made.
enum Halt {
    /// Running it again goes on from here.
    Unfinished(String),
    /// It cannot run as the project is.
    Broken(String),
}

impl Halt {
    fn stopped() -> Self {
        Self::Unfinished("the suite was stopped".to_owned())
    }
}

impl<E: Into<Error>> From<E> for Halt {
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

/// A trial under way.
struct Sitting<'a> {
    trial: &'a Trial,
    attempt: Attempt,
    agent: AgentId,
    /// The trial's, with the attempt's workspace.
    options: AgentOptions,
    stop: &'a CancellationToken,
}

impl Trial {
    pub(crate) async fn run(&self, stop: &CancellationToken) -> CaseReport {
        let (mut report, began) = (CaseReport::unfinished(&self.case), Instant::now());
        let (status, reason) = match self.sit(&mut report, stop).await {
            Ok(verdict) => (verdict, None),
            Err(Halt::Unfinished(reason)) => (Verdict::Unfinished, Some(reason)),
            Err(Halt::Broken(reason)) => (Verdict::Failed, Some(reason)),
        };
        CaseReport {
            status,
            reason: reason.map(|reason| self.options.secrets.redact(&reason).into_owned()),
            duration_ms: began.elapsed().as_millis().try_into().unwrap_or(u64::MAX),
            ..report
        }
    }

    async fn sit(
        &self,
        report: &mut CaseReport,
        stop: &CancellationToken,
    ) -> Result<Verdict, Halt> {
        if stop.is_cancelled() {
            return Err(Halt::stopped());
        }
        let slot = self.slot.clone();
        let Some(_lock) = unblock(move || slot.lock()).await? else {
            return Err(Halt::Unfinished("another process is running this case".to_owned()));
        };
        let attempt =
            stop.run_until_cancelled(self.attempt()).await.ok_or_else(Halt::stopped)??;
        let options = self.options.clone().workspace(self.slot.workspace(&attempt));
        let agent = self.agent_of(&attempt);
        let mut sitting = Sitting { trial: self, attempt, agent, options, stop };
        report.reused = sitting.attempt.is_done;

        let conversed = sitting.converse().await;
        if self.options.store.agent(&sitting.agent).await?.is_some() {
            report.agent_id = Some(sitting.agent.clone());
        }
        conversed?;
        sitting.assess(report).await?;
        if !sitting.attempt.is_done {
            sitting.attempt.is_done = true;
            self.slot.save(&*self.options.store, &sitting.attempt).await?;
        }
        if report.checks.iter().any(|check| !check.passed) {
            report.workspace = Some(sitting.options.workspace).filter(|it| it.is_dir());
            return Ok(Verdict::Failed);
        }
        let slot = self.slot.clone();
        unblock(move || slot.clear()).await;
        Ok(Verdict::Passed)
    }

    /// The attempt that an interrupted suite left, if it can go on, or else a new one.
    async fn attempt(&self) -> Result<Attempt, Halt> {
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
                    true => "it, a setting or a file in the project's folder has changed",
                    false => "its workspace is gone",
                };
                tracing::warn!("case {} starts afresh, as {why}", self.case.id);
            }
            control::cancel(store, &agent, &format!("{ACTOR}, to start the case afresh")).await?;
        }
        let attempt = Attempt::new(&self.fingerprint);
        let (slot, case) = (self.slot.clone(), self.case.clone());
        let workspace = slot.workspace(&attempt);
        unblock(move || {
            slot.clear();
            attempt::furnish(&workspace, &case.files)
        })
        .await?;
        // Saved last, so that an attempt which is found has all its fixtures.
        self.slot.save(&**store, &attempt).await?;
        Ok(attempt)
    }

    fn agent_of(&self, attempt: &Attempt) -> AgentId {
        Agent::keyed(&attempt.key, self.options.clone()).id().clone()
    }
}

impl Sitting<'_> {
    fn session(&self) -> Session {
        self.options.session(self.agent.as_tree())
    }

    /// Does `work`, which is safe to drop, unless the suite is stopped first.
    async fn unless_stopped<T>(&self, work: impl Future<Output = T>) -> Result<T, Halt> {
        self.stop.run_until_cancelled(work).await.ok_or_else(Halt::stopped)
    }
}
