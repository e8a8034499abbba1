//! Applies each kind of event to a tree and its runs.

use std::{mem, sync::Arc};

use abide_store_api::{RunId, Timestamp};

use super::{
    InvalidTransition, Run, Tree, View,
    call::{Attempt, Call},
    conversation::CONTINUE,
    phase::{Active, Phase},
};
use crate::{
    CallId, Content, Effect, Message, Reply, StopReason, SuspendCause, Tally, ToolResult, Usage,
    journal::{CallOutcome, CallResult, Event, HoldCause},
    origin::ErrandSpec,
    todo,
};

impl Tree {
    /// Marks the calls that the previous owner may have started as interrupted.
    pub(crate) fn take_over(&mut self) {
        self.runs.values_mut().for_each(Run::take_over);
    }

    /// Updates the state with one event of the run `id`.
    pub(crate) fn apply(
        &mut self,
        id: &RunId,
        at: Timestamp,
        event: Event,
    ) -> Result<(), InvalidTransition> {
        if let (Event::RunQueued(request), None) = (&event, self.runs.get(id)) {
            self.turns = self.turns.max(request.turn);
            self.queue.push_back(id.clone());
            self.runs.insert(id.clone(), Run::new(id.clone(), self.root.clone(), None));
        }
        let Some(run) = self.runs.get_mut(id).filter(|run| !run.has_ended()) else {
            return match event {
                // Other processes write these events without a lease, so one can arrive just after
                // the run has ended. Ignore it.
                event if event.needs_no_lease() => Ok(()),
                _ => Err(InvalidTransition("the run does not exist, or has already ended")),
            };
        };
        let (is_root, is_between_requests) =
            (run.parent.is_none(), run.is_between_requests(&event));
        run.note_time(at, &event);
        match event {
            Event::RunStarted { model, options, profile, plan, release, environment } => {
                if !matches!(run.phase, Phase::Queued) || is_root && self.queue.front() != Some(id)
                {
                    return Err(InvalidTransition("the run starts out of turn"));
                }
                if let Some(plan) = plan {
                    self.plan = plan;
                }
                let withheld = run.parent.as_ref().map_or(&[][..], |parent| &parent.withheld);
                let view = View::new(&self.plan, profile.as_deref(), withheld, model, options)
                    .ok_or(InvalidTransition("the plan has no such subagent"))?;
                let mut active = Box::new(Active { profile, ..Active::default() });
                if is_root {
                    active.conversation = mem::take(&mut self.conversation);
                    let last = self.checkpoints.last().map(|it| it.report.clone());
                    run.report = last.unwrap_or_default();
                    run.background = mem::take(&mut self.background);
                } else if let Some(history) = self.histories.remove(&run.agent) {
                    active.conversation = run.inherit(history);
                }
                run.todos.clone_from(&active.conversation.memory.todos);
                active.conversation.set_view(view);
                environment.into_iter().for_each(|it| active.conversation.start_in(it));
                let verdict = run.prompt_verdict.take().unwrap_or_default();
                let prompt = verdict.annotate(run.request.full_text());
                active.conversation.push(Message::User(prompt.into()));
                active.conversation.push_images(run.request.images());
                if let Some(schema) = &run.request.output_schema {
                    active.conversation.push(Message::User(Content::notice(&schema.instruction())));
                }
                active.conversation.push_notices(&mut run.notices);
                (run.phase, run.release) = (Phase::Active(active), release.map(|it| *it));
            }
            Event::ModelSwitched { model, options, subagents } => {
                let conversation = match &mut run.phase {
                    Phase::Active(active) => Some(&mut active.conversation),
                    Phase::Concluding(conclusion) => conclusion.conversation.as_mut(),
                    Phase::Queued | Phase::Ended(_) => None,
                };
                conversation
                    .ok_or(InvalidTransition("the run has no model to switch from"))?
                    .switch(model, options);
                Arc::make_mut(&mut self.plan).subagents.extend(subagents);
            }
            Event::Checkpointed(checkpoint) => {
                run.report.clone_from(&checkpoint.report);
                self.checkpoints.push(checkpoint);
            }
            Event::SubagentStarted {
                call,
                name,
                child_agent_id,
                child_run_id,
                withheld,
                background,
            } => {
                let mut parent = run.delegate(&call, name, withheld, child_run_id.clone())?;
                if let Some(id) = background {
                    let child = (child_agent_id.clone(), child_run_id.clone());
                    run.detach(id, call, child, &mut parent, at)?;
                }
                let child = Run::new(child_run_id.clone(), child_agent_id, Some(parent));
                if self.runs.insert(child_run_id, child).is_some() {
                    return Err(InvalidTransition("the subagent's run already exists"));
                }
            }
            Event::CallFinished(result) => {
                if let Some(child) = run.finish_call(result)? {
                    self.runs.remove(&child);
                }
            }
            Event::SubagentReported(result) => {
                let child = run.receive_report(result)?;
                self.runs.remove(&child);
            }
            Event::Steered(steer) => run.inbox.push(steer),
            Event::LimitsRaised(raise) => run.raise_limits(&raise),
            Event::SteerChecked { id, verdict } => run.inbox.apply_verdict(&id, verdict)?,
            Event::MessagesDelivered { steers, .. } => run.deliver(&steers)?,
            Event::RunEnded { .. } if run.has_background_work() => {
                return Err(InvalidTransition("the run ends while a subagent is working"));
            }
            Event::RunEnded { status, reason } => {
                let conversation = run.end(at, status, reason)?;
                if is_root {
                    if let Some(conversation) = conversation {
                        self.conversation = conversation;
                        self.background = mem::take(&mut run.background);
                    }
                    if run.request.origin.is_some() {
                        self.origin_turn = self.origin_turn.max(run.request.turn);
                    }
                    self.ended_own += run.own;
                    self.ended_total += run.total;
                    self.queue.retain(|queued| queued != id);
                    if let Some(earlier) = self.last.replace(id.clone()) {
                        self.runs.remove(&earlier);
                    }
                }
            }
            Event::RunQueued(mut request) => {
                run.safeguards = request.safeguards.take().unwrap_or_default();
                (run.request, run.queued_at) = (request, at);
            }
            Event::CancelRequested { by } => _ = run.cancelled_by.get_or_insert(by),
            Event::HoldAnswered { number, answer } => {
                if let Some((_, slot)) = run.held_call(number).and_then(|it| it.hold.as_mut()) {
                    slot.get_or_insert(answer);
                }
            }
            // Only clients use this event. The owner assumes that a call may be running from the
            // moment that it is held for a client.
            Event::CallTaken { .. } => {}
            Event::CallReturned { number, outcome, output, images } => {
                if let Some(call) = run.held_call(number)
                    && call.returned.is_none()
                    && call.result.is_none()
                {
                    (call.returned, call.images) = (Some((outcome, output)), images);
                }
            }
            Event::Claimed { progress, strikes, safeguards, .. } => {
                if let Some(safeguards) = safeguards {
                    run.safeguards = safeguards;
                }
                run.unsent.clear();
                (run.stopped_at_limit, run.errands.unprepared) = (None, None);
                (run.claim, run.suspension) = (Some((progress, strikes)), None);
                if mem::replace(&mut run.claimed_progress, progress) != progress {
                    run.suspensions_without_progress = 0;
                }
            }
            Event::RunStalled(suspension) => {
                (run.claim, run.unsent) = (None, suspension.unsent.clone());
                run.errands.begin_stall(suspension);
            }
            Event::Suspended(suspension) => {
                run.errands.note_suspension(&suspension, at);
                if suspension.cause == SuspendCause::Limit {
                    run.stopped_at_limit = Some(at);
                }
                run.unsent.clone_from(&suspension.unsent);
                (run.claim, run.suspension) = (None, Some(suspension));
                run.suspensions_without_progress =
                    run.suspensions_without_progress.saturating_add(1);
            }
            Event::ModelReplied(reply) => run.apply_reply(reply)?,
            Event::ReplyDiscarded(discard) => run.discard_reply(discard)?,
            Event::RequestAdapted { options, .. } => run.adapt(options)?,
            Event::ReasoningDropped { .. } => run.awaiting_reply()?.conversation.drop_reasoning(),
            Event::LoopNoticed { text } => {
                let active = run.awaiting_reply()?;
                active.conversation.push(Message::User(Content::notice(&text)));
                active.loops.mark_told();
            }
            Event::AnswerRejected { text } => run.reject_answer(&text)?,
            Event::AnswerAccepted { output } => run.accept_answer(output)?,
            Event::Noticed { text } => run.notices.push(text),
            Event::WorkspaceMoved { text, environment } => {
                run.phase.active_mut()?.conversation.environment = Some(environment);
                run.notices.push(text);
            }
            Event::CommandStarted { id, command } => {
                run.phase.active_mut()?.conversation.last_command = id;
                run.commands.insert(id, command);
            }
            Event::AnswerAwaited(_) => {}
            Event::CommandEnded { id, text } => {
                run.commands.remove(&id).ok_or(InvalidTransition("the command is not running"))?;
                run.notices.push(text);
            }
            Event::ToolsChanged { tools } => {
                run.phase.active_mut()?.conversation.change_tools(tools);
            }
            Event::Overflowed { reason } => run.phase.active_mut()?.overflow = Some(reason),
            Event::Compacted { summary, kept, usage } => run.compact(&summary, kept, usage)?,
            Event::GuardsAnswered { stage, call, verdict, digest } => {
                run.apply_verdict(stage, call.as_ref(), verdict, digest)?;
            }
            Event::CallRan(result) => {
                let call = run.open_call(&result.call)?;
                call.guarding.ran = Some(result);
            }
            Event::CallReviewed { call, review, usage } => {
                let was_answered = review.hold != Some(HoldCause::ReviewUnavailable);
                run.open_call(&call)?.review = Some(review);
                if was_answered {
                    run.count_step(usage);
                }
            }
            Event::CallHeld(hold) => {
                run.phase.active_mut()?.holds = hold.number;
                let call = run.open_call(&hold.call)?;
                call.hold = Some((hold, None));
            }
            Event::CallStarted { call, effect } => {
                let call = run.open_call(&call)?;
                call.attempt = Attempt::Ours(effect);
                if let Some((hold, _)) = call.hold.take() {
                    call.approved_for = Some(hold.tool_digest);
                }
            }
            Event::ErrandStarted { call, name, moment, hold, effect } => {
                run.start_errand(call, ErrandSpec { at: moment, name, effect }, hold, at);
            }
            Event::ErrandPutOff { call, reason } => run.errands.put_off(&call, reason)?,
            Event::ErrandFinished(result) => run.errands.finish(result)?,
            Event::RunConcluded { status, reason } => run.phase.conclude(status, reason)?,
        }
        if is_between_requests && let Some(run) = self.runs.get_mut(id) {
            run.note_between_requests();
        }
        Ok(())
    }
}

