//! Merging branches and clones that both changed the store.

use std::{fs, path::Path};

use abide_store_api::{Change, Expect, Maintenance, StoreExt, TreeCommit};
use serde_json::{Value, json};

use crate::support::{Folder, Store, agent, corruption, creation, event, note, put_blob, put_run};

/// Commits both checkouts and merges `theirs` into `ours`. Returns whether the merge was clean.
fn merge(ours: &Folder, theirs: &Folder) -> bool {
    ours.commit_all();
    theirs.commit_all();
    ours.git(&format!("fetch {}", theirs.root().display()));
    ours.try_git("merge --no-edit FETCH_HEAD").status.success()
}

/// Returns two checkouts that share the tree `t`, which has the note `base`, and the tree `calm`.
async fn two_clones() -> (Folder, Folder) {
    let ours = Folder::repository();
    let store = ours.open().await;
    store.create("t", &["base"]).await;
    store.create("calm", &[]).await;
    ours.commit_all();
    let theirs = ours.clone_with("");
    (ours, theirs)
}

/// Repairs the store, and returns the ids of the trees that the repair added.
async fn repair(store: &Store, original: &str) -> Vec<String> {
    let before = store.roots().await;
    assert_eq!(store.repair().await.unwrap().len(), 1);
    assert_eq!(store.check().await.unwrap(), []);
    let is_new = |id: &String| id != original && !before.contains(id);
    store.roots().await.into_iter().filter(is_new).collect()
}

#[tokio::test]
async fn clones_that_each_start_a_store_merge_cleanly() {
    let ours = Folder::repository();
    let theirs = ours.clone_with("");
    let (store, other) = (ours.open().await, theirs.open().await);
    for (store, tree) in [(&store, "ours"), (&other, "theirs")] {
        store.send(creation(tree).with(put_blob("b", "the same"))).await.unwrap();
        store.set(&[(tree, "1")]).await;
    }
    assert!(merge(&ours, &theirs));
    assert_eq!(store.roots().await, ["ours", "theirs"]);
    assert_eq!(store.settings().await.unwrap(), ["ours=1", "theirs=1"]);
    assert_eq!(store.check().await.unwrap(), []);
    ours.assert_clean();
}

#[tokio::test]
async fn entries_merge_across_branches_even_without_a_union_merge() {
    let folder = Folder::repository();
    // Simulate a git host, which ignores the `merge=union` attribute.
    fs::write(folder.root().join(".git/info/attributes"), "*.jsonl merge=text\n").unwrap();
    let store = folder.open().await;
    store.set(&[("gone", "0"), ("x", "0"), ("y", "0")]).await;
    folder.commit_all();
    folder.git("checkout -b side");
    store.set(&[("x", "1"), ("y", "1"), ("side", "1")]).await;
    folder.commit_all();
    folder.git("checkout main");
    store.set(&[("x", "2"), ("y", "2"), ("gone", "")]).await;
    folder.commit_all();
    folder.git("merge --no-edit side");

    let merged = store.settings().await.unwrap();
    assert!(merged == ["side=1", "x=1", "y=1"] || merged == ["side=1", "x=2", "y=2"], "{merged:?}");
    assert_eq!(folder.clone_with("").open().await.settings().await.unwrap(), merged);
    store.set(&[("x", "3")]).await;
    assert_eq!(store.settings().await.unwrap()[1], "x=3");
}

#[tokio::test]
async fn a_tree_continued_on_both_sides_is_refused_until_repair_keeps_both() {
    for (style, attributes) in [
        ("merge", ""),
        ("diff3", ""),
        ("zdiff3", ""),
        ("diff3", "*.jsonl conflict-marker-size=32"),
        ("merge", "*.jsonl merge=union"),
    ] {
        let (ours, theirs) = two_clones().await;
        ours.git(&format!("config merge.conflictStyle {style}"));
        fs::write(ours.root().join(".git/info/attributes"), attributes).unwrap();
        let (store, other) = (ours.open().await, theirs.open().await);
        store.append("t", &["ours 1", "ours 2"]).await;
        other.send(note("t", "theirs 1").with(put_blob("b", "theirs"))).await.unwrap();
        other.append("t", &["theirs 2", "theirs 3"]).await;
        let our_log = fs::read(ours.log("t")).unwrap();
        assert_eq!(merge(&ours, &theirs), attributes.ends_with("union"));
        let merged = fs::read(ours.log("t")).unwrap();

        let (_, problem) = corruption(store.send(note("t", "more")).await);
        assert!(problem.contains("two branches") && problem.contains("`abide store repair`"));
        store.append("calm", &["still works"]).await;
        assert_eq!(store.roots().await, ["calm"]);
        store.reclaim().await.unwrap();

        let repairs = store.repair().await.unwrap();
        let second = store.roots().await.pop().unwrap();
        assert!(repairs[0].action.ends_with(&format!("as tree {second:?}")), "{repairs:?}");
        assert_eq!(fs::read(Path::new(&repairs[0].backup).join("000001.jsonl")).unwrap(), merged);
        assert_eq!(fs::read(ours.log("t")).unwrap(), our_log);
        assert_eq!(store.notes(&second).await, ["base", "theirs 1", "theirs 2", "theirs 3"]);
        assert_eq!(store.read_blob(&second, "b").await.unwrap(), b"theirs");
        assert_eq!(store.check().await.unwrap(), []);

        // Simulate a repair that was killed before its last step.
        fs::write(ours.log("t"), merged).unwrap();
        assert_eq!(repair(&store, "t").await, [""; 0]);
        assert_eq!(store.roots().await, ["calm", "t", &second]);
    }
}

