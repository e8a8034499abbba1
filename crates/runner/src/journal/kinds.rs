//! The names of the kinds of event, and the properties that depend on an event's kind.

use abide_store_api::BlobId;

use super::{CallResult, Discard, Event, HoldCause};
use crate::{Attachment, Image, Status, Usage};

impl Event {
    /// The `type` of every kind of event in JSON.
    pub const TYPES: &[&str] = &[
        "runQueued",
        "cancelRequested",
        "holdAnswered",
        "callTaken",
        "callReturned",
        "steered",
        "limitsRaised",
        "claimed",
        "suspended",
        "runStarted",
        "modelSwitched",
        "modelReplied",
        "replyDiscarded",
        "requestAdapted",
        "reasoningDropped",
        "loopNoticed",
        "answerRejected",
        "answerAccepted",
        "overflowed",
        "compacted",
        "guardsAnswered",
        "callRan",
        "callReviewed",
        "callHeld",
        "callStarted",
        "subagentStarted",
        "subagentReported",
        "steerChecked",
        "messagesDelivered",
        "checkpointed",
        "noticed",
        "workspaceMoved",
        "toolsChanged",
        "commandStarted",
        "commandEnded",
        "answerAwaited",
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
                | Self::Steered(_)
        )
    }

    /// Returns the blobs that the event refers to.
    pub(crate) fn blobs(&self) -> Vec<BlobId> {
        let others: &[BlobId] = match self {
            Self::CallFinished(result) | Self::CallRan(result) => result.full_output.as_slice(),
            Self::SubagentReported(result) => result.full_output.as_slice(),
            Self::Checkpointed(checkpoint) => &checkpoint.blobs,
            _ => &[],
        };
        others.iter().chain(self.images().into_iter().map(|image| &image.blob)).cloned().collect()
    }

    /// Returns the images that the event refers to.
    pub(crate) fn images(&self) -> Vec<&Image> {
        match self {
            Self::RunQueued(it) => it.attachments.iter().filter_map(Attachment::as_image).collect(),
            Self::CallFinished(CallResult { images, .. })
            | Self::CallRan(CallResult { images, .. })
            | Self::CallReturned { images, .. } => images.iter().collect(),
            _ => Vec::new(),
        }
    }

    pub(crate) fn failed(reason: impl Into<String>) -> Self {
        Self::RunEnded { status: Status::Failed, reason: Some(reason.into()) }
    }

    /// The kinds of event for which [`step_usage`](Self::step_usage) can return a value.
    pub(crate) const STEP_TYPES: [&str; 4] =
        ["modelReplied", "replyDiscarded", "compacted", "callReviewed"];

    /// Returns what a model call used, if the event records one that was answered.
    pub(crate) fn step_usage(&self) -> Option<Usage> {
        match self {
            Self::ModelReplied(reply) => Some(reply.usage),
            Self::ReplyDiscarded(Discard { usage, .. }) | Self::Compacted { usage, .. } => {
                Some(*usage)
            }
            Self::CallReviewed { review, usage, .. } => {
                (review.hold != Some(HoldCause::ReviewUnavailable)).then_some(*usage)
            }
            _ => None,
        }
    }
}
