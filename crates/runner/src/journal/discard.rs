//! Replies that are left out of the conversation.

use serde::{Deserialize, Serialize};

use crate::Usage;

/// A reply that could not be used. None of its calls ran, and the model never sees it again.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Discard {
    /// Why the reply was discarded.
    pub cause: DiscardCause,
    /// The cause, described for a person.
    pub reason: String,
    /// A user message that is added to the conversation before the model is asked again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reminder: Option<String>,
    /// The tokens that the reply used.
    pub usage: Usage,
}

impl Discard {
    /// Returns whether the truncated replies before this one are left out of the run's answer.
    ///
    /// A reminder asks for the whole answer, so the next reply does not continue them.
    pub fn restarts_answer(&self) -> bool {
        self.cause == DiscardCause::ContextFull || self.reminder.is_some()
    }
}

/// Why a reply was discarded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub enum DiscardCause {
    /// The reply had neither text nor calls.
    Empty,
    /// The model or the provider's filter refused.
    Refused,
    /// The provider ended the reply for an abnormal or unknown reason.
    Abnormal,
    /// The context window had no room for the reply. Any truncated replies that it continued are
    /// discarded with it, and older messages are summarised.
    ContextFull,
    /// The reply was meant to be a summary, and was empty or incomplete.
    Summary,
}
