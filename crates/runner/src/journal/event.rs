//! Every kind of event.

use std::{collections::BTreeMap, sync::Arc};

use abide_store_api::{AgentId, BlobId, RunId};
use serde::{Deserialize, Serialize};

use super::{Answer, CallOutcome, CallResult, ErrandResult, Hold, Plan, Profile, Review};
use crate::{
    CallId, Effect, ModelOptions, Purpose, Release, Reply, Status, Suspension, ToolSpec, Usage,
    checkpoint::Checkpoint,
    origin::{Moment, Origin},
};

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
