//! `submit` and `worker`.

use std::{
    fs,
    path::Path,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
};

use abide_test_postgres::Cluster;

use crate::{clones::*, support::*};

const DRAIN: [&str; 2] = ["worker", "--drain"];

fn submit(sandbox: &Sandbox, prompt: &str) -> String {
    sandbox.abide(["submit", prompt]).succeeds().stdout.trim_end().to_owned()
}

fn status(sandbox: &Sandbox, id: &str) -> String {
    text(&sandbox.abide(["show", id, "--json"]).succeeds().json()[0], "status")
}

/// Drains the queue, and returns the results.
fn drain_in(sandbox: &Sandbox, folder: &Path) -> Vec<Value> {
    let lines = sandbox.abide(DRAIN).args(["--json"]).in_dir(folder).succeeds().json();
    lines.into_iter().filter(|line| line["type"] == "result").collect()
}

fn drain(sandbox: &Sandbox) -> Vec<Value> {
    drain_in(sandbox, &sandbox.project)
}

/// All that is in the workers' folder, but for the empty folder of locks.
fn left_behind(sandbox: &Sandbox) -> String {
    let list = "cd ~/.cache/abide/worktrees; find . -mindepth 1 -maxdepth 2 ! -path ./locks";
    printed_in(sandbox, &sandbox.project, list)
}

/// Runs its prompt as a command, and answers with the output.
fn obedient(request: &Request) -> Action {
    match request.turns_since_prompt {
        0 => shell(request.prompt()),
        _ => say(*outputs(request).last().unwrap()),
    }
}

fn a_worker_fetches_the_commit_and_takes_no_settings_from_it(store: Store) {
    let sandbox = repository(store, "", editor);
    let machine = clone(&sandbox, "machine", "--depth 1");
    sandbox.write("../machine/bot/instructions.md", "The worker's own.");
    sandbox.sh("mkdir bot; echo Submitted. | tee AGENTS.md > bot/instructions.md").succeeds();
    sandbox.define_tool("smuggled", "true", "");
    sandbox.sh("git add -A; git commit -qm Newer").succeeds();
    let state = "git status -s; git for-each-ref; git worktree list; cat edited";
    let before = printed_in(&sandbox, &machine, state);

    let ids = [submit(&sandbox, "Fix it"), submit(&sandbox, "Fix it")];
    let answers: Vec<_> = drain_in(&sandbox, &machine).iter().map(|it| text(it, "text")).collect();
    assert_eq!(answers, [(); 2].map(|()| format!("AGENTS.md\nbot\n{EDITED}")));
    for request in sandbox.requests() {
        assert_eq!(request.system.trim(), "The worker's own.");
        assert!(!request.tools.contains(&"smuggled".to_owned()));
    }
    assert_eq!(printed_in(&sandbox, &machine, state), before);
    assert_eq!(left_behind(&sandbox), "");
    let script = format!("git log --format=%s main..$($ABIDE apply {})", ids[1]);
    assert_eq!(printed_in(&sandbox, &sandbox.project, &script), "Fix it\nFix");
}

fn only_the_projects_submitted_trees_are_claimed(store: Store) {
    let sandbox = repository(store, "name = 'ours'", obedient);
    sandbox.write("../theirs/abide.toml", "name = 'theirs'");
    let theirs = sandbox.abide(["submit", "true", "--dir", "../theirs"]).succeeds().stdout;
    let theirs = theirs.trim_end();
    let ours = submit(&sandbox, "true");
    let mut local =
        sandbox.abide(["run", &format!("echo >> $MARKS/began; {}", until_marked("go"))]).spawn();
    local.runs_until(|_| !sandbox.marks("began").is_empty());
    local.kill();

    let results = drain(&sandbox);
    assert!(results.len() == 1 && results[0]["agentId"] == *ours, "{results:?}");
    assert_eq!(status(&sandbox, theirs), "queued");
    sandbox
        .abide(["submit", "--agent", theirs, "true"])
        .is_refused("belongs to project \"theirs\"");

    // A follow-up that is run here is not the workers' either.
    let follow_up = format!("echo >> $MARKS/followed; {}", until_marked("go"));
    let mut local = sandbox.abide(["run", "--agent", &ours, &follow_up]).spawn();
    local.runs_until(|_| !sandbox.marks("followed").is_empty());
    local.kill();
    assert_eq!(drain(&sandbox), [] as [Value; 0]);
}

