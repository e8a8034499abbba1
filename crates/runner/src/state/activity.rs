//! Derives what a run is waiting for from its state.

use std::collections::BTreeSet;

use abide_store_api::Timestamp;

use super::{Run, Tree, call::Call, phase::Phase};
use crate::{
    Activity, Awaited, Effect,
    journal::{Event, Hold, HoldCause},
    task,
};

impl Run {
    /// Notes the time of an event that may change what the run waits for.
    pub(super) fn note_time(&mut self, at: Timestamp, event: &Event) {
        match event {
            Event::Claimed { .. } => self.claimed_at = at,
            Event::Checkpointed(_)
            | Event::Noticed { .. }
            | Event::Suspended(_)
            | Event::LimitsRaised(_)
            | Event::AnswerAwaited(_)
            | Event::SubagentReported(_)
            | Event::CommandEnded { .. }
            | Event::SteerChecked { .. } => {}
            _ if event.needs_no_lease() => {}
            _ => self.changed_at = at,
        }
        self.note_call_times(at, event);
    }

    /// Updates the times at which the run's calls began. A read records no start of its own.
    fn note_call_times(&mut self, at: Timestamp, event: &Event) {
        let Phase::Active(active) = &mut self.phase else { return };
        match event {
            Event::CallStarted { call, .. }
            | Event::SubagentStarted { call, .. }
            | Event::CallReviewed { call, .. }
            | Event::CallHeld(Hold { call, .. }) => {
                if let Some(call) = active.calls.iter_mut().find(|it| it.call.id == *call) {
                    call.began_at = at;
                }
            }
            // Reads run together, but every later call has waited for any other kind of call.
            Event::CallFinished(result) => {
                let mut calls = active.calls.iter_mut().skip_while(|it| it.call.id != result.call);
                let tool = calls.next().and_then(|it| active.conversation.view.tool(&it.call.name));
                if tool.is_some_and(|it| it.effect != Effect::Read) {
                    calls.filter(|it| it.child.is_none()).for_each(|it| it.began_at = at);
                }
            }
            _ => {}
        }
    }
}

impl Tree {
    /// Returns the number of root runs that are queued behind the head run.
    pub(crate) fn queued_runs(&self) -> u64 {
        self.queue.len().saturating_sub(1) as u64
    }

    /// Returns what the unfinished `run` waits for, assuming that a process is working on the tree.
    pub(crate) fn activity(&self, run: &Run) -> Activity {
        let changed_at = run.changed_at.max(run.queued_at);
        // A new owner sends requests and runs calls again, so their time starts again too.
        let started_at = self.head().map_or(changed_at, |head| head.claimed_at.max(changed_at));
        if run.conclusion().is_some() {
            return Activity::new(Awaited::Errands, started_at);
        }
        let Some(model) = run.model() else { return Activity::new(Awaited::Setup, started_at) };
        if let Some(hold) = run.open_holds().next() {
            let (waits_for, reason) = match hold.cause {
                HoldCause::Client => (Awaited::Client, None),
                _ => (Awaited::Person, Some(hold.reason.clone())),
            };
            return Activity { reason, ..Activity::new(waits_for, changed_at).named(&hold.tool) };
        }
        let mut open = run.calls().iter().filter(|call| call.result.is_none());
        let subagents =
            || Activity::new(Awaited::Subagents, changed_at).named(self.kinds_below(run));
        match open.next() {
            Some(Call { call, .. }) if call.name == task::CONTROL => subagents(),
            Some(Call { call, child: None, .. }) => {
                Activity::new(Awaited::Call, started_at).named(&call.name)
            }
            Some(_) => subagents(),
            None if run.active().is_some_and(|active| active.final_stop.is_some()) => subagents(),
            None => Activity::new(Awaited::Request, started_at).named(model),
        }
    }

    /// Lists the kinds of the subagents that `run` has started and that have not ended.
    fn kinds_below(&self, run: &Run) -> String {
        let links = self.live().filter_map(|child| child.parent.as_ref());
        let kinds: BTreeSet<_> =
            links.filter(|link| link.run == run.id).map(|link| link.name.as_str()).collect();
        Vec::from_iter(kinds).join(", ")
    }
}
