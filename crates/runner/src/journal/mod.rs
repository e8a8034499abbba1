//! The events from which everything about a run is computed.
//!
//! In a store, an event's `kind` is its variant's name and its payload is the variant's fields,
//! both in camelCase.

pub(crate) mod codec;

use std::{collections::BTreeMap, sync::Arc};

use abide_store_api::{AgentId, BlobId, RunId, Seq, Timestamp};
use serde::{Deserialize, Serialize, Serializer, ser};
use serde_json::{Map, Value, json};

pub use crate::plan::{Plan, Profile};
use crate::{
    CallId, Effect, ModelOptions, Purpose, Release, Reply, Status, Suspension, Tally, ToolSpec,
    Usage,
    checkpoint::Checkpoint,
    origin::{Moment, Origin},
};

/// An [`Event`] in its place.
///
/// As JSON it is flat: `type`, `seq`, `at`, `agentId`, `runId`, and then the event's own fields.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Record {
    /// Its place in the tree.
    pub seq: Seq,
    /// When it happened.
    pub at: Timestamp,
    /// The agent that it happened to.
    pub agent: AgentId,
    /// The run that it is part of.
    pub run: RunId,
    /// What happened.
    pub event: Event,
}

impl Serialize for Record {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self { seq, at, agent, run, event } = self;
        let (kind, payload) = codec::split(event);
        let fields: Map<String, Value> = payload.decode().map_err(ser::Error::custom)?;
        let mut flat = json!({"type": kind, "seq": seq, "at": at, "agentId": agent, "runId": run});
        fields.into_iter().for_each(|(name, value)| flat[name] = value);
        flat.serialize(serializer)
    }
}

/// Something that happened in a run.
///
/// The first five are written by anyone, with no lease. Each only leaves a note for the owner to
/// act on, so it means the same before or after an event that the owner was about to commit.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
#[non_exhaustive]
pub enum Event {
    /// The agent was given a prompt.
    RunQueued(Request),
    /// Someone asked for the run, and all below it, to end.
    #[non_exhaustive]
    CancelRequested {
        /// Who asked.
        by: String,
    },
    /// A person answered a [`CallHeld`](Self::CallHeld).
    #[non_exhaustive]
    HoldAnswered {
        /// [`Hold::number`].
        number: u32,
        /// The answer.
        #[serde(flatten)]
        answer: Answer,
    },
    /// A client is about to run a call that was held for it.
    #[non_exhaustive]
    CallTaken {
        /// [`Hold::number`].
        number: u32,
        /// The client's name for itself.
        by: String,
    },
    /// A client gave the result of a call that was held for it.
    #[non_exhaustive]
    CallReturned {
        /// [`Hold::number`].
        number: u32,
        /// How it went.
        #[serde(default, skip_serializing_if = "CallOutcome::is_ok")]
        outcome: CallOutcome,
        /// What the model is to be told.
        output: String,
    },
    /// A process took the tree to work on this root run.
    #[non_exhaustive]
    Claimed {
        /// Its name for itself.
        holder: String,
        /// The steps and calls done in the tree's run so far.
        progress: u64,
        /// How many owners in a row died at this same `progress`.
        strikes: u32,
    },
    /// The owner let the tree go with this root run unfinished.
    Suspended(Suspension),
    /// The run began, and what its model sees was pinned.
    #[non_exhaustive]
    RunStarted {
        /// The model's name.
        model: String,
        /// Its options.
        options: ModelOptions,
        /// The subagent whose prompt and tools it has. If unset, it has the root's.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        profile: Option<String>,
        /// For a root run, the plan for its tree, unless it is the same as the run before had.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        plan: Option<Arc<Plan>>,
        /// For a root run, the deployed commit that its settings come from.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        release: Option<Box<Release>>,
    },
    /// The user moved the run to another model.
    #[non_exhaustive]
    ModelSwitched {
        /// The model's name.
        model: String,
        /// Its options.
        options: ModelOptions,
        /// For a root run, the subagents' profiles that changed model with it.
        #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
        subagents: BTreeMap<String, Profile>,
    },
    /// The model replied.
    ModelReplied(Reply),
    /// The provider refused the conversation for its length.
    #[non_exhaustive]
    Overflowed {
        /// The provider's words.
        reason: String,
    },
    /// Older messages gave way to a summary in what the model sees.
    #[non_exhaustive]
    Compacted {
        /// The summary.
        summary: String,
        /// How many of the latest messages were kept as they are.
        kept: usize,
        /// What the summary cost.
        usage: Usage,
    },
    /// The review model was asked about a call.
    #[non_exhaustive]
    CallReviewed {
        /// The call.
        call: CallId,
        /// The verdict.
        #[serde(flatten)]
        review: Review,
        /// What it cost.
        usage: Usage,
    },
    /// A call was put to a person, or left for a client.
    CallHeld(Hold),
    /// A call that is not a read is about to run.
    #[non_exhaustive]
    CallStarted {
        /// The call.
        call: CallId,
        /// Its effect.
        effect: Effect,
    },
    /// A `task` call got its subagent.
    #[non_exhaustive]
    SubagentStarted {
        /// The call.
        call: CallId,
        /// The kind of subagent.
        name: String,
        /// The new agent.
        child_agent_id: AgentId,
        /// Its run.
        child_run_id: RunId,
    },
    /// The workspace's files were saved. It is part of the root run, whichever agent changed them,
    /// and shares a commit with the results of the calls that it covers.
    Checkpointed(Checkpoint),
    /// A call got its result.
    CallFinished(CallResult),
    /// An [errand](crate::origin) is about to be made.
    #[non_exhaustive]
    ErrandStarted {
        /// Its call, which is the same at every attempt.
        call: CallId,
        /// Its name.
        name: String,
        /// What it is made for.
        moment: Moment,
        /// The [`Hold::number`] that it tells of.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        hold: Option<u32>,
        /// Its effect.
        effect: Effect,
    },
    /// An errand met an outage, and is to be made again.
    #[non_exhaustive]
    ErrandPutOff {
        /// Its call.
        call: CallId,
        /// What went wrong.
        reason: String,
    },
    /// An errand got its result.
    ErrandFinished(ErrandResult),
    /// The run is to be suspended so, once the errands that tell of it have been made.
    RunStalled(Suspension),
    /// It is settled how the run ends, which it does once its last errands have been made.
    #[non_exhaustive]
    RunConcluded {
        /// Finished, failed or cancelled.
        status: Status,
        /// Why, unless it finished.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        reason: Option<String>,
    },
    /// The run is over. A finished run's answer is the text of its last reply.
    #[non_exhaustive]
    RunEnded {
        /// Finished, failed or cancelled.
        status: Status,
        /// Why, unless it finished.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        reason: Option<String>,
    },
}

