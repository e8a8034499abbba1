//! Temporary and permanent provider failures.

use std::{
    sync::{
        Arc, Mutex,
        atomic::{AtomicU16, Ordering},
    },
    time::{Duration, Instant},
};

use crate::support::*;

on_every_store!(
    transient_errors_are_retried_and_leave_nothing_in_the_journal,
    a_lasting_outage_or_a_bad_key_suspends_the_tree_and_fails_no_child,
);

fn transient_errors_are_retried_and_leave_nothing_in_the_journal(store: Store) {
    let arrivals = Arc::new(Mutex::new(Vec::new()));
    let log = arrivals.clone();
    let sandbox = Sandbox::new(store, move |request| {
        let mut log = log.lock().unwrap();
        let is_retry = log.iter().any(|(turns, _)| *turns == request.turns);
        log.push((request.turns, Instant::now()));
        let partial = Reply::new().text("half a thought");
        match request.turns {
            5 => say("done"),
            _ if is_retry => call("ls", json!({})),
            0 => Action::rate_limit("1"),
            1 => Action::error(529, "Overloaded"),
            2 => Action::ErrorMidStream(partial),
            3 => Action::Cut(partial),
            _ => Action::Stall(partial),
        }
    });

    let run = sandbox.abide(["run", "Persevere", "--idle-timeout", "2s"]).succeeds();

    assert_eq!(run.stdout, "done\n");
    let arrivals = arrivals.lock().unwrap();
    assert!(
        arrivals[1].1 - arrivals[0].1 >= Duration::from_secs(1),
        "Retry-After was not honoured"
    );
    let events = sandbox.events(&sandbox.root_id());
    assert_eq!(of_type(&events, "modelReplied").len(), 6);
    assert!(!json!(events).to_string().contains("half a"));
}

fn a_lasting_outage_or_a_bad_key_suspends_the_tree_and_fails_no_child(store: Store) {
    let status = Arc::new(AtomicU16::new(503));
    let current = status.clone();
    let sandbox = Sandbox::new(store, move |request| {
        match (request.prompt(), request.turns, current.load(Ordering::SeqCst)) {
            ("root", 0, _) => delegate(["left", "right"]),
            ("root", ..) => report(request),
            (child, _, 200) => say(child),
            (.., status) => Action::error(status, "not now"),
        }
    });
    let run = || sandbox.abide(["run", "root", "--max-retries", "1", "--json"]);

    for (cause, next_status) in [("outage", 401), ("settings", 200)] {
        let output = run().exits(75);
        assert_eq!(output.result()["cause"], cause);
        assert_eq!(of_type(&output.json(), "runEnded").len(), 0);
        status.store(next_status, Ordering::SeqCst);
    }

    assert_eq!(run().succeeds().result()["text"], "left\nright");
}

#[test]
fn a_child_that_fails_permanently_returns_an_error_to_its_parent() {
    let sandbox = Sandbox::new(Store::Sqlite, |request| match (request.prompt(), request.turns) {
        ("root", 0) => delegate(["child"]),
        ("root", _) => report(request),
        _ => Action::blocked("never this"),
    });

    assert_contains(&sandbox.abide(["run", "root"]).succeeds().stdout, "never this");
    assert!(sandbox.last_request().results[0].is_error);
}