impl Run {
    fn take_over(&mut self) {
        self.errands.take_over();
        if let Phase::Active(active) = &mut self.phase {
            active.take_over();
        }
    }

    fn apply_reply(&mut self, reply: Reply) -> Result<(), InvalidTransition> {
        let (at, active, usage) = (self.changed_at, self.awaiting_reply()?, reply.usage);
        active.replies += 1;
        active.is_answer_accepted = false;
        (active.attempts.last_discard, active.loops.is_fresh) = (None, false);
        active.calls = reply.calls().cloned().map(|call| Call::new(call, at)).collect();
        active.answer.push_str(&reply.text());
        active.conversation.push_reply(reply.blocks, usage);
        match reply.stop {
            _ if !active.calls.is_empty() => active.answer.clear(),
            StopReason::Length => {
                active.attempts.unusable_replies += 1;
                active.conversation.push(Message::User(CONTINUE.into()));
            }
            StopReason::Paused => active.attempts.unusable_replies += 1,
            stop => active.final_stop = Some(stop),
        }
        self.count_step(usage);
        Ok(())
    }

    fn compact(
        &mut self,
        summary: &str,
        kept: usize,
        usage: Usage,
    ) -> Result<(), InvalidTransition> {
        let (steers, schema) = (self.steers_for_summary(kept), self.schema_for_summary());
        // Before the first step, the model has not seen the attachments.
        let request = self.request.text_for_summary(self.own.steps > 0);
        let active = self.phase.active_mut()?;
        if !active.calls.is_empty() {
            return Err(InvalidTransition("the run is not waiting for a summary"));
        }
        let opening = format!(
            "The earlier part of this conversation was replaced by this summary:\n\n\
             {summary}\n\nThe request that you are working on is:\n\n{request}{steers}{schema}"
        );
        active.conversation.compact(opening + &todo::reminder(&self.todos), kept)?;
        (active.overflow, active.attempts.failed_summaries) = (None, 0);
        self.count_step(usage);
        Ok(())
    }