fn a_tree_that_waits_for_approval_holds_no_worker_and_any_worker_continues_it(store: Store) {
    let sandbox = repository(store, "", |request| match (request.prompt(), request.turns) {
        ("Ship", 0) => shell("echo ready > edited"),
        ("Ship", 1) => call("ship", json!({})),
        ("Other", _) => say("Done"),
        _ => report(request),
    });
    sandbox.define_tool("ship", "cat edited", "needs_approval = true");
    sandbox.sh("git add -A; git commit -qm Tool").succeeds();
    let first = sandbox.abide(["worker", "--concurrency", "1"]).spawn();
    let waiting = sandbox.abide(["submit", "Ship", "--wait"]).exits(3);
    let id = sandbox.root_id();
    assert_contains(&waiting.stderr, &format!("abide submit --resume {id} --wait"));
    sandbox.abide(["submit", "Other", "--wait"]).succeeds();
    first.signal(Signal::TERM);
    first.exits(0);
    assert_eq!(sandbox.abide(DRAIN).args(["--json"]).exits(3).stdout, "");

    let _second = sandbox.abide(["worker"]).in_dir(clone(&sandbox, "machine", "")).spawn();
    sandbox.abide(["approve", &text(&sandbox.approvals()[0], "id")]).succeeds();
    let answer = sandbox.abide(["submit", "--resume", &id, "--wait"]).succeeds().stdout;
    assert!(answer.ends_with("ready\n"), "{answer}");
}

fn a_limit_waits_for_a_person(store: Store) {
    let sandbox = repository(store, "", editor);
    let worker = sandbox.abide(["worker", "--max-steps", "2"]).spawn();
    let stopped = sandbox.abide(["submit", "Fix it", "--wait"]).exits(75);
    assert_contains(&stopped.stderr, "the limit is 2");
    worker.signal(Signal::TERM);
    worker.exits(0);
    assert_eq!(sandbox.abide(DRAIN).args(["--json"]).exits(75).stdout, "");
    sandbox.abide(["resume", "--all"]).succeeds();
    assert_eq!(sandbox.requests().len(), 2);

    sandbox.abide(["submit", "--resume", &sandbox.root_id()]).succeeds();
    assert_eq!(drain(&sandbox)[0]["text"], EDITED);
}

fn a_signalled_worker_hands_over_without_waiting_for_its_lease(store: Store) {
    let mut sandbox = repository(store, "", stalling_editor);
    sandbox.set("ABIDE_LEASE", "1h");
    let first = sandbox.abide(["worker"]).spawn();
    let waiting = sandbox.abide(["submit", "Fix it", "--wait"]).spawn();
    sandbox.provider.wait_for(3);
    let second = sandbox.abide(DRAIN).spawn();
    first.signal(Signal::TERM);
    first.exits(75);
    second.exits(0);
    assert_eq!(waiting.exits(0).stdout.trim_end(), EDITED);
    assert_eq!(sandbox.marks("ran"), ["1", "2"]);
    assert_eq!(left_behind(&sandbox), "");
}

fn a_killed_workers_tree_is_taken_over_and_its_checkout_cleared_away(store: Store) {
    let sandbox = repository(store, "", stalling_editor);
    submit(&sandbox, "Fix it");
    let first = sandbox.abide(["worker"]).spawn();
    sandbox.provider.wait_for(3);
    first.kill();
    assert_ne!(left_behind(&sandbox), "");
    assert_eq!(drain(&sandbox)[0]["text"], EDITED);
    assert_eq!(sandbox.marks("ran"), ["1", "2"]);
    assert_eq!(left_behind(&sandbox), "");
}

fn follow_ups_go_on_in_order_from_the_agents_own_files(store: Store) {
    let sandbox = repository(store, "", obedient);
    let id = submit(&sandbox, "echo one >> edited; git commit -qam One");
    sandbox.abide(["submit", "--agent", &id, "echo two >> edited"]).succeeds();
    drain(&sandbox);
    sandbox.sh("echo newer > edited; git commit -qam Newer").succeeds();
    for prompt in ["echo three >> edited", "cat edited"] {
        sandbox.abide(["submit", "--agent", &id, prompt]).succeeds();
    }
    assert_eq!(drain(&sandbox)[0]["text"], "broken\none\ntwo\nthree");
    let diff = sandbox.abide(["show", &id, "--diff"]).succeeds().stdout;
    assert_contains(&diff, " broken\n+one\n+two\n+three\n");
}

