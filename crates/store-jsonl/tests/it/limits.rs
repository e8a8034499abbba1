//! The documented limits on the store's files, tested at each limit and one past it.

use std::fs;

use abide_store_api::{LocalAgentStore, Maintenance, StoreError, TreeCommit};

use crate::support::{Folder, event, files, json, note, put_blob, setting};

#[tokio::test]
async fn an_id_of_up_to_64_plain_characters_names_its_folder() {
    let folder = Folder::plain();
    let store = folder.open().await;
    for (length, is_its_name) in [(64, true), (65, false)] {
        let id = "x".repeat(length);
        store.create(&id, &[]).await;
        assert_eq!(folder.log(&id).exists(), is_its_name);
    }
}

#[tokio::test]
async fn a_segment_is_at_most_16_mib() {
    let folder = Folder::plain();
    let store = folder.open().await;
    for (tree, excess_bytes) in [("a", 0), ("b", 1)] {
        let size_bytes = || fs::metadata(folder.log(tree)).unwrap().len() as usize;
        store.create(tree, &[]).await;
        let before = size_bytes();
        store.send(note(tree, "")).await.unwrap();
        let room = (16 << 20) - size_bytes() - (size_bytes() - before);
        store.send(note(tree, &"x".repeat(room + excess_bytes))).await.unwrap();
        assert_eq!(size_bytes() == 16 << 20, excess_bytes == 0);
        assert_eq!(folder.log(tree).with_file_name("000002.jsonl").exists(), excess_bytes == 1);
    }
}

#[tokio::test]
async fn a_blob_s_file_is_at_most_32_mib() {
    let folder = Folder::plain();
    let store = folder.open().await;
    for (tree, size_bytes, file_count) in [("a", 32 << 20, 1), ("b", (32 << 20) + 1, 2)] {
        store.create(tree, &[]).await;
        let put = TreeCommit::new(tree.into()).with(put_blob("blob", vec![7; size_bytes]));
        store.send(put).await.unwrap();
        assert_eq!(files(&folder.log(tree).with_file_name("blobs")).len(), file_count);
        assert_eq!(store.read_blob(tree, "blob").await.unwrap().len(), size_bytes);
    }
}

#[tokio::test]
async fn a_line_is_at_most_49_mib() {
    const LIMIT_BYTES: usize = 49 << 20;
    let folder = Folder::plain();
    let store = folder.open().await;
    store.create("t", &[]).await;
    let size_bytes = |segment| fs::metadata(folder.log("t").with_file_name(segment)).unwrap().len();
    // In the log line, each line break takes two bytes and each space takes one.
    let send = |breaks: usize, spaces: usize| {
        let payload = format!("[{}{}]", "\n".repeat(breaks), " ".repeat(spaces));
        store.send(TreeCommit::new("t".into()).with(event("t-run", json(&payload))))
    };
    let before = size_bytes("000001.jsonl");
    send(1, 0).await.unwrap();
    let small_line = (size_bytes("000001.jsonl") - before) as usize - "\n".len();
    // A line that starts a segment also has a `prev` field.
    let room = LIMIT_BYTES - small_line - r#","prev":"0123456789abcdef""#.len();
    let (breaks, spaces) = (1 + (18 << 20), room - (36 << 20));

    let refused = send(breaks, spaces + 1).await;
    assert!(matches!(refused, Err(StoreError::TooLarge { .. })), "{refused:?}");
    send(breaks, spaces).await.unwrap();
    assert_eq!(size_bytes("000002.jsonl") as usize, LIMIT_BYTES + "\n".len());
}

#[tokio::test]
async fn a_line_of_entries_that_is_too_long_fails_no_other_commit() {
    let folder = Folder::plain();
    let store = folder.open().await;
    let value = format!("[{}]", "\n".repeat((1 << 20) - 2));
    let keys: Vec<_> = (0..25).map(|key| key.to_string()).collect();
    let large = setting(&keys.iter().map(|key| (&**key, &*value)).collect::<Vec<_>>());

    // While the first commit is being rejected, the other two are queued in one batch.
    let (first, second, small) = tokio::join!(
        store.commit(large.clone().into()),
        store.commit(large.into()),
        store.commit(setting(&[("small", "1")]).into()),
    );
    for refused in [first, second] {
        assert!(matches!(refused, Err(StoreError::TooLarge { .. })), "{refused:?}");
    }
    small.unwrap();
    assert_eq!(folder.open().await.settings().await.unwrap(), ["small=1"]);
}

const MAX_COUNTER: u64 = 1 << 62;

#[tokio::test]
async fn sequence_numbers_stop_at_their_limit() {
    let folder = Folder::plain();
    folder.open().await.create("t", &["one"]).await;
    folder.edit_log("t", |log| log.replace("\"seq\":1", &format!("\"seq\":{}", MAX_COUNTER - 1)));
    let store = folder.open().await;

    assert_eq!(store.send(note("t", "last")).await.unwrap().last_seq.0, MAX_COUNTER);
    let refusal = store.send(note("t", "past")).await.unwrap_err().to_string();
    assert!(refusal.contains("over the limit of 2^62"), "{refusal}");
    assert_eq!(folder.open().await.notes("t").await, ["one", "last"]);
}

#[tokio::test]
async fn entries_revisions_stop_at_their_limit_and_a_refused_line_is_never_written() {
    let folder = Folder::plain();
    let store = folder.open().await;
    store.set(&[("first", "1")]).await;
    let edited =
        format!("{{\"rev\":{},\"id\":\"0000000000000001\",\"format\":1}}\n", MAX_COUNTER - 1);
    fs::write(folder.store().join("entries/edited.jsonl"), edited).unwrap();

    let last = setting(&[("last", "1")]);
    assert_eq!(store.commit(last.clone().into()).await.unwrap().revision.0, MAX_COUNTER);
    let refusal = store.commit(setting(&[("past", "1")]).into()).await.unwrap_err().to_string();
    // A retry syncs the file, which would also write any line left staged in it.
    store.commit(last.into()).await.unwrap();
    assert_eq!(store.check().await.unwrap(), []);
    assert_eq!(folder.open().await.settings().await.unwrap(), ["first=1", "last=1"]);
    assert!(refusal.contains("over the limit of 2^62"), "{refusal}");
}
