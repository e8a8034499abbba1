//! Builds a transcript of what a tree's agents did from the tree's journal.

use std::{collections::HashMap, sync::Arc};

use abide_runner::{
    CallId, Reply, Status, ToolCall, Usage,
    inspect::Log,
    journal::{CallOutcome, Event, HoldCause, Plan, Review},
};
use abide_store_api::{AgentId, LocalAgentStore, RunId, Seq, StoreError, StoreExt};
use serde_json::Value;

use crate::Result;

/// The name of the root agent in a check's `by` field.
pub(crate) const ROOT: &str = "root";

#[derive(Default)]
pub(crate) struct Transcript {
    /// The runs, in the order in which they were queued.
    pub(crate) runs: Vec<Run>,
    /// The calls, in the order in which the model requested them. A subagent's calls directly
    /// follow its `task` call. The order therefore does not depend on which call finished first.
    pub(crate) calls: Vec<Call>,
    pub(crate) usage: Usage,
    /// Whether compaction replaced any messages with a summary.
    pub(crate) was_compacted: bool,
    /// Whether an image was attached to any prompt.
    pub(crate) had_images: bool,
}

#[derive(Default)]
pub(crate) struct Run {
    /// The subagent's type, or `None` for a run of the root agent.
    pub(crate) subagent: Option<String>,
    pub(crate) prompt: String,
    /// The tree's plan, if the run has started.
    pub(crate) plan: Arc<Plan>,
    pub(crate) system: String,
    /// The model's replies. A truncated reply is merged with its continuation.
    pub(crate) replies: Vec<Reply>,
    pub(crate) ending: Option<(Status, Option<String>)>,
}

pub(crate) struct Call {
    pub(crate) tool: String,
    pub(crate) input: Value,
    /// The number of the root run that the call belongs to, starting at 1.
    pub(crate) turn: usize,
    /// The type of the agent that made the call.
    pub(crate) by: String,
    pub(crate) plan: Arc<Plan>,
    pub(crate) state: CallState,
}

/// The review, approval and result of a call.
#[derive(Default)]
pub(crate) struct CallState {
    pub(crate) review: Option<Review>,
    pub(crate) was_held: bool,
    pub(crate) was_approved: bool,
    pub(crate) was_client_call: bool,
    pub(crate) outcome: Option<CallOutcome>,
    /// The full output, even if the model saw only an excerpt.
    pub(crate) output: String,
    /// Whether the call started a subagent whose run failed.
    pub(crate) has_subagent_failed: bool,
    child: Option<RunId>,
}

impl Run {
    /// Returns the answer, if the run finished.
    pub(crate) fn answer(&self) -> Option<String> {
        let is_finished = matches!(self.ending, Some((Status::Finished, _)));
        self.replies.last().filter(|_| is_finished).map(Reply::text)
    }

    /// Returns the reason, if the run failed.
    pub(crate) fn failure(&self) -> Option<&str> {
        match &self.ending {
            Some((Status::Failed, reason)) => Some(reason.as_deref().unwrap_or_default()),
            _ => None,
        }
    }

    fn push_reply(&mut self, mut reply: Reply) {
        if let Some(start) = self.replies.pop_if(|it| it.is_partial_answer()) {
            reply.blocks.splice(..0, start.blocks);
        }
        self.replies.push(reply);
    }
}

impl Transcript {
    pub(crate) async fn read(store: &Arc<dyn LocalAgentStore>, root: &AgentId) -> Result<Self> {
        let mut reader = Reader::default();
        let mut log = Log::new(store.clone(), root, Seq::ZERO);
        while let records = log.read().await?
            && !records.is_empty()
        {
            for mut record in records {
                if let Event::CallFinished(result) = &mut record.event
                    && let Some(id) = &result.full_output
                {
                    let blob = store.blob_contents(&root.as_tree(), id).await?;
                    let missing = || StoreError::corrupt(format!("blob {id}"), "it is missing");
                    result.output = String::from_utf8_lossy(&blob.ok_or_else(missing)?).into();
                }
                reader.apply(record.run, record.event);
            }
        }
        Ok(reader.finish())
    }