#[tokio::test]
async fn the_second_side_gets_ids_of_the_same_shape_inside_its_json_too() {
    let [root, child, run] = ["a", "b", "c"].map(|digit| digit.repeat(20));
    let payload = |root: &str, child: &str, run: &str| {
        let mention = format!("see \"{}\" \\", "a".repeat(20));
        json!({"root": root, "runs": [run], child: 1.50, "text": mention})
    };
    let (ours, theirs) = two_clones().await;
    let (store, other) = (ours.open().await, theirs.open().await);
    // Both clones create the same tree, as two runs with the same key would.
    for store in [&store, &other] {
        let mut record = agent(&child, Some(&root));
        record.body = Value::from(root.as_str()).into();
        let spaced = format!("{:#}", payload(&root, &child, &run));
        let commit = TreeCommit::new(root.as_str().into())
            .with(Change::PutAgent(agent(&root, None), Expect::Absent))
            .with(Change::PutAgent(record, Expect::Absent))
            .with(put_run(&run, &child))
            .with(event(&run, crate::support::json(&spaced)));
        store.send(commit).await.unwrap();
    }
    assert!(!merge(&ours, &theirs));

    let new_root = repair(&store, &root).await.remove(0);
    let copied = store.payloads(&new_root).await.unwrap().remove(0);
    let new_run = copied.decode::<Value>().unwrap()["runs"][0].as_str().unwrap().to_owned();
    let new_child = store.run(&new_run.as_str().into()).await.unwrap().unwrap().record.agent;
    assert_eq!(copied.as_str(), format!("{:#}", payload(&new_root, new_child.as_str(), &new_run)));
    for (old, new) in [(&root, new_root.as_str()), (&child, new_child.as_str()), (&run, &new_run)] {
        assert!(old != new && new.len() == 20 && u128::from_str_radix(new, 16).is_ok(), "{new}");
    }
    let record = store.agent(&new_child).await.unwrap().unwrap().record;
    assert_eq!(record.parent.unwrap().as_str(), new_root);
    assert_eq!(record.body.decode::<String>().unwrap(), new_root);
    for (tree, run) in [(root, run), (new_root, new_run)] {
        store.send(TreeCommit::new(tree.into()).with(event(&run, copied.clone()))).await.unwrap();
    }
}

#[tokio::test]
async fn sides_are_told_apart_across_segments() {
    let large = "x".repeat(16 << 20);
    // In the first case git sees no conflict. In the second, both sides of the first segment end at
    // the same revision.
    for shared_segment in [&[][..], &["theirs"]] {
        let (ours, theirs) = two_clones().await;
        let (store, other) = (theirs.open().await, ours.open().await);
        store.append("t", &["ours"]).await;
        other.append("t", shared_segment).await;
        other.append("t", &[&large]).await;
        assert_eq!(merge(&ours, &theirs), shared_segment.is_empty());

        let store = ours.open().await;
        assert!(corruption(store.payloads("t").await).1.contains("two branches"));
        let second = repair(&store, "t").await.remove(0);
        let mut sides = [store.notes("t").await, store.notes(&second).await];
        sides.sort_by_key(|notes| notes[1] != "ours");
        assert_eq!(sides[0], ["base", "ours"]);
        assert!(sides[1] == [&["base"], shared_segment, &[&large]].concat());
    }
}

#[tokio::test]
async fn a_side_that_is_a_prefix_of_the_other_does_not_become_a_second_tree() {
    let (ours, theirs) = two_clones().await;
    let (store, other) = (ours.open().await, theirs.open().await);
    other.append("t", &["one"]).await;
    // Simulate a squash merge: both sides have the line, but no common ancestor does.
    fs::copy(theirs.log("t"), ours.log("t")).unwrap();
    other.append("t", &["two"]).await;
    assert!(!merge(&ours, &theirs));
    assert_eq!(repair(&store, "t").await, [""; 0]);
    assert_eq!(store.notes("t").await, ["base", "one", "two"]);
}

#[tokio::test]
async fn an_id_that_a_merge_leaves_in_two_trees_is_reported() {
    let (ours, theirs) = two_clones().await;
    let (store, other) = (ours.open().await, theirs.open().await);
    store.send(creation("a").with(put_run("twice", "a"))).await.unwrap();
    other.send(creation("b").with(put_run("twice", "b"))).await.unwrap();
    assert!(merge(&ours, &theirs));
    assert!(store.check().await.unwrap()[0].problem.contains("\"twice\" is in tree \"a\" too"));
}
