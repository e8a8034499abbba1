//! What the runs API gives. These types are its contract, and the source of its OpenAPI description,
//! so they are kept apart from the runner's.

use abide_runner::{
    self as runner, Outcome, approvals,
    client_calls::ClientCall,
    inspect::{AgentSummary, Node},
    journal::{self, HoldCause},
};
use serde::Serialize;
use serde_json::{Map, Value};
use utoipa::ToSchema;

/// One conversation.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Agent {
    agent_id: String,
    /// The agent that started it. Null for a root.
    parent_id: Option<String>,
    /// A subagent's kind; for a root, the name that it was given or how its first prompt begins.
    name: String,
    /// One of idle, queued, running, interrupted, waiting, suspended, finished, failed, cancelled
    /// and archived.
    status: &'static str,
    project: String,
    /// Milliseconds since the Unix epoch.
    created_at: i64,
    /// When its status last changed.
    updated_at: i64,
    /// The live process that owns its tree.
    holder: Option<String>,
    /// The run that its status is taken from: the first that is unfinished, or else the latest.
    run_id: Option<String>,
}

impl From<AgentSummary> for Agent {
    fn from(agent: AgentSummary) -> Self {
        Self {
            agent_id: agent.agent_id.to_string(),
            parent_id: agent.parent_id.map(|id| id.to_string()),
            name: agent.name,
            status: agent.status.as_str(),
            project: agent.project,
            created_at: agent.created_at.0,
            updated_at: agent.updated_at.0,
            holder: agent.holder,
            run_id: agent.run_id.map(|id| id.to_string()),
        }
    }
}

/// An agent in a tree, with what it has done itself in all its runs.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct TreeAgent {
    #[serde(flatten)]
    agent: Agent,
    /// How far below the top of the listing it is.
    depth: u32,
    model: Option<String>,
    /// Why its current run has no answer.
    reason: Option<String>,
    request_id: Option<String>,
    /// For a root, what its current run was started on.
    release: Option<Release>,
    /// Model calls.
    steps: u64,
    /// Tool calls.
    calls: u64,
    usage: Usage,
}

impl From<Node> for TreeAgent {
    fn from(node: Node) -> Self {
        let Node { agent, depth, model, reason, request_id, release, own, .. } = node;
        let release = release.map(Into::into);
        let (steps, calls, usage) = (own.steps, own.calls, own.usage.into());
        Self { agent: agent.into(), depth, model, reason, request_id, release, steps, calls, usage }
    }
}

/// One prompt to an agent, and the work up to its answer.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Run {
    agent_id: String,
    run_id: String,
    /// Names the run in logs.
    request_id: String,
    /// One of queued, running, waiting, suspended, finished, failed and cancelled.
    status: &'static str,
    /// The answer, if it has finished.
    text: String,
    /// Why it has none.
    reason: Option<String>,
    /// Model calls, its subagents' included. Counts are as of its last change of status.
    steps: u64,
    /// With its subagents'.
    usage: Usage,
    own_usage: Usage,
    /// What it was started on, if a deployment's worker has started it.
    release: Option<Release>,
}

impl From<Outcome> for Run {
    fn from(outcome: Outcome) -> Self {
        Self {
            agent_id: outcome.agent_id.to_string(),
            run_id: outcome.run_id.to_string(),
            request_id: outcome.request_id,
            status: outcome.status.as_str(),
            text: outcome.text,
            reason: outcome.reason,
            steps: outcome.tree.steps,
            usage: outcome.tree.usage.into(),
            own_usage: outcome.own.usage.into(),
            release: outcome.release.map(Into::into),
        }
    }
}

/// A deployed commit.
#[derive(Serialize, ToSchema)]
pub(crate) struct Release {
    deployment: String,
    /// Its place among the deployment's releases, from 1.
    number: u64,
    commit: String,
}

impl From<runner::Release> for Release {
    fn from(runner::Release { deployment, number, commit, .. }: runner::Release) -> Self {
        Self { deployment, number, commit }
    }
}

/// Tokens. Reasoning is part of the output, and the total is the sum of the other four.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct Usage {
    input_tokens: u64,
    output_tokens: u64,
    cache_read_tokens: u64,
    cache_write_tokens: u64,
    reasoning_tokens: u64,
    total_tokens: u64,
}

impl From<runner::Usage> for Usage {
    fn from(usage: runner::Usage) -> Self {
        Self {
            input_tokens: usage.input_tokens,
            output_tokens: usage.output_tokens,
            cache_read_tokens: usage.cache_read_tokens,
            cache_write_tokens: usage.cache_write_tokens,
            reasoning_tokens: usage.reasoning_tokens,
            total_tokens: usage.total_tokens(),
        }
    }
}

/// A call that is put to a person.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Approval {
    id: String,
    /// The agent that made the call.
    agent_id: String,
    root_agent_id: String,
    tool: String,
    /// The arguments that it will run with.
    #[schema(value_type = Object)]
    input: Map<String, Value>,
    /// One of needsApproval, reviewRefused, reviewUnavailable, reviewUnreadable, toolChanged and
    /// interrupted.
    #[schema(value_type = String)]
    cause: HoldCause,
    reason: String,
    held_at: i64,
    answer: Option<Answer>,
}

#[derive(Serialize, ToSchema)]
struct Answer {
    approved: bool,
    by: String,
    reason: Option<String>,
}

impl From<approvals::Approval> for Approval {
    fn from(approval: approvals::Approval) -> Self {
        let answer = |journal::Answer { approved, by, reason, .. }| Answer { approved, by, reason };
        Self {
            id: approval.id,
            agent_id: approval.agent_id.to_string(),
            root_agent_id: approval.root_agent_id.to_string(),
            tool: approval.tool,
            input: approval.input,
            cause: approval.cause,
            reason: approval.reason,
            held_at: approval.held_at.0,
            answer: approval.answer.map(answer),
        }
    }
}

/// A call that waits for a client to run it.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Call {
    /// What it is taken and finished by.
    id: String,
    /// The same on every attempt, so it can serve as an idempotency key.
    call_id: String,
    /// The agent that made it.
    agent_id: String,
    tool: String,
    #[schema(value_type = Object)]
    input: Map<String, Value>,
    /// Either live or eval.
    #[schema(value_type = String)]
    purpose: runner::Purpose,
    /// The client that took it first.
    taken_by: Option<String>,
}

impl From<ClientCall> for Call {
    fn from(call: ClientCall) -> Self {
        Self {
            id: call.id,
            call_id: call.call_id.to_string(),
            agent_id: call.agent_id.to_string(),
            tool: call.tool.name,
            input: call.input,
            purpose: call.purpose,
            taken_by: call.taken_by,
        }
    }
}

pub(crate) fn all<T, U: From<T>>(items: Vec<T>) -> Vec<U> {
    items.into_iter().map(U::from).collect()
}
