//! Decides which errand a run must perform next, and tracks the results of earlier errands.

use std::time::Duration;

use abide_store_api::Timestamp;
use serde::{Deserialize, Serialize};

use super::{
    InvalidTransition, Run, Step, Tree, Work, call::Attempt, next::WAIT, phase::Conclusion,
};
use crate::{
    CallId, Effect, Purpose, SuspendCause, Suspension, approvals, ids,
    journal::{CallOutcome, ErrandResult, Event, Hold, HoldCause},
    origin::{Errand, ErrandSpec, Moment, News, Origin},
};

const INTERRUPTED: &str = "it may or may not have taken effect, and was not made again";

/// How many attempts to prepare a workspace must fail before a waiting sender is notified.
const MIN_PREPARATIONS: u32 = 3;

/// One run's errands, which run one at a time.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct ErrandLog {
    /// The errand that has been started and has no result yet.
    open: Option<Open>,
    results: Vec<ErrandResult>,
    /// The reason why an errand at the run's start failed.
    pub(super) start_failure: Option<String>,
    /// The suspension to record once the errands that report a stall have finished. `RunStalled`
    /// sets this, and `Suspended` clears it.
    pub(super) stall: Option<Suspension>,
    /// How many times the run has stalled.
    stalls: u32,
    /// When the consecutive failures to prepare the workspace began, and how many there are.
    pub(super) unprepared: Option<(Timestamp, u32)>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Open {
    call: CallId,
    name: String,
    at: Moment,
    /// Whether the errand may have run. Postponing the errand resets this to `Attempt::None`,
    /// because an errand is postponed only if it is safe to repeat.
    attempt: Attempt,
    is_repeat: bool,
    /// When the first attempt started.
    started_at: Timestamp,
    /// Why the errand was postponed. The errand is not retried while this is set, and the next
    /// owner clears it.
    outage: Option<String>,
    /// The hold that the errand reports. The hold may be answered while the errand is running.
    hold: Option<Hold>,
}

/// An errand that must run.
struct Due<'t> {
    call: CallId,
    spec: &'t ErrandSpec,
    /// The number of the hold that the errand reports.
    hold: Option<u32>,
}

impl Suspension {
    /// Returns whether this suspension needs a person, who would not otherwise be notified.
    pub(super) fn is_stall(&self) -> bool {
        matches!(self.cause, SuspendCause::Limit | SuspendCause::CrashLoop | SuspendCause::Loop)
    }
}

impl ErrandLog {
    pub(super) fn begin_stall(&mut self, suspension: Suspension) {
        (self.stall, self.stalls) = (Some(suspension), self.stalls.saturating_add(1));
    }

    pub(super) fn note_suspension(&mut self, suspension: &Suspension, at: Timestamp) {
        self.stall.take_if(|_| suspension.is_stall());
        let (since, count) = self.unprepared.unwrap_or((at, 0));
        self.unprepared = suspension.is_unprepared.then_some((since, count.saturating_add(1)));
    }

    pub(super) fn take_over(&mut self) {
        if let Some(open) = &mut self.open {
            open.outage = None;
            if let Attempt::Ours(effect) = open.attempt {
                open.attempt = Attempt::Lost(effect);
            }
        }
    }

    /// Returns the reason why the open errand was postponed, if it was.
    pub(crate) fn outage(&self) -> Option<&str> {
        self.open.as_ref()?.outage.as_deref()
    }

    pub(super) fn put_off(
        &mut self,
        call: &CallId,
        reason: String,
    ) -> Result<(), InvalidTransition> {
        let open = self.open(call)?;
        (open.attempt, open.outage) = (Attempt::None, Some(reason));
        Ok(())
    }

    pub(super) fn finish(&mut self, result: ErrandResult) -> Result<(), InvalidTransition> {
        if self.open(&result.call)?.at == Moment::Start && result.outcome == CallOutcome::Error {
            self.start_failure = Some(format!("{} failed: {}", result.name, result.output));
        }
        self.open = None;
        self.results.push(result);
        Ok(())
    }

    fn open(&mut self, call: &CallId) -> Result<&mut Open, InvalidTransition> {
        let open = self.open.as_mut().filter(|open| open.call == *call);
        open.ok_or(InvalidTransition("the errand has not started, or already has a result"))
    }
}

