//! Signals, limits and cancellation.

use std::time::{Duration, Instant};

use crate::support::*;

on_every_store!(
    int_term_and_hup_suspend_a_tree_cleanly,
    a_ci_job_that_is_cancelled_without_warning_can_be_resumed,
    limits_apply_to_a_growing_tree_across_kills_and_a_cancel_ends_it,
);

/// Returns a tree in which one subagent waits for the gate, and another runs a read that waits for
/// the mark `go`.
fn busy_tree(store: Store) -> (Sandbox, Gate) {
    let gate = Gate::new();
    let held = gate.clone();
    let sandbox = Sandbox::new(store, move |request| match (request.prompt(), request.turns) {
        ("root", 0) => delegate(["think", "read"]),
        ("think", _) => held.hold(say("thought")),
        ("read", 0) => call("slow_read", json!({})),
        _ => report(request),
    });
    let command = format!("echo $$ >>$MARKS/pids; {}; echo read", until_marked("go"));
    sandbox.define_tool("slow_read", &command, "effect = 'read'");
    (sandbox, gate)
}

fn finish(sandbox: &Sandbox, gate: &Gate) {
    gate.open();
    sandbox.mark("go");
    assert_eq!(sandbox.abide(["run", "root"]).succeeds().stdout, "thought\nread\n");
    assert_eq!(sandbox.agents().len(), 1);
}

fn int_term_and_hup_suspend_a_tree_cleanly(store: Store) {
    let (sandbox, gate) = busy_tree(store);

    for (earlier, signal) in [Signal::INT, Signal::TERM, Signal::HUP].into_iter().enumerate() {
        let mut run = sandbox.abide(["run", "root", "--json"]).spawn();
        run.runs_until(|_| sandbox.marks("pids").len() > earlier);
        run.signal(signal);

        // A stop that took five seconds would have hit the hard limit and printed no result.
        assert_eq!(run.exits(75).result()["cause"], "stopped");
        let agent = &sandbox.agents()[0];
        assert_eq!((&agent["status"], &agent["holder"]), (&json!("suspended"), &Value::Null));
        wait_until("the tool is gone", || !is_alive(&sandbox.marks("pids")[earlier]));
    }

    finish(&sandbox, &gate);
}

fn a_ci_job_that_is_cancelled_without_warning_can_be_resumed(store: Store) {
    let (sandbox, gate) = busy_tree(store);
    let mut step = sandbox.sh("trap : INT TERM; $ABIDE run root; echo after").spawn();
    step.runs_until(|_| !sandbox.marks("pids").is_empty());

    step.signal(Signal::INT);
    step.signal(Signal::TERM);
    assert_eq!(sandbox.agents()[0]["status"], "running", "only the shell has heard");
    step.signal_group(Signal::KILL);
    step.wait();

    finish(&sandbox, &gate);
}

/// Starts a run whose write continues until the mark `go` exists, and sends it Ctrl-C.
fn interrupted_in_a_write() -> (Sandbox, Process) {
    let sandbox = Sandbox::new(Store::Sqlite, |request| match request.turns {
        0 => shell(format!("echo $$ >>$MARKS/pids; {}; echo written", until_marked("go"))),
        _ => report(request),
    });
    let mut run = sandbox.abide(["run", "Write", "--json"]).spawn();
    run.runs_until(|_| !sandbox.marks("pids").is_empty());
    run.signal(Signal::INT);
    (sandbox, run)
}

#[test]
fn a_write_that_never_ends_does_not_block_a_stop() {
    let (sandbox, run) = interrupted_in_a_write();

    assert_eq!(run.exits(75).result()["cause"], "stopped");

    assert_contains(&sandbox.abide(["resume"]).succeeds().stdout, "outcome is unknown");
    assert_eq!(sandbox.marks("pids").len(), 1);
}

#[test]
fn a_second_ctrl_c_quits_without_waiting_for_a_write() {
    let (sandbox, mut run) = interrupted_in_a_write();

    wait_until("it quits", || {
        let has_ended = run.has_ended();
        if !has_ended {
            run.signal(Signal::INT);
        }
        has_ended
    });

    assert!(of_type(&run.exits(75).json(), "result").is_empty(), "it waited to stop cleanly");
    assert_contains(&sandbox.abide(["resume"]).succeeds().stdout, "outcome is unknown");
}

#[test]
fn a_timeout_suspends_a_tree_and_loses_no_work() {
    let (sandbox, gate) = busy_tree(Store::Sqlite);
    let started = Instant::now();

    let result = sandbox.abide(["run", "root", "--timeout", "1s", "--json"]).exits(75).result();

    assert!(started.elapsed() >= Duration::from_secs(1));
    assert_eq!(result["cause"], "limit");
    finish(&sandbox, &gate);
}

#[test]
fn steps_are_counted_across_restarts_and_a_higher_limit_resumes_the_run() {
    let sandbox = Sandbox::new(Store::Sqlite, |request| match request.turns {
        ..4 => call("ls", json!({})),
        _ => say("done"),
    });

    for (limit, code) in [(2, 75), (2, 75), (4, 75), (5, 0)] {
        sandbox.abide(["run", "Look", "--max-steps", &limit.to_string()]).exits(code);
        assert_eq!(sandbox.requests().len(), limit);
    }
}

fn limits_apply_to_a_growing_tree_across_kills_and_a_cancel_ends_it(store: Store) {
    // Each agent starts three subagents, and hangs once they have all been refused or have ended.
    let sandbox = Sandbox::new(store, |request| match request.turns {
        _ if request.number == 4 => Action::Silence,
        0 => delegate(["a", "b", "c"].map(|child| format!("{}{child}", request.prompt()))),
        _ => Action::Silence,
    });
    let run = || sandbox.abide(["run", "r", "--max-depth", "2", "--max-subagents", "10", "--json"]);
    let mut first = run().spawn();
    first.runs_until(|_| sandbox.requests().len() >= 4);
    first.kill();
    let id = sandbox.root_id();
    let tree = || sandbox.abide(["show", &id, "--json"]).succeeds().json();

    // The root's reply alone has used this many tokens.
    assert_eq!(run().args(["--max-tokens", "15"]).exits(75).result()["cause"], "limit");
    let asked = sandbox.requests().len();
    assert_eq!(run().args(["--max-tokens", "15"]).exits(75).result()["cause"], "limit");
    assert_eq!(sandbox.requests().len(), asked);

    let mut owner = run().spawn();
    owner.runs_until(|_| tree().iter().filter(|agent| agent["steps"] == 1).count() == 11);
    sandbox.abide(["cancel", &id]).succeeds();

    assert_eq!(owner.exits(1).result()["status"], "cancelled");
    let (tree, asked) = (tree(), sandbox.requests().len());
    assert_eq!(tree.len(), 11);
    assert!(tree.iter().all(|it| it["status"] == "cancelled" && it["depth"].as_u64() <= Some(2)));
    sandbox.abide(["resume", &id]).exits(1);
    assert_eq!(sandbox.requests().len(), asked);
}