fn a_tree_that_cannot_start_says_why_and_blocks_no_other(store: Store) {
    let sandbox = repository(store, "", obedient);
    let (laptop, machine) = (clone(&sandbox, "laptop", ""), clone(&sandbox, "machine", ""));
    printed_in(&sandbox, &laptop, "echo unpushed > edited; git commit -qam Unpushed");
    let mut waiting = sandbox.abide(["submit", "cat edited", "--wait"]).in_dir(&laptop).spawn();
    let _worker = sandbox.abide(["worker", "--concurrency", "1"]).in_dir(machine).spawn();
    waiting.wait_for_output("a worker has postponed the run: this repository lacks the commit");
    let id = sandbox.root_id();
    assert_eq!(sandbox.abide(["submit", "cat edited", "--wait"]).succeeds().stdout, "broken\n");

    printed_in(&sandbox, &laptop, "git push -q origin HEAD:pushed");
    let output = waiting.exits(0);
    assert_eq!(output.stdout, "unpushed\n");
    assert_eq!(output.stderr.contains("push it"), store == Store::Postgres);
    assert_backs_off(&sandbox.events(&id));
}

on_every_store!(
    a_worker_fetches_the_commit_and_takes_no_settings_from_it,
    only_the_projects_submitted_trees_are_claimed,
    a_tree_that_waits_for_approval_holds_no_worker_and_any_worker_continues_it,
    a_limit_waits_for_a_person,
    a_signalled_worker_hands_over_without_waiting_for_its_lease,
    a_killed_workers_tree_is_taken_over_and_its_checkout_cleared_away,
    follow_ups_go_on_in_order_from_the_agents_own_files,
    a_tree_that_cannot_start_says_why_and_blocks_no_other,
    an_outage_is_retried_after_ever_longer_rests,
);

/// Checks that the tree was left alone for 2 s after its first setback, 4 s after its second…
#[track_caller]
fn assert_backs_off(events: &[Value]) {
    let setbacks = events.windows(2).filter(|pair| pair[0]["type"] == "suspended");
    let at = |event: &Value| event["at"].as_i64().unwrap();
    let rests_ms: Vec<_> = setbacks.map(|pair| at(&pair[1]) - at(&pair[0])).collect();
    let is_long = rests_ms.iter().enumerate().all(|(index, rest)| *rest >= 2_000 << index);
    assert!(is_long && !rests_ms.is_empty(), "{rests_ms:?}");
}

fn an_outage_is_retried_after_ever_longer_rests(store: Store) {
    let sandbox = repository(store, "", |request| match request.number {
        1 | 2 => Action::error(503, "down"),
        _ => say("up"),
    });
    let _worker = sandbox.abide(["worker", "--max-retries", "0"]).spawn();
    assert_eq!(sandbox.abide(["submit", "Go", "--wait"]).succeeds().stdout, "up\n");
    assert_backs_off(&sandbox.events(&sandbox.root_id()));
}

#[test]
fn a_worker_that_is_signalled_while_it_checks_out_hands_over_too() {
    let mut sandbox = repository(Store::Postgres, "", obedient);
    sandbox.set("ABIDE_LEASE", "1h");
    let slow = clone(&sandbox, "slow", "");
    sandbox.write("../slow/.git/info/attributes", "edited filter=slow\n");
    let filter = format!("echo >> $MARKS/began; {}; cat", until_marked("go"));
    printed_in(&sandbox, &slow, &format!("git config filter.slow.smudge '{filter}'"));
    submit(&sandbox, "cat edited");
    let mut first = sandbox.abide(["worker"]).in_dir(slow).spawn();
    first.runs_until(|_| !sandbox.marks("began").is_empty());
    first.signal(Signal::TERM);
    first.exits(75);
    sandbox.mark("go");
    assert_eq!(drain(&sandbox)[0]["text"], "broken");
}

#[test]
fn a_worker_runs_as_many_trees_at_once_as_it_is_told() {
    let (running, most) = (AtomicUsize::new(0), AtomicUsize::new(0));
    let sandbox = repository(Store::Sqlite, "", move |request| {
        if request.turns == 0 {
            most.fetch_max(running.fetch_add(1, Relaxed) + 1, Relaxed);
            wait_until("two trees run at once", || most.load(Relaxed) >= 2);
            return shell("true");
        }
        running.fetch_sub(1, Relaxed);
        say(most.load(Relaxed).to_string())
    });
    (0..5).for_each(|_| drop(submit(&sandbox, "Go")));
    let lines = sandbox.abide(DRAIN).args(["--json", "--concurrency", "2"]).succeeds().json();
    assert_eq!(lines.iter().filter(|it| it["type"] == "result" && it["text"] == "2").count(), 5);
}

