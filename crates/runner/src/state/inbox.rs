//! Decides when steers and the answers of background subagents join a run's conversation.
//!
//! A steer is committed without a lease, so an owner can apply it after events that follow it in
//! the journal. `Steered` therefore only queues the message. The conversation changes at the
//! owner's `MessagesDelivered`, which names the steers.

use std::{borrow::Cow, iter};

use abide_store_api::RunId;
use serde::{Deserialize, Serialize};

use super::{InvalidTransition, Rules, Run, Step, Tree, Work, call::Call, next::WAIT};
use crate::{
    Message,
    guards::{Decision, Verdict},
    journal::{Event, SteerMessage},
};

/// The messages that keep a run from finishing.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Inbox {
    /// The steers that the model has not received, oldest first.
    pub(super) steers: Vec<StoredSteer>,
    delivered: Vec<StoredSteer>,
    /// What the user has added to the request in delivered steers and in answers, oldest first.
    pub(super) additions: Vec<String>,
    /// Whether the run has ever been steered.
    is_steered: bool,
    /// The results of background subagents that are among the run's pending notices.
    pub(super) reports: Vec<String>,
    /// Whether a request may be in flight, in this process or in an earlier owner. The
    /// conversation must then stay as it is.
    may_have_asked: bool,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct StoredSteer {
    pub(super) steer: SteerMessage,
    verdict: Option<Verdict>,
    /// Whether the journal shows that the owner knew of the steer while it had no request in
    /// flight. An owner then sends no request until it has delivered the steer.
    precedes_request: bool,
}

impl StoredSteer {
    /// Returns the message that the model receives, with any note from the guards.
    fn text(&self) -> String {
        match &self.verdict {
            Some(verdict) => verdict.annotate(self.steer.for_model()),
            None => self.steer.for_model(),
        }
    }

    /// Returns the steer as the reviewer reads it, unless it is not from the user.
    fn addition(&self) -> Option<String> {
        (!self.steer.from_parent).then(|| format!("The user then added:\n\n{}", self.steer.text))
    }
}

impl Inbox {
    pub(super) fn push(&mut self, steer: SteerMessage) {
        self.is_steered = true;
        self.steers.push(StoredSteer { steer, verdict: None, precedes_request: false });
    }

    pub(super) fn contains(&self, id: &str) -> bool {
        self.steers.iter().chain(&self.delivered).any(|it| it.steer.id == id)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.steers.is_empty() && self.reports.is_empty()
    }

    pub(super) fn apply_verdict(
        &mut self,
        id: &str,
        verdict: Verdict,
    ) -> Result<(), InvalidTransition> {
        let position = self.position(id)?;
        if verdict.decision >= Decision::Ask {
            self.steers.remove(position);
        } else {
            self.steers[position].verdict = Some(verdict);
        }
        Ok(())
    }

    fn position(&self, id: &str) -> Result<usize, InvalidTransition> {
        let position = self.steers.iter().position(|it| it.steer.id == id);
        position.ok_or(InvalidTransition("the steer does not exist, or was already delivered"))
    }
}

impl Run {
    /// Returns whether the run's next step is a model request.
    fn needs_reply(&self) -> bool {
        self.active().is_some_and(|it| it.calls.is_empty() && it.final_stop.is_none())
    }

    /// Returns whether the run has no request in flight when its owner records `event`.
    pub(super) fn is_between_requests(&self, event: &Event) -> bool {
        match event {
            Event::Claimed { .. } => self.unsent.contains(&self.id),
            Event::RunStarted { .. }
            | Event::ModelSwitched { .. }
            | Event::ModelReplied(_)
            | Event::ReplyDiscarded(_)
            | Event::RequestAdapted { .. }
            | Event::ReasoningDropped { .. }
            | Event::LoopNoticed { .. }
            | Event::AnswerRejected { .. }
            | Event::Overflowed { .. }
            | Event::Compacted { .. }
            | Event::CallFinished(_)
            | Event::MessagesDelivered { .. } => true,
            _ => false,
        }
    }

    /// Updates the inbox after an event that is [between requests](Self::is_between_requests).
    pub(super) fn note_between_requests(&mut self) {
        self.inbox.may_have_asked = false;
        if self.notices.is_empty() {
            self.inbox.reports.clear();
        }
        self.inbox.steers.iter_mut().for_each(|it| it.precedes_request = true);
    }

    pub(crate) fn is_steered(&self) -> bool {
        self.inbox.is_steered
    }

    /// Returns the first steer that the guards must be asked about.
    pub(crate) fn unchecked_steer(&self, rules: &Rules) -> Option<&SteerMessage> {
        self.inbox.steers.iter().find(|it| !self.is_checked(it, rules)).map(|it| &it.steer)
    }

    /// A parent's message is not a prompt. The guards saw it as the arguments of a `task` call.
    fn is_checked(&self, pending: &StoredSteer, rules: &Rules) -> bool {
        pending.verdict.is_some()
            || pending.steer.from_parent
            || !self.guards_prompt(&pending.steer.text, rules)
    }

    /// Returns whether the run's jobs must be aborted for an urgent steer. A call that has started
    /// as anything but a read gets its result first.
    pub(crate) fn is_interrupting(&self, rules: &Rules) -> bool {
        let must_finish = |call: &Call| {
            call.has_our_intent() || call.result.is_none() && call.guarding.ran.is_some()
        };
        self.inbox.steers.iter().any(|it| it.steer.now)
            && self.active().is_some()
            && self.unchecked_steer(rules).is_none()
            && !self.calls().iter().any(must_finish)
    }

