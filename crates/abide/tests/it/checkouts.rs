//! Checkpoints in a checkout that a person also uses, and that may hold the history too.

use crate::support::*;

/// A repository whose store is `history`. Its agent runs each prompt as a command.
fn repository() -> Sandbox {
    let mut sandbox = Sandbox::new(Store::Default, |request| match request.turns_since_prompt {
        0 => shell(request.prompt()),
        _ => say("done"),
    });
    sandbox.write("notes", "one\n");
    sandbox.set("ABIDE_STORE", "jsonl:history").git_init();
    sandbox
}

fn repository_with_blobs_apart() -> Sandbox {
    let mut sandbox = repository();
    let blobs = sandbox.store_url(Store::Sqlite, "blobs");
    sandbox.set("ABIDE_BLOBS", blobs);
    sandbox
}

/// Suspends an agent after `command`, commits `paths`, and moves to a clone.
fn hand_over(command: &str, paths: &str) -> Sandbox {
    let mut sandbox = repository();
    sandbox.abide(["run", command, "--max-steps", "1"]).exits(75);
    sandbox.sh(&format!("git add {paths}; git commit -m History; git clone . ../clone")).succeeds();
    sandbox.project = sandbox.root.join("clone");
    sandbox
}

#[test]
fn a_run_resumes_with_its_files_in_a_clone_of_the_commit_that_added_its_history() {
    for first in ["true", "touch mine; git add mine; git commit -m Mine"] {
        let sandbox = hand_over(&format!("{first}; echo two >>notes"), "history");

        sandbox.abide(["resume"]).succeeds();

        assert_eq!(sandbox.read("notes"), "one\ntwo\n");
        assert_eq!(sandbox.sh("git log -1 --format=%s").succeeds().stdout, "History\n");
        let diff = sandbox.abide(["show", &sandbox.root_id(), "--diff"]).succeeds();
        assert_contains(&diff.stdout, "+two");
    }
}

#[test]
fn a_commit_that_adds_more_than_history_is_a_mismatch() {
    let sandbox = hand_over("echo two >>notes; touch other", "history other");

    assert_contains(&sandbox.abide(["resume"]).exits(2).stderr, "--no-restore");
    assert_eq!(sandbox.read("notes"), "one\n");
}

#[test]
fn a_resume_names_the_files_that_changed_while_it_was_away() {
    let sandbox = repository();
    sandbox.abide(["run", "echo two >>notes", "--max-steps", "1"]).exits(75);
    sandbox.write("notes", "mine\n");

    assert_contains(&sandbox.abide(["resume"]).succeeds().stderr, "and kept: \"notes\"");
    assert_eq!(sandbox.read("notes"), "mine\n");
}

#[test]
fn a_restore_says_that_it_switched_branch() {
    let sandbox = repository();
    sandbox.sh("git clone . ../clone").succeeds();
    sandbox.abide(["run", "git checkout -b fix; git commit --allow-empty -m Fix"]).succeeds();

    let follow_up = ["run", "true", "--workspace", "../clone", "--agent", &sandbox.root_id()];

    assert_contains(&sandbox.abide(follow_up).succeeds().stderr, "on \"fix\"");
}

#[test]
fn a_project_sets_the_size_limit() {
    let sandbox = repository();
    sandbox.write("abide.toml", "max_checkpoint_mib = 1");

    let run = sandbox.abide(["run", "seq 300000 >large"]).succeeds();

    assert_contains(&run.stderr, "\"large\" (over the size limit)");
}

/// Commits an agent on `main`, and on `side` a follow-up that writes `theirs`. Ends on `main`.
fn continue_on_a_branch(sandbox: &Sandbox) -> String {
    sandbox.sh("$ABIDE run 'echo two >>notes'; git add -A; git commit -m Shared").succeeds();
    let id = sandbox.root_id();
    sandbox.sh("git checkout -b side").succeeds();
    sandbox.abide(["run", "echo theirs >theirs", "--agent", &id]).succeeds();
    sandbox.sh("git add -A; git commit -m Theirs; git checkout main").succeeds();
    id
}

#[test]
fn prune_keeps_the_blobs_that_a_tree_has_on_another_branch() {
    let sandbox = repository_with_blobs_apart();
    let id = continue_on_a_branch(&sandbox);

    sandbox.sh("$ABIDE store prune --older-than 30d; git checkout side").succeeds();

    assert_contains(&sandbox.abide(["show", &id, "--diff"]).succeeds().stdout, "+theirs");
}

#[test]
fn the_side_that_repair_splits_off_has_its_own_blobs() {
    let sandbox = repository_with_blobs_apart();
    let id = continue_on_a_branch(&sandbox);
    sandbox.abide(["run", "echo ours >ours", "--agent", &id, "--no-restore"]).succeeds();
    sandbox.sh("git add -A; git commit -m Ours; git merge side").exits(1);

    sandbox.sh(&format!("$ABIDE store repair; $ABIDE rm {id}; $ABIDE store check")).succeeds();

    let diff = sandbox.abide(["show", &sandbox.root_id(), "--diff"]).succeeds();
    assert_contains(&diff.stdout, "+theirs");
}
