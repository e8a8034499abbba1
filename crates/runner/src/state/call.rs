//! The state of one call in a run's latest reply.

use abide_store_api::{RunId, Timestamp};
use serde::{Deserialize, Serialize};

use super::guarding::Guarding;
use crate::{
    Effect, Image, ToolCall,
    journal::{Answer, CallOutcome, Hold, HoldCause, Review},
};

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Call {
    pub(crate) call: ToolCall,
    /// When the call last started or was held, or else when its turn came.
    pub(super) began_at: Timestamp,
    pub(super) attempt: Attempt,
    pub(super) review: Option<Review>,
    pub(crate) guarding: Guarding,
    pub(super) hold: Option<(Hold, Option<Answer>)>,
    /// The digest of the tool definition that a person approved, once the call has started. If the
    /// call is interrupted, the approval still applies as long as the definition is unchanged.
    pub(super) approved_for: Option<String>,
    /// The subagent's run that a `task` call is waiting for.
    pub(crate) child: Option<RunId>,
    /// The id of the subagent that a `task` call has started in the background.
    pub(super) background: Option<String>,
    /// The result that a client returned, until the owner records it as the call's result.
    pub(super) returned: Option<(CallOutcome, String)>,
    pub(super) result: Option<(CallOutcome, String)>,
    /// The images of `result`, or of `returned` until there is a result.
    pub(super) images: Vec<Image>,
}

/// What is known about whether a call has run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Attempt {
    /// The call has not run, or has run only as a read.
    None,
    /// This owner has recorded its intent to run the call.
    Ours(Effect),
    /// An earlier owner may have run the call, with this effect.
    Lost(Effect),
}

impl Call {
    /// Returns whether the call is held for a client, which may be running it.
    pub(crate) fn is_with_a_client(&self) -> bool {
        self.result.is_none()
            && self.hold.as_ref().is_some_and(|(it, _)| it.cause == HoldCause::Client)
    }

    /// Returns whether this owner has recorded a `CallStarted` event for the call, and no result
    /// yet. This is never true of a read, which records no such event.
    pub(crate) fn has_our_intent(&self) -> bool {
        self.result.is_none()
            && self.guarding.ran.is_none()
            && matches!(self.attempt, Attempt::Ours(_))
    }

    /// Returns whether any owner has started the call as something other than a read.
    pub(crate) fn has_had_effect(&self) -> bool {
        matches!(self.attempt, Attempt::Ours(it) | Attempt::Lost(it) if it != Effect::Read)
    }

    /// Returns whether the call has no result, but may have run in an earlier owner or a client.
    pub(crate) fn may_have_changed_files(&self) -> bool {
        let was_started = matches!(self.attempt, Attempt::Lost(effect) if effect != Effect::Read);
        self.result.is_none() && was_started || self.is_with_a_client()
    }

    pub(super) fn new(call: ToolCall, began_at: Timestamp) -> Self {
        Self {
            call,
            began_at,
            attempt: Attempt::None,
            review: None,
            guarding: Guarding::default(),
            hold: None,
            approved_for: None,
            child: None,
            background: None,
            returned: None,
            result: None,
            images: Vec::new(),
        }
    }
}
