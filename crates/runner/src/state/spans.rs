//! Derives the [span](crate::trace) that an event ends.

use abide_store_api::{RunId, Timestamp};

use super::{Run, Tree, call::Call};
use crate::{
    Block, CallId, Message, Status, StopReason, Usage, ids,
    journal::{CallOutcome, CallResult, DiscardCause, Event, HoldCause},
    trace::{Operation, Span, Texts},
};

/// What a span needs that is not in a tree's state.
pub(crate) struct SpanSettings<'a> {
    pub(crate) project: &'a str,
    pub(crate) review_model: Option<&'a str>,
}

impl Tree {
    /// Returns the span that `event` ends, without its texts. Call this before applying the event.
    ///
    /// Runs and calls are the parents of other spans, so their ids are derived from their own. Any
    /// other span has no id yet, because it is named after the position of its event.
    pub(crate) fn span(
        &self,
        run: &Run,
        at: Timestamp,
        event: &Event,
        settings: &SpanSettings<'_>,
    ) -> Option<Span> {
        let root = if run.parent.is_some() { self.head()? } else { run };
        // A new owner sends requests and runs reads again, so their time starts again too.
        let (start, operation) = match event {
            Event::RunEnded { status, .. } => {
                let name = run.parent.as_ref().map_or(settings.project, |it| it.name.as_str());
                let operation = Operation::Run {
                    name: name.to_owned(),
                    model: run.model().map(str::to_owned),
                    status: *status,
                    purpose: run.request.purpose,
                    total: run.total,
                };
                (run.queued_at, operation)
            }
            Event::CallFinished(result) => run.call_operation(result, root.claimed_at, at)?,
            Event::Suspended(suspension) => (at, Operation::Suspend(suspension.cause)),
            Event::Claimed { .. } => match &run.suspension {
                Some(suspension) => (at, Operation::Resume(Some(suspension.cause))),
                // An owner claims a concluded run again to lift its time limit.
                None if run.claim.is_some() && run.conclusion().is_none() => {
                    (at, Operation::Resume(None))
                }
                None => return None,
            },
            Event::CallReviewed { call, .. } => {
                let start = run.call(call)?.began_at.max(root.claimed_at);
                (start, run.request_operation(event, settings)?)
            }
            _ => (run.changed_at.max(root.claimed_at), run.request_operation(event, settings)?),
        };

        let trace_id = ids::trace(&root.id, root.queued_at);
        let id_of = |name: &str| ids::span(trace_id, name);
        let (id, parent_id) = match &operation {
            Operation::Run { .. } => {
                (id_of(run.id.as_str()), self.starting_call(run).map(|it| id_of(it.as_str())))
            }
            Operation::Call { id, .. } => (id_of(id.as_str()), Some(id_of(run.id.as_str()))),
            _ => ([0; 8], Some(id_of(run.id.as_str()))),
        };
        Some(Span {
            trace_id,
            id,
            parent_id,
            // The start may have been recorded by a machine whose clock is ahead.
            start: start.min(at),
            end: at,
            root: self.root.clone(),
            agent: run.agent.clone(),
            run: run.id.clone(),
            operation,
            texts: None,
        })
    }

    /// Returns the `task` call that started the subagent's run `child`.
    fn starting_call(&self, child: &Run) -> Option<&CallId> {
        self.run(&child.parent.as_ref()?.run)?.call_that_started(&child.id)
    }
}