    /// Returns the root agent's runs.
    pub(crate) fn turns(&self) -> impl Iterator<Item = &Run> {
        self.runs.iter().filter(|run| run.subagent.is_none())
    }
}

#[derive(Default)]
struct Reader {
    transcript: Transcript,
    plan: Arc<Plan>,
    positions: HashMap<RunId, usize>,
    subagents: HashMap<RunId, String>,
    call_states: HashMap<CallId, CallState>,
    holds: HashMap<(RunId, u32), CallId>,
}

impl Reader {
    fn apply(&mut self, id: RunId, event: Event) {
        let Transcript { runs, usage: spent, was_compacted, had_images, .. } = &mut self.transcript;
        let position = *self.positions.entry(id.clone()).or_insert_with(|| {
            runs.push(Run { subagent: self.subagents.remove(&id), ..Run::default() });
            runs.len() - 1
        });
        let run = &mut runs[position];
        match event {
            Event::RunQueued(request) => {
                run.prompt = request.full_text();
                *had_images |= request.attachments.iter().any(|it| it.as_image().is_some());
            }
            Event::RunStarted { profile, plan, .. } => {
                self.plan = plan.unwrap_or_else(|| self.plan.clone());
                let profile = profile.and_then(|name| self.plan.subagents.get(&name));
                run.system.clone_from(&profile.unwrap_or(&self.plan.root).system);
                run.plan = self.plan.clone();
            }
            Event::ModelReplied(reply) => {
                *spent += reply.usage;
                run.push_reply(reply);
            }
            Event::ReplyDiscarded(discard) => {
                *spent += discard.usage;
                let is_abandoned = discard.restarts_answer();
                run.replies.pop_if(|it| is_abandoned && it.is_partial_answer());
            }
            Event::Compacted { usage, .. } => {
                *spent += usage;
                *was_compacted = true;
            }
            Event::CallReviewed { call, review, usage, .. } => {
                *spent += usage;
                self.call_states.entry(call).or_default().review = Some(review);
            }
            Event::CallHeld(hold) => {
                self.holds.insert((id, hold.number), hold.call.clone());
                let state = self.call_states.entry(hold.call).or_default();
                match hold.cause {
                    HoldCause::Client => state.was_client_call = true,
                    // This hold comes from a crash, not from a decision about the call.
                    HoldCause::Interrupted => {}
                    _ => state.was_held = true,
                }
            }
            Event::HoldAnswered { number, answer, .. } => {
                if let Some(call) = self.holds.remove(&(id, number)) {
                    self.call_states.entry(call).or_default().was_approved = answer.approved;
                }
            }
            Event::SubagentStarted { call, name, child_run_id, .. } => {
                self.subagents.insert(child_run_id.clone(), name);
                self.call_states.entry(call).or_default().child = Some(child_run_id);
            }
            Event::CallFinished(result) => {
                let state = self.call_states.entry(result.call).or_default();
                (state.outcome, state.output) = (Some(result.outcome), result.output);
            }
            Event::RunEnded { status, reason, .. } => run.ending = Some((status, reason)),
            _ => {}
        }
    }

    fn finish(mut self) -> Transcript {
        fn calls_reversed(run: &Run) -> Vec<(&Run, &ToolCall)> {
            let calls = run.replies.iter().flat_map(Reply::calls).map(|call| (run, call));
            calls.collect::<Vec<_>>().into_iter().rev().collect()
        }

        let mut calls = Vec::new();
        for (root, turn) in self.transcript.turns().zip(1..) {
            let mut pending = calls_reversed(root);
            while let Some((run, call)) = pending.pop() {
                let mut state = self.call_states.remove(&call.id).unwrap_or_default();
                if let Some(child) = state.child.as_ref().and_then(|id| self.positions.get(id)) {
                    let child = &self.transcript.runs[*child];
                    state.has_subagent_failed = child.failure().is_some();
                    pending.extend(calls_reversed(child));
                }
                calls.push(Call {
                    tool: call.name.clone(),
                    input: call.input.clone().into(),
                    turn,
                    by: run.subagent.as_deref().unwrap_or(ROOT).to_owned(),
                    plan: run.plan.clone(),
                    state,
                });
            }
        }
        Transcript { calls, ..self.transcript }
    }
}
