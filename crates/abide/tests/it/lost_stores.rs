//! An agent that deletes the store that it is running on.

use crate::{clones::*, support::*};

/// Writes a file, runs its prompt as a command, and then runs one more command.
fn vandal(request: &Request) -> Action {
    match request.turns {
        0 => shell("echo before >> $MARKS/ran; echo work > edited"),
        1 => shell(request.prompt()),
        2 => shell("echo after >> $MARKS/ran"),
        _ => say("done"),
    }
}

#[test]
fn a_deleted_default_store_is_restored_and_its_key_repeats_nothing() {
    for command in ["rm -rf .git && git init -q", "rm -rf .git", "mv .git ../moved"] {
        let sandbox = repository(Store::Default, "checkpoints = false", vandal);
        let run = || sandbox.abide(["run", command, "--key", "once"]).succeeds();
        assert_contains(&run().stderr, "has been restored");
        assert_eq!(run().stdout, "done\n");
        assert_eq!(sandbox.marks("ran"), ["before", "after"], "{command}");
        sandbox.check_store().succeeds();
    }
}

#[test]
fn with_checkpoints_a_replaced_repository_fails_the_run_and_its_key_repeats_nothing() {
    let sandbox = repository(Store::Default, "", vandal);
    let command = "$ABIDE run 'rm -rf .git && git init -q' --key once";
    let run = sandbox.sh(command).exits(1);
    assert_contains(&run.stderr, ".git was deleted or replaced during the run");
    sandbox.sh(&format!("! {command}")).succeeds();
    assert_eq!(sandbox.marks("ran"), ["before", "after"]);
    sandbox.check_store().succeeds();
}

#[test]
fn a_store_that_cannot_be_restored_stops_the_run_before_its_next_effect() {
    let flags = ["--store=jsonl:../gone", "--blobs=jsonl:../gone"];
    let sandboxes = flags.map(|_| repository(Store::Sqlite, "", vandal));
    let runs = sandboxes.iter().zip(flags).map(|(sandbox, flag)| {
        (sandbox, sandbox.abide(["run", "rm -r ../gone", "--json", flag]).spawn())
    });
    for (sandbox, run) in runs.collect::<Vec<_>>() {
        let result = run.exits(75).result();
        assert_contains(&text(&result, "reason"), "gone: it was deleted or moved while in use");
        assert_eq!((&result["cause"], &result["steps"]), (&json!("store"), &json!(2)));
        assert_eq!(sandbox.marks("ran"), ["before"]);
    }
}

#[test]
fn a_deleted_sqlite_blob_store_is_restored() {
    let mut sandbox = repository(Store::Jsonl, "", vandal);
    sandbox.set("ABIDE_BLOBS", "sqlite:../blobs/blobs.db");
    let run = sandbox.abide(["run", "rm -r ../blobs"]).succeeds();
    assert_contains(&run.stderr, "has been restored");
    sandbox.check_store().succeeds();
}

#[test]
fn a_worker_continues_on_the_restored_store() {
    let sandbox = repository(Store::Sqlite, "", vandal);
    let _worker = sandbox.abide(["worker"]).spawn();
    let submit = |command| sandbox.abide(["submit", command, "--wait"]).succeeds().stdout;
    assert_eq!(submit("rm -r $MARKS/../store.db*"), "done\n");
    assert_eq!(submit("true"), "done\n");
    assert_eq!(sandbox.marks("ran"), ["before", "after", "before", "after"]);
    assert_eq!(sandbox.agents().len(), 2);
}

#[test]
fn a_readiness_check_restores_a_deleted_store_and_fails_if_it_cannot() {
    let sandbox = repository(Store::Default, "", |_| say("done"));
    sandbox.abide(["run", "Go"]).succeeds();
    let mut server = sandbox.abide(["serve", "--listen=127.0.0.1:0", "--concurrency=0"]).spawn();
    server.wait_for_output("serving");
    let address = server.printed().split(['#', '\n']).next().unwrap().to_owned();
    let probe = format!("curl -s --noproxy '*' -o /dev/null -w '%{{http_code}}' {address}readyz");
    let status_after = |command| sandbox.sh(&format!("{command}; {probe}")).succeeds().stdout;

    assert_eq!(status_after("rm -r .git/abide; touch .git/abide"), "503");
    assert_eq!(status_after("rm .git/abide"), "200");
    assert_eq!(sandbox.agents().len(), 1);
}
