//! A run that is killed at a chosen point resumes from that point.

use crate::support::*;

on_every_store!(
    every_call_has_one_result_after_a_resume,
    every_call_has_one_result_after_a_cancel_and_a_follow_up,
    a_grandchild_with_a_large_journal_takes_only_its_remaining_steps,
    an_interrupted_write_is_not_repeated_and_its_processes_are_gone,
    an_interrupted_idempotent_call_runs_again_with_the_same_id,
);

/// Kills a run with one call done, one running and one not started.
fn killed_among_three_calls(store: Store) -> Sandbox {
    let sandbox = Sandbox::new(store, |request| match request.turns {
        0 => [
            "echo 1 | tee -a $MARKS/ran",
            "echo 2 >>$MARKS/ran; sleep 600",
            "echo 3 | tee -a $MARKS/ran",
        ]
        .into_iter()
        .fold(Reply::new(), |reply, command| reply.call("shell", json!({"command": command})))
        .into(),
        _ => say("done"),
    });
    let mut run = sandbox.abide(["run", "Count"]).spawn();
    run.runs_until(|_| sandbox.marks("ran").len() == 2);
    run.kill();
    sandbox
}

fn every_call_has_one_result_after_a_resume(store: Store) {
    let sandbox = killed_among_three_calls(store);

    assert_eq!(sandbox.abide(["run", "Count"]).succeeds().stdout, "done\n");

    let request = sandbox.last_request();
    let [first, second, third] = outputs(&request)[..] else { panic!("{request:?}") };
    assert_eq!((request.number, first, third), (2, "1", "3"));
    assert_contains(second, "outcome is unknown");
    assert_eq!(sandbox.marks("ran"), ["1", "2", "3"]);
}

fn every_call_has_one_result_after_a_cancel_and_a_follow_up(store: Store) {
    let sandbox = killed_among_three_calls(store);
    let id = sandbox.root_id();

    sandbox.abide(["cancel", &id]).succeeds();
    sandbox.abide(["run", "Never mind", "--agent", &id]).succeeds();

    let request = sandbox.last_request();
    let [first, second, third] = outputs(&request)[..] else { panic!("{request:?}") };
    assert_eq!((request.number, request.prompt(), first), (2, "Never mind", "1"));
    assert_contains(second, "outcome is unknown");
    assert_contains(third, "had no effect");
    assert_eq!(sandbox.marks("ran"), ["1", "2"]);
}

fn a_grandchild_with_a_large_journal_takes_only_its_remaining_steps(store: Store) {
    let gate = Gate::new();
    let held = gate.clone();
    let sandbox = Sandbox::new(store, move |request| match (request.prompt(), request.turns) {
        ("root", 0) => delegate(["child"]),
        ("child", 0) => delegate(["grandchild"]),
        ("grandchild", done @ 0..5) => {
            shell(format!("echo {done} >>$MARKS/ran; yes {done}2345678 | head -c 4194304"))
        }
        ("grandchild", 5) => held.hold(shell("echo 5 >>$MARKS/ran")),
        ("grandchild", _) => say("seven steps"),
        _ => report(request),
    });
    let mut run = sandbox.abide(["run", "root"]).spawn();
    run.runs_until(|_| sandbox.requests().len() == 8);
    run.kill();
    gate.open();
    let stats = &sandbox.abide(["store", "stats", "--json"]).succeeds().json()[0];
    assert!(stats["blobBytes"].as_u64().unwrap() >= 20 << 20, "{stats}");

    assert_eq!(sandbox.abide(["resume", &sandbox.root_id()]).succeeds().stdout, "seven steps\n");

    let requests = sandbox.requests();
    let since: Vec<_> = requests[8..].iter().map(|it| (it.prompt(), it.results.len())).collect();
    assert_eq!(since, [("grandchild", 5), ("grandchild", 6), ("child", 1), ("root", 1)]);
    assert_eq!(sandbox.marks("ran"), ["0", "1", "2", "3", "4", "5"]);
}

/// Kills a run after the tool `append`, which has the given effect, has done its work but before it
/// returns.
fn killed_in_a_tool(store: Store, effect: &str) -> Sandbox {
    let sandbox = Sandbox::new(store, |request| {
        if request.turns == 0 {
            return call("append", json!({}));
        }
        report(request)
    });
    let command = "echo $ABIDE_CALL_ID >>$MARKS/calls
        [ -e $MARKS/pids ] || { sleep 600 & echo $$ $! >$MARKS/pids; wait; }
        echo appended";
    sandbox.define_tool("append", command, &format!("effect = '{effect}'"));
    let mut run = sandbox.abide(["run", "Append"]).spawn();
    run.runs_until(|_| !sandbox.marks("pids").is_empty());
    assert!(sandbox.marks("pids")[0].split(' ').all(is_alive));
    run.kill();
    sandbox
}

fn an_interrupted_write_is_not_repeated_and_its_processes_are_gone(store: Store) {
    let sandbox = killed_in_a_tool(store, "write");

    let mut run = sandbox.abide(["run", "Append"]).spawn();
    run.runs_until(|_| sandbox.requests().len() == 2);

    assert!(!sandbox.marks("pids")[0].split(' ').any(is_alive));
    assert_contains(&run.exits(0).stdout, "outcome is unknown");
    assert_eq!(sandbox.marks("calls").len(), 1);
}

fn an_interrupted_idempotent_call_runs_again_with_the_same_id(store: Store) {
    let sandbox = killed_in_a_tool(store, "idempotent");

    assert_eq!(sandbox.abide(["run", "Append"]).succeeds().stdout, "appended\n");

    let [first, second] = &sandbox.marks("calls")[..] else { panic!("it did not run twice") };
    assert!(!first.is_empty() && first == second);
}

#[test]
fn an_interrupted_write_can_wait_for_approval() {
    let sandbox = killed_in_a_tool(Store::Sqlite, "write");

    let asked = sandbox.abide(["resume", "--on-interrupted", "ask", "--json"]).exits(3).result();
    assert_eq!(asked["approvals"][0]["cause"], "interrupted");
    assert_eq!(sandbox.marks("calls").len(), 1);

    sandbox.abide(["approve", &text(&asked["approvals"][0], "id")]).succeeds();
    assert_eq!(sandbox.abide(["resume"]).succeeds().stdout, "appended\n");
    assert_eq!(sandbox.marks("calls").len(), 2);
}

#[test]
fn a_run_that_keeps_killing_its_process_is_suspended() {
    let sandbox = Sandbox::new(Store::Sqlite, |_| call("crash", json!({})));
    let command = format!("{}; kill -9 $(cat $MARKS/pid); sleep 600", until_marked("pid"));
    sandbox.define_tool("crash", &command, "effect = 'idempotent'");

    let attempts = (0..10)
        .map(|_| sandbox.sh("echo $$ >$MARKS/pid; exec $ABIDE run Crash --json").spawn().wait());
    let survivor = attempts.into_iter().find(|output| output.status.code().is_some()).unwrap();

    assert_eq!(survivor.status.code(), Some(75));
    assert_eq!(survivor.result()["cause"], "crashLoop");
    assert_eq!(sandbox.requests().len(), 1);
}
