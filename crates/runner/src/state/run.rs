//! The state of one run.

use std::collections::BTreeMap;

use abide_store_api::{AgentId, RunId, Timestamp};
use serde::{Deserialize, Serialize};

use super::{
    background::Background,
    call::Call,
    errands::ErrandLog,
    inbox::Inbox,
    phase::{Active, Conclusion, Ending, Phase},
};
use crate::{
    Release, Status, Suspension, Tally,
    checkpoint::Report,
    guards::Verdict,
    journal::{Hold, Raise, Request},
    safeguards::Safeguards,
    todo::Todo,
};

/// One prompt to an agent, and the work done on it so far.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Run {
    pub(crate) id: RunId,
    pub(crate) agent: AgentId,
    /// The parent of a subagent's run, or `None` for a root run.
    pub(crate) parent: Option<Parent>,
    pub(crate) request: Request,
    pub(crate) queued_at: Timestamp,
    /// When an owner last recorded an event that changed what the run waits for.
    pub(super) changed_at: Timestamp,
    /// When a process last claimed a root run.
    pub(super) claimed_at: Timestamp,
    pub(crate) release: Option<Release>,
    /// For a root run, the safeguards that apply to it and its subagents.
    pub(crate) safeguards: Box<Safeguards>,
    /// When a limit suspended the run, unless the run has been claimed since.
    pub(crate) stopped_at_limit: Option<Timestamp>,
    /// The limits that people have raised, which replace those of the run's definition.
    pub(crate) raised: Raise,
    pub(super) phase: Phase,
    /// Totals for this run alone.
    pub(crate) own: Tally,
    /// Totals for this run and its returned subagents.
    pub(crate) total: Tally,
    /// The name of the first person or process that asked to cancel the run.
    pub(crate) cancelled_by: Option<String>,
    /// The `progress` and `strikes` of the latest `Claimed` event. Suspending the run clears this,
    /// so a new owner that finds it set knows that the previous owner died.
    pub(crate) claim: Option<(u64, u32)>,
    pub(crate) suspension: Option<Suspension>,
    /// The [unsent](Suspension::unsent) runs of a root run's suspension, until it is claimed again.
    pub(super) unsent: Vec<RunId>,
    /// How many times the run has been suspended since its progress last changed.
    pub(crate) suspensions_without_progress: u32,
    /// The `progress` of the latest claim.
    pub(super) claimed_progress: u64,
    pub(crate) errands: ErrandLog,
    /// The guards' verdict on a root run's prompt.
    pub(super) prompt_verdict: Option<Verdict>,
    /// Why the run must fail as soon as its open calls have results.
    pub(super) stopped_by_guard: Option<String>,
    /// The texts of `Noticed` events that have not yet been added to a message for the
    /// model.
    pub(super) notices: Vec<String>,
    pub(super) inbox: Inbox,
    /// The subagents that the agent has started in the background, in this run or an earlier one.
    pub(super) background: Vec<Background>,
    /// The lines of the background commands that have started and not ended, by id.
    pub(crate) commands: BTreeMap<u32, String>,
    /// For a root run, the report of the tree's latest checkpoint.
    pub(crate) report: Report,
    /// The agent's to-do list, as of this run.
    pub(crate) todos: Vec<Todo>,
}

/// The position of a subagent in its tree.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Parent {
    pub(crate) agent: AgentId,
    pub(crate) run: RunId,
    /// The kind of subagent that the parent asked for.
    pub(crate) name: String,
    /// The kinds of the subagents above this one, without repeats, and then `name`.
    pub(super) kinds: Vec<String>,
    /// The tools of its profile that the subagent does not get.
    pub(super) withheld: Vec<String>,
    /// How many subagents the parent's run had started before this one.
    pub(crate) position: u64,
    /// When a background subagent was first started, which is before any later run was queued.
    pub(crate) created_at: Option<Timestamp>,
    /// Totals for the subagent's earlier runs, first without their subagents and then with them.
    pub(crate) earlier_totals: (Tally, Tally),
    /// The subagent's depth. The root agent has depth 0.
    pub(super) depth: u32,
}

