//! Every kind of event.

use std::{collections::BTreeMap, sync::Arc};

use abide_store_api::{AgentId, RunId};
use serde::{Deserialize, Serialize};

use super::{
    Answer, CallOutcome, CallResult, Discard, ErrandResult, Hold, Plan, Profile, Raise, Request,
    Review, SteerMessage,
};
use crate::{
    CallId, Effect, Image, ModelOptions, Release, Reply, Status, Suspension, ToolSpec, Usage,
    briefing::Environment,
    checkpoint::Checkpoint,
    guards::{Stage, Verdict},
    origin::Moment,
    safeguards::Safeguards,
};

/// Something that happened in a run.
///
/// Any process can write the first seven kinds without a lease. Each only records a request for the
/// owner to act on, so it has the same meaning before or after an event that the owner was about to
/// commit.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
#[non_exhaustive]
pub enum Event {
    /// The agent was given a prompt.
    RunQueued(Request),
    /// Someone asked to cancel the run and its subagents.
    #[non_exhaustive]
    CancelRequested {
        /// Who asked.
        by: String,
    },
    /// A person answered a [`CallHeld`](Self::CallHeld).
    #[non_exhaustive]
    HoldAnswered {
        /// See [`Hold::number`].
        number: u32,
        /// The answer.
        #[serde(flatten)]
        answer: Answer,
    },
    /// A client is about to run a call that was held for it.
    #[non_exhaustive]
    CallTaken {
        /// See [`Hold::number`].
        number: u32,
        /// The client's name.
        by: String,
    },
    /// A client returned the result of a call that was held for it.
    #[non_exhaustive]
    CallReturned {
        /// See [`Hold::number`].
        number: u32,
        /// The call's outcome.
        #[serde(default, skip_serializing_if = "CallOutcome::is_ok")]
        outcome: CallOutcome,
        /// The output for the model.
        output: String,
        /// The images for the model.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        images: Vec<Image>,
    },
    /// A user or the agent's parent sent a message to the run.
    Steered(SteerMessage),
    /// A person raised the limits of this root run.
    LimitsRaised(Raise),
    /// A process acquired the tree to work on this root run.
    #[non_exhaustive]
    Claimed {
        /// The name of the process.
        holder: String,
        /// The number of steps and calls that the run and its subagents have completed.
        progress: u64,
        /// How many consecutive owners died at this same `progress`.
        strikes: u32,
        /// The run's safeguards from this point on, if this process has changed them.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        safeguards: Option<Box<Safeguards>>,
    },
    /// The owner released the tree with this root run unfinished.
    Suspended(Suspension),
    /// The run started, and its model, prompt and tools were pinned.
    #[non_exhaustive]
    RunStarted {
        /// The model's name.
        model: String,
        /// The model's options.
        options: ModelOptions,
        /// The subagent whose prompt and tools the run uses. If unset, it uses the root agent's.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        profile: Option<String>,
        /// For a root run, the plan for the tree, unless it is the same as the previous run's.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        plan: Option<Arc<Plan>>,
        /// For a root run, the deployed commit that its settings come from.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        release: Option<Box<Release>>,
        /// What the model is told about its workspace.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        environment: Option<Arc<Environment>>,
    },
    /// The user switched the run to another model.
    #[non_exhaustive]
    ModelSwitched {
        /// The model's name.
        model: String,
        /// The model's options.
        options: ModelOptions,
        /// For a root run, the profiles of the subagents whose models changed too.
        #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
        subagents: BTreeMap<String, Profile>,
    },
    /// The model replied.
    ModelReplied(Reply),
    /// The model's reply could not be used, and is not part of the conversation.
    ReplyDiscarded(Discard),
    /// The provider refused the form of a request, and the run continues with other options.
    #[non_exhaustive]
    RequestAdapted {
        /// The provider's message.
        reason: String,
        /// The model's options from now on.
        options: ModelOptions,
    },
    /// The provider refused earlier reasoning, so all reasoning was removed from the conversation.
    #[non_exhaustive]
    ReasoningDropped {
        /// The provider's message.
        reason: String,
    },
    /// The same call has failed repeatedly.
    #[non_exhaustive]
    LoopNoticed {
        /// What the model is told, after the latest tool results.
        text: String,
    },
    /// The model's answer does not fit the run's [schema](Request::output_schema).
    #[non_exhaustive]
    AnswerRejected {
        /// What the model is told, as a [notice](crate::Content::notice) after its answer.
        text: String,
    },
    /// The model's answer fits the run's [schema](Request::output_schema).
    #[non_exhaustive]
    AnswerAccepted {
        /// The JSON text, which replaces the reply's text as the run's answer.
        output: String,
    },
    /// The provider rejected the conversation as too long.
    #[non_exhaustive]
    Overflowed {
        /// The provider's message.
        reason: String,
    },
    /// Older messages were replaced by a summary in the conversation that the model sees.
    #[non_exhaustive]
    Compacted {
        /// The summary.
        summary: String,
        /// How many of the latest messages were kept unchanged.
        kept: usize,
        /// The tokens that the summary used.
        usage: Usage,
    },
    /// The [guards](crate::guards) were asked about a prompt, a call or a result.
    #[non_exhaustive]
    GuardsAnswered {
        /// When they were asked.
        stage: Stage,
        /// The call, unless the stage is the prompt.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        call: Option<CallId>,
        /// Their combined answer.
        verdict: Verdict,
        /// Before a call, a hash of the guards. The verdict is discarded if the guards change.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        digest: Option<String>,
    },
    /// A tool returned this result, which guards must see before it becomes the call's result.
    CallRan(CallResult),
    /// The review model was asked about a call.
    #[non_exhaustive]
    CallReviewed {
        /// The call.
        call: CallId,
        /// The verdict.
        #[serde(flatten)]
        review: Review,
        /// The tokens that the review used.
        usage: Usage,
    },
    /// A call is waiting for a person's approval, or for a client to run it.
    CallHeld(Hold),
    /// A call that is not a read is about to run.
    #[non_exhaustive]
    CallStarted {
        /// The call.
        call: CallId,
        /// The call's effect.
        effect: Effect,
    },
    /// A `task` call started a subagent.
    #[non_exhaustive]
    SubagentStarted {
        /// The call.
        call: CallId,
        /// The kind of subagent.
        name: String,
        /// The new agent.
        child_agent_id: AgentId,
        /// The new agent's run.
        child_run_id: RunId,
        /// The tools of the subagent's profile that it does not get, because its parent lacks them.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        withheld: Vec<String>,
        /// The id by which the parent's model knows a subagent that works in the background. If an
        /// earlier event has the same id, that subagent continues with a new run.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        background: Option<String>,
    },
    /// A background subagent ended. The call is the one that started its run, and the model
    /// receives the output as a [notice](crate::Content::notice).
    SubagentReported(CallResult),
    /// The [guards](crate::guards) were asked about a steer. If they object, it is not delivered.
    #[non_exhaustive]
    SteerChecked {
        /// See [`SteerMessage::id`].
        id: String,
        /// Their combined answer.
        verdict: Verdict,
    },
    /// The run's pending notices, and then these steers, joined its conversation.
    #[non_exhaustive]
    MessagesDelivered {
        /// The [ids](SteerMessage::id) of the steers.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        steers: Vec<String>,
        /// Whether a request that may have been in flight was abandoned.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        abandons: bool,
    },
    /// The workspace's files were saved. This event belongs to the root run, whichever agent
    /// changed the files, and shares a commit with the results of the calls that it covers.
    Checkpointed(Checkpoint),
    /// abide has something to tell the run's model, such as a change to the workspace.
    ///
    /// The model receives the text as a [notice](crate::Content::notice) after its next prompt or
    /// tool results, so a request that may already have been sent does not change.
    #[non_exhaustive]
    Noticed {
        /// What the model is told.
        text: String,
    },
    /// The run resumed in a workspace at another path.
    #[non_exhaustive]
    WorkspaceMoved {
        /// What the model is told, at the same point as for [`Noticed`](Self::Noticed).
        text: String,
        /// The description of the new workspace, for later subagents and for use after a summary.
        environment: Arc<Environment>,
    },
    /// A toolset added or redefined tools that the run may use, or the agent loaded them on demand.
    /// The run has no request in flight, so its next request is the first that contains them.
    #[non_exhaustive]
    ToolsChanged {
        /// The tools' definitions.
        tools: Vec<ToolSpec>,
    },
    /// A call started a [background command](crate::BackgroundCommand). This event shares a commit
    /// with the call's result.
    #[non_exhaustive]
    CommandStarted {
        /// The command's id, which no other command of the agent has.
        id: u32,
        /// The start of the command line.
        command: String,
    },
    /// A background command has ended. This event shares a commit with the checkpoint that covers
    /// the command's changes.
    #[non_exhaustive]
    CommandEnded {
        /// The command's id.
        id: u32,
        /// What the model is told, as for [`Noticed`](Self::Noticed).
        text: String,
    },
    /// Only an answer can continue this root run, but its owner keeps the tree so that background
    /// commands stay alive. If no answer arrives in [time](crate::AgentOptions::answer_timeout),
    /// the run is suspended for this reason. Any later event ends the wait.
    AnswerAwaited(Suspension),
    /// A call got its result.
    CallFinished(CallResult),
    /// An [errand](crate::origin) is about to be made.
    #[non_exhaustive]
    ErrandStarted {
        /// The errand's call id, which is the same for every attempt.
        call: CallId,
        /// The errand's name.
        name: String,
        /// The moment that the errand is made for.
        moment: Moment,
        /// The [`Hold::number`] of the hold that the errand reports.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        hold: Option<u32>,
        /// The errand's effect.
        effect: Effect,
    },
    /// An errand failed because of an outage, and will be retried.
    #[non_exhaustive]
    ErrandPutOff {
        /// The errand's call id.
        call: CallId,
        /// What went wrong.
        reason: String,
    },
    /// An errand got its result.
    ErrandFinished(ErrandResult),
    /// The run will be suspended for this reason, after the errands that report it have been made.
    RunStalled(Suspension),
    /// The run's result is decided. The run ends after its final errands have been made.
    #[non_exhaustive]
    RunConcluded {
        /// Finished, failed or cancelled.
        status: Status,
        /// The reason, unless the run finished.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        reason: Option<String>,
    },
    /// The run is over. A finished run's answer is the text of its last reply.
    #[non_exhaustive]
    RunEnded {
        /// Finished, failed or cancelled.
        status: Status,
        /// The reason, unless the run finished.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        reason: Option<String>,
    },
}
