//! How calls and errands end.

use abide_store_api::BlobId;
use serde::{Deserialize, Serialize};

use crate::{CallId, Tally};

/// What came of an [errand](crate::origin).
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ErrandResult {
    /// Its call.
    pub call: CallId,
    /// Its name.
    pub name: String,
    /// How it went.
    #[serde(default, skip_serializing_if = "CallOutcome::is_ok")]
    pub outcome: CallOutcome,
    /// What it did, or why it did not.
    pub output: String,
}

/// A call's result.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct CallResult {
    /// The call.
    pub call: CallId,
    /// How it went.
    #[serde(default, skip_serializing_if = "CallOutcome::is_ok")]
    pub outcome: CallOutcome,
    /// What the model is told.
    pub output: String,
    /// The blob with the whole output, where `output` is an excerpt.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub full_output: Option<BlobId>,
    /// All that its subagent did, so that resuming need not read that agent's journal.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub subagent: Option<Tally>,
}

impl CallResult {
    pub(crate) fn new(call: &CallId, outcome: CallOutcome, output: impl Into<String>) -> Self {
        Self {
            call: call.clone(),
            outcome,
            output: output.into(),
            full_output: None,
            subagent: None,
        }
    }
}

/// How a call went. The model sees all but `Ok` as errors.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub enum CallOutcome {
    /// It ran and succeeded.
    #[default]
    Ok,
    /// It ran and failed.
    Error,
    /// It named no tool, or its arguments were wrong. It did not run.
    Invalid,
    /// A rule, a limit or a person refused it. It did not run.
    Denied,
    /// It was started, and may or may not have taken effect.
    Interrupted,
    /// Its run was cancelled before it had any effect.
    Cancelled,
}

impl CallOutcome {
    /// Whether the call succeeded.
    pub fn is_ok(&self) -> bool {
        *self == Self::Ok
    }
}
