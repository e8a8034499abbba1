//! Torn tails, and damage that a crash cannot cause.

use std::{fs, path::Path};

use abide_store_api::{Change, Maintenance, StoreExt, TreeCommit};

use crate::support::{Folder, corruption, creation, event, files, json, note, put_blob};

#[tokio::test]
async fn the_last_commit_may_be_cut_at_any_byte() {
    let folder = Folder::plain();
    let live = folder.open().await;
    live.create("t", &["one"]).await;
    let before = fs::read(folder.log("t")).unwrap().len();
    let awkward = json(r#"{"n":[-1.5e+3,true,null],"s":"é👋\u00e9\"\\}"}"#);
    live.send(note("t", "two").with(event("t-run", awkward))).await.unwrap();
    let whole = fs::read(folder.log("t")).unwrap();

    for cut in before + 1..whole.len() - 1 {
        fs::write(folder.log("t"), &whole[..cut]).unwrap();
        assert_eq!(folder.open().await.notes("t").await, ["one"], "cut at {cut}");
        assert_eq!(fs::read(folder.log("t")).unwrap().len(), cut, "a read changed the file");
        live.append("t", &["next"]).await;
        assert_eq!(folder.open().await.notes("t").await, ["one", "next"]);
        let warnings = folder.warnings();
        assert_eq!(warnings.len(), cut - before);
        let expected = format!("000001.jsonl:3: dropped a torn tail of {} bytes", cut - before);
        assert!(warnings.last().unwrap().contains(&expected), "{warnings:?}");
    }

    fs::write(folder.log("t"), &whole[..whole.len() - 1]).unwrap();
    live.append("t", &["next"]).await;
    assert_eq!(folder.open().await.payloads("t").await.unwrap().len(), 4);
}

#[tokio::test]
async fn a_tree_whose_first_commit_is_torn_does_not_exist() {
    let folder = Folder::plain();
    let store = folder.open().await;
    store.create("t", &[]).await;
    for cut in [0, 1, 40] {
        folder.edit_log("t", |log| log[..cut].to_owned());
        assert_eq!(store.roots().await, [""; 0]);
        store.create("t", &["again"]).await;
        assert_eq!(folder.open().await.notes("t").await, ["again"]);
    }
}

#[tokio::test]
async fn blocks_that_a_power_cut_left_unwritten_are_a_torn_tail() {
    let folder = Folder::plain();
    let store = folder.open().await;
    store.create("t", &[]).await;
    for tail in ["\0\0\0\0", "{\"rev\":3,\"id\0\0\0"] {
        folder.edit_log("t", |log| log + tail);
        store.append("t", &["next"]).await;
    }
    assert_eq!(folder.open().await.notes("t").await, ["next", "next"]);
    assert_eq!(folder.warnings().len(), 2);
}

#[tokio::test]
async fn damage_is_reported_by_line_and_affects_no_other_tree() {
    const ORPHAN: &str =
        r#"{"id":"a","origin":"o","project":"p","status":"s","updatedAt":1,"body":{}}"#;
    type Edit = fn(String) -> String;
    let cases: [(Edit, usize, &str); 10] = [
        (
            |log| log.replace("\"seq\":2", &format!("\"seq\":2,\"key\":{:?}", "k".repeat(513))),
            3,
            "512",
        ),
        (
            |log| log.replace("\"rev\":3,", &format!("\"rev\":3,\"agents\":[{ORPHAN}],")),
            3,
            "`parent`",
        ),
        (|log| log.replace("two", "\0\0\0"), 3, "control character"),
        (|log| log.replace("{\"rev\":3", "\0\0{\"rev\":3"), 3, "expected value"),
        (|log| log.replace("\"two\"}]}", "\"tw"), 3, "EOF"),
        (|log| log.replace("\"payload\":\"two", "\"paylaod\":\"two"), 3, "unknown field `paylaod`"),
        (|log| log.replace(",\"payload\":\"two\"", ""), 3, "either `payload`"),
        (|log| log.replace("\"rev\":3", "\"rev\":9"), 3, "commit 3 is missing"),
        (|log| log.replace("\"seq\":2", "\"seq\":18446744073709551615"), 3, "sequence number"),
        (|log| log.trim_end().replace("\"three\"}]}", "\"three\"}],}"), 4, "trailing comma"),
    ];
    for (edit, line, cause) in cases {
        let folder = Folder::plain();
        let store = folder.open().await;
        store.create("bad", &["one", "two", "three"]).await;
        store.create("good", &[]).await;
        folder.edit_log("bad", edit);
        let damaged = fs::read(folder.log("bad")).unwrap();

        let (place, problem) = corruption(store.send(note("bad", "more")).await);
        assert!(place.ends_with(&format!("bad/000001.jsonl:{line}")), "{place}");
        assert!(problem.contains(cause) && problem.contains("abide store repair"), "{problem}");
        assert_eq!(corruption(folder.open().await.run(&"bad-run".into()).await).0, place);
        store.append("good", &["fine"]).await;
        store.create("new", &[]).await;
        assert_eq!(store.roots().await, ["good", "new"]);
        assert!(folder.warnings().iter().any(|warning| warning.contains(&place)));
        let found = store.check().await.unwrap();
        assert_eq!(found.len(), 1);
        assert_eq!((&found[0].tree, &found[0].place), (&Some("bad".into()), &place));

        let repairs = store.repair().await.unwrap();
        assert!(repairs[0].action.contains("left out"), "{repairs:?}");
        assert_eq!(fs::read(Path::new(&repairs[0].backup).join("000001.jsonl")).unwrap(), damaged);
        assert_eq!(store.notes("bad").await, ["one", "two"][..line - 2]);
        assert_eq!(store.check().await.unwrap(), []);
    }
}

#[tokio::test]
async fn repair_drops_a_stray_line_and_keeps_all_commits() {
    let folder = Folder::plain();
    let store = folder.open().await;
    store.create("t", &["one", "two"]).await;
    let clean = fs::read(folder.log("t")).unwrap();
    folder.edit_log("t", |log| log.replacen('\n', "\n# look at this\n", 1));
    assert_eq!(store.repair().await.unwrap().len(), 1);
    assert_eq!(fs::read(folder.log("t")).unwrap(), clean);
}

#[tokio::test]
async fn an_unrepairable_tree_is_explained_left_alone_and_can_be_deleted() {
    let folder = Folder::repository();
    let store = folder.open().await;
    for tree in ["wide", "copied"] {
        store.create(tree, &["one"]).await;
    }
    let text = format!("\u{feff}{}", fs::read_to_string(folder.log("wide")).unwrap());
    let utf16: Vec<_> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    fs::write(folder.log("wide"), utf16).unwrap();
    fs::rename(folder.store().join("trees/copied"), folder.store().join("trees/other")).unwrap();
    folder.commit_all();

    assert!(corruption(store.payloads("wide").await).1.contains("UTF-16"));
    assert!(corruption(store.payloads("other").await).1.contains("must be named copied"));
    assert_eq!(store.repair().await.unwrap(), []);
    folder.assert_clean();
    for tree in ["wide", "other"] {
        store.send(TreeCommit::new(tree.into()).with(Change::DeleteTree)).await.unwrap();
    }
    assert_eq!(store.check().await.unwrap(), []);
}

#[tokio::test]
async fn a_changed_or_missing_blob_is_reported() {
    let folder = Folder::plain();
    let store = folder.open().await;
    store.send(creation("t").with(put_blob("b", "text\n"))).await.unwrap();
    let file = files(&folder.store().join("trees/t/blobs")).remove(0);
    fs::write(&file, "text\r\n").unwrap();
    assert!(corruption(store.read_blob("t", "b").await).1.contains("has been changed"));
    fs::remove_file(&file).unwrap();
    assert!(store.check().await.unwrap()[0].problem.contains("is missing"));
}

#[tokio::test]
async fn a_log_cannot_name_a_blob_outside_its_folder() {
    let folder = Folder::plain();
    let store = folder.open().await;
    store.send(creation("t").with(put_blob("b", ""))).await.unwrap();
    folder.edit_log("t", |log| log.replace("\"sha256\":\"e3b", "\"sha256\":\"../"));
    assert!(corruption(store.read_blob("t", "b").await).1.contains("hex digits"));
}

#[tokio::test]
async fn a_missing_segment_is_not_mistaken_for_the_end_of_the_log() {
    let folder = Folder::plain();
    let store = folder.open().await;
    store.create("t", &["one"]).await;
    fs::rename(folder.log("t"), folder.log("t").with_file_name("000002.jsonl")).unwrap();
    let (place, problem) = corruption(store.send(creation("t")).await);
    assert!(place.ends_with("000001.jsonl") && problem.contains("is missing"), "{problem}");
    store.repair().await.unwrap();
    assert_eq!(store.notes("t").await, ["one"]);
}

#[tokio::test]
async fn no_part_of_a_torn_entry_commit_applies() {
    let folder = Folder::plain();
    let store = folder.open().await;
    store.set(&[("a", "1")]).await;
    store.set(&[("a", "2"), ("b", "2")]).await;
    let log = files(&folder.store().join("entries")).pop().unwrap();
    let whole = fs::read_to_string(&log).unwrap();
    fs::write(&log, &whole[..whole.len() - 9]).unwrap();
    assert_eq!(store.settings().await.unwrap(), ["a=1"]);
    store.set(&[("c", "3")]).await;
    assert_eq!(folder.open().await.settings().await.unwrap(), ["a=1", "c=3"]);
    assert_eq!(folder.warnings().len(), 1);

    fs::write(&log, format!("\0\0\n{whole}")).unwrap();
    assert!(corruption(store.settings().await).0.ends_with(".jsonl:1"));
    assert_eq!(store.repair().await.unwrap().len(), 1);
    assert_eq!(store.settings().await.unwrap(), ["a=2", "b=2", "c=3"]);
}

#[tokio::test]
async fn an_entry_key_edited_to_be_too_long_is_damage() {
    let folder = Folder::plain();
    folder.open().await.set(&[("short", "1")]).await;
    let log = files(&folder.store().join("entries")).pop().unwrap();
    fs::write(&log, fs::read_to_string(&log).unwrap().replace("short", &"k".repeat(513))).unwrap();
    let (place, problem) = corruption(folder.open().await.settings().await);
    assert!(place.ends_with(".jsonl:1") && problem.contains("512 bytes"), "{place}: {problem}");
}
