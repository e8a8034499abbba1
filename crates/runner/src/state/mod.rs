//! The state machine.
//!
//! [`Tree::apply`] and [`Tree::next`] are pure: they do no I/O and read no clock.

mod activity;
mod answer;
mod apply;
mod background;
mod call;
mod conversation;
mod errands;
mod gate;
mod guarding;
mod inbox;
mod loading;
mod loops;
mod memory;
mod next;
mod phase;
mod question;
mod recovery;
mod rules;
mod run;
mod spans;
mod subagents;
#[cfg(test)]
mod tests;
mod unseen;

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
};

use abide_store_api::{AgentId, RunId};
use serde::{Deserialize, Serialize};

pub(crate) use conversation::{Conversation, View, shortened, to_keep, without_partial_answer};
pub(crate) use gate::INTERRUPTED;
pub(crate) use next::{Step, Work};
pub(crate) use recovery::Attempts;
pub(crate) use rules::{CurrentTool, Rules, SMALL_CONVERSATION_TOKENS};
pub(crate) use run::Run;
pub(crate) use spans::SpanSettings;

use crate::{Tally, Usd, checkpoint::Checkpoint, journal::Plan};

/// The state of a tree: the root's conversation and the unfinished runs.
///
/// A subagent is dropped when its parent has its result, so memory use depends only on the work in
/// progress.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Tree {
    pub(crate) root: AgentId,
    runs: HashMap<RunId, Run>,
    /// The root's unfinished runs, oldest first. Only the first can have started.
    queue: VecDeque<RunId>,
    /// The root run that ended last.
    last: Option<RunId>,
    /// The root's conversation between runs. A root run takes the conversation when it starts, and
    /// returns it when it ends.
    conversation: Conversation,
    /// The root's background subagents between runs.
    background: Vec<background::Background>,
    /// The histories of subagents that are about to be continued.
    histories: HashMap<AgentId, background::History>,
    /// The plan of the most recently started root run.
    pub(crate) plan: Arc<Plan>,
    /// The workspace's checkpoints, oldest first.
    pub(crate) checkpoints: Vec<Checkpoint>,
    /// The highest turn number among the root's runs.
    pub(crate) turns: i64,
    /// The highest turn number among the root's ended runs that have an origin, or zero.
    pub(crate) origin_turn: i64,
    /// Totals for the root's ended runs, without their subagents.
    ended_own: Tally,
    /// Totals for the root's ended runs and their subagents.
    ended_total: Tally,
}

/// An error for an event that is not valid after the events before it.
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
            background: Vec::new(),
            histories: HashMap::new(),
            plan: Arc::default(),
            checkpoints: Vec::new(),
            turns: 0,
            origin_turn: 0,
            ended_own: Tally::default(),
            ended_total: Tally::default(),
        }
    }

    pub(crate) fn run(&self, id: &RunId) -> Option<&Run> {
        self.runs.get(id)
    }

    /// Returns the runs that have not ended, in any order.
    pub(crate) fn live(&self) -> impl Iterator<Item = &Run> {
        self.runs.values().filter(|run| !run.has_ended())
    }

    /// Returns the head run: the root run that is in progress, or is next to start.
    pub(crate) fn head(&self) -> Option<&Run> {
        self.runs.get(self.queue.front()?)
    }

    pub(crate) fn is_head(&self, id: &RunId) -> bool {
        self.queue.front() == Some(id)
    }

    /// Returns the root run that ended last.
    pub(crate) fn last_ended(&self) -> Option<&Run> {
        self.runs.get(self.last.as_ref()?)
    }

    /// Returns the root run that determines the agent's status.
    pub(crate) fn current(&self) -> Option<&Run> {
        self.head().or_else(|| self.last_ended())
    }

    /// Returns the cost of all the root's runs, first without their subagents and then with them.
    pub(crate) fn costs(&self) -> (Option<Usd>, Option<Usd>) {
        let (mut own, mut total) = (self.ended_own, self.ended_total);
        own += self.head().map(|head| head.own).unwrap_or_default();
        total += self.total();
        (own.cost(), total.cost())
    }

    /// Estimates the size of a [snapshot](crate::snapshot) of this tree.
    pub(crate) fn root_size_bytes(&self) -> usize {
        let largest_parts = (&self.conversation, &self.checkpoints, &self.plan, self.head());
        serde_json::to_vec(&largest_parts).map_or(0, |json| json.len())
    }

    /// Returns the totals for the head run and all its subagents.
    pub(crate) fn total(&self) -> Tally {
        let is_counted = |run: &&Run| run.parent.is_some() || !run.has_ended();
        self.runs.values().filter(is_counted).map(|run| run.total).sum()
    }
}
