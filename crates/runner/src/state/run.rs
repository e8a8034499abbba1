//! One run's state, and what can be read from it.

use abide_store_api::{AgentId, RunId, Timestamp};

use super::{Conversation, call::Call, errands::ErrandLog};
use crate::{
    Release, Status, StopReason, Suspension, Tally,
    journal::{Hold, Request},
};

#[derive(Debug)]
pub(crate) struct Run {
    pub(crate) id: RunId,
    pub(crate) agent: AgentId,
    pub(crate) parent: Option<Parent>,
    pub(crate) request: Request,
    pub(crate) queued_at: Timestamp,
    /// The name of its model, once it has started.
    pub(crate) model: Option<String>,
    pub(crate) release: Option<Release>,
    /// The subagent whose prompt and tools it has. If unset, it has the root's.
    pub(crate) profile: Option<String>,
    pub(crate) conversation: Conversation,
    /// The latest reply's calls, until all of them have their results.
    pub(crate) calls: Vec<Call>,
    pub(crate) replies: u64,
    /// Set once a reply has neither calls nor more to come.
    pub(super) final_stop: Option<StopReason>,
    /// The text of the latest reply, and of those that it continues.
    pub(super) answer: String,
    /// Replies in a row that could not be acted on.
    pub(super) unusable_replies: u32,
    /// The provider's words, if it refused the conversation as it stands for its length.
    pub(super) overflow: Option<String>,
    pub(super) holds: u32,
    /// What it has done itself.
    pub(crate) own: Tally,
    /// That, and what the subagents whose results it has did.
    pub(crate) total: Tally,
    /// Who asked for it to be cancelled.
    pub(crate) cancelled_by: Option<String>,
    /// The `progress` and `strikes` of an owner that claimed it and did not let it go.
    pub(crate) claim: Option<(u64, u32)>,
    pub(crate) suspension: Option<Suspension>,
    /// How often it has been suspended since it last made progress, and how far it had got then.
    pub(crate) suspensions_without_progress: (u32, u64),
    pub(crate) errands: ErrandLog,
    /// How it is going to end and why, once only errands are left.
    pub(crate) conclusion: Option<(Status, Option<String>)>,
    pub(crate) ending: Option<Ending>,
}

/// Where a subagent hangs in its tree.
#[derive(Debug)]
pub(crate) struct Parent {
    pub(crate) agent: AgentId,
    pub(crate) run: RunId,
    /// The kind of subagent that was asked for.
    pub(crate) name: String,
    /// How many subagents that run had started before.
    pub(crate) position: u64,
    pub(super) depth: u32,
}

#[derive(Debug)]
pub(crate) struct Ending {
    pub(crate) at: Timestamp,
    pub(crate) status: Status,
    pub(crate) reason: Option<String>,
}

impl Run {
    pub(super) fn new(id: RunId, agent: AgentId, parent: Option<Parent>) -> Self {
        Self {
            id,
            agent,
            parent,
            request: Request::default(),
            queued_at: Timestamp::default(),
            model: None,
            release: None,
            profile: None,
            conversation: Conversation::default(),
            calls: Vec::new(),
            replies: 0,
            final_stop: None,
            answer: String::new(),
            unusable_replies: 0,
            overflow: None,
            holds: 0,
            own: Tally::default(),
            total: Tally::default(),
            cancelled_by: None,
            claim: None,
            suspension: None,
            suspensions_without_progress: (0, 0),
            errands: ErrandLog::default(),
            conclusion: None,
            ending: None,
        }
    }

    pub(crate) fn status(&self) -> Status {
        match (&self.ending, &self.suspension) {
            (Some(ending), _) => ending.status,
            (None, Some(suspension)) => suspension.status(),
            _ if !self.has_started() => Status::Queued,
            _ if self.open_holds().next().is_some() => Status::Waiting,
            _ => Status::Running,
        }
    }

    pub(crate) fn has_started(&self) -> bool {
        self.model.is_some()
    }

    /// Its answer, which is empty unless it has finished.
    pub(crate) fn final_answer(&self) -> &str {
        if self.status() == Status::Finished { &self.answer } else { "" }
    }

    /// Why it has no answer, if it has ended or is suspended.
    pub(crate) fn reason(&self) -> Option<&str> {
        match &self.ending {
            Some(ending) => ending.reason.as_deref(),
            None => self.suspension.as_ref().map(|suspension| suspension.reason.as_str()),
        }
    }

    /// The holds that a person or a client has yet to answer.
    pub(crate) fn open_holds(&self) -> impl Iterator<Item = &Hold> {
        self.calls.iter().filter_map(|call| match (&call.hold, &call.returned, &call.result) {
            (Some((hold, None)), None, None) => Some(hold),
            _ => None,
        })
    }

    /// Whether any of its calls is held, answered or not.
    pub(crate) fn has_holds(&self) -> bool {
        self.calls.iter().any(|call| call.hold.is_some())
    }

    pub(super) fn depth(&self) -> u32 {
        self.parent.as_ref().map_or(0, |parent| parent.depth)
    }

    /// The calls that may run now: the first without a result, and if it is a read or a task, all
    /// such that follow it directly.
    pub(super) fn runnable_calls(
        &self,
        is_read: impl Fn(&Call) -> bool,
    ) -> impl Iterator<Item = (usize, &Call)> {
        let mut open = self.calls.iter().enumerate().filter(|(_, call)| call.result.is_none());
        let first = open.next();
        let together = first.is_some_and(|(_, call)| is_read(call));
        first.into_iter().chain(open.take_while(move |(_, call)| together && is_read(call)))
    }
}
