//! Formats journal events as text.

use std::{collections::HashMap, sync::Arc};

use abide::{
    Attachment, Block, CallId, ToolCall, approvals,
    foreign::Step,
    guards::Decision,
    inspect::SubagentNames,
    journal::{CallOutcome, ErrandResult, Event, HoldCause, Record},
    store::{AgentId, LocalAgentStore, Seq, Timestamp},
};
use serde_json::Value;

use super::human::{excerpt, short_id, time};
use crate::exit::Result;

/// One line of an event's description.
pub(crate) struct EventLine {
    /// What happened, in a few words.
    pub(crate) what: String,
    /// The full text that belongs to the event, such as a reply or a tool's output.
    pub(crate) text: String,
    /// Whether the line is a detail that `logs` prints but progress output omits.
    pub(crate) is_detail: bool,
}

impl EventLine {
    fn new(what: impl Into<String>, text: impl Into<String>) -> Self {
        Self { what: what.into(), text: text.into(), is_detail: false }
    }

    fn detail(what: impl Into<String>, text: impl Into<String>) -> Self {
        Self { is_detail: true, ..Self::new(what, text) }
    }

    /// Describes one step in the conversation of another framework's agent.
    pub(crate) fn of_step(step: Step) -> Self {
        match step {
            Step::Prompt { text } => Self::new("is asked", text),
            Step::Reply { text } => Self::new("says", text),
            Step::Call { name, input } => Self::new(format!("calls {name}"), input.to_string()),
            Step::Result { text, is_error: false } => Self::new("the call returns", text),
            Step::Result { text, is_error: true } => Self::new("the call fails", text),
        }
    }

    /// Returns the line with its text shortened.
    pub(crate) fn brief(&self) -> String {
        match excerpt(&self.text, 120) {
            text if text.is_empty() => self.what.clone(),
            text => format!("{}: {text}", self.what),
        }
    }
}

/// Prints a line of `logs`. Its text is shortened unless it is wanted in `full`.
pub(crate) fn print(
    line: &EventLine,
    (seq, at): (Seq, Timestamp),
    label: &str,
    full: bool,
) -> Result<()> {
    let what = if full { line.what.clone() } else { line.brief() };
    super::print(super::one_line(&format!("{seq:>4}  {}  [{label}] {what}", time(at))))?;
    for line in line.text.lines().filter(|_| full) {
        super::print(format_args!("      │ {line}"))?;
    }
    Ok(())
}

/// Describes events, using the agent and tool names from earlier events.
pub(crate) struct EventFormatter {
    store: Arc<dyn LocalAgentStore>,
    names: SubagentNames,
    tools: HashMap<CallId, String>,
}

impl EventFormatter {
    pub(crate) fn new(store: Arc<dyn LocalAgentStore>) -> Self {
        Self { store, names: SubagentNames::default(), tools: HashMap::new() }
    }

    /// Returns an agent's short id and its subagent name, or `root`.
    pub(crate) async fn label(&mut self, agent: &AgentId) -> String {
        let name = self.names.get(&*self.store, agent).await.unwrap_or_else(|_| {
            // Do not wait for a failing store again at every line.
            self.names.insert(agent.clone(), "agent".to_owned());
            Some("agent".to_owned())
        });
        format!("{} {}", short_id(agent.as_str()), name.as_deref().unwrap_or("root"))
    }