impl Run {
    /// Returns the run's origin, if it has errands that this run must perform. An eval's run
    /// performs none.
    pub(crate) fn origin_with_errands(&self) -> Option<&Origin> {
        let origin = self.request.origin.as_deref().filter(|origin| !origin.errands.is_empty());
        origin.filter(|_| self.request.purpose == Purpose::Live)
    }

    fn has_errands_at(&self, moment: Moment) -> bool {
        self.origin_with_errands()
            .is_some_and(|origin| origin.errands.iter().any(|it| it.at == moment))
    }

    /// Returns the suspension to record after the run's errands have reported a stall. Returns
    /// `None` if the run has not stalled, or is ending instead.
    pub(crate) fn stall(&self) -> Option<&Suspension> {
        let is_ending = self.cancelled_by.is_some() || self.conclusion().is_some();
        self.errands.stall.as_ref().filter(|_| !is_ending)
    }

    /// Returns whether errands must run before the run is suspended with `suspension`.
    pub(crate) fn must_stall_for(&self, suspension: &Suspension) -> bool {
        suspension.is_stall()
            && self.has_started()
            && !self.has_only_errands()
            && self.has_errands_at(Moment::Stall)
    }

    /// Returns the event that records a failure to prepare this run's workspace. The event is
    /// `Suspended` until the failures have lasted for `retry_time`, and then stops the attempts.
    ///
    /// Returns `None` unless the run reports its stalls. Only such a run is stopped, because
    /// someone is waiting for its answer and later runs of the conversation are waiting behind it.
    /// A run that has started stalls instead of failing, so that it keeps its work.
    pub(crate) fn preparation_failed(
        &self,
        reason: &str,
        now: Timestamp,
        retry_time: Duration,
    ) -> Option<Event> {
        if !self.has_errands_at(Moment::Stall) || self.has_only_errands() {
            return None;
        }
        let (since, earlier) = self.errands.unprepared.unwrap_or((now, 0));
        if earlier < MIN_PREPARATIONS - 1 || now < since.plus(retry_time) {
            let suspension = Suspension::new(SuspendCause::Settings, reason);
            return Some(Event::Suspended(Suspension { is_unprepared: true, ..suspension }));
        }
        let reason = format!("its workspace could not be prepared: {reason}");
        Some(match self.has_started() {
            true => Event::RunStalled(Suspension::new(SuspendCause::CrashLoop, reason)),
            false => Event::failed(reason),
        })
    }

    /// Returns whether the run has only errands left, and so needs no model, tool or workspace.
    pub(crate) fn has_only_errands(&self) -> bool {
        self.conclusion().is_some() || self.stall().is_some()
    }

    /// Replaces `RunEnded` with `RunConcluded` if errands must run first, or background subagents
    /// must be cancelled first. Returns any other event unchanged.
    pub(crate) fn defer_end(&self, event: Event) -> Event {
        match event {
            Event::RunEnded { status, reason }
                if self.conclusion().is_none()
                    && (self.has_errands_at(Moment::End) || self.has_background_work()) =>
            {
                Event::RunConcluded { status, reason }
            }
            event => event,
        }
    }

    pub(super) fn start_errand(
        &mut self,
        call: CallId,
        spec: ErrandSpec,
        hold: Option<u32>,
        now: Timestamp,
    ) {
        let ErrandSpec { at, name, effect } = spec;
        let is_repeat = self.errands.open.is_some();
        let started_at = self.errands.open.as_ref().map_or(now, |open| open.started_at);
        // The hold's answer may have been stored first, so search answered holds too.
        let mut holds = self.calls().iter().filter_map(|call| Some(&call.hold.as_ref()?.0));
        let hold = holds.find(|it| Some(it.number) == hold).cloned();
        let attempt = Attempt::Ours(effect);
        self.errands.open =
            Some(Open { call, name, at, attempt, is_repeat, started_at, outage: None, hold });
    }

