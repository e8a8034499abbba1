//! A newer or damaged tree in a store that also has readable trees.

use std::{fs, sync::Arc};

use abide::{
    jsonl::JsonlLocalAgentStore,
    postgres::PostgresLocalAgentStore,
    sqlite::SqliteLocalAgentStore,
    store::{Change, Expect, LocalAgentStore, NewEvent, StoreExt, TreeCommit, TreeId, TreeRecord},
};

use crate::support::*;

on_every_store!(
    a_worker_leaves_a_newer_tree_untouched_and_drains_the_rest,
    a_newer_tree_hides_no_other,
    a_damaged_root_hides_no_other,
    a_damaged_journal_does_not_stop_a_bare_resume,
);

const NEWER: &str = "has format 999";

/// Returns a sandbox whose model calls `deploy`, which needs approval, unless the prompt is `say`.
fn sandbox(store: Store) -> Sandbox {
    let sandbox = Sandbox::new(store, |request| match (request.prompt(), request.turns) {
        ("say", _) | (_, 1..) => say("done"),
        _ => call("deploy", json!({})),
    });
    sandbox.define_tool("deploy", "true", "needs_approval = true");
    sandbox
}

fn with_store<T>(sandbox: &Sandbox, act: impl AsyncFnOnce(&dyn LocalAgentStore) -> T) -> T {
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let url = sandbox.var("ABIDE_STORE");
        let store: Arc<dyn LocalAgentStore> = match url.split_once(':').unwrap() {
            ("sqlite", path) => Arc::new(SqliteLocalAgentStore::open(path).await.unwrap()),
            ("jsonl", path) => Arc::new(JsonlLocalAgentStore::open(path).await.unwrap()),
            _ => Arc::new(PostgresLocalAgentStore::connect(url).await.unwrap()),
        };
        act(&*store).await
    })
}

/// Sets the `format` in a root's record, and appends an event of an unknown kind.
fn rewrite(sandbox: &Sandbox, id: &str, format: Value) -> TreeRecord {
    with_store(sandbox, async |store| {
        let mut root = store.agent(&id.into()).await.unwrap().unwrap().record;
        let mut body: Value = root.body.decode().unwrap();
        body["format"] = format;
        let event = NewEvent::new(text(&body, "runId").into(), "novel", json!({}).into());
        root.body = body.into();
        let commit = TreeCommit::new(id.into()).with(Change::PutAgent(root, Expect::Any));
        store.commit(commit.with(Change::Append(event)).into()).await.unwrap();
    });
    tree(sandbox, id)
}

fn tree(sandbox: &Sandbox, id: &str) -> TreeRecord {
    with_store(sandbox, async |store| store.tree(&TreeId::from(id)).await.unwrap().unwrap())
}

fn a_worker_leaves_a_newer_tree_untouched_and_drains_the_rest(store: Store) {
    let sandbox = sandbox(store);
    sandbox.git_init();
    sandbox.abide(["submit", "say"]).succeeds();
    let newer = sandbox.root_id();
    let before = rewrite(&sandbox, &newer, 999.into());
    assert!(before.due_at.is_some());
    for key in ["one", "two"] {
        sandbox.abide(["submit", "say", "--key", key]).succeeds();
    }

    let drained = sandbox.abide(["worker", "--drain"]).succeeds();

    assert_eq!(drained.stderr.matches(NEWER).count(), 1, "{}", drained.stderr);
    assert_contains(&drained.stderr, &newer);
    let statuses = || Vec::from_iter(sandbox.agents().iter().map(|it| text(it, "status")));
    assert_eq!(statuses(), ["finished"; 2]);
    assert_eq!(tree(&sandbox, &newer), before);

    // A worker that has only the newer tree in its queue still notices a submission.
    let mut worker = sandbox.abide(["worker"]).spawn();
    worker.wait_for_output(NEWER);
    sandbox.abide(["submit", "say", "--key", "three"]).succeeds();
    worker.runs_until(|_| statuses() == ["finished"; 3]);
    worker.signal(Signal::TERM);
    worker.wait();
    assert_eq!(tree(&sandbox, &newer), before);
}

