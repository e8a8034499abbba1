//! A forged checkpoint can change nothing but the workspace's files.

use std::{fs, path::Path};

use abide_git::{apply, confirm, restored_unconfirmed};
use serde_json::json;

use crate::support::{CHANGES_SIGNATURE, Tree, World, files, sh};

/// Returns a tree whose last checkpoint, of format 1, is the git tree that `script` prints.
///
/// The script can use `entry MODE NAME ID`.
async fn forged(world: &World, script: &str) -> Tree {
    let (mut tree, forge) = world.worked("echo x > x").await;
    let tools = r#"blob() { printf %s "$1" | git hash-object -w --stdin; }
        tree() { git hash-object -w -t tree --literally --stdin; }
        entry() {
            printf '%s %s\0' "$1" "$2"
            for byte in $(echo "$3" | sed 's/../& /g'); do printf "\\$(printf %o 0x$byte)"; done
        }
        evil=$(blob evil)"#;
    let id = sh(&forge, &format!("{tools}\n{script}"));
    let all = "git cat-file --batch-all-objects --batch-check='%(objectname)'";
    sh(&forge, &format!("{all} | git pack-objects -q --stdout > ../pack"));
    let last = tree.saved.last_mut().unwrap();
    last.manifest["tree"] = id.into();
    last.manifest["origin"] = last.manifest["baseTree"].clone();
    last.manifest["version"] = 1.into();
    last.blobs = vec![fs::read(world.root.join("pack")).unwrap().into()];
    tree
}

#[tokio::test]
async fn a_forged_tree_writes_nothing_outside_the_workspace_or_in_git() {
    let folder = |name: &str| format!("entry 40000 '{name}' $(entry 100644 evil $evil | tree)");
    let link = |target: &str| format!("entry 120000 d $(blob {target}); {}", folder("d"));
    let trees = [
        folder(".."),
        folder(".git"),
        folder(".GIT"),
        folder("git~1"),
        "entry 100644 ../evil $evil".to_owned(),
        "entry 100644 .git/evil $evil".to_owned(),
        link(".git"),
        link(".."),
    ];
    for entries in trees {
        let world = World::new();
        let mut tree = forged(&world, &format!("{{ {entries}; }} | tree")).await;
        tree.refuses(&world.checkout("fresh"), "--no-restore").await;
        assert_eq!(sh(&world.root, "find . -name evil"), "", "{entries}");
    }
}

#[tokio::test]
async fn forged_changes_write_nothing_outside_the_workspace_or_in_git() {
    let world = World::new();
    let (tree, _) = world.worked("echo x > x").await;
    let fresh = world.checkout("fresh");
    let oid = sh(&fresh, "printf .. | git hash-object --stdin");
    let write = |path: &str, mode: u32, oid: &str, at: usize| {
        let splices = json!([{"at": at, "removed": 0, "added": 2}]);
        let action = json!({"write": {"mode": mode, "oid": oid, "splices": splices}});
        json!({"layer": "files", "path": path, "action": action})
    };
    let file = |path| write(path, 0o100_644, &oid, 0);
    let forge = |records: &[serde_json::Value]| {
        let plain = format!("{}\n....", json!(records));
        let compressed = miniz_oxide::deflate::compress_to_vec_zlib(plain.as_bytes(), 1);
        let mut fork = tree.fork(2);
        fork.saved[1].blobs = vec![[CHANGES_SIGNATURE, &compressed].concat().into()];
        fork
    };
    for record in [
        file("../evil"),
        file("/evil"),
        file(".git/evil"),
        file("d/.GIT/evil"),
        file("x\u{0}100644 evil"),
        write("evil", 0o160_000, &oid, 0),
        write("evil", 0o100_644, &"1".repeat(40), 0),
        write("evil", 0o100_644, &oid, 1),
    ] {
        forge(&[record]).refuses(&fresh, "damaged").await;
    }
    forge(&[write("d", 0o120_000, &oid, 0), file("d/evil")]).refuses(&fresh, "damaged").await;
    assert_eq!(sh(&world.root, "find . -name evil"), "");
    forge(&[file("fine")]).resume(&fresh).await;
    assert_eq!(sh(&fresh, "cat fine"), "..");
}

#[tokio::test]
async fn a_repeated_change_is_restored_but_a_repeated_blob_is_refused() {
    let world = World::new();
    let (mut tree, _) = world.worked("true").await;
    for content in ["1", "2", "1", "2"] {
        tree.write("x", content).await;
    }
    let (mut forged, fresh) = (tree.fork(tree.saved.len()), world.checkout("fresh"));
    forged.saved.extend(tree.saved.last().cloned());
    forged.refuses(&fresh, "damaged").await;
    tree.resume(&fresh).await;
    assert_eq!(sh(&fresh, "cat x"), "2");
}

#[tokio::test]
async fn a_checkpoint_of_format_1_is_restored_and_continued() {
    let world = World::new();
    let script = "echo 1 >> a; rm b; ln -s a link; git add -A; git write-tree";
    let (mut tree, fresh) = (forged(&world, script).await, world.checkout("fresh"));
    tree.resume(&fresh).await;
    assert_eq!(files(&fresh), files(&world.root.join("first")));
    tree.step("echo 2 >> a").await;
    assert_eq!(tree.changed(&world.origin()).await, ["a", "b", "link", "x"]);
}

