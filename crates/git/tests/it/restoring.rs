//! Repeated keys, and the limits on what a checkpoint can make a restore do.

use std::path::Path;

use abide_git::{GitCheckpoints, apply};
use abide_runner::{Session, checkpoint::Checkpoints};
use serde_json::{Value, json};

use crate::support::{CHANGES_SIGNATURE, Tree, World, notices, sh, state};

/// Repeats the key of a finished run, and returns whether the `apply` command was printed.
async fn repeat_finished(tree: &mut Tree, workspace: &Path) -> bool {
    tree.is_retry = true;
    let command = format!("abide apply {}", tree.id);
    let before = notices(&command);
    let session = Session::new(tree.id.clone(), workspace, tree.secrets.clone());
    GitCheckpoints::default().restore_finished(&session, &tree.history().await).await.unwrap();
    notices(&command) > before
}

#[tokio::test]
async fn a_repeated_key_restores_the_work_although_some_files_survived_the_clean_up() {
    for (work, clean_up) in [
        ("echo 1 >> a; echo n > new", "git reset -q --hard; git clean -qfd"),
        ("echo 1 >> a; echo n > new", "git reset -q --hard"),
        ("echo n > new", "git clean -qfd"),
    ] {
        let world = World::new();
        let (mut tree, first) = world.worked(work).await;
        tree.write("report.log", "ignored").await;
        let (before, changed) = (state(&first), tree.changed(&first).await);
        sh(&first, clean_up);
        assert!(!repeat_finished(&mut tree, &first).await);
        assert_eq!(state(&first), before, "{clean_up}");
        sh(&first, clean_up);
        tree.resume(&first).await;
        assert_eq!((state(&first), tree.changed(&first).await), (before, changed), "{clean_up}");
    }
}

#[tokio::test]
async fn a_repeated_key_leaves_other_changes_and_prints_the_apply_command() {
    for (work, change) in [
        ("echo 1 >> a", "git reset -q --hard; git commit -qm newer --allow-empty"),
        ("echo 1 >> a; echo 1 >> b", "git checkout -q a"),
        ("echo 1 > one; echo 2 > two", "rm one"),
        ("echo 1 >> a; echo 1 > one", "git reset -q --hard; echo user > one"),
    ] {
        let world = World::new();
        let (mut tree, first) = world.worked(work).await;
        for checkout in [first, world.checkout("fresh")] {
            assert!(!repeat_finished(&mut tree, &checkout).await);
            sh(&checkout, change);
            let before = state(&checkout);
            assert!(repeat_finished(&mut tree, &checkout).await, "{change}");
            assert_eq!(state(&checkout), before);
        }
    }
}

#[tokio::test]
async fn a_tree_that_began_in_format_1_moves_only_a_branch_that_it_has_worked_on() {
    let world = World::new();
    let (mut tree, first) = world.worked("echo 1 >> a; git commit -qam one").await;
    let mut oldest = tree.saved[0].clone();
    oldest.manifest["version"] = 1.into();
    tree.saved.insert(0, oldest);
    let other = world.checkout("other");
    sh(&other, "git checkout -qb unrelated");
    tree.resume(&other).await;
    assert_eq!(sh(&other, "git rev-parse HEAD"), sh(&first, "git rev-parse HEAD"));
    assert_eq!(sh(&other, "git log --format=%s unrelated"), "base");
}

#[tokio::test]
async fn the_diff_has_what_apply_delivers_from_outside_the_workspace() {
    let (world, mut tree) = (World::new(), Tree::new());
    tree.start(&world.checkout("first").join("src")).await;
    tree.step("echo 1 | tee -a lib >> ../b; git commit -qam both; echo 2 >> ../a").await;
    let origin = world.origin();
    apply(&tree.history().await, &origin, "work", "Rest").await.unwrap();
    assert_eq!(tree.changed(&origin).await, ["b", "src/lib"]);
    assert_eq!(tree.patch(&origin).await.trim_end(), sh(&origin, "git diff main work"));
}

