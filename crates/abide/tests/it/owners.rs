//! Several processes that share one store.

use crate::support::*;

on_every_store!(
    sixteen_processes_can_start_on_a_store_that_does_not_exist,
    when_two_processes_resume_a_run_one_owns_it_and_the_other_names_the_owner,
    a_dead_owners_run_is_listed_as_interrupted_and_needs_no_force,
);

fn silent_at_first(request: &Request) -> Action {
    if request.number == 1 { Action::Silence } else { say("done") }
}

fn sixteen_processes_can_start_on_a_store_that_does_not_exist(store: Store) {
    let mut sandbox = Sandbox::new(store, |request| say(request.prompt()));
    sandbox.set("ABIDE_LEASE", "1m");

    let runs: Vec<_> = (0..16).map(|n| sandbox.abide(["run", &n.to_string()]).spawn()).collect();

    for (n, run) in runs.into_iter().enumerate() {
        assert_eq!(run.exits(0).stdout, format!("{n}\n"));
    }
    assert_eq!(sandbox.agents().len(), 16);
    sandbox.abide(["store", "check"]).succeeds();
}

fn when_two_processes_resume_a_run_one_owns_it_and_the_other_names_the_owner(store: Store) {
    let gate = Gate::new();
    let held = gate.clone();
    let sandbox = Sandbox::new(store, move |request| match request.turns {
        0 => call("ls", json!({})),
        _ => held.hold(say("done")),
    });
    sandbox.abide(["run", "Look", "--max-steps", "1"]).exits(75);
    let id = sandbox.root_id();

    let [mut owner, mut other] = [(); 2].map(|()| sandbox.abide(["resume", &id]).spawn());
    wait_until("one gives way", || owner.has_ended() || other.has_ended());
    if owner.has_ended() {
        std::mem::swap(&mut owner, &mut other);
    }

    let name = format!("process {} on", owner.id());
    assert_contains(&other.exits(75).stderr, &name);
    assert_contains(&text(&sandbox.agents()[0], "holder"), &name);
    gate.open();
    assert_eq!(owner.exits(0).stdout, "done\n");
    assert_eq!(sandbox.requests().len(), 2);
}

fn a_dead_owners_run_is_listed_as_interrupted_and_needs_no_force(store: Store) {
    let sandbox = Sandbox::new(store, silent_at_first);
    let mut run = sandbox.abide(["run", "Wait"]).spawn();
    run.runs_until(|_| sandbox.requests().len() == 1);
    assert_eq!(sandbox.agents()[0]["status"], "running");

    run.kill();

    // Postgres detects a dead owner only when its lease expires.
    if store == Store::Postgres {
        wait_until("the lease runs out", || sandbox.agents()[0]["holder"].is_null());
    }
    assert_eq!(sandbox.agents()[0]["status"], "interrupted");
    assert_eq!(sandbox.abide(["resume"]).succeeds().stdout, "done\n");
}

#[test]
fn an_owner_whose_lease_expired_commits_nothing_and_starts_nothing() {
    let gate = Gate::new();
    let held = gate.clone();
    let sandbox = Sandbox::new(Store::Postgres, move |request| match request.number {
        1 => held.hold(shell("echo stale >>$MARKS/ran")),
        2 => shell(format!("echo fresh >>$MARKS/ran; {}", until_marked("go"))),
        _ => say("done"),
    });
    let mut stale = sandbox.abide(["run", "Work"]).spawn();
    stale.runs_until(|_| sandbox.requests().len() == 1);
    stale.signal(Signal::STOP);
    gate.open();
    let id = sandbox.root_id();
    let mut fresh = sandbox.abide(["resume", &id]).spawn();
    fresh.runs_until(|_| !sandbox.marks("ran").is_empty());
    let before = sandbox.events(&id);

    stale.signal(Signal::CONT);

    assert_eq!(stale.exits(75).stdout, "");
    assert_eq!((sandbox.events(&id), sandbox.requests().len()), (before, 2));
    sandbox.mark("go");
    assert_eq!(fresh.exits(0).stdout, "done\n");
    assert_eq!(sandbox.marks("ran"), ["fresh"]);
}
