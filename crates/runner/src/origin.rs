//! Runs that an event asked for, and the calls that the runner makes to tell whoever sent it.
//!
//! An [`Origin`] lists its run's *errands*. The runner makes each at its [`Moment`], through
//! today's [`Errands`], and journals it like a tool's call. The model sees none of this.

use std::fmt;

use abide_store_api::{AgentId, RunId};
use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    CallId, Effect, Secrets, Status, Suspension,
    journal::{ErrandResult, Hold},
};

/// What asked for a run. It is stored, so it only names things: it must hold no command, URL or key
/// that is then trusted.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Origin {
    /// The kind of sender, such as `automation` or `channel`.
    pub kind: String,
    /// Its name in the project.
    pub name: String,
    /// What it needs to know later, such as an item's values or where to reply.
    #[serde(default, skip_serializing_if = "Value::is_null")]
    pub data: Value,
    /// The errands. Those of one moment are made in this order. An eval makes none.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub errands: Vec<ErrandSpec>,
}

impl Origin {
    /// An origin with no errands.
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
    /// When it is made.
    pub at: Moment,
    /// What its sender calls it.
    pub name: String,
    /// After a crash, a write is recorded as interrupted, and any other is made again.
    pub effect: Effect,
}

/// When an errand is made.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub enum Moment {
    /// Before the model is first asked. If it fails, so does the run.
    Start,
    /// For each call, at any depth, that is held for a person who has not yet answered.
    Hold,
    /// Each time that the run is to be parked until a person resumes it: at a limit, or because it
    /// keeps killing its process.
    Stall,
    /// Once it is settled how the run ends. The run is unfinished until these have been made, and a
    /// failure changes nothing about its end.
    End,
}

/// Makes errands, with today's settings.
#[async_trait]
pub trait Errands: Send + Sync + 'static {
    /// Makes one, and returns a few words for the journal.
    ///
    /// A cancel waits for it, and at a stall or an end the run's time limit does too, so it must have
    /// a limit of its own. It is dropped if the process is told to stop, and that counts as a crash.
    async fn run(&self, errand: Errand) -> Result<String, ErrandError>;
}

/// An errand that is to be made now.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Errand {
    /// [`ErrandSpec::name`].
    pub name: String,
    /// It is the same at every attempt, so it can serve as an idempotency key.
    pub call_id: CallId,
    /// Whether there has been an attempt before, which may have taken effect.
    pub is_repeat: bool,
    /// What asked for the run.
    pub origin: Origin,
    /// The root agent.
    pub agent_id: AgentId,
    /// Its run.
    pub run_id: RunId,
    /// What there is to tell.
    pub news: News,
    /// What came of the root run's earlier errands, oldest first.
    pub earlier: Vec<ErrandResult>,
}

/// What has happened at a [`Moment`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum News {
    /// The run is about to start.
    Starting,
    /// A call waits for a person.
    #[non_exhaustive]
    Held {
        /// The id to approve or deny it by.
        approval_id: String,
        /// The call, and why it is held.
        hold: Hold,
    },
    /// The run can go no further until a person resumes it.
    Stalled(Suspension),
    /// The run is ending.
    #[non_exhaustive]
    Ended {
        /// Finished, failed or cancelled.
        status: Status,
        /// The answer, which is empty unless it finished.
        answer: String,
        /// Why it did not finish.
        reason: Option<String>,
    },
}

/// Why an errand was not made.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ErrandError {
    /// It is of no use to try again.
    #[error("{0}")]
    Failed(String),
    /// It is to be tried again: the tree is suspended, and workers come back to it after a growing
    /// delay. A write must give this only if it is certain to have had no effect.
    #[error("{0}")]
    Unavailable(String),
}