#[tokio::test]
async fn a_forged_commit_does_not_enter_the_repository() {
    let world = World::new();
    let script = "git commit-tree -m x $(entry 40000 .git $(entry 100644 x $evil | tree) | tree)";
    let mut tree = forged(&world, script).await;
    let manifest = &mut tree.saved.last_mut().unwrap().manifest;
    manifest["head"] = manifest["tree"].take();
    manifest["tree"] = manifest["baseTree"].clone();
    manifest["origin"] = manifest["baseTree"].clone();
    let fresh = world.checkout("fresh");
    tree.refuses(&fresh, "damaged").await;
    assert!(apply(&tree.history().await, &fresh, "work", "Work").await.is_err());
    assert_eq!(sh(&fresh, "git fsck --strict --no-dangling; git branch --list work"), "");
}

#[tokio::test]
async fn hooks_and_settings_that_live_in_the_workspace_are_not_written() {
    let world = World::new();
    let script = "mkdir hooks; echo evil | tee hooks/pre-commit team.cfg > fine; ln -s hooks via";
    let (mut tree, _) = world.worked(script).await;
    let one = world.checkout_with("one", "-c core.hooksPath=hooks -c include.path=../team.cfg");
    tree.fork(2).resume(&one).await;
    assert_eq!(sh(&one, "git status -s"), "?? fine\n?? via");
    let two = world.checkout_with("two", "-c core.hooksPath=via/deeper");
    tree.resume(&two).await;
    sh(&two, "test ! -L via");
}

#[tokio::test]
async fn a_damaged_or_newer_checkpoint_is_refused() {
    let world = World::new();
    let (tree, _) = world.worked("echo x > x").await;
    let fresh = world.checkout("fresh");
    let cases = [
        ("tree", json!("--output=../evil"), "damaged"),
        ("head", json!("--all"), "damaged"),
        ("baseTree", json!("1".repeat(40)), "--no-restore"),
        ("branches", json!({"-D": "1".repeat(40)}), "not a branch name"),
        ("place", json!({"branch": "../../config"}), "not a branch name"),
        ("place", json!({"branch": "--force"}), "not a branch name"),
        ("folder", json!("../.."), "they were in"),
        ("version", json!(3), "need a newer abide"),
    ];
    for (field, value, expected) in cases {
        let mut fork = tree.fork(2);
        fork.saved[1].manifest[field] = value;
        fork.refuses(&fresh, expected).await;
    }
    for length in [0, 11, 40] {
        let mut fork = tree.fork(2);
        fork.saved[1].blobs[0].truncate(length);
        fork.refuses(&fresh, "damaged").await;
    }
}

#[tokio::test]
async fn continuing_without_restoring_leaves_a_damaged_checkpoint_behind() {
    let world = World::new();
    let (mut tree, first) = world.worked("echo x > b").await;
    tree.saved[1].manifest = json!("damaged");
    tree.options.restore = false;
    tree.resume(&first).await;
    tree.options.restore = true;
    let fresh = world.checkout("fresh");
    tree.resume(&fresh).await;
    assert_eq!(files(&fresh), files(&first));
}

fn unconfirmed(top: &Path) -> Vec<String> {
    let paths = ["abide.toml", "bot", "linked.json", "gone/permissions.json", "b", "absent"];
    let found = restored_unconfirmed(&paths.map(|path| top.join(path)));
    found.iter().map(|path| path.strip_prefix(top).unwrap().display().to_string()).collect()
}

#[tokio::test]
async fn restored_settings_need_consent_until_they_are_confirmed_or_replaced() {
    let base =
        "mkdir bot gone; : > gone/permissions.json; ln -s ../src bot/tools; ln -s a linked.json";
    let world = World::with("", base);
    let (mut tree, first) = world.worked("echo 1 | tee abide.toml src/new > a; rm -r gone").await;
    let fresh = world.checkout("fresh");
    tree.resume(&first).await;
    assert_eq!([unconfirmed(&first), unconfirmed(&fresh)].concat(), [""; 0]);

    tree.resume(&fresh).await;
    assert_eq!(unconfirmed(&fresh), ["abide.toml", "bot", "linked.json", "gone/permissions.json"]);
    sh(&fresh, "git checkout -q a gone");
    confirm(&[fresh.join("bot")]).unwrap();
    assert_eq!(unconfirmed(&fresh), ["abide.toml"]);
    confirm(&[fresh.join("abide.toml")]).unwrap();
    assert_eq!(unconfirmed(&fresh), [""; 0]);

    // Consent was to that content, not to whatever comes next.
    tree.step("true").await;
    tree.resume(&first).await;
    tree.step("echo 2 > abide.toml").await;
    tree.resume(&fresh).await;
    assert_eq!(files(&fresh), files(&first));
    assert_eq!(unconfirmed(&fresh), ["abide.toml"]);
    sh(&fresh, "echo damaged > .git/abide/checkpoints/restored.json");
    assert_eq!(unconfirmed(&fresh).len(), 6);
}
