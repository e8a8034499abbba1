//! Stores that the first release wrote. Every later release must open them without losing data.

use abide_test_postgres::Cluster;

use crate::support::*;

on_every_store!(a_format_1_store_opens_intact_and_its_half_done_tree_finishes);

/// Returns a fresh checkout of the stored agents' project, with a copy of their store.
fn with_format_1(store: Store) -> Sandbox {
    let mut sandbox = Sandbox::new(store, |_| unreachable!("the model is a script"));
    sandbox.unset("ABIDE_MODEL").set("FORMAT", in_repository("crates/abide/tests/format-1"));
    let copy = sandbox.root.join("copy");
    let (url, restore) = match store {
        Store::Sqlite => {
            (format!("sqlite:{}/state.db", copy.display()), r#"cp -R "$FORMAT/sqlite" ../copy"#)
        }
        Store::Jsonl => (format!("jsonl:{}", copy.display()), r#"cp -R "$FORMAT/jsonl" ../copy"#),
        _ => {
            let dump = in_repository("crates/abide/tests/format-1/postgres.sql");
            (Cluster::shared().restore(&dump), "")
        }
    };
    sandbox.set("ABIDE_STORE", url);
    sandbox.sh(&format!("\"$FORMAT/check-out.sh\"\n{restore}")).succeeds();
    sandbox
}

fn a_format_1_store_opens_intact_and_its_half_done_tree_finishes(store: Store) {
    let sandbox = with_format_1(store);
    let run = |prompt, key| sandbox.abide(["run", prompt, "--key", key]);
    sandbox.abide(["store", "migrate"]).succeeds();
    sandbox.check_store().succeeds();

    assert_eq!(run("Say hello", "finished").succeeds().stdout, "Hello, café.\n");
    run("Say hello", "pruned").succeeds();
    assert_eq!(sandbox.agents().len(), 2, "the pruned key is still spent");
    assert_contains(&sandbox.abide(["token", "list"]).succeeds().stdout, "reader");

    let [held] = &sandbox.approvals()[..] else { panic!("one call was held") };
    sandbox.abide(["approve", &text(held, "id")]).succeeds();
    let finished = run("Release it", "half-done").args(["--json"]).succeeds();

    let result = finished.result();
    assert_eq!(text(&result, "text").trim_end(), "announced\n\n1.0\nNotes");
    assert_eq!(sandbox.marks("ran"), ["announce"], "nothing else ran, or ran again");
    let events = sandbox.events(&text(&result, "agentId"));
    let calls = of_type(&events, "callFinished");
    assert_eq!(calls.iter().filter(|call| call["outcome"] == "interrupted").count(), 1);
    assert_eq!(calls.iter().filter(|call| call["fullOutput"].is_string()).count(), 1);
    assert_eq!(of_type(&events, "modelReplied").len(), 11);
    sandbox.check_store().succeeds();
}
