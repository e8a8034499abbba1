//! Counts the attempts to get a usable reply, and applies the events that record them.

use std::mem;

use serde::{Deserialize, Serialize};

use super::{InvalidTransition, Run, phase::Active};
use crate::{
    Message, ModelOptions,
    journal::{Discard, DiscardCause},
};

/// The run fails after this many consecutive replies that are discarded or truncated, or contain
/// only invalid calls. The same number of attempts is made at a summary.
const MAX_UNUSABLE_REPLIES: u32 = 4;
/// The most times that one owner adapts a run's options, in case a client never settles on a form.
const MAX_ADAPTATIONS: u32 = 16;

/// The failed attempts of a run.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Attempts {
    /// The number of consecutive replies that were unusable.
    pub(super) unusable_replies: u32,
    /// The number of consecutive summaries that were discarded.
    pub(crate) failed_summaries: u32,
    /// The reason, if the latest reply or summary was discarded.
    pub(super) last_discard: Option<String>,
    /// Whether a full context window has led to a summary since the last usable reply.
    has_made_room: bool,
    /// The number of times that this owner has adapted the options.
    pub(crate) adaptations: u32,
}

impl Attempts {
    /// Records a reply that made progress.
    pub(super) fn succeed(&mut self) {
        (self.unusable_replies, self.failed_summaries, self.has_made_room) = (0, 0, false);
    }

    /// Returns why the run must fail, if it has no attempt left.
    pub(super) fn failure(&self) -> Option<String> {
        let count = MAX_UNUSABLE_REPLIES;
        let has_run_out = self.unusable_replies.max(self.failed_summaries) >= count;
        has_run_out.then(|| match &self.last_discard {
            Some(reason) => format!("{count} replies in a row were unusable: {reason}"),
            None => {
                format!("{count} replies in a row were cut off or contained only invalid calls")
            }
        })
    }

    /// Returns whether one more unusable reply would fail the run.
    pub(crate) fn is_last(&self) -> bool {
        self.unusable_replies + 1 >= MAX_UNUSABLE_REPLIES
    }

    /// Returns whether a summary would still give the run a new set of attempts.
    pub(crate) fn may_make_room(&self) -> bool {
        !self.has_made_room
    }

    /// Returns whether one more summary could be discarded without failing the run.
    pub(crate) fn has_spare_summary(&self) -> bool {
        self.failed_summaries + 1 < MAX_UNUSABLE_REPLIES
    }

    pub(crate) fn may_adapt(&self) -> bool {
        self.adaptations < MAX_ADAPTATIONS
    }
}

impl Run {
    /// Returns the state of a run whose next step is a request to its model.
    pub(super) fn awaiting_reply(&mut self) -> Result<&mut Active, InvalidTransition> {
        let active = self.phase.active_mut()?;
        if !active.calls.is_empty() || active.final_stop.is_some() {
            return Err(InvalidTransition("the run is not waiting for a reply"));
        }
        Ok(active)
    }

    pub(super) fn discard_reply(&mut self, discard: Discard) -> Result<(), InvalidTransition> {
        let restarts_answer = discard.restarts_answer();
        let Discard { cause, reason, reminder, usage } = discard;
        let Active { attempts, conversation, answer, overflow, .. } = self.awaiting_reply()?;
        if cause == DiscardCause::Summary {
            attempts.failed_summaries += 1;
        } else {
            attempts.unusable_replies += 1;
        }
        if restarts_answer {
            answer.clear();
        }
        if cause == DiscardCause::ContextFull {
            conversation.drop_partial_answer();
            *overflow = Some(reason.clone());
            if !mem::replace(&mut attempts.has_made_room, true) {
                attempts.unusable_replies = 0;
            }
        }
        if let Some(reminder) = reminder {
            // Some APIs refuse a user message that directly follows tool results.
            conversation.push(Message::Assistant(Vec::new()));
            conversation.push(Message::User(reminder.into()));
        }
        attempts.last_discard = Some(reason);
        self.count_step(usage);
        Ok(())
    }

    pub(super) fn adapt(&mut self, options: ModelOptions) -> Result<(), InvalidTransition> {
        let Active { attempts, conversation, .. } = self.awaiting_reply()?;
        attempts.adaptations += 1;
        conversation.switch(conversation.view.model.clone(), options);
        Ok(())
    }
}
