//! Starting, limiting, collecting and cancelling subagents.

use super::*;

impl Machine {
    /// Takes the step that starts a subagent of `parent`, and returns the id of its run.
    #[track_caller]
    fn start_subagent(&mut self, parent: &str) -> String {
        match &self.step(parent)[..] {
            [
                (_, Event::SubagentStarted { .. }),
                (_, Event::RunQueued(_)),
                (child, Event::RunStarted { .. }),
            ] => child.to_string(),
            events => panic!("expected a subagent, not {events:?}"),
        }
    }
}

#[test]
fn a_subagents_answer_and_totals_go_to_its_parent_and_it_is_then_forgotten() {
    let mut machine = Machine::calling(&["task"]);
    let child = machine.start_subagent(ROOT);
    assert_eq!((machine.next(ROOT), machine.next(&child)), (WAIT, work([Work::Reply])));
    assert_eq!(machine.messages(&child), [Message::User("help".into())]);
    machine.apply(&child, says("helped"));
    machine.advance(&child);
    assert_eq!(machine.tree.total().steps, 2);

    assert_eq!(machine.result(ROOT).output, "helped");
    assert!(machine.tree.run(&child.as_str().into()).is_none());
    assert_eq!((machine.run(ROOT).own.steps, machine.tree.total().steps), (1, 2));
}

#[test]
fn a_task_past_the_limit_on_depth_or_subagents_is_denied() {
    let mut machine = Machine::calling(&["task", "task"]);
    let limits = &mut machine.options().limits;
    (limits.max_depth, limits.max_subagents) = (1, 1);
    let child = machine.start_subagent(ROOT);
    machine.apply(&child, calls(&["task"]));
    for (run, limit) in [(&*child, "limit on depth"), (ROOT, "limit on subagents")] {
        let result = machine.result(run);
        assert!(
            result.outcome == CallOutcome::Denied && result.output.contains(limit),
            "{result:?}"
        );
    }
}

#[test]
fn a_task_with_wrong_arguments_is_invalid() {
    for input in [
        json!({}),
        json!({"subagent_type": "general", "prompt": " "}),
        json!({"subagent_type": "unknown", "prompt": "help"}),
    ] {
        let mut machine = Machine::started();
        machine.apply(ROOT, calls_with(&["task"], &input));
        assert_eq!(machine.result(ROOT).outcome, CallOutcome::Invalid, "{input}");
    }
}

#[test]
fn a_cancelled_parent_ends_only_after_its_subagent() {
    let mut machine = Machine::calling(&["task"]);
    let child = machine.start_subagent(ROOT);
    machine.apply(ROOT, cancel());
    assert_eq!(machine.step(ROOT), [(child.as_str().into(), cancel())]);
    assert_eq!(machine.next(ROOT), WAIT);
    assert_eq!(machine.advance(&child), ["runEnded"]);
    assert_eq!(machine.advance(ROOT), ["callFinished", "runEnded"]);
}