    /// Returns the step that the inbox needs, which takes priority over new calls and requests.
    pub(super) fn inbox_step(&self, rules: &Rules) -> Option<Step> {
        let (active, inbox) = (self.active()?, &self.inbox);
        if self.unchecked_steer(rules).is_some() {
            return Some(Step::Work(vec![Work::GuardSteer]));
        }
        let is_interrupting = self.is_interrupting(rules);
        if !active.calls.is_empty() {
            // A subagent or a client that has been given a call may already be working on it.
            // A question that has been answered keeps its answer.
            let is_unstarted = |call: &&Call| {
                call.result.is_none()
                    && call.child.is_none()
                    && !call.is_with_a_client()
                    && call.answered_question().is_none()
            };
            let call = active.calls.iter().find(is_unstarted).filter(|_| is_interrupting)?;
            let output = "This call was not run, because the user has sent a new message.";
            return Some(self.abandon(call, output));
        }
        if !inbox.is_empty() && (is_interrupting || !inbox.may_have_asked) {
            let steers = inbox.steers.iter().map(|it| it.steer.id.clone()).collect();
            let abandons = inbox.may_have_asked;
            return Some(self.record(Event::MessagesDelivered { steers, abandons }));
        }
        // The model has answered, and is asked again when a background subagent ends.
        active.final_stop.map(|_| WAIT)
    }

    /// Adds the pending notices and the steers with these ids to the conversation.
    pub(super) fn deliver(&mut self, ids: &[String]) -> Result<(), InvalidTransition> {
        let active = self.phase.active_mut()?;
        if !active.calls.is_empty() {
            return Err(InvalidTransition("the messages separate calls from their results"));
        }
        active.conversation.push_notices(&mut self.notices);
        for id in ids {
            let position = self.inbox.position(id)?;
            let steer = self.inbox.steers.remove(position);
            active.conversation.push(Message::User(steer.text().into()));
            // The steer may be what ends a loop, so the model gets a turn to act on it.
            active.loops.is_fresh = false;
            self.inbox.additions.extend(steer.addition());
            self.inbox.delivered.push(steer);
        }
        active.final_stop = None;
        active.answer.clear();
        Ok(())
    }

    /// Returns the delivered steers that are not among the latest `kept` messages, as an addition
    /// to a summary.
    pub(super) fn steers_for_summary(&self, kept: usize) -> String {
        let Some(active) = self.active() else { return String::new() };
        let texts = self.inbox.delivered.iter().map(StoredSteer::text);
        let replaced = texts.filter(|text| !active.conversation.ends_with_prompt(kept, text));
        replaced.map(|text| format!("\n\nThis message followed the request:\n\n{text}")).collect()
    }
}

impl Tree {
    /// Records that this process has sent a request for the run `id`.
    pub(crate) fn note_request(&mut self, id: &RunId) {
        self.runs.get_mut(id).into_iter().for_each(|run| run.inbox.may_have_asked = true);
    }

    /// Assumes that an earlier owner has sent each request that the journal does not rule out.
    pub(crate) fn assume_requests(&mut self) {
        let unsent = self.head().map(|head| head.unsent.clone()).unwrap_or_default();
        for run in self.runs.values_mut() {
            run.inbox.may_have_asked = run.needs_reply()
                && !unsent.contains(&run.id)
                && !run.inbox.steers.iter().any(|it| it.precedes_request);
        }
    }

    /// Returns the runs whose next step is a request that no owner has sent, in order of id.
    pub(crate) fn unsent(&self) -> Vec<RunId> {
        let runs = self.live().filter(|run| run.needs_reply() && !run.inbox.may_have_asked);
        let mut ids: Vec<_> = runs.map(|run| run.id.clone()).collect();
        ids.sort();
        ids
    }

    /// Replaces this state with one that was rebuilt from the journal, which does not show the
    /// requests in flight.
    pub(crate) fn replace(&mut self, mut rebuilt: Self) {
        for (id, run) in &mut rebuilt.runs {
            run.inbox.may_have_asked = self.run(id).is_some_and(|it| it.inbox.may_have_asked);
        }
        *self = rebuilt;
    }

    /// Passes `run` a user's steer that one of its subagents ended without seeing.
    pub(super) fn forward_steer(&self, run: &Run) -> Option<Step> {
        let mut ended = run.children().filter_map(|id| self.run(id)).filter(|it| it.has_ended());
        ended.find_map(|child| {
            let mut steers = child.inbox.steers.iter().map(|it| &it.steer);
            let mut steer =
                steers.find(|it| !it.from_parent && !run.inbox.contains(&it.id))?.clone();
            steer.now = false;
            steer.meant_for.get_or_insert(child.parent.as_ref()?.name.clone());
            Some(run.record(Event::Steered(steer)))
        })
    }

    /// Returns what the user has asked of `run`: the root's prompt, and then the user's steers and
    /// answers to the run and to those above it.
    pub(crate) fn user_request<'t>(&'t self, run: &'t Run, rules: &Rules) -> Cow<'t, str> {
        let mut request = Cow::from(self.head().map_or("", |root| root.request.prompt.as_str()));
        let lineage = iter::successors(Some(run), |run| self.run(&run.parent.as_ref()?.run));
        for run in lineage.collect::<Vec<_>>().into_iter().rev() {
            let pending = run.inbox.steers.iter().filter(|it| run.is_checked(it, rules));
            let pending = pending.filter_map(StoredSteer::addition);
            for text in run.inbox.additions.iter().cloned().chain(pending) {
                request.to_mut().extend(["\n\n", text.as_str()]);
            }
        }
        request
    }
}
