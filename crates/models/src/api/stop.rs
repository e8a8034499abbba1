//! Interprets the reason that a provider gives for ending a reply.

use abide_core::{Reply, StopReason};

/// The ways in which servers spell a normal end. Any reason that is not listed here or in
/// [`Stop::read`] is abnormal, so that an unknown failure is never taken for an answer.
const COMPLETE: &[&str] =
    &["complete", "completed", "end", "end_turn", "eos", "eos_token", "stop", "stop_sequence"];
const CALLS: &[&str] = &["function_call", "tool_call", "tool_calls", "tool_use"];
/// These are prefixes, because Gemini appends a category: `content_filter: PROHIBITED_CONTENT`.
const FILTERED: &[&str] = &[
    "blocklist",
    "content_filter",
    "guardrail",
    "prohibited_content",
    "recitation",
    "refusal",
    "safety",
    "sensitive",
    "spii",
];

#[derive(Default)]
pub(super) struct Stop {
    pub(super) reason: StopReason,
    /// The provider's own name for the reason, or its explanation.
    pub(super) detail: String,
    promises_calls: bool,
}

impl Stop {
    pub(super) fn new(reason: StopReason) -> Self {
        Self { reason, ..Self::default() }
    }

    /// Parses a `stop_reason` or a `finish_reason`.
    pub(super) fn read(spelling: &str) -> Self {
        let name = spelling.trim().to_lowercase();
        let promises_calls = CALLS.contains(&name.as_str());
        let reason = match name.as_str() {
            name if promises_calls || COMPLETE.contains(&name) => StopReason::Complete,
            "length" | "max_output_tokens" | "max_tokens" | "model_length" => StopReason::Length,
            "model_context_window_exceeded" => StopReason::ContextFull,
            "pause_turn" => StopReason::Paused,
            name if FILTERED.iter().any(|prefix| name.starts_with(prefix)) => StopReason::Refusal,
            _ => StopReason::Abnormal,
        };
        Self { reason, detail: spelling.to_owned(), promises_calls }
    }

    /// Sets the stop reason of `reply`, whose blocks must be complete.
    pub(super) fn apply_to(self, mut reply: Reply) -> Reply {
        let has_calls = reply.calls().next().is_some();
        (reply.stop, reply.stop_detail) = match self.reason {
            StopReason::Complete if self.promises_calls && !has_calls => {
                (StopReason::Abnormal, Some(format!("{}, but there was no call", self.detail)))
            }
            StopReason::Paused if has_calls => (StopReason::Complete, None),
            reason @ (StopReason::Complete | StopReason::Length | StopReason::Paused) => {
                (reason, None)
            }
            reason => (reason, Some(self.detail).filter(|detail| !detail.is_empty())),
        };
        reply
    }
}