/// Returns a copy of `tree` whose last checkpoint has these records, which can add only dots.
fn forge(tree: &Tree, records: &[Value]) -> Tree {
    let plain = format!("{}\n{}", json!(records), ".".repeat(2 * records.len()));
    let compressed = miniz_oxide::deflate::compress_to_vec_zlib(plain.as_bytes(), 1);
    let mut fork = tree.fork(tree.saved.len());
    fork.saved.last_mut().unwrap().blobs = vec![[CHANGES_SIGNATURE, &compressed].concat().into()];
    fork
}

/// Returns a record that creates a file with two dots.
fn two_dots(path: &str) -> Value {
    let (oid, splice) =
        ("a96aa0ea9d8c443416d31c3a85dbe928f120cc23", json!({"at": 0, "removed": 0, "added": 2}));
    let write = json!({"mode": 0o100_644, "oid": oid, "splices": [splice]});
    json!({"layer": "files", "path": path, "action": {"write": write}})
}

#[tokio::test]
async fn a_forged_checkpoint_cannot_have_a_file_outside_the_workspace_stored_or_tracked() {
    for is_written in [true, false] {
        let (world, mut tree) = (World::new(), Tree::new());
        tree.start(&world.checkout("first").join("src")).await;
        let paths = ["beside.log", "src/store.log"];
        let mut records = paths.map(two_dots);
        records.iter_mut().for_each(|it| it["action"]["write"]["written"] = is_written.into());
        let (mut tree, other) = (forge(&tree, &records), world.checkout("other"));
        sh(&other, "echo PRIVATE | tee beside.log > src/store.log");
        tree.options.exclude = vec![other.join("src/store.log")];
        tree.resume(&other.join("src")).await;
        assert!(!tree.stored(&world).contains("PRIVATE"));
        assert_eq!(sh(&other, "git status -s"), "");
    }
}

#[tokio::test]
async fn a_forged_checkpoint_cannot_have_an_ignored_file_of_the_users_stored_or_tracked() {
    for is_written in [false, true] {
        let world = World::new();
        let (tree, _) = world.worked("echo x > x").await;
        let mut write = two_dots("own.log");
        write["action"]["write"]["written"] = is_written.into();
        let share = json!({"layer": "origin", "path": "own.log", "action": "share"});
        let (mut tree, other) = (forge(&tree, &[write, share]), world.checkout("other"));
        sh(&other, "echo PRIVATE > own.log");
        tree.resume(&other).await;
        assert!(!tree.stored(&world).contains("PRIVATE"), "{is_written}");
        assert_eq!(sh(&other, "git status -s; cat own.log"), "PRIVATE");
    }
}

#[tokio::test]
async fn a_small_checkpoint_that_would_take_much_memory_or_time_is_refused() {
    let world = World::with("", "head -c 1100000 /dev/zero > large");
    let (tree, _) = world.worked("echo x > x").await;
    let fresh = world.checkout("fresh");
    let large = sh(&fresh, "git rev-parse HEAD:large");
    let copy = |number: usize| {
        let write = json!({"mode": 0o100_644, "oid": large, "from": large, "splices": []});
        json!({"layer": "files", "path": number.to_string(), "action": {"write": write}})
    };
    forge(&tree, &Vec::from_iter((0..1000).map(copy))).refuses(&fresh, "over 1 GiB").await;

    let with_splices = |count| {
        let (mut record, splice) = (copy(0), json!({"at": 0, "removed": 0, "added": 0}));
        record["action"]["write"]["splices"] = vec![splice; count].into();
        record
    };
    for records in
        [vec![with_splices(257)], vec![copy(0), copy(0)], vec![two_dots(&"d/".repeat(2049))]]
    {
        forge(&tree, &records).refuses(&fresh, "cannot be read").await;
    }
    forge(&tree, &[with_splices(256), copy(1)]).resume(&fresh).await;
    sh(&fresh, "cmp 0 large; cmp 1 large");
}

#[tokio::test]
async fn commits_whose_files_do_not_fit_in_memory_together_are_restored() {
    let world = World::new();
    let (mut tree, first) = world.worked("head -c 17000000 /dev/zero > large; git add large").await;
    for _ in 0..5 {
        tree.step("echo more >> large; git commit -qam more").await;
    }
    let fresh = world.checkout("fresh");
    tree.resume(&fresh).await;
    assert_eq!(state(&fresh), state(&first));
    sh(&fresh, "git fsck --connectivity-only");
}
