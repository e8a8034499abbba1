//! A run's way from queued to ended, and the limits on its conversation.

use super::*;
use crate::{SuspendCause, Suspension, ToolResult, Usage};

fn stops(text: &str, stop: StopReason) -> Event {
    Event::ModelReplied(Reply::new([Block::text(text)]).with_stop(stop))
}

#[test]
fn a_run_goes_from_queued_to_active_to_ended() {
    let mut machine = Machine::queued();
    assert_eq!((machine.run(ROOT).status(), machine.run(ROOT).model()), (Status::Queued, None));

    assert_eq!(machine.advance(ROOT), ["runStarted"]);
    assert_eq!(machine.run(ROOT).status(), Status::Running);
    assert_eq!(machine.next(ROOT), work([Work::Reply]));

    machine.apply(ROOT, says("done"));
    assert_eq!(machine.run(ROOT).final_answer(), "");
    assert_eq!(machine.advance(ROOT), ["runEnded"]);
    let run = machine.run(ROOT);
    assert_eq!((run.status(), run.final_answer()), (Status::Finished, "done"));
    assert_eq!((run.model(), run.own.steps), (Some("model"), 1));
    assert!(machine.tree.head().is_none());
}

#[test]
fn without_rules_nothing_starts_but_intents_and_endings_complete() {
    let without_rules = |machine: &Machine| machine.tree.next(&ROOT.into(), None);
    assert_eq!(without_rules(&Machine::queued()), WAIT);
    let mut machine = Machine::calling(&["write"]);
    assert_eq!(without_rules(&machine), WAIT);
    machine.advance(ROOT);
    assert_eq!(without_rules(&machine), work([Work::Call(0)]));
    machine.apply(ROOT, finished(0));
    machine.apply(ROOT, says("done"));
    let ended = Event::RunEnded { status: Status::Finished, reason: None };
    assert_eq!(without_rules(&machine), Step::Record(vec![(ROOT.into(), ended)]));
}

#[test]
fn a_follow_up_waits_its_turn_and_continues_the_conversation_past_a_run_that_never_started() {
    let mut machine = Machine::started();
    machine.apply("second", Event::RunQueued(request("never")));
    machine.apply("third", Event::RunQueued(request("more")));
    assert_eq!(machine.next("third"), WAIT);
    machine.apply(ROOT, says("done"));
    machine.advance(ROOT);
    machine.apply("second", cancel());
    assert_eq!(machine.advance("second"), ["runEnded"]);

    assert_eq!(machine.advance("third"), ["runStarted"]);
    let reply = Message::Assistant(vec![Block::text("done")]);
    let expected = [Message::User("go".into()), reply, Message::User("more".into())];
    assert_eq!(machine.messages("third"), expected);
}

#[test]
fn results_join_the_conversation_together_and_in_the_order_of_their_calls() {
    let mut machine = Machine::calling(&["read", "read"]);
    machine.apply(ROOT, finished(1));
    assert_eq!(machine.messages(ROOT).len(), 2);
    machine.apply(ROOT, finished(0));
    let results = ["0", "1"].map(|id| ToolResult::ok(id.into(), format!("out {id}")));
    assert_eq!(machine.messages(ROOT)[2], Message::Results(results.into()));
    assert_eq!(machine.next(ROOT), work([Work::Reply]));
}

#[test]
fn a_truncated_reply_is_continued_and_a_refusal_fails_the_run() {
    let endings =
        [(StopReason::Complete, Status::Finished, "ab"), (StopReason::Refusal, Status::Failed, "")];
    for (stop, status, answer) in endings {
        let mut machine = Machine::started();
        machine.apply(ROOT, stops("a", StopReason::Length));
        assert_eq!(machine.next(ROOT), work([Work::Reply]));
        machine.apply(ROOT, stops("b", stop));
        machine.advance(ROOT);
        assert_eq!(
            (machine.run(ROOT).status(), machine.run(ROOT).final_answer()),
            (status, answer)
        );
    }
}

#[test]
fn four_unusable_replies_in_a_row_fail_the_run() {
    let mut machine = Machine::started();
    let three_unusable = |machine: &mut Machine| {
        for reply in [stops("a", StopReason::Length), calls(&["unknown"]), calls(&["unknown"])] {
            machine.apply(ROOT, reply);
            machine.advance(ROOT);
            assert_eq!(machine.next(ROOT), work([Work::Reply]));
        }
    };
    three_unusable(&mut machine);
    machine.apply(ROOT, calls(&["read"]));
    machine.apply(ROOT, finished(0));
    three_unusable(&mut machine);
    machine.apply(ROOT, calls(&["unknown"]));
    assert_eq!(machine.advance(ROOT), ["callFinished", "runEnded"]);
    assert_eq!(machine.run(ROOT).status(), Status::Failed);
}

#[test]
fn a_conversation_is_summarised_past_four_fifths_of_the_context() {
    let mut machine = Machine::started();
    let Event::ModelReplied(reply) = calls(&["read"]) else { unreachable!() };
    machine.apply(ROOT, Event::ModelReplied(reply.with_usage(Usage::new(799, 0))));
    // The result adds one token.
    machine.apply(ROOT, finished(0));
    machine.options().limits.context_tokens = Some(1_000);
    assert_eq!(machine.next(ROOT), work([Work::Reply]));
    machine.options().limits.context_tokens = Some(999);
    assert_eq!(machine.next(ROOT), work([Work::Summary(0)]));

    let summary = "so far".to_owned();
    machine.apply(ROOT, Event::Compacted { summary, kept: 0, usage: Usage::default() });
    assert_eq!((machine.messages(ROOT).len(), machine.next(ROOT)), (1, work([Work::Reply])));
}

#[test]
fn an_overflow_asks_for_a_summary_or_fails_a_run_that_has_only_its_prompt() {
    let overflow = || Event::Overflowed { reason: "too long".to_owned() };
    let mut machine = Machine::calling(&["read"]);
    machine.apply(ROOT, finished(0));
    machine.apply(ROOT, overflow());
    assert_eq!(machine.next(ROOT), work([Work::Summary(0)]));

    let mut machine = Machine::started();
    machine.apply(ROOT, overflow());
    assert_eq!(machine.advance(ROOT), ["runEnded"]);
    assert_eq!(machine.run(ROOT).status(), Status::Failed);
}

#[test]
fn suspensions_are_counted_until_a_claim_shows_progress() {
    let mut machine = Machine::started();
    for (progress, count) in [(0, 1), (0, 2), (1, 1)] {
        machine.apply(
            ROOT,
            Event::Claimed { holder: String::new(), progress, strikes: 0, safeguards: None },
        );
        assert_eq!(machine.run(ROOT).status(), Status::Running);
        machine.apply(ROOT, Event::Suspended(Suspension::new(SuspendCause::Outage, "down")));
        let run = machine.run(ROOT);
        assert_eq!((run.status(), run.reason()), (Status::Suspended, Some("down")));
        assert_eq!((run.suspensions_without_progress, run.claim), (count, None));
    }
}

#[test]
fn a_cancel_gives_every_call_a_result_before_the_run_ends() {
    let mut machine = Machine::calling(&["write", "write"]);
    machine.advance(ROOT);
    machine.apply(ROOT, cancel());
    assert_eq!(machine.result(ROOT).outcome, CallOutcome::Interrupted);
    assert_eq!(machine.result(ROOT).outcome, CallOutcome::Cancelled);
    assert_eq!(machine.advance(ROOT), ["runEnded"]);
    assert_eq!(machine.run(ROOT).status(), Status::Cancelled);
}