impl Run {
    pub(super) fn new(id: RunId, agent: AgentId, parent: Option<Parent>) -> Self {
        Self {
            id,
            agent,
            parent,
            request: Request::default(),
            queued_at: Timestamp::default(),
            changed_at: Timestamp::default(),
            claimed_at: Timestamp::default(),
            release: None,
            safeguards: Box::default(),
            stopped_at_limit: None,
            raised: Raise::default(),
            phase: Phase::Queued,
            own: Tally::default(),
            total: Tally::default(),
            cancelled_by: None,
            claim: None,
            suspension: None,
            unsent: Vec::new(),
            suspensions_without_progress: 0,
            claimed_progress: 0,
            errands: ErrandLog::default(),
            prompt_verdict: None,
            stopped_by_guard: None,
            notices: Vec::new(),
            inbox: Inbox::default(),
            background: Vec::new(),
            commands: BTreeMap::new(),
            report: Report::default(),
            todos: Vec::new(),
        }
    }

    pub(crate) fn active(&self) -> Option<&Active> {
        if let Phase::Active(active) = &self.phase { Some(active) } else { None }
    }

    pub(crate) fn conclusion(&self) -> Option<&Conclusion> {
        if let Phase::Concluding(conclusion) = &self.phase { Some(conclusion) } else { None }
    }

    pub(crate) fn ending(&self) -> Option<&Ending> {
        if let Phase::Ended(ending) = &self.phase { Some(ending) } else { None }
    }

    /// Returns the name of the run's model, or `None` if the run has not started.
    pub(crate) fn model(&self) -> Option<&str> {
        match &self.phase {
            Phase::Queued => None,
            Phase::Active(active) => Some(&active.conversation.view.model),
            Phase::Concluding(conclusion) => Some(&conclusion.conversation.as_ref()?.view.model),
            Phase::Ended(ending) => ending.model.as_deref(),
        }
    }

    /// Returns the notices that the run's model can see, and those that it is about to receive.
    pub(crate) fn known_notices(&self) -> impl Iterator<Item = &str> {
        let received = self.active().into_iter().flat_map(|active| active.conversation.notices());
        received.chain(self.notices.iter().map(String::as_str))
    }

    /// Returns the calls in the latest reply, or none if they all have results.
    pub(crate) fn calls(&self) -> &[Call] {
        self.active().map_or(&[], |active| &active.calls)
    }

    pub(crate) fn status(&self) -> Status {
        match (self.ending(), &self.suspension) {
            (Some(ending), _) => ending.status,
            (None, Some(suspension)) => suspension.status(),
            _ if !self.has_started() => Status::Queued,
            _ if self.open_holds().next().is_some() => Status::Waiting,
            _ => Status::Running,
        }
    }

    pub(crate) fn has_started(&self) -> bool {
        self.model().is_some()
    }

    pub(crate) fn has_ended(&self) -> bool {
        self.ending().is_some()
    }

    /// Returns the answer, which is empty unless the run has finished.
    pub(crate) fn final_answer(&self) -> &str {
        self.ending().map_or("", |ending| &ending.answer)
    }

    /// Returns the reason why an ended or suspended run has no answer.
    pub(crate) fn reason(&self) -> Option<&str> {
        match self.ending() {
            Some(ending) => ending.reason.as_deref(),
            None => self.suspension.as_ref().map(|suspension| suspension.reason.as_str()),
        }
    }

    /// Returns the holds that a person or a client has not answered yet.
    pub(crate) fn open_holds(&self) -> impl Iterator<Item = &Hold> {
        self.calls().iter().filter_map(|call| match (&call.hold, &call.returned, &call.result) {
            (Some((hold, None)), None, None) => Some(hold),
            _ => None,
        })
    }

    /// Returns whether any call has a hold, answered or not.
    pub(crate) fn has_holds(&self) -> bool {
        self.calls().iter().any(|call| call.hold.is_some())
    }

    pub(super) fn depth(&self) -> u32 {
        self.parent.as_ref().map_or(0, |parent| parent.depth)
    }
}
