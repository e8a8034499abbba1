//! The state machine. [`Tree::apply`] and [`Tree::next`] are pure: they do no I/O and read no clock.

mod apply;
mod call;
mod conversation;
mod errands;
mod gate;
mod next;
mod phase;
mod rules;
mod run;
#[cfg(test)]
mod tests;

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
};

use abide_store_api::{AgentId, RunId};

pub(crate) use conversation::{Conversation, View};
pub(crate) use gate::INTERRUPTED;
pub(crate) use next::{Step, Work};
pub(crate) use rules::{CurrentTool, Rules};
pub(crate) use run::Run;

use crate::{Tally, checkpoint::Checkpoint, journal::Plan};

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
pub(crate) struct InvalidTransition(&'static str);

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
        self.runs.values().filter(|run| !run.has_ended())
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
    pub(crate) fn total(&self) -> Tally {
        let is_counted = |run: &&Run| run.parent.is_some() || !run.has_ended();
        self.runs.values().filter(is_counted).map(|run| run.total).sum()
    }
}
