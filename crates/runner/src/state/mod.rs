//! The state machine. [`Tree::apply`] and [`Tree::next`] are pure: they do no I/O and read no clock.

mod conversation;
mod errands;
mod gate;
mod next;
mod rules;
mod run;

use std::{
    collections::{HashMap, VecDeque},
    mem,
    sync::Arc,
};

use abide_store_api::{AgentId, RunId, Timestamp};

pub(crate) use conversation::{Conversation, View};
pub(crate) use gate::INTERRUPTED;
pub(crate) use next::{Step, Work};
pub(crate) use rules::{Offered, Rules};
pub(crate) use run::Run;

use crate::{
    Tally,
    checkpoint::Checkpoint,
    journal::{Event, Plan},
};

/// The part of a tree that still matters: its root's conversation and its live runs.
///
/// A subagent is forgotten once its parent has its result, so memory follows the work in hand.
#[derive(Debug)]
pub(crate) struct Tree {
    pub(crate) root: AgentId,
    runs: HashMap<RunId, Run>,
    /// The root's unfinished runs, oldest first. Only the first can have started.
    queue: VecDeque<RunId>,
    /// The root's latest run to have ended.
    last: Option<RunId>,
    /// The root's conversation, while no run of its has it.
    conversation: Conversation,
    /// The plan of the root's latest run to have started.
    pub(crate) plan: Arc<Plan>,
    /// Its workspace checkpoints, oldest first.
    pub(crate) checkpoints: Vec<Checkpoint>,
    /// The highest turn that the root has been given.
    pub(crate) turns: i64,
}

/// An event that cannot follow those before it.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct Misfit(&'static str);

impl Tree {
    pub(crate) fn new(root: AgentId) -> Self {
        Self {
            root,
            runs: HashMap::new(),
            queue: VecDeque::new(),
            last: None,
            conversation: Conversation::default(),
            plan: Arc::default(),
            checkpoints: Vec::new(),
            turns: 0,
        }
    }

    pub(crate) fn run(&self, id: &RunId) -> Option<&Run> {
        self.runs.get(id)
    }

    /// The runs that have not ended, in no order.
    pub(crate) fn live(&self) -> impl Iterator<Item = &Run> {
        self.runs.values().filter(|run| run.ending.is_none())
    }

    /// The root run that is under way, or next to start.
    pub(crate) fn head(&self) -> Option<&Run> {
        self.runs.get(self.queue.front()?)
    }

    pub(crate) fn is_head(&self, id: &RunId) -> bool {
        self.queue.front() == Some(id)
    }

    /// The root run that the agent's status is taken from.
    pub(crate) fn current(&self) -> Option<&Run> {
        self.head().or_else(|| self.runs.get(self.last.as_ref()?))
    }

    /// What the head run and all below it have done.
    pub(crate) fn spent(&self) -> Tally {
        let in_hand = |run: &&Run| run.parent.is_some() || run.ending.is_none();
        self.runs.values().filter(in_hand).map(|run| run.total).sum()
    }

    /// Notes that the calls in hand may have been started, and are no longer running.
    pub(crate) fn take_over(&mut self) {
        self.runs.values_mut().for_each(Run::take_over);
    }

    /// Moves the state on by one event of the run `id`.
    pub(crate) fn apply(&mut self, id: &RunId, at: Timestamp, event: Event) -> Result<(), Misfit> {
        if let (Event::RunQueued(request), None) = (&event, self.runs.get(id)) {
            self.turns = self.turns.max(request.turn);
            self.queue.push_back(id.clone());
            self.runs.insert(id.clone(), Run::new(id.clone(), self.root.clone(), None));
        }
        let Some(run) = self.runs.get_mut(id).filter(|run| run.ending.is_none()) else {
            return match event {
                // Their writers hold no lease, so they can lose a race with the run's end.
                event if event.needs_no_lease() => Ok(()),
                _ => Err(Misfit("its run is not under way")),
            };
        };
        let is_root = run.parent.is_none();
        match event {
            Event::RunStarted { model, options, profile, plan, release } => {
                if run.has_started() || is_root && self.queue.front() != Some(id) {
                    return Err(Misfit("the run starts out of turn"));
                }
                if is_root {
                    run.conversation = mem::take(&mut self.conversation);
                }
                if let Some(plan) = plan {
                    self.plan = plan;
                }
                let view = View::new(&self.plan, profile.as_deref(), model, options);
                run.release = release.map(|release| *release);
                run.start(view.ok_or(Misfit("the plan has no such subagent"))?, profile);
            }
            Event::ModelSwitched { model, options, subagents } => {
                if !run.has_started() {
                    return Err(Misfit("the run has no model to switch from"));
                }
                run.model = Some(model.clone());
                run.conversation.switch(model, options);
                Arc::make_mut(&mut self.plan).subagents.extend(subagents);
            }
            Event::Checkpointed(checkpoint) => self.checkpoints.push(checkpoint),
            Event::SubagentStarted { call, name, child_agent_id, child_run_id } => {
                let parent = run.delegate(&call, name, child_run_id.clone())?;
                let child = Run::new(child_run_id.clone(), child_agent_id, Some(parent));
                if self.runs.insert(child_run_id, child).is_some() {
                    return Err(Misfit("its subagent's run is under way already"));
                }
            }
            Event::CallFinished(result) => {
                if let Some(child) = run.finish_call(result)? {
                    self.runs.remove(&child);
                }
            }
            Event::RunEnded { status, reason } => {
                run.end(at, status, reason)?;
                if is_root {
                    if run.has_started() {
                        self.conversation = mem::take(&mut run.conversation);
                    }
                    self.queue.retain(|queued| queued != id);
                    if let Some(earlier) = self.last.replace(id.clone()) {
                        self.runs.remove(&earlier);
                    }
                }
            }
            event => run.apply(at, event)?,
        }
        Ok(())
    }
}
