//! Errands at each moment, and the concluding phase.

use std::time::Duration;

use super::*;
use crate::{
    Purpose, SuspendCause, Suspension,
    journal::ErrandResult,
    origin::{Errand, Moment, News, Origin},
};

fn request_with(errands: &[(Moment, Effect)]) -> Request {
    let origin = Origin::new("channel", "chat", Value::Null);
    let origin = errands.iter().fold(origin, |it, (at, effect)| it.errand(*at, "post", *effect));
    Request { origin: Some(Box::new(origin)), ..request("go") }
}

impl Machine {
    fn with_errands(errands: &[(Moment, Effect)]) -> Self {
        Self::queued_with(request_with(errands))
    }

    /// Returns the errand that the root run is making.
    #[track_caller]
    fn errand(&self) -> Errand {
        assert_eq!(self.next(ROOT), work([Work::Errand]));
        self.tree.errand(self.run(ROOT)).unwrap()
    }

    #[track_caller]
    fn finish_errand(&mut self, outcome: CallOutcome) -> News {
        let Errand { call_id: call, name, news, .. } = self.errand();
        let result = ErrandResult { call, name, outcome, output: "output".to_owned() };
        self.apply(ROOT, Event::ErrandFinished(result));
        news
    }
}

#[test]
fn a_run_concludes_makes_its_last_errand_and_then_hands_on_its_conversation() {
    let mut machine = Machine::with_errands(&[(Moment::End, Effect::Write)]);
    machine.advance(ROOT);
    machine.apply(ROOT, says("done"));
    assert_eq!(machine.advance(ROOT), ["runConcluded", "errandStarted"]);
    let run = machine.run(ROOT);
    assert!(run.active().is_none() && run.has_only_errands());
    assert_eq!((run.status(), run.model()), (Status::Running, Some("model")));

    // Neither a cancel nor the errand's failure changes a result that is already decided.
    machine.apply(ROOT, cancel());
    let news = News::Ended { status: Status::Finished, answer: "done".to_owned(), reason: None };
    assert_eq!(machine.finish_errand(CallOutcome::Error), news);
    assert_eq!(machine.advance(ROOT), ["runEnded"]);
    assert_eq!(machine.run(ROOT).final_answer(), "done");

    machine.apply("second", Event::RunQueued(request("more")));
    machine.advance("second");
    assert_eq!(machine.messages("second").len(), 3);
}

#[test]
fn a_failed_start_errand_concludes_a_run_that_never_started() {
    let errands = [(Moment::Start, Effect::Write), (Moment::End, Effect::Write)];
    let mut machine = Machine::with_errands(&errands);
    assert_eq!(machine.advance(ROOT), ["errandStarted"]);
    assert_eq!(machine.finish_errand(CallOutcome::Error), News::Starting);
    assert_eq!(machine.advance(ROOT), ["runConcluded", "errandStarted"]);
    assert_eq!(machine.run(ROOT).status(), Status::Queued);
    machine.finish_errand(CallOutcome::Ok);
    machine.advance(ROOT);
    let run = machine.run(ROOT);
    assert_eq!((run.status(), run.model()), (Status::Failed, None));
    assert_eq!(run.reason(), Some("post failed: output"));
}

#[test]
fn an_interrupted_errand_is_repeated_unless_it_is_a_write() {
    let interrupted = |effect| {
        let mut machine = Machine::with_errands(&[(Moment::Start, effect)]);
        machine.advance(ROOT);
        let first = machine.errand();
        machine.tree.take_over();
        (machine, first)
    };
    assert_eq!(interrupted(Effect::Write).0.advance(ROOT), ["errandFinished", "runStarted"]);
    let (mut machine, first) = interrupted(Effect::Idempotent);
    assert_eq!(machine.advance(ROOT), ["errandStarted"]);
    let second = machine.errand();
    assert_eq!((second.call_id, first.is_repeat, second.is_repeat), (first.call_id, false, true));
}