    /// Records a call's result. For a `task` call, returns the run of its subagent.
    fn finish_call(&mut self, result: CallResult) -> Result<Option<RunId>, InvalidTransition> {
        self.remember(&result)?;
        self.note_answer(&result);
        let call = self.open_call(&result.call)?;
        call.result = Some((result.outcome, call.annotate(result.output)));
        call.images = result.images;
        let child = call.child.take();
        self.count(Tally { calls: 1, ..Tally::default() });
        self.total += result.subagent.unwrap_or_default();
        self.phase.active_mut()?.close_calls_if_finished(&mut self.notices);
        Ok(child)
    }

    pub(super) fn open_call(&mut self, id: &CallId) -> Result<&mut Call, InvalidTransition> {
        let calls = &mut self.phase.active_mut()?.calls;
        let call = calls.iter_mut().find(|call| call.result.is_none() && call.call.id == *id);
        call.ok_or(InvalidTransition("the call does not exist, or already has a result"))
    }

    fn held_call(&mut self, number: u32) -> Option<&mut Call> {
        let has_it =
            |call: &Call| call.hold.as_ref().is_some_and(|(hold, _)| hold.number == number);
        self.phase.active_mut().ok()?.calls.iter_mut().find(|call| has_it(call))
    }

    pub(super) fn count_step(&mut self, usage: Usage) {
        self.count(Tally::step(usage));
    }

