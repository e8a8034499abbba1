//! One run's state, and how its events change it.

use std::mem;

use abide_store_api::{AgentId, RunId, Timestamp};

use super::{Conversation, Misfit, View, errands::ErrandLog};
use crate::{
    CallId, Effect, Message, Release, Reply, Status, StopReason, Suspension, Tally, ToolCall,
    ToolResult, Usage,
    journal::{Answer, CallOutcome, CallResult, Event, Hold, HoldCause, Request, Review},
    origin::ErrandSpec,
};

const CONTINUE: &str =
    "Your reply was cut off by the limit on output. Go on from exactly where it stopped.";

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
    pub(super) last_word: Option<StopReason>,
    /// The text of the latest reply, and of those that it continues.
    pub(super) answer: String,
    /// Replies in a row that could not be acted on.
    pub(super) fumbles: u32,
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
    pub(crate) setbacks: (u32, u64),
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

#[derive(Debug)]
pub(crate) struct Call {
    pub(crate) call: ToolCall,
    pub(super) attempt: Attempt,
    pub(super) review: Option<Review>,
    pub(super) hold: Option<(Hold, Option<Answer>)>,
    /// The digest of the tool as it was when an approval was spent on starting this call.
    pub(super) approved_for: Option<String>,
    pub(crate) child: Option<RunId>,
    /// What a client has made of it, until the owner records that as its result.
    pub(super) returned: Option<(CallOutcome, String)>,
    pub(super) result: Option<(CallOutcome, String)>,
}

