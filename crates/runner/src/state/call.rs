//! What is known about one call of a run's latest reply.

use abide_store_api::RunId;

use crate::{
    Effect, ToolCall,
    journal::{Answer, CallOutcome, Hold, HoldCause, Review},
};

#[derive(Debug)]
pub(crate) struct Call {
    pub(crate) call: ToolCall,
    pub(super) attempt: Attempt,
    pub(super) review: Option<Review>,
    pub(super) hold: Option<(Hold, Option<Answer>)>,
    /// The digest of the tool as it was when an approval was spent on starting this call.
    pub(super) approved_for: Option<String>,
    pub(crate) child: Option<RunId>,
    /// What a client has made of it, until the owner records that as its result.
    pub(super) returned: Option<(CallOutcome, String)>,
    pub(super) result: Option<(CallOutcome, String)>,
}

/// What is known about whether a call has run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Attempt {
    /// It has not, or only as a read.
    None,
    /// This owner has recorded its intent to run it.
    Ours(Effect),
    /// An earlier owner may have run it, with this effect.
    Lost(Effect),
}

impl Call {
    /// Whether it has been left for a client, which may be running it.
    pub(crate) fn is_with_a_client(&self) -> bool {
        self.result.is_none()
            && self.hold.as_ref().is_some_and(|(it, _)| it.cause == HoldCause::Client)
    }

    /// Whether this owner has recorded that it is running the call, which is then not a read.
    pub(crate) fn has_our_intent(&self) -> bool {
        self.result.is_none() && matches!(self.attempt, Attempt::Ours(_))
    }

    pub(super) fn new(call: ToolCall) -> Self {
        Self {
            call,
            attempt: Attempt::None,
            review: None,
            hold: None,
            approved_for: None,
            child: None,
            returned: None,
            result: None,
        }
    }
}
