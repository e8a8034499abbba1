//! Runs with more output or more turns than fit in a model's context.

use std::sync::atomic::{AtomicUsize, Ordering};

use abide_test_provider::Usage;

use crate::support::*;

on_every_store!(huge_output_is_excerpted_and_a_refused_conversation_is_summarised);

fn huge_output_is_excerpted_and_a_refused_conversation_is_summarised(store: Store) {
    const MAX_REQUEST_BYTES: usize = 200_000;
    let steps = AtomicUsize::new(0);
    let sandbox = Sandbox::new(store, move |request| {
        if request.body.len() > MAX_REQUEST_BYTES {
            return Action::too_long();
        }
        if request.tools.is_empty() {
            return say("So far there was a lot of output.");
        }
        match steps.fetch_add(1, Ordering::SeqCst) {
            0 => shell("echo start; yes 0123456789abcdefghi | head -c 50000000; echo end"),
            1 => {
                let id = request.results[0].output.split('"').nth_back(1).unwrap();
                call("read_output", json!({"id": id, "offset": 1_000_006}))
            }
            step @ 2..8 => shell(format!("yes {step}23456789 | head -c 55000")),
            _ => say("done"),
        }
    });

    assert_eq!(sandbox.abide(["run", "Print a lot"]).succeeds().stdout, "done\n");

    let requests = sandbox.requests();
    let [excerpt, more] = outputs(&requests[2])[..] else { panic!("not two results") };
    assert!(excerpt.len() < 64 << 10 && excerpt.starts_with("start") && excerpt.contains("end\n"));
    assert!(more.starts_with("0123456789abcdefghi\n"));
    let last = sandbox.last_request();
    assert_contains(&last.user_texts.concat(), "a lot of output");
    assert_contains(&last.user_texts.concat(), "Print a lot");
    let events = sandbox.events(&sandbox.root_id());
    assert_eq!(of_type(&events, "callFinished").len(), 8, "the whole history stays readable");
}

#[test]
fn a_conversation_that_nears_the_context_is_summarised_once_across_a_kill() {
    let sandbox = Sandbox::new(Store::Sqlite, |request| {
        let usage = Usage { input_tokens: 3_000 * request.turns as u64, ..Usage::default() };
        match request.number {
            _ if request.tools.is_empty() => say("I looked four times."),
            ..=4 => Reply::new().call("ls", json!({})).usage(usage).into(),
            6 => Action::Silence,
            _ => say("done"),
        }
    });
    let run = || sandbox.abide(["run", "Look around", "--context-tokens", "10000"]);
    let mut first = run().spawn();
    first.runs_until(|_| sandbox.requests().len() == 6);
    first.kill();

    assert_eq!(run().succeeds().stdout, "done\n");

    let [.., summary, killed, resent] = &sandbox.requests()[..] else { unreachable!() };
    assert!(summary.tools.is_empty() && killed.body == resent.body && resent.number == 7);
    assert_contains(&resent.user_texts.concat(), "I looked four times.");
}