impl Event {
    /// Every event's `type` in JSON.
    pub const TYPES: &[&str] = &[
        "runQueued",
        "cancelRequested",
        "holdAnswered",
        "callTaken",
        "callReturned",
        "claimed",
        "suspended",
        "runStarted",
        "modelSwitched",
        "modelReplied",
        "overflowed",
        "compacted",
        "callReviewed",
        "callHeld",
        "callStarted",
        "subagentStarted",
        "checkpointed",
        "callFinished",
        "errandStarted",
        "errandPutOff",
        "errandFinished",
        "runStalled",
        "runConcluded",
        "runEnded",
    ];

    pub(crate) fn needs_no_lease(&self) -> bool {
        matches!(
            self,
            Self::RunQueued(_)
                | Self::CancelRequested { .. }
                | Self::HoldAnswered { .. }
                | Self::CallTaken { .. }
                | Self::CallReturned { .. }
        )
    }

    /// The blobs that it names.
    pub(crate) fn blobs(&self) -> &[BlobId] {
        match self {
            Self::CallFinished(result) => result.full_output.as_slice(),
            Self::Checkpointed(checkpoint) => &checkpoint.blobs,
            _ => &[],
        }
    }

    pub(crate) fn failed(reason: impl Into<String>) -> Self {
        Self::RunEnded { status: Status::Failed, reason: Some(reason.into()) }
    }
}

/// A prompt, and what identifies it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Request {
    /// The prompt.
    pub prompt: String,
    /// Names the run in logs.
    pub request_id: String,
    /// Its place among the agent's runs, from 1.
    pub turn: i64,
    /// Why it is made.
    pub purpose: Purpose,
    /// The key that makes sending it safe to repeat.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
    /// The commit that a worker is to check out for it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub base_commit: Option<String>,
    /// The tools that its sender runs.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub client_tools: Vec<ToolSpec>,
    /// What asked for it, if an event did.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub origin: Option<Box<Origin>>,
}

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
    /// An approval or a denial, `by` this person.
    pub fn new(approved: bool, by: impl Into<String>, reason: Option<String>) -> Self {
        Self { approved, by: by.into(), reason }
    }
}
