//! What a tree's agents did, gathered from its journal.

use std::{collections::HashMap, sync::Arc};

use abide_runner::{
    CallId, Reply, Status, StopReason, ToolCall, Usage,
    inspect::Log,
    journal::{CallOutcome, Event, HoldCause, Plan, Review},
};
use abide_store_api::{AgentId, LocalAgentStore, RunId, Seq, StoreError};
use serde_json::Value;

use crate::Result;

/// What a check's `by` calls the agent that has no parent.
pub(crate) const ROOT: &str = "root";

#[derive(Default)]
pub(crate) struct Transcript {
    /// In the order that they were queued.
    pub(crate) runs: Vec<Run>,
    /// In the order that they were asked for, with a subagent's straight after its `task`. So the
    /// order does not depend on which of two calls happened to end first.
    pub(crate) calls: Vec<Call>,
    pub(crate) usage: Usage,
    /// Whether a summary took the place of some messages.
    pub(crate) was_compacted: bool,
}

#[derive(Default)]
pub(crate) struct Run {
    /// The kind of subagent, unless it is the root's.
    pub(crate) subagent: Option<String>,
    pub(crate) prompt: String,
    /// Its tree's plan, if it has started.
    pub(crate) plan: Arc<Plan>,
    pub(crate) system: String,
    /// A reply that was cut off is joined with its continuation.
    pub(crate) replies: Vec<Reply>,
    pub(crate) ending: Option<(Status, Option<String>)>,
}

pub(crate) struct Call {
    pub(crate) tool: String,
    pub(crate) input: Value,
    /// The root run that it is part of, from 1.
    pub(crate) turn: usize,
    /// The kind of agent that made it.
    pub(crate) by: String,
    pub(crate) plan: Arc<Plan>,
    pub(crate) fate: Fate,
}

/// What became of a call.
#[derive(Default)]
pub(crate) struct Fate {
    pub(crate) review: Option<Review>,
    pub(crate) was_held: bool,
    pub(crate) was_approved: bool,
    pub(crate) was_for_a_client: bool,
    pub(crate) outcome: Option<CallOutcome>,
    /// The whole of it, even if the model saw an excerpt.
    pub(crate) output: String,
    /// Whether it started a subagent whose run failed.
    pub(crate) has_subagent_failed: bool,
    child: Option<RunId>,
}

impl Run {
    /// Its answer, if it finished.
    pub(crate) fn answer(&self) -> Option<String> {
        let is_finished = matches!(self.ending, Some((Status::Finished, _)));
        self.replies.last().filter(|_| is_finished).map(Reply::text)
    }

    /// Why it failed, if it did.
    pub(crate) fn failure(&self) -> Option<&str> {
        match &self.ending {
            Some((Status::Failed, reason)) => Some(reason.as_deref().unwrap_or_default()),
            _ => None,
        }
    }

    fn hear(&mut self, mut reply: Reply) {
        let is_cut_off =
            |it: &mut Reply| it.stop == StopReason::Length && it.calls().next().is_none();
        if let Some(start) = self.replies.pop_if(is_cut_off) {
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
                    let blob = store.blob(&root.as_tree(), id).await?;
                    let missing = || StoreError::corrupt(format!("blob {id}"), "it is missing");
                    result.output = String::from_utf8_lossy(&blob.ok_or_else(missing)?).into();
                }
                reader.note(record.run, record.event);
            }
        }
        Ok(reader.finish())
    }

    /// The root agent's runs.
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
    fates: HashMap<CallId, Fate>,
    holds: HashMap<(RunId, u32), CallId>,
}

impl Reader {
    fn note(&mut self, id: RunId, event: Event) {
        let Transcript { runs, usage: spent, was_compacted, .. } = &mut self.transcript;
        let position = *self.positions.entry(id.clone()).or_insert_with(|| {
            runs.push(Run { subagent: self.subagents.remove(&id), ..Run::default() });
            runs.len() - 1
        });
        let run = &mut runs[position];
        match event {
            Event::RunQueued(request) => run.prompt = request.prompt,
            Event::RunStarted { profile, plan, .. } => {
                self.plan = plan.unwrap_or_else(|| self.plan.clone());
                let profile = profile.and_then(|name| self.plan.subagents.get(&name));
                run.system.clone_from(&profile.unwrap_or(&self.plan.root).system);
                run.plan = self.plan.clone();
            }
            Event::ModelReplied(reply) => {
                *spent += reply.usage;
                run.hear(reply);
            }
            Event::Compacted { usage, .. } => {
                *spent += usage;
                *was_compacted = true;
            }
            Event::CallReviewed { call, review, usage, .. } => {
                *spent += usage;
                self.fates.entry(call).or_default().review = Some(review);
            }
            Event::CallHeld(hold) => {
                self.holds.insert((id, hold.number), hold.call.clone());
                let fate = self.fates.entry(hold.call).or_default();
                match hold.cause {
                    HoldCause::Client => fate.was_for_a_client = true,
                    // Whether a crash cut a call short is chance, and no part of what was decided.
                    HoldCause::Interrupted => {}
                    _ => fate.was_held = true,
                }
            }
            Event::HoldAnswered { number, answer, .. } => {
                if let Some(call) = self.holds.remove(&(id, number)) {
                    self.fates.entry(call).or_default().was_approved = answer.approved;
                }
            }
            Event::SubagentStarted { call, name, child_run_id, .. } => {
                self.subagents.insert(child_run_id.clone(), name);
                self.fates.entry(call).or_default().child = Some(child_run_id);
            }
            Event::CallFinished(result) => {
                let fate = self.fates.entry(result.call).or_default();
                (fate.outcome, fate.output) = (Some(result.outcome), result.output);
            }
            Event::RunEnded { status, reason, .. } => run.ending = Some((status, reason)),
            _ => {}
        }
    }

    fn finish(mut self) -> Transcript {
        fn last_first(run: &Run) -> Vec<(&Run, &ToolCall)> {
            let calls = run.replies.iter().flat_map(Reply::calls).map(|call| (run, call));
            calls.collect::<Vec<_>>().into_iter().rev().collect()
        }

        let mut calls = Vec::new();
        for (root, turn) in self.transcript.turns().zip(1..) {
            let mut pending = last_first(root);
            while let Some((run, call)) = pending.pop() {
                let mut fate = self.fates.remove(&call.id).unwrap_or_default();
                if let Some(child) = fate.child.as_ref().and_then(|id| self.positions.get(id)) {
                    let child = &self.transcript.runs[*child];
                    fate.has_subagent_failed = child.failure().is_some();
                    pending.extend(last_first(child));
                }
                calls.push(Call {
                    tool: call.name.clone(),
                    input: call.input.clone().into(),
                    turn,
                    by: run.subagent.as_deref().unwrap_or(ROOT).to_owned(),
                    plan: run.plan.clone(),
                    fate,
                });
            }
        }
        Transcript { calls, ..self.transcript }
    }
}