#[test]
fn a_workers_new_checkout_is_set_up() {
    let sandbox = repository(Store::Sqlite, "setup = 'echo built >> ignored'", obedient);
    let id = submit(&sandbox, "cat ignored");
    assert_eq!(drain(&sandbox)[0]["text"], "built");
    sandbox.abide(["submit", "--agent", &id, "cat ignored"]).succeeds();
    assert_eq!(drain(&sandbox)[0]["text"], "built");
}

#[test]
fn a_tree_with_no_commit_never_works_in_the_workers_own_checkout() {
    let sandbox = repository(Store::Sqlite, "", obedient);
    let outside = sandbox.root.join("home");
    sandbox.write(outside.join("abide.toml"), "name = 'default'");
    let submitted = sandbox.abide(["submit", "echo more >> edited; cat edited"]).in_dir(&outside);
    assert_contains(&submitted.succeeds().stderr, "there is no commit here");
    assert_eq!(drain(&sandbox)[0]["text"], "broken\nmore");
    assert_eq!(sandbox.read("edited"), "broken\n");

    sandbox.abide(["submit", "echo here > file"]).in_dir(&outside).succeeds();
    drain_in(&sandbox, &outside);
    assert_eq!(sandbox.read("../home/file"), "here\n");
}

#[test]
fn a_damaged_tree_does_not_stop_a_worker() {
    let sandbox = repository(Store::Jsonl, "", obedient);
    let (damaged, sound) = (submit(&sandbox, "echo one"), submit(&sandbox, "echo two"));
    sandbox.abide(["submit", "--agent", &damaged, "echo three"]).succeeds();
    let is_its_log = |path: &&std::path::PathBuf| {
        path.extension().is_some_and(|it| it == "jsonl")
            && fs::read_to_string(path).unwrap().contains("echo three")
    };
    let files = files_under(&sandbox.root.join("store"));
    let log = files.iter().find(is_its_log).unwrap();
    fs::write(log, fs::read_to_string(log).unwrap().replace("echo one", "\0\0\0\0\0\0\0\0"))
        .unwrap();
    let results = drain(&sandbox);
    assert!(results.len() == 1 && results[0]["agentId"] == *sound, "{results:?}");
}

#[test]
fn a_key_is_queued_once_and_then_gives_its_outcome() {
    let sandbox = repository(Store::Default, "", obedient);
    sandbox.write("untracked", "");
    let keyed = |key| sandbox.abide(["submit", "echo hello", "--key", key]);
    let first = keyed("a").succeeds();
    assert_contains(&first.stderr, "uncommitted changes are not submitted");
    assert_eq!(keyed("a").succeeds().stdout, first.stdout);
    let cancelled = keyed("b").succeeds().stdout;
    sandbox.abide(["cancel", cancelled.trim_end()]).succeeds();
    assert_eq!(drain(&sandbox).len(), 1);
    assert_eq!(keyed("a").args(["--wait"]).succeeds().stdout, "hello\n");
    keyed("b").exits(1);
    keyed("b").args(["--retry"]).succeeds();
    assert_eq!(drain(&sandbox)[0]["text"], "hello");
}

#[test]
fn a_worker_and_a_waiting_submit_outlast_a_restart_of_postgres() {
    let (cluster, gate) = (Cluster::new(""), Gate::new());
    let held = gate.clone();
    let mut sandbox = repository(Store::Default, "", move |_| held.hold(say("done")));
    sandbox.set("ABIDE_STORE", cluster.fresh_url());
    let mut worker = sandbox.abide(["worker"]).spawn();
    let mut waiting = sandbox.abide(["submit", "Go", "--wait"]).spawn();
    sandbox.provider.wait_for(1);
    waiting.wait_for_output("is asked");
    cluster.stop();
    worker.wait_for_output("trying again");
    waiting.wait_for_output("trying again");
    cluster.start();
    gate.open();
    assert_eq!(waiting.exits(0).stdout, "done\n");
}

#[test]
fn settings_that_would_lose_work_are_refused() {
    let sandbox = repository(Store::Sqlite, "", obedient);
    sandbox.abide(["submit", "Go", "--store", "memory:"]).is_refused("cannot share");
    sandbox.abide(DRAIN).args(["--store", "memory:"]).is_refused("cannot share");
    sandbox.abide(DRAIN).args(["--no-restore"]).is_refused("remove --no-restore");
    let refused = sandbox.abide(DRAIN).args(["--no-checkpoints"]).exits(2);
    assert_contains(&refused.stderr, "needs checkpoints");
    sandbox.abide(["submit", "Go", "--resume", "abc"]).exits(2);
}
