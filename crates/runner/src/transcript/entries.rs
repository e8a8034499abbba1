//! Renders single events.

use std::collections::HashMap;

use serde_json::Value;

use crate::{
    CallId, ToolCall,
    journal::{CallOutcome, Event, Record},
    markdown::{code, fenced},
    text::excerpt,
};

/// The most that is shown of a prompt, a reply or another message.
pub(super) const MAX_MESSAGE_BYTES: usize = 8 << 10;
/// The most that is shown of a call's arguments, a result or a reason.
const MAX_DETAIL_BYTES: usize = 1 << 10;

type ToolNames<'a> = HashMap<&'a CallId, &'a str>;

pub(super) fn tool_names(records: &[Record]) -> ToolNames<'_> {
    let mut names = HashMap::new();
    for record in records {
        if let Event::ModelReplied(reply) = &record.event {
            names.extend(reply.calls().map(|call| (&call.id, call.name.as_str())));
        }
    }
    names
}

/// Returns the paragraphs for `event`. An event that only the runner needs has none.
pub(super) fn of(event: &Event, tools: &ToolNames<'_>) -> Vec<String> {
    let tool = |call: &CallId| tools.get(call).map_or("a call".to_owned(), |name| code(name));
    let detail = |label: &str, text: &str| quote(label, text, MAX_DETAIL_BYTES);
    let entry = match event {
        Event::ModelReplied(reply) => {
            let text = Some(reply.text()).filter(|text| !text.trim().is_empty());
            let text = text.map(|text| quote("**Reply**", &text, MAX_MESSAGE_BYTES));
            let calls = reply
                .calls()
                .map(|call| detail(&format!("**Calls** {}", code(&call.name)), &arguments(call)));
            return text.into_iter().chain(calls).collect();
        }
        Event::CallFinished(result) | Event::SubagentReported(result) => {
            let outcome = match result.outcome {
                CallOutcome::Ok => "",
                CallOutcome::Error => " (failed)",
                CallOutcome::Invalid => " (invalid)",
                CallOutcome::Denied => " (denied)",
                CallOutcome::Interrupted => " (interrupted)",
                CallOutcome::Cancelled => " (cancelled)",
            };
            detail(&format!("Result of {}{outcome}", tool(&result.call)), &result.output)
        }
        Event::SubagentStarted { name, child_agent_id, .. } => {
            format!("Started the subagent {} ({}).", code(name), code(child_agent_id.as_str()))
        }
        Event::CallHeld(hold) => {
            detail(&format!("**Waits** with a call to {}", code(&hold.tool)), &hold.reason)
        }
        Event::HoldAnswered { answer, .. } => {
            let verb = match (&answer.text, answer.approved) {
                (Some(_), _) => "Answered",
                (None, true) => "Approved",
                (None, false) => "Denied",
            };
            let text = answer.text.as_deref().or(answer.reason.as_deref()).unwrap_or_default();
            detail(&format!("**{verb}** by {}", code(&answer.by)), text)
        }
        Event::Steered(steer) => {
            quote(&format!("**Message** from {}", code(&steer.by)), &steer.text, MAX_MESSAGE_BYTES)
        }
        Event::CancelRequested { by } => format!("{} asked to cancel the run.", code(by)),
        Event::LimitsRaised(raise) => format!("{} raised the run's limits.", code(&raise.by)),
        Event::ModelSwitched { model, .. } => format!("Switched to the model {}.", code(model)),
        Event::Compacted { summary, .. } => detail("Earlier messages were summarised", summary),
        Event::ReplyDiscarded(discard) => detail("A reply was discarded", &discard.reason),
        Event::Suspended(suspension) => detail("**Suspended**", &suspension.reason),
        Event::RunEnded { status, reason } => {
            detail(&format!("**Ended: {status}**"), reason.as_deref().unwrap_or_default())
        }
        _ => return Vec::new(),
    };
    vec![entry]
}

/// Returns `label`, which is trusted, followed by the start and the end of `text`.
pub(super) fn quote(label: &str, text: &str, max_bytes: usize) -> String {
    if text.trim().is_empty() {
        return label.to_owned();
    }
    format!("{label}\n\n{}", fenced(&excerpt(text, max_bytes), "text"))
}

fn arguments(call: &ToolCall) -> String {
    let lines = call.input.iter().map(|(name, value)| match value {
        Value::String(text) => format!("{name}: {text}\n"),
        other => format!("{name}: {other}\n"),
    });
    lines.collect()
}