/// What is known about whether a call has run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Attempt {
    /// It has not, or only as a read.
    None,
    /// This owner has recorded its intent to run it.
    Ours(Effect),
    /// An earlier owner may have run it, with this effect.
    Lost(Effect),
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
            last_word: None,
            answer: String::new(),
            fumbles: 0,
            overflow: None,
            holds: 0,
            own: Tally::default(),
            total: Tally::default(),
            cancelled_by: None,
            claim: None,
            suspension: None,
            setbacks: (0, 0),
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
    pub(super) fn calls_in_hand(
        &self,
        is_read: impl Fn(&Call) -> bool,
    ) -> impl Iterator<Item = (usize, &Call)> {
        let mut open = self.calls.iter().enumerate().filter(|(_, call)| call.result.is_none());
        let first = open.next();
        let together = first.is_some_and(|(_, call)| is_read(call));
        first.into_iter().chain(open.take_while(move |(_, call)| together && is_read(call)))
    }

    pub(super) fn take_over(&mut self) {
        self.errands.take_over();
        // Reads record no intent, so any that could have been running may have been.
        let view = &self.conversation.view;
        let was_read =
            |call: &Call| view.tool(&call.call.name).is_none_or(|it| it.effect == Effect::Read);
        let in_hand = self.calls_in_hand(was_read).filter(|(_, call)| was_read(call));
        for position in in_hand.map(|(position, _)| position).collect::<Vec<_>>() {
            let call = &mut self.calls[position];
            if call.attempt == Attempt::None && !matches!(call.hold, Some((_, None))) {
                call.attempt = Attempt::Lost(Effect::Read);
            }
        }
        for call in &mut self.calls {
            if let Attempt::Ours(effect) = call.attempt {
                call.attempt = Attempt::Lost(effect);
            }
        }
    }

    /// Applies an event that concerns this run alone.
    pub(super) fn apply(&mut self, at: Timestamp, event: Event) -> Result<(), Misfit> {
        match event {
            Event::RunQueued(request) => (self.request, self.queued_at) = (request, at),
            Event::CancelRequested { by } => _ = self.cancelled_by.get_or_insert(by),
            Event::HoldAnswered { number, answer } => {
                if let Some((_, slot)) = self.held_call(number).and_then(|it| it.hold.as_mut()) {
                    slot.get_or_insert(answer);
                }
            }
            // Only clients act on this. To the owner, a call is in doubt once it is held for one.
            Event::CallTaken { .. } => {}
            Event::CallReturned { number, outcome, output } => {
                if let Some(call) = self.held_call(number) {
                    call.returned.get_or_insert((outcome, output));
                }
            }
            Event::Claimed { progress, strikes, .. } => {
                (self.claim, self.suspension) = (Some((progress, strikes)), None);
                if progress != self.setbacks.1 {
                    self.setbacks = (0, progress);
                }
            }
            Event::RunStalled(suspension) => {
                self.claim = None;
                self.errands.begin_stall(suspension);
            }
            Event::Suspended(suspension) => {
                self.errands.stall.take_if(|_| suspension.is_stall());
                (self.claim, self.suspension) = (None, Some(suspension));
                self.setbacks.0 = self.setbacks.0.saturating_add(1);
            }
            Event::ModelReplied(reply) => self.hear(reply)?,
            Event::Overflowed { reason } => self.overflow = Some(reason),
            Event::Compacted { summary, kept, usage } => {
                if !self.has_started() || !self.calls.is_empty() {
                    return Err(Misfit("no summary is due"));
                }
                let opening = format!(
                    "The earlier part of this conversation was replaced by this summary:\n\n\
                     {summary}\n\nThe request that you are working on is:\n\n{}",
                    self.request.prompt
                );
                self.conversation.compact(opening, kept)?;
                self.overflow = None;
                self.count_step(usage);
            }
            Event::CallReviewed { call, review, usage } => {
                let was_answered = review.hold != Some(HoldCause::ReviewUnavailable);
                self.open_call(&call)?.review = Some(review);
                if was_answered {
                    self.count_step(usage);
                }
            }
            Event::CallHeld(hold) => {
                self.holds = hold.number;
                let call = self.open_call(&hold.call)?;
                call.hold = Some((hold, None));
            }
            Event::CallStarted { call, effect } => {
                let call = self.open_call(&call)?;
                call.attempt = Attempt::Ours(effect);
                if let Some((hold, _)) = call.hold.take() {
                    call.approved_for = Some(hold.tool_digest);
                }
            }
            Event::ErrandStarted { call, name, moment, hold, effect } => {
                self.start_errand(call, ErrandSpec { at: moment, name, effect }, hold);
            }
            Event::ErrandPutOff { call, reason } => self.errands.put_off(&call, reason)?,
            Event::ErrandFinished(result) => self.errands.finish(result)?,
            Event::RunConcluded { status, reason } => {
                self.check_end(status)?;
                self.conclusion = Some((status, reason));
            }
            Event::RunStarted { .. }
            | Event::ModelSwitched { .. }
            | Event::Checkpointed(_)
            | Event::SubagentStarted { .. }
            | Event::CallFinished(_)
            | Event::RunEnded { .. } => {
                unreachable!("the tree applies what reaches beyond one run")
            }
        }
        Ok(())
    }

    pub(super) fn start(&mut self, view: View, profile: Option<String>) {
        (self.model, self.profile) = (Some(view.model.clone()), profile);
        self.conversation.set_view(view);
        self.conversation.push(Message::User(self.request.prompt.clone()));
    }

    fn hear(&mut self, reply: Reply) -> Result<(), Misfit> {
        if !self.has_started() || !self.calls.is_empty() || self.last_word.is_some() {
            return Err(Misfit("no reply is due"));
        }
        self.replies += 1;
        self.count_step(reply.usage);
        self.calls = reply.calls().cloned().map(Call::new).collect();
        self.answer.push_str(&reply.text());
        self.conversation.push_reply(reply.blocks, reply.usage);
        match reply.stop {
            _ if !self.calls.is_empty() => self.answer.clear(),
            StopReason::Length => {
                self.fumbles += 1;
                self.conversation.push(Message::User(CONTINUE.to_owned()));
            }
            stop => self.last_word = Some(stop),
        }
        Ok(())
    }

    pub(super) fn delegate(
        &mut self,
        call: &CallId,
        name: String,
        child: RunId,
    ) -> Result<Parent, Misfit> {
        self.open_call(call)?.child = Some(child);
        let (position, depth) = (self.own.subagents, self.depth() + 1);
        self.count(Tally { subagents: 1, ..Tally::default() });
        Ok(Parent { agent: self.agent.clone(), run: self.id.clone(), name, position, depth })
    }

    /// Gives a call its result, and returns the run of the subagent that served it.
    pub(super) fn finish_call(&mut self, result: CallResult) -> Result<Option<RunId>, Misfit> {
        let call = self.open_call(&result.call)?;
        call.result = Some((result.outcome, result.output));
        let child = call.child.take();
        self.count(Tally { calls: 1, ..Tally::default() });
        self.total += result.subagent.unwrap_or_default();
        if self.calls.iter().all(|call| call.result.is_some()) {
            self.close_calls();
        }
        Ok(child)
    }

    fn close_calls(&mut self) {
        let mut all_invalid = true;
        let results = mem::take(&mut self.calls).into_iter().filter_map(|call| {
            let (outcome, output) = call.result?;
            all_invalid &= outcome == CallOutcome::Invalid;
            Some(ToolResult { call: call.call.id, output, is_error: !outcome.is_ok() })
        });
        self.conversation.push(Message::Results(results.collect()));
        self.fumbles = if all_invalid { self.fumbles + 1 } else { 0 };
    }

    pub(super) fn end(
        &mut self,
        at: Timestamp,
        status: Status,
        reason: Option<String>,
    ) -> Result<(), Misfit> {
        self.check_end(status)?;
        self.ending = Some(Ending { at, status, reason });
        Ok(())
    }

    fn check_end(&self, status: Status) -> Result<(), Misfit> {
        if !self.calls.is_empty() {
            return Err(Misfit("the run ends while a call has no result"));
        }
        if !matches!(status, Status::Finished | Status::Failed | Status::Cancelled) {
            return Err(Misfit("no run ends with that status"));
        }
        Ok(())
    }

    fn open_call(&mut self, id: &CallId) -> Result<&mut Call, Misfit> {
        let mut open = self.calls.iter_mut().filter(|call| call.result.is_none());
        open.find(|call| call.call.id == *id).ok_or(Misfit("its call is not under way"))
    }

    fn held_call(&mut self, number: u32) -> Option<&mut Call> {
        let has_it =
            |call: &Call| call.hold.as_ref().is_some_and(|(hold, _)| hold.number == number);
        self.calls.iter_mut().find(|call| has_it(call))
    }

    fn count_step(&mut self, usage: Usage) {
        self.count(Tally { steps: 1, usage, ..Tally::default() });
    }

    fn count(&mut self, tally: Tally) {
        self.own += tally;
        self.total += tally;
    }
}

impl Call {
    /// Whether it has been left for a client, which may be running it.
    pub(crate) fn is_with_a_client(&self) -> bool {
        self.result.is_none()
            && self.hold.as_ref().is_some_and(|(it, _)| it.cause == HoldCause::Client)
    }

    /// Whether this owner has recorded that it is running the call, which is then not a read.
    pub(crate) fn has_our_intent(&self) -> bool {
        self.result.is_none() && matches!(self.attempt, Attempt::Ours(_))
    }

    fn new(call: ToolCall) -> Self {
        Self {
            call,
            attempt: Attempt::None,
            review: None,
            hold: None,
            approved_for: None,
            child: None,
            returned: None,
            result: None,
        }
    }
}
