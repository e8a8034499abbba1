//! The phases of a run, and the data that exists only in each.

use std::mem;

use abide_store_api::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Attempts, Conversation, InvalidTransition, call::Call, loops::Loops};
use crate::{Status, StopReason};

/// How far a run has progressed. A run moves only down this list, and can skip phases.
///
/// Suspension, cancellation and errands occur in several phases, so their state is in
/// [`Run`](super::Run) instead.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Phase {
    /// The prompt is stored, and the model has not been called.
    Queued,
    /// The run is calling its model and its tools.
    Active(Box<Active>),
    /// The run's result is decided, and only its final errands are left.
    Concluding(Box<Conclusion>),
    /// The run is over.
    Ended(Ending),
}

/// The state of a run that is calling its model and its tools.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Active {
    /// The subagent whose prompt and tools the run uses, or `None` for the root agent's.
    pub(crate) profile: Option<String>,
    pub(crate) conversation: Conversation,
    /// The calls in the latest reply. The list is cleared when they all have results.
    pub(crate) calls: Vec<Call>,
    /// The number of replies so far.
    pub(crate) replies: u64,
    /// The stop reason of the final reply, which has no calls and was not truncated.
    pub(super) final_stop: Option<StopReason>,
    /// The text of the latest reply, after that of any truncated replies that it continues.
    pub(super) answer: String,
    /// Whether `answer` has been found to fit the run's schema.
    pub(super) is_answer_accepted: bool,
    /// The number of answers that did not fit the run's schema.
    pub(super) rejected_answers: u32,
    pub(crate) attempts: Attempts,
    pub(super) loops: Loops,
    /// The provider's message, if it rejected the current conversation as too long.
    pub(super) overflow: Option<String>,
    /// The number of the latest hold.
    pub(super) holds: u32,
}

/// The result of a run that still has errands to run before it ends.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Conclusion {
    pub(crate) status: Status,
    pub(super) reason: Option<String>,
    /// The answer, which is empty unless the status is `Finished`.
    pub(super) answer: String,
    /// The conversation, or `None` if the run never started.
    pub(super) conversation: Option<Conversation>,
}

/// The result of a run that is over.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Ending {
    pub(crate) at: Timestamp,
    pub(super) status: Status,
    pub(super) reason: Option<String>,
    /// The answer, which is empty unless the status is `Finished`.
    pub(super) answer: String,
    /// The name of the run's last model, or `None` if the run never started.
    pub(super) model: Option<String>,
}

impl Phase {
    /// Moves to [`Concluding`](Self::Concluding).
    pub(super) fn conclude(
        &mut self,
        status: Status,
        reason: Option<String>,
    ) -> Result<(), InvalidTransition> {
        *self = Self::Concluding(Box::new(self.take_conclusion(status, reason)?));
        Ok(())
    }

    /// Moves to [`Ended`](Self::Ended), and returns the conversation if the run had started.
    pub(super) fn end(
        &mut self,
        at: Timestamp,
        status: Status,
        reason: Option<String>,
    ) -> Result<Option<Conversation>, InvalidTransition> {
        let Conclusion { status, reason, answer, conversation } =
            self.take_conclusion(status, reason)?;
        let model = conversation.as_ref().map(|conversation| conversation.view.model.clone());
        *self = Self::Ended(Ending { at, status, reason, answer, model });
        Ok(conversation)
    }

    /// Checks that the run can end with `status`, and takes the data that outlives this phase.
    fn take_conclusion(
        &mut self,
        status: Status,
        reason: Option<String>,
    ) -> Result<Conclusion, InvalidTransition> {
        if !matches!(status, Status::Finished | Status::Failed | Status::Cancelled) {
            return Err(InvalidTransition("a run cannot end with this status"));
        }
        let (conversation, answer) = match self {
            Self::Queued => (None, String::new()),
            Self::Active(active) if !active.calls.is_empty() => {
                return Err(InvalidTransition("the run ends while a call has no result"));
            }
            Self::Active(active) => {
                (Some(mem::take(&mut active.conversation)), mem::take(&mut active.answer))
            }
            Self::Concluding(earlier) => {
                (earlier.conversation.take(), mem::take(&mut earlier.answer))
            }
            Self::Ended(_) => return Err(InvalidTransition("the run has already ended")),
        };
        let answer = if status == Status::Finished { answer } else { String::new() };
        Ok(Conclusion { status, reason, answer, conversation })
    }

    /// Returns the state of an active run, for an event that is valid only in that phase.
    pub(super) fn active_mut(&mut self) -> Result<&mut Active, InvalidTransition> {
        match self {
            Self::Active(active) => Ok(active),
            _ => {
                Err(InvalidTransition("the run has not started, or its result is already decided"))
            }
        }
    }
}

impl Active {
    /// Returns the calls that may run now, with their positions.
    ///
    /// The first call without a result may always run. If that call is a read (a `task` counts as
    /// one), the reads that directly follow it may run concurrently with it.
    pub(super) fn runnable_calls(
        &self,
        is_read: impl Fn(&Call) -> bool,
    ) -> impl Iterator<Item = (usize, &Call)> {
        let mut open = self.calls.iter().enumerate().filter(|(_, call)| call.result.is_none());
        let first = open.next();
        let together = first.is_some_and(|(_, call)| is_read(call));
        first.into_iter().chain(open.take_while(move |(_, call)| together && is_read(call)))
    }
}
