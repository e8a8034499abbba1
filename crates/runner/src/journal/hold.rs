//! Why a call waits, and the answer that lets it go on.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::CallId;

/// What came of asking the review model about a call.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Review {
    /// Why the call is to be held. If unset, it is allowed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hold: Option<HoldCause>,
    /// The reviewer's reason, or what went wrong.
    pub reason: String,
    /// Names the tool's definition at the time. The verdict is void if that changes.
    pub tool_digest: String,
}

/// A call that waits for a person or a client.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Hold {
    /// Counts the run's holds, from 1.
    pub number: u32,
    /// The call.
    pub call: CallId,
    /// The tool's name.
    pub tool: String,
    /// The arguments that it will run with.
    pub input: Map<String, Value>,
    /// Why it is held.
    pub cause: HoldCause,
    /// The same, for a person.
    pub reason: String,
    /// Names the tool's definition at the time. An approval is void if that changes.
    pub tool_digest: String,
}

/// Why a call is held.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub enum HoldCause {
    /// Its tool always asks.
    NeedsApproval,
    /// The reviewer would not allow it.
    ReviewRefused,
    /// The reviewer could not be asked.
    ReviewUnavailable,
    /// The reviewer's reply was no verdict.
    ReviewUnreadable,
    /// It was approved, and then its tool changed.
    ToolChanged,
    /// It was running when its process died. Approving runs it again.
    Interrupted,
    /// Its tool runs in a [client](crate::client_calls). No person is asked.
    Client,
}

/// A person's answer to a [`Hold`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Answer {
    /// Whether the call may run.
    pub approved: bool,
    /// Who answered.
    pub by: String,
    /// Why. For a denial, the model is told.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

impl Answer {
    /// Lets the call run, on the word of the person called `by`.
    pub fn approve(by: impl Into<String>) -> Self {
        Self { approved: true, by: by.into(), reason: None }
    }

    /// Refuses the call, on the word of the person called `by`.
    pub fn deny(by: impl Into<String>) -> Self {
        Self { approved: false, by: by.into(), reason: None }
    }

    /// The same answer, with why it was given.
    #[must_use]
    pub fn with_reason(self, reason: impl Into<String>) -> Self {
        Self { reason: Some(reason.into()), ..self }
    }
}