    pub(crate) fn lines(&mut self, record: &Record) -> Vec<EventLine> {
        let tool = |call| self.tools.get(call).map_or("the call", String::as_str).to_owned();
        let line = match &record.event {
            Event::ModelReplied(reply) => {
                self.tools.extend(reply.calls().map(|call| (call.id.clone(), call.name.clone())));
                let lines: Vec<_> = reply.blocks.iter().filter_map(block_line).collect();
                if !lines.is_empty() {
                    return lines;
                }
                EventLine::new("says nothing", "")
            }
            Event::RunQueued(request) => {
                let by = request.origin.as_ref().map(|it| format!(" by {it}")).unwrap_or_default();
                let asked = EventLine::new(format!("is asked{by}"), &request.prompt);
                return [asked]
                    .into_iter()
                    .chain(request.attachments.iter().map(attached))
                    .collect();
            }
            Event::RunStarted { model, .. } => EventLine::detail(format!("starts on {model}"), ""),
            Event::Claimed { holder, progress: 0, .. } => {
                EventLine::detail(format!("is claimed by {holder}"), "")
            }
            Event::Claimed { holder, .. } => EventLine::new(format!("is resumed by {holder}"), ""),
            Event::Suspended(suspension) => EventLine::detail("stops", &suspension.reason),
            Event::AnswerAwaited(suspension) => EventLine::detail("waits", &suspension.reason),
            Event::ModelSwitched { model, .. } => {
                EventLine::new(format!("switches to {model}"), "")
            }
            Event::CancelRequested { by, .. } => {
                EventLine::detail(format!("is told to cancel by {by}"), "")
            }
            Event::LimitsRaised(raise) => {
                let limits = [
                    raise.max_steps.map(|it| format!("{it} steps")),
                    raise.max_tokens.map(|it| format!("{it} tokens")),
                    raise.max_cost.map(|it| it.to_string()),
                ];
                let limits: Vec<String> = limits.into_iter().flatten().collect();
                EventLine::new(format!("has its limits raised by {}", raise.by), limits.join(", "))
            }
            Event::Steered(steer) => {
                EventLine::new(format!("is steered by {}", steer.by), &steer.text)
            }
            Event::SteerChecked { verdict, .. } if verdict.decision >= Decision::Ask => {
                EventLine::new("will not see a steer", &verdict.reason)
            }
            Event::SteerChecked { .. } => EventLine::detail("hooks check a steer", ""),
            Event::MessagesDelivered { .. } => EventLine::detail("reads its messages", ""),
            Event::SubagentReported(result) => EventLine::new("is told", &result.output),
            Event::ReplyDiscarded(discard) => {
                EventLine::detail("discards a reply", &discard.reason)
            }
            Event::RequestAdapted { reason, .. } => EventLine::new("adapts its request", reason),
            Event::ReasoningDropped { reason, .. } => EventLine::new("drops its reasoning", reason),
            Event::LoopNoticed { text, .. } => EventLine::new("is told that it is looping", text),
            Event::AnswerRejected { text, .. } => EventLine::new("is told", text),
            Event::AnswerAccepted { .. } => EventLine::detail("has an answer that fits", ""),
            Event::WorkspaceMoved { environment, .. } => {
                EventLine::new("resumes in another directory", &environment.workspace)
            }
            Event::CommandStarted { id, command, .. } => {
                EventLine::new(format!("starts background command {id}"), command)
            }
            Event::CommandEnded { text, .. } => EventLine::new("is told", text),
            Event::ToolsChanged { tools, .. } => {
                let names: Vec<_> = tools.iter().map(|tool| tool.name.as_str()).collect();
                EventLine::new("gets new or changed tools", names.join(", "))
            }
            Event::Overflowed { reason, .. } => {
                EventLine::new("exceeds its context window", reason)
            }
            Event::Compacted { summary, .. } => EventLine::new("summarises earlier turns", summary),
            Event::GuardsAnswered { call, verdict, .. } => {
                let subject =
                    call.as_ref().map_or("its prompt".to_owned(), |it| tool(it).to_string());
                EventLine::detail(format!("hooks check {subject}"), &verdict.reason)
            }
            Event::CallRan(result) => EventLine::detail(
                format!("{} has run, and waits for hooks", tool(&result.call)),
                "",
            ),
            Event::CallReviewed { call, review, .. } => {
                let verdict = if review.hold.is_some() { "needs approval" } else { "is allowed" };
                EventLine::detail(format!("{} {verdict}", tool(call)), &review.reason)
            }
            Event::CallHeld(hold) if hold.cause == HoldCause::Client => {
                EventLine::new(format!("{} waits for its client", hold.tool), "")
            }
            Event::CallTaken { by, .. } => {
                EventLine::detail(format!("client {by} claims a call"), "")
            }
            Event::CallHeld(hold) if hold.cause == HoldCause::Question => {
                let id = approvals::id_of(&record.run, hold);
                EventLine::new(format!("asks question {id}"), &hold.reason)
            }
            Event::HoldAnswered { number, answer, .. } if let Some(text) = &answer.text => {
                EventLine::new(format!("{} answers {}.{number}", answer.by, record.run), text)
            }
            Event::CallHeld(hold) => {
                let id = approvals::id_of(&record.run, hold);
                EventLine::new(format!("{} waits for approval {id}", hold.tool), &hold.reason)
            }
            Event::HoldAnswered { number, answer, .. } => {
                let verdict = if answer.approved { "approves" } else { "denies" };
                let what = format!("{} {verdict} {}.{number}", answer.by, record.run);
                EventLine::new(what, answer.reason.clone().unwrap_or_default())
            }
            Event::CallStarted { call, .. } => {
                EventLine::detail(format!("{} starts", tool(call)), "")
            }
            Event::SubagentStarted { name, child_agent_id, .. } => {
                self.names.insert(child_agent_id.clone(), name.clone());
                EventLine::detail(format!("starts {name} as {child_agent_id}"), "")
            }
            Event::Checkpointed(checkpoint) if checkpoint.warnings.is_empty() => {
                EventLine::detail("saves its files", "")
            }
            Event::Checkpointed(checkpoint) => {
                return checkpoint
                    .warnings
                    .iter()
                    .map(|it| EventLine::new(format!("warning: {it}"), ""))
                    .collect();
            }
            Event::CallFinished(result) => {
                let what = format!("{} {}", tool(&result.call), verb(result.outcome));
                self.tools.remove(&result.call);
                EventLine::new(what, &result.output)
            }
            Event::ErrandStarted { name, .. } => {
                EventLine::detail(format!("errand {name} starts"), "")
            }
            Event::ErrandPutOff { reason, .. } => EventLine::new("postpones an errand", reason),
            Event::ErrandFinished(result) => EventLine::new(errand_outcome(result), &result.output),
            Event::RunStalled(why) => EventLine::detail("will stop after its errands", &why.reason),
            Event::RunConcluded { status, .. } => {
                EventLine::detail(format!("will end as {status} after its errands"), "")
            }
            Event::RunEnded { status, reason, .. } => {
                EventLine::new(status.as_str(), reason.clone().unwrap_or_default())
            }
            _ => return Vec::new(),
        };
        vec![line]
    }
}

fn attached(attachment: &Attachment) -> EventLine {
    let label = attachment.as_image().map(ToString::to_string);
    EventLine::new("gets an attachment", label.unwrap_or_else(|| attachment.name().to_owned()))
}

fn block_line(block: &Block) -> Option<EventLine> {
    match block {
        Block::Text { text, .. } | Block::Reasoning { text, .. } if text.trim().is_empty() => None,
        Block::Text { text, .. } => Some(EventLine::new("says", text)),
        Block::Reasoning { text, .. } => Some(EventLine::detail("thinks", text)),
        Block::Call(call) => Some(EventLine::new(format!("calls {}", call.name), arguments(call))),
        _ => None,
    }
}

/// Formats a call's arguments. A single string argument is shown without JSON syntax.
pub(crate) fn arguments(call: &ToolCall) -> String {
    match call.input.values().collect::<Vec<_>>()[..] {
        [Value::String(only)] => only.clone(),
        _ => Value::Object(call.input.clone()).to_string(),
    }
}

/// Describes an errand's outcome.
pub(crate) fn errand_outcome(result: &ErrandResult) -> String {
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