    pub(super) fn count(&mut self, tally: Tally) {
        self.own += tally;
        self.total += tally;
    }
}

impl Active {
    fn take_over(&mut self) {
        (self.loops.is_fresh, self.attempts.adaptations) = (false, 0);
        // A read records no `CallStarted` event, so the journal does not show whether it started.
        // Assume that every read that could have been running was.
        let view = &self.conversation.view;
        let was_read =
            |call: &Call| view.tool(&call.call.name).is_none_or(|it| it.effect == Effect::Read);
        let reads = self.runnable_calls(was_read).filter(|(_, call)| was_read(call));
        for position in reads.map(|(position, _)| position).collect::<Vec<_>>() {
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

    /// Moves the calls' results into the conversation, once every call has one.
    fn close_calls_if_finished(&mut self, notices: &mut Vec<String>) {
        if self.calls.iter().any(|call| call.result.is_none()) {
            return;
        }
        self.loops.observe(&self.calls);
        let mut all_invalid = true;
        let results = mem::take(&mut self.calls).into_iter().filter_map(|call| {
            let (outcome, output) = call.result?;
            all_invalid &= outcome == CallOutcome::Invalid;
            let result = if outcome.is_ok() { ToolResult::ok } else { ToolResult::error };
            let mut result = result(call.call.id, output);
            result.images = call.images;
            Some(result)
        });
        self.conversation.push(Message::Results(results.collect()));
        self.conversation.push_notices(notices);
        if all_invalid {
            self.attempts.unusable_replies += 1;
        } else {
            self.attempts.succeed();
        }
    }
}
