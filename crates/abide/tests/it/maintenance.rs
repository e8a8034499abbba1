//! `abide store …`.

use std::{fs, thread, time::Duration};

use abide_test_postgres::Cluster;

use crate::support::*;

on_every_store!(
    eight_processes_migrate_an_empty_store_although_one_is_killed,
    a_newer_store_is_refused_untouched,
    prune_deletes_only_old_finished_trees_and_their_keys_cannot_be_reused,
);

/// A model whose subagent prints more than fits in an event, and then reads part of it back.
fn large_output(request: &Request) -> Action {
    match (request.prompt(), request.turns) {
        ("child", 0) => {
            Reply::new().thinking("Count.").call("shell", json!({"command": "seq 99999"})).into()
        }
        ("child", 1) => {
            let id = request.results[0].output.split('"').nth_back(1).unwrap();
            call("read_output", json!({"id": id, "offset": 288_888}))
        }
        ("child", _) => say(outputs(request)[1].lines().next().unwrap()),
        (_, 0) => delegate(["child"]),
        _ => report(request),
    }
}

fn stats(sandbox: &Sandbox) -> Value {
    sandbox.abide(["store", "stats", "--json"]).succeeds().json().remove(0)
}

fn eight_processes_migrate_an_empty_store_although_one_is_killed(store: Store) {
    let sandbox = Sandbox::new(store, |_| say("done"));
    let migrate = || sandbox.abide(["store", "migrate"]).spawn();

    let doomed = migrate();
    let others: Vec<_> = (0..7).map(|_| migrate()).collect();
    thread::sleep(Duration::from_millis(fastrand::u64(..40)));
    drop(doomed);

    others.into_iter().for_each(|process| _ = process.exits(0));
    sandbox.sh("$ABIDE run Work; $ABIDE store check").succeeds();
}

