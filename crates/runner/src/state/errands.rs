//! Which errand a run owes, and what became of those before it.

use super::{
    InvalidTransition, Run, Step, Tree, Work, call::Attempt, next::WAIT, phase::Conclusion,
};
use crate::{
    CallId, Effect, Purpose, SuspendCause, Suspension, approvals, ids,
    journal::{CallOutcome, ErrandResult, Event, Hold, HoldCause},
    origin::{Errand, ErrandSpec, Moment, News, Origin},
};

const INTERRUPTED: &str = "it may or may not have taken effect, and was not made again";

/// One run's errands, which are made one at a time.
#[derive(Debug, Default)]
pub(crate) struct ErrandLog {
    /// The latest to have been started, until it has a result.
    open: Option<Open>,
    results: Vec<ErrandResult>,
    /// Why the first errand of the run's start to fail did so.
    pub(super) start_failure: Option<String>,
    /// How the run is to be parked, from when that is settled until it is.
    pub(super) stall: Option<Suspension>,
    /// How often it has stalled.
    stalls: u32,
}

#[derive(Debug)]
struct Open {
    call: CallId,
    name: String,
    at: Moment,
    /// `None` once it has been put off, and so is known to be safe to make again.
    attempt: Attempt,
    is_repeat: bool,
    /// Why it was put off, if that was since the tree was last taken up.
    outage: Option<String>,
    /// The hold that it tells of, which may be answered while it is under way.
    hold: Option<Hold>,
}

/// An errand that is owed.
struct Due<'t> {
    call: CallId,
    spec: &'t ErrandSpec,
    /// The number of the hold that it tells of.
    hold: Option<u32>,
}

impl Suspension {
    /// Whether it leaves its run to a person who has no other way to hear of it.
    pub(super) fn is_stall(&self) -> bool {
        matches!(self.cause, SuspendCause::Limit | SuspendCause::CrashLoop)
    }
}

impl ErrandLog {
    pub(super) fn begin_stall(&mut self, suspension: Suspension) {
        (self.stall, self.stalls) = (Some(suspension), self.stalls.saturating_add(1));
    }

    pub(super) fn take_over(&mut self) {
        if let Some(open) = &mut self.open {
            open.outage = None;
            if let Attempt::Ours(effect) = open.attempt {
                open.attempt = Attempt::Lost(effect);
            }
        }
    }

    /// Why an errand cannot be made for now.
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
    /// Its origin, if that has errands for it.
    pub(crate) fn origin_with_errands(&self) -> Option<&Origin> {
        let origin = self.request.origin.as_deref().filter(|origin| !origin.errands.is_empty());
        origin.filter(|_| self.request.purpose == Purpose::Live)
    }

    fn has_errands_at(&self, moment: Moment) -> bool {
        self.origin_with_errands()
            .is_some_and(|origin| origin.errands.iter().any(|it| it.at == moment))
    }

    /// How it is to be parked once its errands are made, unless it is going to end instead.
    pub(crate) fn stall(&self) -> Option<&Suspension> {
        let is_ending = self.cancelled_by.is_some() || self.conclusion().is_some();
        self.errands.stall.as_ref().filter(|_| !is_ending)
    }

    /// Whether errands must come before it is suspended so.
    pub(crate) fn must_stall_for(&self, suspension: &Suspension) -> bool {
        suspension.is_stall()
            && self.has_started()
            && !self.has_only_errands()
            && self.has_errands_at(Moment::Stall)
    }

    /// Whether it has nothing else to do, and so needs no model, tool or workspace.
    pub(crate) fn has_only_errands(&self) -> bool {
        self.conclusion().is_some() || self.stall().is_some()
    }

    /// `event`, unless it is an end that errands must come before.
    pub(crate) fn defer_end(&self, event: Event) -> Event {
        match event {
            Event::RunEnded { status, reason }
                if self.conclusion().is_none() && self.has_errands_at(Moment::End) =>
            {
                Event::RunConcluded { status, reason }
            }
            event => event,
        }
    }

    pub(super) fn start_errand(&mut self, call: CallId, spec: ErrandSpec, hold: Option<u32>) {
        let ErrandSpec { at, name, effect } = spec;
        let is_repeat = self.errands.open.is_some();
        // Its answer may have been stored first, so this looks at more than the open holds.
        let mut holds = self.calls().iter().filter_map(|call| Some(&call.hold.as_ref()?.0));
        let hold = holds.find(|it| Some(it.number) == hold).cloned();
        let attempt = Attempt::Ours(effect);
        self.errands.open = Some(Open { call, name, at, attempt, is_repeat, outage: None, hold });
    }

    /// The moments that it is at, each with the number of its hold or stall, or else 0.
    fn moments(&self) -> Vec<(Moment, u32)> {
        if self.conclusion().is_some() {
            vec![(Moment::End, 0)]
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
    /// The step that `run`'s errands call for, which comes before any other of its own.
    pub(super) fn serve_errands(&self, run: &Run, may_begin: bool) -> Option<Step> {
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

    /// The first errand that `run` owes.
    fn errand_due<'t>(&'t self, run: &'t Run) -> Option<Due<'t>> {
        let specs = &self.root_of(run)?.origin_with_errands()?.errands;
        run.moments().into_iter().find_map(|(moment, number)| {
            let specs = specs.iter().enumerate().filter(|(_, spec)| spec.at == moment);
            let mut all = specs.map(|(position, spec)| Due {
                call: ids::errand(&run.id, position, number),
                spec,
                hold: (moment == Moment::Hold).then_some(number),
            });
            let is_owed = |due: &Due<'_>| run.errands.results.iter().all(|it| it.call != due.call);
            all.find(is_owed)
        })
    }

    /// The errand that `run` has started.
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
            origin: root.origin_with_errands()?.clone(),
            agent_id: root.agent.clone(),
            run_id: root.id.clone(),
            news,
            earlier: root.errands.results.clone(),
        })
    }
}