#[test]
fn an_errand_that_was_put_off_waits_for_the_next_owner() {
    let mut machine = Machine::with_errands(&[(Moment::Start, Effect::Write)]);
    machine.advance(ROOT);
    let call = machine.errand().call_id;
    machine.apply(ROOT, Event::ErrandPutOff { call, reason: "down".to_owned() });
    assert_eq!((machine.next(ROOT), machine.run(ROOT).errands.outage()), (WAIT, Some("down")));
    machine.tree.take_over();
    assert_eq!(machine.advance(ROOT), ["errandStarted"]);
}

#[test]
fn every_attempt_of_an_errand_has_the_time_of_the_first() {
    let mut machine = Machine::with_errands(&[(Moment::Start, Effect::Idempotent)]);
    for at in [5, 9] {
        machine.tree.take_over();
        let Step::Record(mut events) = machine.next(ROOT) else { panic!("no errand is due") };
        machine.tree.apply(&ROOT.into(), Timestamp(at), events.remove(0).1).unwrap();
        assert_eq!(machine.errand().started_at, Timestamp(5));
    }
}

#[test]
fn a_run_fails_only_after_three_failed_preparations_that_span_the_retry_time() {
    // Each case lists the seconds at which preparation fails. Only the last failure ends the run.
    for failures in [&[1_000, 1_002, 1_006, 1_299, 1_300][..], &[1_000, 5_000, 5_001]] {
        let mut machine = Machine::with_errands(&[(Moment::Stall, Effect::Write)]);
        for _ in 0..2 {
            machine
                .apply(ROOT, Event::Suspended(Suspension::new(SuspendCause::Settings, "no key")));
        }
        for seconds in failures {
            let now = Timestamp(0).plus(Duration::from_secs(*seconds));
            let event = machine.run(ROOT).preparation_failed("down", now, Duration::from_secs(300));
            machine.tree.apply(&ROOT.into(), now, event.unwrap()).unwrap();
            let has_failed = machine.run(ROOT).status() == Status::Failed;
            assert_eq!(has_failed, Some(seconds) == failures.last(), "at {seconds}");
        }
    }
}

#[test]
fn a_hold_is_reported_once() {
    let mut machine = Machine::with_errands(&[(Moment::Hold, Effect::Write)]);
    machine.advance(ROOT);
    machine.apply(ROOT, calls(&["deploy"]));
    assert_eq!(machine.advance(ROOT), ["callHeld", "errandStarted"]);
    let news = machine.finish_errand(CallOutcome::Ok);
    assert!(
        matches!(&news, News::Held { approval_id, .. } if approval_id == "first.1"),
        "{news:?}"
    );
    assert_eq!(machine.next(ROOT), WAIT);
}

#[test]
fn a_stalled_run_makes_only_its_errand_until_it_is_suspended() {
    let mut machine = Machine::with_errands(&[(Moment::Stall, Effect::Write)]);
    machine.advance(ROOT);
    let limit = Suspension::new(SuspendCause::Limit, "limit");
    assert!(machine.run(ROOT).must_stall_for(&limit));
    assert!(!machine.run(ROOT).must_stall_for(&Suspension::new(SuspendCause::Outage, "down")));
    machine.apply(ROOT, Event::RunStalled(limit.clone()));
    assert_eq!(machine.advance(ROOT), ["errandStarted"]);
    assert_eq!(machine.finish_errand(CallOutcome::Ok), News::Stalled(limit.clone()));
    assert_eq!(machine.next(ROOT), WAIT);
    machine.apply(ROOT, Event::Suspended(limit));
    assert_eq!(machine.next(ROOT), work([Work::Reply]));
}

#[test]
fn an_eval_makes_no_errands() {
    let request = request_with(&[(Moment::Start, Effect::Write)]);
    let mut machine = Machine::queued_with(Request { purpose: Purpose::Eval, ..request });
    assert_eq!(machine.advance(ROOT), ["runStarted"]);
}