fn a_newer_store_is_refused_untouched(store: Store) {
    let sandbox = Sandbox::new(store, |_| say("done"));
    sandbox.abide(["run", "Work"]).succeeds();
    let schema = sandbox.var("ABIDE_STORE").rsplit('=').next().unwrap();
    match store {
        Store::Jsonl => sandbox.write("../store/abide-store.json", r#"{"format":2}"#),
        Store::Postgres => {
            _ = Cluster::shared().sql(&format!("UPDATE {schema}.abide_store SET format = 2"))
        }
        _ => {
            let script = "import sqlite3; db = sqlite3.connect('../store.db'); \
                db.execute('PRAGMA user_version = 2'); db.close()";
            sandbox.program(python(), ["-c", script]).succeeds();
        }
    }
    let contents = || match store {
        Store::Postgres => {
            vec![Cluster::shared().sql(&format!("TABLE {schema}.trees")).into_bytes()]
        }
        Store::Jsonl => files_under(&sandbox.root).iter().map(|it| fs::read(it).unwrap()).collect(),
        _ => vec![fs::read(sandbox.root.join("store.db")).unwrap()],
    };
    let before = contents();

    for args in [&["run", "More"][..], &["ls"], &["store", "migrate"], &["store", "repair"]] {
        sandbox.abide(args).is_refused("format 2");
    }

    assert!(contents() == before);
}

fn prune_deletes_only_old_finished_trees_and_their_keys_cannot_be_reused(store: Store) {
    let sandbox = Sandbox::new(store, large_output);
    let keyed = ["run", "root", "--key", "k"];
    sandbox.abide(keyed).succeeds();
    let finished = sandbox.root_id();
    sandbox.abide(["run", "unfinished", "--max-steps", "1"]).exits(75);
    let (before, asked) = (stats(&sandbox), sandbox.requests().len());
    assert_eq!(before["treesByStatus"], json!({"finished": 1, "suspended": 1}));
    assert!(before["agents"] == 4 && before["blobBytes"].as_u64() > Some(500_000), "{before}");
    let prune = |age| sandbox.abide(["store", "prune", "--older-than", age]);

    assert_eq!(prune("1d").succeeds().stdout, "");
    assert_contains(&prune("0s").args(["--dry-run"]).succeeds().stdout, &finished);
    assert_eq!(sandbox.agents().len(), 2);
    assert_contains(&prune("0s").succeeds().stdout, &finished);

    let after = stats(&sandbox);
    assert_eq!(after["treesByStatus"], json!({"suspended": 1}));
    assert!(after["blobBytes"].as_u64() < Some(100_000), "{after}");
    sandbox.abide(keyed).succeeds();
    sandbox.abide(["run", "other", "--key", "k"]).is_refused("another prompt");
    // A copy includes the used keys.
    let copy = sandbox.store_url(Store::Sqlite, "copy");
    sandbox.abide(["store", "copy", sandbox.var("ABIDE_STORE"), &copy]).succeeds();
    sandbox.abide(keyed).args(["--store", &copy]).succeeds();
    assert_eq!(sandbox.requests().len(), asked);
}

#[test]
fn a_half_done_tree_copied_through_every_store_finishes_with_the_same_requests() {
    let bodies = |sandbox: &Sandbox| -> Vec<_> {
        sandbox.requests().iter().map(|request| sandbox.without_root(&request.body)).collect()
    };
    let run = ["run", "root", "--key", "k"];
    let undisturbed = Sandbox::new(Store::Sqlite, large_output);
    assert_eq!(undisturbed.abide(run).succeeds().stdout, "50000\n");

    let mut sandbox = Sandbox::new(Store::Sqlite, large_output);
    sandbox.abide(run).args(["--max-steps", "2"]).exits(75);
    for store in [Store::Jsonl, Store::Postgres] {
        let to = sandbox.store_url(store, "next");
        for expected in ["copied", "unchanged"] {
            let copy = sandbox.abide(["store", "copy", sandbox.var("ABIDE_STORE"), &to, "--json"]);
            assert_eq!(copy.succeeds().json()[0]["result"], expected);
        }
        sandbox.set("ABIDE_STORE", to);
    }

    assert_eq!(sandbox.abide(run).succeeds().stdout, "50000\n");
    assert!(bodies(&sandbox) == bodies(&undisturbed));
}

#[test]
fn a_copy_never_overwrites_a_tree_that_differs() {
    let sandbox = Sandbox::new(Store::Sqlite, |request| say(request.number.to_string()));
    let other = sandbox.store_url(Store::Jsonl, "other");
    let run = || sandbox.abide(["run", "Count", "--key", "k"]);
    run().succeeds();
    run().args(["--store", &other]).succeeds();

    let copy = sandbox.abide(["store", "copy", sandbox.var("ABIDE_STORE"), &other]).exits(1);

    assert_contains(&copy.stdout, "differs");
    assert_eq!(run().args(["--store", &other]).succeeds().stdout, "2\n");
}

#[test]
fn blobs_can_be_stored_separately_from_the_history() {
    let mut sandbox = Sandbox::new(Store::Jsonl, large_output);
    let blobs = sandbox.store_url(Store::Sqlite, "blobs");
    sandbox.abide(["run", "root", "--max-steps", "2", "--blobs", &blobs]).exits(75);
    let sizes =
        files_under(&sandbox.root.join("store")).into_iter().map(|it| it.metadata().unwrap().len());
    assert!(sizes.sum::<u64>() < 200_000);

    sandbox.set("ABIDE_BLOBS", &blobs);
    sandbox.abide(["store", "check"]).succeeds();
    let whole = sandbox.store_url(Store::Sqlite, "whole");
    let from = sandbox.var("ABIDE_STORE");
    let copy = sandbox.abide(["store", "copy", from, &whole, "--from-blobs", &blobs]).succeeds();
    assert!(!copy.stderr.contains("--from-blobs"), "{}", copy.stderr);
    let [inferred, thin] = ["inferred", "thin"].map(|name| sandbox.store_url(Store::Sqlite, name));
    sandbox.abide(["store", "copy", from, &inferred]).succeeds();
    let outside_the_project = |args: &[&str]| sandbox.abide(args).env("ABIDE_BLOBS", "");
    outside_the_project(&["store", "check", "--store", &inferred]).succeeds();

    // A copy that was asked for with only pointers does not make a later whole copy succeed.
    for (flags, code) in [(&[][..], 1), (&["--pointers"], 0), (&[], 1)] {
        let copy = outside_the_project(&["store", "copy", from, &thin]).args(flags).exits(code);
        assert_eq!(copy.stdout.contains("--from-blobs"), code == 1, "{copy}");
    }
    sandbox.abide(["store", "check", "--store", &thin]).succeeds();

    assert_eq!(sandbox.abide(["resume"]).succeeds().stdout, "50000\n");
    sandbox.unset("ABIDE_BLOBS").set("ABIDE_STORE", whole);
    assert_eq!(sandbox.abide(["resume"]).succeeds().stdout, "50000\n");
}

#[test]
fn prune_prints_every_tree_that_it_deleted_although_the_store_failed() {
    let sandbox = Sandbox::new(Store::Postgres, |_| say("done"));
    let run = |prompt: &str| sandbox.abide(["run", prompt, "--json"]).succeeds().result();
    let [older, newer] = ["one", "two"].map(|prompt| text(&run(prompt), "agentId"));
    let schema = sandbox.var("ABIDE_STORE").rsplit('=').next().unwrap();
    Cluster::shared().sql(&format!(
        "CREATE FUNCTION {schema}.fail() RETURNS trigger LANGUAGE plpgsql \
         AS 'BEGIN RAISE io_error; END'; \
         CREATE TRIGGER fail BEFORE DELETE ON {schema}.trees FOR EACH ROW \
         WHEN (OLD.id = '{newer}') EXECUTE FUNCTION {schema}.fail()"
    ));

    let prune = sandbox.abide(["store", "prune", "--older-than", "0s"]).exits(75);

    assert!(prune.stdout.contains(&older) && !prune.stdout.contains(&newer), "{prune}");
    assert_eq!(sandbox.root_id(), newer);
}

#[test]
fn a_tree_is_neither_continued_nor_deleted_without_its_blob_store() {
    let sandbox = Sandbox::new(Store::Sqlite, large_output);
    let [blobs, wrong] = ["blobs", "wrong"].map(|name| sandbox.store_url(Store::Sqlite, name));
    sandbox.abide(["run", "root", "--blobs", &blobs]).succeeds();
    let id = sandbox.root_id();

    sandbox.abide(["run", "More", "--agent", &id]).is_refused("--blobs");
    sandbox.abide(["rm", &id, "--blobs", &wrong]).is_refused("has none of the blobs");
    sandbox.abide(["store", "prune", "--older-than", "0s", "--blobs", &wrong]).exits(1);
    assert_eq!(sandbox.agents()[0]["status"], "finished");

    sandbox.abide(["rm", &id, "--blobs", "memory:"]).succeeds();
    assert_eq!(sandbox.agents().len(), 0);
}
