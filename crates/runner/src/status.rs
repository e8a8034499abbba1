//! Where a run stands, and why.

use std::fmt;

use serde::{Deserialize, Serialize};

/// Where a run stands. An agent stands where its current run does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub enum Status {
    /// The agent has had no prompt.
    Idle,
    /// It is stored, and nothing of it has run.
    Queued,
    /// A live process is working on it.
    Running,
    /// Its process died. This is never stored: it is what `Running` means once the owner is gone.
    Interrupted,
    /// It cannot go on until a person answers an approval, or a client runs a call.
    Waiting,
    /// It was stopped, and goes on when it is resumed.
    Suspended,
    /// It has its answer.
    Finished,
    /// It ended without one.
    Failed,
    /// It was cancelled.
    Cancelled,
    /// The agent was put away, and takes no prompts.
    Archived,
}

impl Status {
    /// The statuses of a run that has work left.
    pub const UNFINISHED: &[Self] =
        &[Self::Queued, Self::Running, Self::Interrupted, Self::Waiting, Self::Suspended];

    /// Whether there is work left to do.
    pub fn is_unfinished(self) -> bool {
        Self::UNFINISHED.contains(&self)
    }

    /// The word that is stored and shown.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Idle => "idle",
            Self::Queued => "queued",
            Self::Running => "running",
            Self::Interrupted => "interrupted",
            Self::Waiting => "waiting",
            Self::Suspended => "suspended",
            Self::Finished => "finished",
            Self::Failed => "failed",
            Self::Cancelled => "cancelled",
            Self::Archived => "archived",
        }
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

/// Why a run was left unfinished.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub enum SuspendCause {
    /// A held call has no answer, and nothing else can move.
    Approval,
    /// A call waits for the client that runs its tool, and nothing else can move.
    Client,
    /// The process was told to stop.
    Stopped,
    /// It reached its limit on steps, tokens or time.
    Limit,
    /// A provider stayed unavailable.
    Outage,
    /// A provider refused the key, the account or the model's name.
    Settings,
    /// It keeps killing its process without getting anywhere.
    CrashLoop,
    /// Another process owns the tree.
    Owned,
    /// The store stayed unavailable.
    Store,
}

/// A [`SuspendCause`] and the words for it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Suspension {
    /// The kind of reason.
    pub cause: SuspendCause,
    /// The reason, for a person.
    pub reason: String,
}

impl Suspension {
    pub(crate) fn new(cause: SuspendCause, reason: impl Into<String>) -> Self {
        Self { cause, reason: reason.into() }
    }

    pub(crate) fn status(&self) -> Status {
        match self.cause {
            SuspendCause::Approval | SuspendCause::Client => Status::Waiting,
            _ => Status::Suspended,
        }
    }
}
