//! The file format, and the ways in which editors change a file when they save it.

use std::{collections::HashSet, fs};

use abide_store_api::{
    AgentRecord, Change, CommitId, Expect, LocalAgentStore, Maintenance, StoreError, StoreExt,
    Timestamp, TreeCommit,
};
use abide_store_jsonl::JsonlLocalAgentStore;

use crate::support::{Folder, agent, creation, event, files, json, note, put_blob};

#[tokio::test]
async fn lines_are_encoded_as_documented() {
    let folder = Folder::plain();
    let store = folder.open().await;
    let run = || "t-run".into();
    let commits = [
        creation("t")
            .with(Change::SetQueue(Some("p".into())))
            .with(Change::SetDue(Some(Timestamp(5)))),
        note("t", "héllo 👋").with(put_blob("b", "")),
        TreeCommit::new("t".into()).with(event("t-run", json("[\n1]"))).with(Change::SetDue(None)),
        TreeCommit::new("t".into()).with(event("t-run", json(r#""\ud800""#))),
        TreeCommit { skip: 3, ..TreeCommit::new("t".into()).with(Change::DeleteEvents(run())) },
    ];
    for (commit, id) in commits.into_iter().zip(1..) {
        store.send(TreeCommit { id: CommitId(id), ..commit }).await.unwrap();
    }
    let expected = r#"{"rev":1,"id":"0000000000000001","format":1,"tree":"t","queue":"p","dueAt":5,"agents":[{"id":"t","origin":"test","project":"default","status":"running","updatedAt":1,"body":{}}],"runs":[{"id":"t-run","agent":"t","turn":1,"status":"running","body":{}}]}
{"rev":2,"id":"0000000000000002","events":[{"seq":1,"run":"t-run","kind":"note","at":2,"payload":"héllo 👋"}],"blobs":[{"id":"b","sizeBytes":0,"sha256":"e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"}]}
{"rev":3,"id":"0000000000000003","dueAt":null,"events":[{"seq":2,"run":"t-run","kind":"note","at":2,"payloadText":"[\n1]"}]}
{"rev":4,"id":"0000000000000004","events":[{"seq":3,"run":"t-run","kind":"note","at":2,"payloadText":"\"\\ud800\""}]}
{"rev":5,"id":"0000000000000005","lastSeq":6,"deleteEvents":["t-run"]}
"#;
    assert_eq!(fs::read_to_string(folder.log("t")).unwrap(), expected);
}

#[tokio::test]
async fn a_log_reads_the_same_however_it_was_saved() {
    let rewrites: [fn(String) -> String; 9] = [
        |log| log.replace('\n', "\r\n"),
        |log| log.replacen('\n', "\r\n", 1),
        |log| format!("\u{feff}{log}"),
        |log| format!("\n{}\n\n", log.replace('\n', "\n \t\n")),
        |log| log.trim_end().to_owned(),
        |log| format!("\u{feff}{} ", log.trim_end().replace('\n', "  \r\n\t")),
        |log| log.replace("\":", "\": ").replace(",\"", ", \""),
        |log| log.replace(r#""kind":"note","at":2"#, r#""at":2,"kind":"note""#),
        |log| log.replace("t-run", "t\\u002drun"),
    ];
    let folder = Folder::plain();
    let live = folder.open().await;
    live.create("t", &["one", "two"]).await;
    let clean = fs::read_to_string(folder.log("t")).unwrap();
    for save in rewrites {
        let saved = save(clean.clone());
        fs::write(folder.log("t"), &saved).unwrap();
        assert_eq!(live.notes("t").await, ["one", "two"], "{saved:?}");
        folder.open().await.append("t", &["three"]).await;
        live.append("t", &["four"]).await;
        assert_eq!(folder.open().await.notes("t").await, ["one", "two", "three", "four"]);
        assert!(fs::read_to_string(folder.log("t")).unwrap().starts_with(&saved));
    }
    assert_eq!(folder.warnings(), [""; 0]);
}

#[tokio::test]
async fn a_value_edited_by_hand_is_what_a_live_handle_reads() {
    let folder = Folder::plain();
    let store = folder.open().await;
    store.create("t", &["secret", "two"]).await;
    assert_eq!(store.roots().await, ["t"]);
    folder.edit_log("t", |log| log.replace("secret", "[removed]").replace("running", "done"));
    assert_eq!(store.notes("t").await, ["[removed]", "two"]);
    let listed = store.agents(Default::default()).await;
    assert_eq!(listed.unwrap().items[0].record.status, "done");
    // The file grows by one byte and ends in a newline, as if a blank line had been appended.
    folder.edit_log("t", |log| log.replace("two", "twos"));
    assert_eq!(store.notes("t").await, ["[removed]", "twos"]);
}

#[tokio::test]
async fn ids_become_safe_names_that_differ_in_more_than_case() {
    let long = "x".repeat(500);
    let ids =
        ["a", "A", "", ".", "..", "../up", "a/b", ".git", "nul", "com1", "-rf", "é", "e\u{301}"];
    let folder = Folder::repository();
    let store = folder.open().await;
    for id in ids.into_iter().chain([long.as_str(), "a.tmp", "a\0\n"]) {
        store.create(id, &[id]).await;
        assert_eq!(store.notes(id).await, [id]);
    }
    folder.commit_all();
    let tracked = folder.git("ls-files history/trees/*.jsonl");
    let names: HashSet<_> = tracked.lines().map(|path| path.split('/').nth(2).unwrap()).collect();
    assert_eq!(names.len(), ids.len() + 3);
    for name in names {
        assert!(
            name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'+')),
            "{name}"
        );
        assert!(name.len() <= 64 && !["nul", "com1"].contains(&name), "{name}");
    }
}

#[tokio::test]
async fn a_large_body_is_listed_from_its_log() {
    let folder = Folder::plain();
    let root = AgentRecord { body: json(&format!("{:?}", "x".repeat(9000))), ..agent("t", None) };
    let commit = TreeCommit::new("t".into()).with(Change::PutAgent(root.clone(), Expect::Any));
    folder.open().await.send(commit).await.unwrap();
    for _ in 0..2 {
        let listed = folder.open().await.agents(Default::default()).await;
        assert_eq!(listed.unwrap().items[0].record, root);
    }
}

#[tokio::test]
async fn a_newer_store_is_refused_untouched() {
    let folder = Folder::plain();
    fs::create_dir(folder.store()).unwrap();
    fs::write(folder.store().join("abide-store.json"), "\u{feff}{\"format\":2,\"new\":1}\r\n")
        .unwrap();
    let refusal = JsonlLocalAgentStore::open(folder.store()).await.unwrap_err();
    assert!(matches!(refusal, StoreError::NewerFormat { found: 2, supported: 1, .. }), "{refusal}");
    assert_eq!(fs::read_dir(folder.store()).unwrap().count(), 1);
}

#[tokio::test]
async fn a_newer_tree_is_refused_untouched_and_the_others_work() {
    let folder = Folder::repository();
    let store = folder.open().await;
    store.create("new", &["one"]).await;
    store.create("old", &[]).await;
    folder.edit_log("new", |log| log.replace("\"format\":1", "\"format\":2,\"more\":[]"));
    folder.commit_all();

    for commit in [note("new", "two"), TreeCommit::new("new".into()).with(Change::DeleteTree)] {
        assert!(matches!(store.send(commit).await, Err(StoreError::NewerFormat { found: 2, .. })));
    }
    assert_eq!(store.repair().await.unwrap(), []);
    assert_eq!(store.roots().await, ["old"]);
    folder.assert_clean();
}

#[tokio::test]
async fn a_file_is_not_a_store() {
    let folder = Folder::plain();
    fs::write(folder.store(), "").unwrap();
    let refusal = JsonlLocalAgentStore::open(folder.store()).await.unwrap_err();
    assert!(matches!(refusal, StoreError::Invalid(_)), "{refusal}");
}

#[tokio::test]
async fn reclaim_frees_deleted_blobs_and_leaves_logs_alone() {
    let folder = Folder::repository();
    let store = folder.open().await;
    let blobs = [put_blob("gone", vec![1; 5000]), put_blob("a", "same"), put_blob("b", "same")];
    store.send(blobs.into_iter().fold(creation("t"), TreeCommit::with)).await.unwrap();
    let lease = store.own("t").await;
    let deletes = ["gone", "a"].map(|id| Change::DeleteBlob(id.into()));
    store
        .send(deletes.into_iter().fold(TreeCommit::new("t".into()), TreeCommit::with))
        .await
        .unwrap();
    let size_bytes = store.size_bytes().await.unwrap();
    let left_by_a_kill = folder.store().join("trees/old.0123456789abcdef.tmp");
    fs::create_dir(&left_by_a_kill).unwrap();
    fs::write(left_by_a_kill.join("000001.jsonl"), "{}").unwrap();

    store.reclaim().await.unwrap();
    store.release(&lease).await.unwrap();
    assert_eq!(store.size_bytes().await.unwrap(), size_bytes - 5000);
    assert_eq!(store.read_blob("t", "b").await.unwrap(), b"same");
    assert_eq!(files(&folder.store().join("trees/t")).len(), 2);
    assert!(store.tree(&"old".into()).await.unwrap().is_none());
}
