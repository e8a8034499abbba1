//! Describes the work of runs as spans, for a [`Tracer`] to export.
//!
//! A span is derived from the event that ends it, and is given to the tracer after the commit of
//! that event. Only the process that commits an event does so, and a replay commits nothing, so no
//! span is reported twice. Ids and times come from the journal, so the spans of one root run form
//! one trace, whichever processes report them.

use std::sync::{Arc, OnceLock};

use abide_store_api::{AgentId, RunId, Timestamp};
use serde_json::{Map, Value};

use crate::{
    Block, CallId, Message, ModelOptions, Purpose, Secrets, Status, SuspendCause, Tally, Usage,
    journal::CallOutcome,
};

static TRACER: OnceLock<Arc<dyn Tracer>> = OnceLock::new();

/// Receives the spans of every run that this process works on.
pub trait Tracer: Send + Sync + 'static {
    /// Returns whether spans should have their [`Texts`].
    fn wants_texts(&self) -> bool;

    /// Receives a span that has ended. The run waits for this method, so it must not do I/O.
    fn record(&self, span: Span);
}

/// Sets the tracer of this process. Returns `false`, and changes nothing, if it already has one.
///
/// The tracer is not one of an agent's options, because operations that need only the store, such
/// as a [cancel](crate::control::cancel), end runs too.
pub fn set_tracer(tracer: Arc<dyn Tracer>) -> bool {
    TRACER.set(tracer).is_ok()
}

pub(crate) fn tracer() -> Option<&'static dyn Tracer> {
    TRACER.get().map(|tracer| &**tracer)
}

/// One operation of a run.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Span {
    /// The id that a root run shares with all of its subagents.
    pub trace_id: [u8; 16],
    /// The span's own id.
    pub id: [u8; 8],
    /// The id of the span that contains this one, or `None` for a root run.
    pub parent_id: Option<[u8; 8]>,
    /// When the operation started.
    pub start: Timestamp,
    /// When the operation ended, which is never before `start`.
    pub end: Timestamp,
    /// The root agent of the tree.
    pub root: AgentId,
    /// The agent that performed the operation.
    pub agent: AgentId,
    /// The run that the operation belongs to.
    pub run: RunId,
    /// What was done.
    pub operation: Operation,
    /// What was said, if the tracer wants it and this process knows the project's secrets.
    pub texts: Option<Texts>,
}

/// The kinds of span. None of them contains text from a user, a model or a tool.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Operation {
    /// A whole run, from its prompt to its end.
    #[non_exhaustive]
    Run {
        /// The kind of subagent, or for a root agent the project's name.
        name: String,
        /// The name of the run's last model, or `None` if the run never started.
        model: Option<String>,
        /// Finished, failed or cancelled.
        status: Status,
        /// Why the agent ran.
        purpose: Purpose,
        /// The totals for the run and its subagents.
        total: Tally,
    },
    /// A request to a model, with its retries.
    #[non_exhaustive]
    Request {
        /// The model's name.
        model: String,
        /// The model's options.
        options: ModelOptions,
        /// What was asked for: `reply`, `summary` or `review`.
        kind: &'static str,
        /// The tokens that were used, or `None` if the provider did not answer.
        usage: Option<Usage>,
        /// Why the reply ended, such as `stop`, `tool_call` or `length`.
        finish_reason: Option<&'static str>,
        /// The class of the failure, such as `refused`, if the request was of no use.
        failure: Option<&'static str>,
    },
    /// A tool call.
    #[non_exhaustive]
    Call {
        /// The tool's name, or `None` if the agent has no such tool.
        tool: Option<String>,
        /// The call's id.
        id: CallId,
        /// The call's outcome.
        outcome: CallOutcome,
    },
    /// The moment at which a process released an unfinished run.
    Suspend(SuspendCause),
    /// The moment at which a process continued a run, after a suspension with this cause. `None`
    /// means that the previous owner died or lost its lease.
    Resume(Option<SuspendCause>),
}

/// The texts of a span. They are **not redacted**: pass each through `secrets` before using it.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Texts {
    /// The secrets of the run.
    pub secrets: Arc<Secrets>,
    /// The system prompt, for the first request of a run.
    pub system: Option<Arc<str>>,
    /// A run's prompt, or the messages that a request added after the previous reply.
    pub input: Vec<Message>,
    /// A run's answer, or a model's reply.
    pub output: Vec<Block>,
    /// A call's arguments.
    pub arguments: Option<Map<String, Value>>,
    /// A call's result, as the model sees it.
    pub result: Option<String>,
    /// Why the operation failed, or why the run was suspended.
    pub reason: Option<String>,
}