impl Run {
    /// Returns the texts of the span that `event` ends. Call this before applying the event.
    pub(crate) fn span_texts(&self, event: &Event) -> Texts {
        let mut texts = Texts::default();
        match event {
            Event::RunEnded { status, reason } => {
                let answer = self.active().map(|it| &it.answer);
                let answer = answer.or(self.conclusion().map(|it| &it.answer));
                let answer = answer.filter(|_| *status == Status::Finished);
                texts.input.push(Message::User(self.request.prompt.as_str().into()));
                texts.output.extend(answer.map(|it| Block::text(it.as_str())));
                texts.reason.clone_from(reason);
            }
            Event::ModelReplied(reply) => {
                if let Some(active) = self.active() {
                    let request = active.conversation.request();
                    // Sending the whole conversation each time would cost its length squared.
                    let is_reply = |it: &Message| matches!(it, Message::Assistant(_));
                    let first = request.messages.iter().rposition(is_reply).map_or(0, |it| it + 1);
                    texts.input = request.messages[first..].to_vec();
                    texts.system = (active.replies == 0).then_some(request.system);
                }
                texts.output.clone_from(&reply.blocks);
            }
            Event::CallFinished(result) => {
                texts.arguments = self.call(&result.call).map(|it| it.call.input.clone());
                texts.result = Some(result.output.clone());
                texts.reason = (!result.outcome.is_ok()).then(|| result.output.clone());
            }
            Event::Compacted { summary, .. } => texts.output.push(Block::text(summary.as_str())),
            Event::CallReviewed { review, .. } => {
                texts.output.push(Block::text(review.reason.as_str()));
            }
            Event::ReplyDiscarded(discard) => texts.reason = Some(discard.reason.clone()),
            Event::Suspended(suspension) => texts.reason = Some(suspension.reason.clone()),
            Event::Overflowed { reason }
            | Event::RequestAdapted { reason, .. }
            | Event::ReasoningDropped { reason } => texts.reason = Some(reason.clone()),
            _ => {}
        }
        texts
    }

    fn call(&self, id: &CallId) -> Option<&Call> {
        self.calls().iter().find(|it| it.call.id == *id)
    }

    fn call_that_started(&self, child: &RunId) -> Option<&CallId> {
        let waiting = self.calls().iter().find(|it| it.child.as_ref() == Some(child));
        let detached = || self.background.iter().find(|it| it.run == *child).map(|it| &it.call);
        waiting.map(|it| &it.call.id).or_else(detached)
    }

    /// Returns when the call that ends at `at` began, and its operation.
    fn call_operation(
        &self,
        result: &CallResult,
        claimed_at: Timestamp,
        at: Timestamp,
    ) -> Option<(Timestamp, Operation)> {
        let call = self.call(&result.call)?;
        let outlasts_owners = call.child.is_some() || call.hold.is_some() || call.has_had_effect();
        let start = match result.outcome {
            _ if outlasts_owners => call.began_at,
            CallOutcome::Invalid | CallOutcome::Denied | CallOutcome::Cancelled => at,
            _ => call.began_at.max(claimed_at),
        };
        let tool = self.active()?.conversation.view.tool(&call.call.name).map(|it| it.name.clone());
        Some((start, Operation::Call { tool, id: result.call.clone(), outcome: result.outcome }))
    }

    /// Returns the operation of the model request that `event` answers, if it answers one.
    fn request_operation(&self, event: &Event, settings: &SpanSettings<'_>) -> Option<Operation> {
        let view = &self.active()?.conversation.view;
        let request = |kind: &'static str, usage: Option<Usage>, finish_reason, failure| {
            let (model, options) = match kind {
                "review" => {
                    (settings.review_model.unwrap_or(&view.model).to_owned(), Default::default())
                }
                _ => (view.model.clone(), view.options.clone()),
            };
            Operation::Request { model, options, kind, usage, finish_reason, failure }
        };
        Some(match event {
            Event::ModelReplied(reply) => {
                let reason = match reply.stop {
                    StopReason::Length => "length",
                    StopReason::Paused => "pause",
                    _ if reply.calls().next().is_some() => "tool_call",
                    _ => "stop",
                };
                request("reply", Some(reply.usage), Some(reason), None)
            }
            Event::ReplyDiscarded(discard) => {
                let (kind, reason, failure) = match discard.cause {
                    DiscardCause::Empty => ("reply", "stop", "empty"),
                    DiscardCause::Refused => ("reply", "content_filter", "refused"),
                    DiscardCause::Abnormal => ("reply", "error", "abnormal"),
                    DiscardCause::ContextFull => ("reply", "length", "contextFull"),
                    DiscardCause::Summary => ("summary", "error", "incomplete"),
                };
                request(kind, Some(discard.usage), Some(reason), Some(failure))
            }
            Event::Compacted { usage, .. } => request("summary", Some(*usage), Some("stop"), None),
            Event::CallReviewed { review, usage, .. } => match review.hold {
                Some(HoldCause::ReviewUnavailable) => {
                    request("review", None, None, Some("unavailable"))
                }
                _ => request("review", Some(*usage), Some("stop"), None),
            },
            Event::Overflowed { .. } => request("reply", None, None, Some("tooLong")),
            Event::RequestAdapted { .. } | Event::ReasoningDropped { .. } => {
                request("reply", None, None, Some("incompatible"))
            }
            _ => return None,
        })
    }
}
