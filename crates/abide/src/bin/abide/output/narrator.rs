//! Journal events in words.

use std::{collections::HashMap, sync::Arc};

use abide::{
    Block, CallId, ToolCall, approvals, inspect,
    journal::{CallOutcome, ErrandResult, Event, HoldCause, Record},
    store::{AgentId, LocalAgentStore},
};
use serde_json::Value;

use super::words::{gist, short_id};

/// One thing that an event says.
pub(crate) struct Remark {
    /// What happened, in a word or a few.
    pub(crate) what: String,
    /// The text that goes with it, whole.
    pub(crate) text: String,
    /// Whether it is bookkeeping, which progress leaves out.
    pub(crate) is_detail: bool,
}

impl Remark {
    fn new(what: impl Into<String>, text: impl Into<String>) -> Self {
        Self { what: what.into(), text: text.into(), is_detail: false }
    }

    fn detail(what: impl Into<String>, text: impl Into<String>) -> Self {
        Self { is_detail: true, ..Self::new(what, text) }
    }

    /// The remark on one line.
    pub(crate) fn brief(&self) -> String {
        match gist(&self.text, 120) {
            text if text.is_empty() => self.what.clone(),
            text => format!("{}: {text}", self.what),
        }
    }
}

/// Remembers what earlier events called things.
pub(crate) struct Narrator {
    store: Arc<dyn LocalAgentStore>,
    names: HashMap<AgentId, String>,
    tools: HashMap<CallId, String>,
}

impl Narrator {
    pub(crate) fn new(store: Arc<dyn LocalAgentStore>) -> Self {
        Self { store, names: HashMap::new(), tools: HashMap::new() }
    }

    /// An agent's short id and its kind.
    pub(crate) async fn who(&mut self, agent: &AgentId) -> String {
        if !self.names.contains_key(agent) {
            let name = match inspect::agent(&*self.store, agent).await {
                Ok(summary) if summary.parent_id.is_some() => summary.name,
                Ok(_) => "root".to_owned(),
                Err(_) => "agent".to_owned(),
            };
            self.names.insert(agent.clone(), name);
        }
        format!("{} {}", short_id(agent.as_str()), self.names[agent])
    }

    pub(crate) fn remarks(&mut self, record: &Record) -> Vec<Remark> {
        let tool = |call| self.tools.get(call).map_or("the call", String::as_str).to_owned();
        let remark = match &record.event {
            Event::ModelReplied(reply) => {
                self.tools.extend(reply.calls().map(|call| (call.id.clone(), call.name.clone())));
                let remarks: Vec<_> = reply.blocks.iter().filter_map(remark_on).collect();
                if !remarks.is_empty() {
                    return remarks;
                }
                Remark::new("says nothing", "")
            }
            Event::RunQueued(request) => {
                let by = request.origin.as_ref().map(|it| format!(" by {it}")).unwrap_or_default();
                Remark::new(format!("is asked{by}"), &request.prompt)
            }
            Event::RunStarted { model, .. } => Remark::detail(format!("starts on {model}"), ""),
            Event::Claimed { holder, progress: 0, .. } => {
                Remark::detail(format!("is taken by {holder}"), "")
            }
            Event::Claimed { holder, .. } => Remark::new(format!("is resumed by {holder}"), ""),
            Event::Suspended(suspension) => Remark::detail("stops", &suspension.reason),
            Event::ModelSwitched { model, .. } => Remark::new(format!("switches to {model}"), ""),
            Event::CancelRequested { by, .. } => {
                Remark::detail(format!("is told to cancel by {by}"), "")
            }
            Event::Overflowed { reason, .. } => Remark::new("has outgrown its context", reason),
            Event::Compacted { summary, .. } => Remark::new("summarises earlier turns", summary),
            Event::CallReviewed { call, review, .. } => {
                let verdict =
                    if review.hold.is_some() { "may not run unasked" } else { "is allowed" };
                Remark::detail(format!("{} {verdict}", tool(call)), &review.reason)
            }
            Event::CallHeld(hold) if hold.cause == HoldCause::Client => {
                Remark::new(format!("{} waits for its client", hold.tool), "")
            }
            Event::CallTaken { by, .. } => Remark::detail(format!("client {by} takes a call"), ""),
            Event::CallHeld(hold) => {
                let id = approvals::id_of(&record.run, hold);
                Remark::new(format!("{} waits for approval {id}", hold.tool), &hold.reason)
            }
            Event::HoldAnswered { number, answer, .. } => {
                let verdict = if answer.approved { "approves" } else { "denies" };
                let what = format!("{} {verdict} {}.{number}", answer.by, record.run);
                Remark::new(what, answer.reason.clone().unwrap_or_default())
            }
            Event::CallStarted { call, .. } => Remark::detail(format!("{} starts", tool(call)), ""),
            Event::SubagentStarted { name, child_agent_id, .. } => {
                self.names.insert(child_agent_id.clone(), name.clone());
                Remark::detail(format!("starts {name} as {child_agent_id}"), "")
            }
            Event::Checkpointed(checkpoint) if checkpoint.warnings.is_empty() => {
                Remark::detail("saves its files", "")
            }
            Event::Checkpointed(checkpoint) => {
                return checkpoint
                    .warnings
                    .iter()
                    .map(|it| Remark::new(format!("warning: {it}"), ""))
                    .collect();
            }
            Event::CallFinished(result) => {
                let what = format!("{} {}", tool(&result.call), verb(result.outcome));
                self.tools.remove(&result.call);
                Remark::new(what, &result.output)
            }
            Event::ErrandStarted { name, .. } => {
                Remark::detail(format!("errand {name} starts"), "")
            }
            Event::ErrandPutOff { reason, .. } => Remark::new("puts off an errand", reason),
            Event::ErrandFinished(result) => Remark::new(of_errand(result), &result.output),
            Event::RunStalled(why) => Remark::detail("is to stop, after its errands", &why.reason),
            Event::RunConcluded { status, .. } => {
                Remark::detail(format!("is to end as {status}, after its errands"), "")
            }
            Event::RunEnded { status, reason, .. } => {
                Remark::new(status.as_str(), reason.clone().unwrap_or_default())
            }
            _ => return Vec::new(),
        };
        vec![remark]
    }
}

fn remark_on(block: &Block) -> Option<Remark> {
    match block {
        Block::Text { text, .. } | Block::Reasoning { text, .. } if text.trim().is_empty() => None,
        Block::Text { text, .. } => Some(Remark::new("says", text)),
        Block::Reasoning { text, .. } => Some(Remark::detail("thinks", text)),
        Block::Call(call) => Some(Remark::new(format!("calls {}", call.name), arguments(call))),
        _ => None,
    }
}

/// A call's arguments, with a lone string shown bare.
pub(crate) fn arguments(call: &ToolCall) -> String {
    match call.input.values().collect::<Vec<_>>()[..] {
        [Value::String(only)] => only.clone(),
        _ => Value::Object(call.input.clone()).to_string(),
    }
}

/// How an errand went.
pub(crate) fn of_errand(result: &ErrandResult) -> String {
    format!("errand {} {}", result.name, verb(result.outcome))
}

fn verb(outcome: CallOutcome) -> &'static str {
    match outcome {
        CallOutcome::Ok => "returns",
        CallOutcome::Invalid => "is invalid",
        CallOutcome::Denied => "is denied",
        CallOutcome::Interrupted => "was interrupted",
        CallOutcome::Cancelled => "is cancelled",
        _ => "fails",
    }
}