/// Leaves two trees waiting for approval, and returns their approvals, oldest first.
fn two_approvals(sandbox: &Sandbox) -> [Value; 2] {
    for prompt in ["first", "second"] {
        sandbox.abide(["run", prompt]).exits(3);
    }
    sandbox.approvals().try_into().unwrap()
}

fn assert_hides_no_other(sandbox: &Sandbox, format: Value, problem: &str, exit: i32) {
    let [good, bad] = two_approvals(sandbox);
    let [good_root, bad_root] = [&good, &bad].map(|it| text(it, "rootAgentId"));
    let before = rewrite(sandbox, &bad_root, format);
    let warns = |args: &[&str]| {
        let output = sandbox.abide(args).succeeds();
        assert_contains(&output.stderr, &format!("skipping agent {bad_root}"));
        assert_contains(&output.stderr, problem);
        output
    };

    assert_eq!(warns(&["approvals", "--json"]).json(), std::slice::from_ref(&good));
    warns(&["ls"]);
    assert_eq!(sandbox.root_id(), good_root);
    sandbox.abide(["show", &good_root[..8]]).succeeds();
    warns(&["approve", &text(&good, "id")[..8]]);
    assert_eq!(warns(&["resume"]).stdout, "done\n");
    assert_eq!(warns(&["run", "say"]).stdout, "done\n");
    assert_contains(&warns(&["store", "prune", "--older-than", "1ms"]).stdout, &good_root);

    // With only the unreadable tree left, resuming must not look like a success.
    for command in [&["resume"][..], &["resume", "--all"]] {
        assert_contains(&sandbox.abide(command).exits(exit).stderr, problem);
    }
    for command in ["show", "resume", "cancel", "rm"] {
        assert_contains(&sandbox.abide([command, &bad_root]).exits(exit).stderr, problem);
    }
    assert_contains(&sandbox.abide(["approve", &text(&bad, "id")]).exits(exit).stderr, problem);
    assert_eq!(tree(sandbox, &bad_root), before);
}

fn a_newer_tree_hides_no_other(store: Store) {
    let sandbox = sandbox(store);
    assert_hides_no_other(&sandbox, 999.into(), NEWER, 2);
    assert_contains(&sandbox.check_store().succeeds().stderr, NEWER);
}

fn a_damaged_root_hides_no_other(store: Store) {
    assert_hides_no_other(&sandbox(store), "garbled".into(), "garbled", 1);
}

fn a_damaged_journal_does_not_stop_a_bare_resume(store: Store) {
    let sandbox = sandbox(store);
    let [good, bad] = two_approvals(&sandbox);
    let bad_root = text(&bad, "rootAgentId");
    rewrite(&sandbox, &bad_root, 1.into());
    sandbox.abide(["approve", &text(&good, "id")]).succeeds();

    let resumed = sandbox.abide(["resume"]).succeeds();

    assert_eq!(resumed.stdout, "done\n");
    assert_contains(&resumed.stderr, &format!("skipping agent {bad_root}"));
    assert_contains(&sandbox.abide(["resume"]).exits(1).stderr, "novel");
}

#[test]
fn a_jsonl_log_that_cannot_be_parsed_hides_no_other() {
    let sandbox = sandbox(Store::Jsonl);
    let [good, bad] = two_approvals(&sandbox);
    let bad_root = text(&bad, "rootAgentId");
    let log = sandbox.root.join("store/trees").join(&bad_root).join("000001.jsonl");
    fs::write(&log, fs::read_to_string(&log).unwrap().replacen('\n', "\ngarbled\n", 1)).unwrap();

    let listed = sandbox.abide(["approvals", "--json"]).succeeds();

    assert_eq!(listed.json(), std::slice::from_ref(&good));
    assert_contains(&listed.stderr, &bad_root);
    assert_eq!(sandbox.root_id(), text(&good, "rootAgentId"));
    sandbox.abide(["approve", &text(&good, "id")[..8]]).succeeds();
    assert_eq!(sandbox.abide(["resume"]).succeeds().stdout, "done\n");
    assert_contains(&sandbox.abide(["show", &bad_root]).exits(1).stderr, "000001.jsonl");
}
