//! Runs that an external event started, and the calls that report back to the event's sender.
//!
//! An [`Origin`] lists its run's *errands*. The runner makes each errand at its [`Moment`], through
//! the [`Errands`] in the current options, and journals it like a tool call. The model never sees
//! errands.

use std::fmt;

use abide_store_api::{AgentId, RunId, Timestamp};
use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    CallId, Effect, Secrets, Status, Suspension,
    journal::{ErrandResult, Hold},
};

/// The source of a run.
///
/// An origin is stored, so it should contain only names. Never put a command, URL or key in it that
/// will be trusted later.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Origin {
    /// The kind of sender, such as `automation` or `channel`.
    pub kind: String,
    /// The sender's name in the project.
    pub name: String,
    /// Data that the sender needs later, such as an item's values or where to reply.
    #[serde(default, skip_serializing_if = "Value::is_null")]
    pub data: Value,
    /// The errands. Errands with the same moment are made in this order. An eval makes none.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub errands: Vec<ErrandSpec>,
}

impl Origin {
    /// Creates an origin with no errands.
    pub fn new(kind: impl Into<String>, name: impl Into<String>, data: Value) -> Self {
        Self { kind: kind.into(), name: name.into(), data, errands: Vec::new() }
    }

    /// Adds an errand.
    #[must_use]
    pub fn errand(mut self, at: Moment, name: impl Into<String>, effect: Effect) -> Self {
        self.errands.push(ErrandSpec { at, name: name.into(), effect });
        self
    }

    pub(crate) fn without_secrets(mut self, secrets: &Secrets) -> Self {
        let mut values = vec![&mut self.data];
        while let Some(value) = values.pop() {
            match value {
                Value::String(text) => *text = secrets.redact(text).into_owned(),
                Value::Array(items) => values.extend(items),
                Value::Object(members) => values.extend(members.values_mut()),
                _ => {}
            }
        }
        self
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind, self.name)
    }
}

/// One of an origin's errands.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ErrandSpec {
    /// When the errand is made.
    pub at: Moment,
    /// The sender's name for the errand.
    pub name: String,
    /// The errand's effect. After a crash, a write is recorded as interrupted, and any other errand
    /// is made again.
    pub effect: Effect,
}

/// When an errand is made.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub enum Moment {
    /// Before the first model call. If the errand fails, the run fails.
    Start,
    /// For each call, at any depth, that is waiting for a person's approval.
    Hold,
    /// Each time that the run is about to be suspended until a person resumes it, because it
    /// reached a limit, its process crashed repeatedly, or its workspace cannot be prepared.
    ///
    /// If a run that has such an errand cannot prepare its workspace before it has started, the run
    /// fails at the third attempt. Other runs are retried indefinitely.
    Stall,
    /// After the run's result is decided. The run stays unfinished until these errands have been
    /// made, and their failure does not change its result.
    End,
}

/// Makes errands, using the current settings.
#[async_trait]
pub trait Errands: Send + Sync + 'static {
    /// Makes one errand, and returns a short description of the result for the journal.
    ///
    /// The implementation must have its own timeout. A cancel waits for the errand, and so does the
    /// run's time limit at a stall or an end. If the process is told to stop, the future is
    /// dropped, which counts as a crash.
    ///
    /// # Errors
    ///
    /// Return [`ErrandError::Unavailable`] to have the errand retried later, or
    /// [`ErrandError::Failed`] to record it as failed.
    async fn run(&self, errand: Errand) -> Result<String, ErrandError>;
}

/// An errand to make now.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Errand {
    /// See [`ErrandSpec::name`].
    pub name: String,
    /// The errand's call id. Every attempt has the same id, so it can serve as an idempotency key.
    pub call_id: CallId,
    /// Whether there was an earlier attempt, which may have taken effect.
    pub is_repeat: bool,
    /// When the first attempt started.
    pub started_at: Timestamp,
    /// The source of the run.
    pub origin: Origin,
    /// The root agent.
    pub agent_id: AgentId,
    /// The root agent's run.
    pub run_id: RunId,
    /// What the errand should report.
    pub news: News,
    /// The results of the root run's earlier errands, oldest first.
    pub earlier: Vec<ErrandResult>,
}

/// What has happened at a [`Moment`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum News {
    /// The run is about to start.
    Starting,
    /// A call is waiting for a person's approval.
    #[non_exhaustive]
    Held {
        /// The id to approve or deny the call by.
        approval_id: String,
        /// The call, and why it is held.
        hold: Hold,
    },
    /// The run cannot continue until a person resumes it.
    Stalled(Suspension),
    /// The run is ending.
    #[non_exhaustive]
    Ended {
        /// Finished, failed or cancelled.
        status: Status,
        /// The answer, which is empty unless the run finished.
        answer: String,
        /// Why the run did not finish.
        reason: Option<String>,
    },
}

/// Why an errand was not made.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ErrandError {
    /// The errand failed, and retrying would not help.
    #[error("{0}")]
    Failed(String),
    /// The errand should be retried. The tree is suspended, and workers retry it after an
    /// increasing delay. A write may return this only if it is certain that it had no effect.
    #[error("{0}")]
    Unavailable(String),
}