    /// Returns the moments whose errands the run needs now.
    ///
    /// A run can have several holds and stalls, so each of those moments comes with its number,
    /// which gives its errands distinct ids. The start and the end have the number 0.
    fn moments(&self) -> Vec<(Moment, u32)> {
        if self.conclusion().is_some() {
            Vec::from_iter(self.parent.is_none().then_some((Moment::End, 0)))
        } else if self.cancelled_by.is_some() || self.errands.start_failure.is_some() {
            Vec::new()
        } else if !self.has_started() {
            vec![(Moment::Start, 0)]
        } else {
            let holds = self.open_holds().filter(|hold| hold.cause != HoldCause::Client);
            let stall = self.stall().map(|_| (Moment::Stall, self.errands.stalls));
            holds.map(|hold| (Moment::Hold, hold.number)).chain(stall).collect()
        }
    }
}

impl Tree {
    /// Returns the step that `run`'s errands need, which takes priority over the run's other work.
    pub(super) fn errand_step(&self, run: &Run, may_begin: bool) -> Option<Step> {
        let due = self.errand_due(run);
        if let Some(Open { call, name, attempt, outage, .. }) = &run.errands.open {
            let is_due = due.as_ref().is_some_and(|due| due.call == *call);
            let abandon = |outcome, output: &str| {
                let (call, name, output) = (call.clone(), name.clone(), output.to_owned());
                Some(run.record(Event::ErrandFinished(ErrandResult {
                    call,
                    name,
                    outcome,
                    output,
                })))
            };
            match attempt {
                Attempt::Ours(_) => return Some(Step::Work(vec![Work::Errand])),
                Attempt::Lost(effect) if *effect == Effect::Write || !is_due => {
                    return abandon(CallOutcome::Interrupted, INTERRUPTED);
                }
                Attempt::None if !is_due => {
                    return abandon(CallOutcome::Cancelled, "its moment has passed");
                }
                _ if outage.is_some() => return Some(WAIT),
                _ => {}
            }
        }
        let Some(Due { call, spec, hold }) = due else {
            let Conclusion { status, reason, .. } = run.conclusion()?;
            return Some(run.record(Event::RunEnded { status: *status, reason: reason.clone() }));
        };
        if !may_begin || run.parent.is_none() && !self.is_head(&run.id) {
            return Some(WAIT);
        }
        let ErrandSpec { at: moment, name, effect } = spec.clone();
        Some(run.record(Event::ErrandStarted { call, name, moment, hold, effect }))
    }

    fn root_of<'t>(&'t self, run: &'t Run) -> Option<&'t Run> {
        if run.parent.is_some() { self.head() } else { Some(run) }
    }

    /// Returns the first errand that `run` must perform.
    fn errand_due<'t>(&'t self, run: &'t Run) -> Option<Due<'t>> {
        let specs = &self.root_of(run)?.origin_with_errands()?.errands;
        run.moments().into_iter().find_map(|(moment, number)| {
            let specs = specs.iter().enumerate().filter(|(_, spec)| spec.at == moment);
            let mut all = specs.map(|(position, spec)| Due {
                call: ids::errand(&run.id, position, number),
                spec,
                hold: (moment == Moment::Hold).then_some(number),
            });
            let is_pending =
                |due: &Due<'_>| run.errands.results.iter().all(|it| it.call != due.call);
            all.find(is_pending)
        })
    }

    /// Returns the errand that `run` has started.
    pub(crate) fn errand(&self, run: &Run) -> Option<Errand> {
        let (root, open) = (self.root_of(run)?, run.errands.open.as_ref()?);
        let news = match open.at {
            Moment::Start => News::Starting,
            Moment::Hold => {
                let hold = open.hold.as_ref()?;
                News::Held { approval_id: approvals::id_of(&run.id, hold), hold: hold.clone() }
            }
            Moment::Stall => News::Stalled(run.errands.stall.clone()?),
            Moment::End => {
                let Conclusion { status, answer, reason, .. } = run.conclusion()?;
                News::Ended { status: *status, answer: answer.clone(), reason: reason.clone() }
            }
        };
        Some(Errand {
            name: open.name.clone(),
            call_id: open.call.clone(),
            is_repeat: open.is_repeat,
            started_at: open.started_at,
            origin: root.origin_with_errands()?.clone(),
            agent_id: root.agent.clone(),
            run_id: root.id.clone(),
            news,
            earlier: root.errands.results.clone(),
        })
    }
}
