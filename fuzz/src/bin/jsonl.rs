//! Fuzzes a JSONL store's files, as a manual edit, a crash or a merge might leave them.

#![no_main]

use std::path::Path;

use abide_fuzz::{assert_copies, block_on, dump_entries, dump_tree, folder, parts};
use abide_store_api::{
    Change, Damage, EntryChange, EntryCommit, Expect, Json, LocalAgentStore, Maintenance, NewEvent,
    Result, RunRecord, StoreError, StoreExt, TreeCommit, TreeId,
};
use abide_store_jsonl::JsonlLocalAgentStore;

const FILES: [&str; 4] =
    ["trees/t/000001.jsonl", "trees/t/000002.jsonl", "entries/a.jsonl", "entries/b.jsonl"];
/// The only blob that has a file. Its content is `hello`.
const BLOB: &str = "trees/t/blobs/2cf24dba5fb0a30e26e83b2ac5b9e29e1b161e5c1fa7425e73043362938b9824";

abide_fuzz::target!(|input| {
    let mut files = parts(input, &FILES);
    files.extend([("abide-store.json", br#"{"format":1}"#.into()), (BLOB, b"hello".into())]);
    block_on(check(folder(&files).path()));
});

async fn check(dir: &Path) {
    let store = JsonlLocalAgentStore::open(dir).await.unwrap();
    let tree = TreeId::from("t");

    // Each read must either succeed, or fail with an error that names a place that `check` reports.
    let reads = [dump_tree(&store, &tree).await, dump_entries(&store).await];
    let damage = store.check().await.unwrap();
    for error in reads.iter().filter_map(|read| read.as_ref().err()) {
        let (StoreError::Corrupt { place, .. } | StoreError::NewerFormat { place, .. }) = error
        else {
            panic!("not a refusal: {error}");
        };
        assert!(damage.iter().any(|it| it.place == *place), "{error} is not in {damage:?}");
        assert!(!error.to_string().contains(char::is_control), "{error:?}");
    }

    // Repair must not change a readable store, and must fix all that needs no manual repair.
    let repairs = store.repair().await.unwrap();
    assert!(repairs.is_empty() || reads.iter().any(Result::is_err), "{repairs:?}");
    let left = store.check().await.unwrap();
    if let Some(damage) = left.iter().find(|damage| !needs_manual_repair(damage, dir)) {
        panic!("{damage:?} is left after {repairs:?}");
    }
    if !left.is_empty() {
        return;
    }
    assert_copies(&store).await;

    // The store must accept more commits unless a counter has reached its limit, and a second
    // instance must read the same data.
    match commit_more(&store, &tree).await {
        Err(StoreError::Invalid(cause)) if cause.contains("over the limit of 2^62") => {}
        outcome => outcome.unwrap(),
    }
    let other = JsonlLocalAgentStore::open(dir).await.unwrap();
    assert_eq!(dump_tree(&store, &tree).await.unwrap(), dump_tree(&other, &tree).await.unwrap());
    assert_eq!(dump_entries(&store).await.unwrap(), dump_entries(&other).await.unwrap());
    assert_eq!(other.check().await.unwrap(), []);
}

/// Returns whether `docs/reference/jsonl.md` lists this damage as needing manual repair.
fn needs_manual_repair(Damage { place, problem, .. }: &Damage, dir: &Path) -> bool {
    let first_segment = std::fs::read(dir.join(FILES[0])).unwrap_or_default();
    let lines = String::from_utf8_lossy(&first_segment).into_owned();
    let is_blank = |line: &&str| line.trim_start_matches('\u{feff}').trim_ascii().is_empty();
    let first_line = lines.split('\n').take_while(is_blank).count() + 1;
    place.ends_with(&format!("{}:{first_line}", FILES[0]))
        || place.contains("/blobs/")
        || ["newer format", "must be named", "is in tree"].iter().any(|it| problem.contains(it))
        || (place.contains("trees/t/") && !lines.contains("}\n"))
        || (place.contains("trees/t/") && lines.split('\n').all(|line| is_blank(&line)))
}

async fn commit_more(store: &JsonlLocalAgentStore, tree: &TreeId) -> Result<()> {
    if store.tree(tree).await?.is_some() {
        let (id, agent, status) = ("a further run".into(), tree.root(), "running".into());
        let run = RunRecord { id, agent, turn: 1, status, body: Json::default() };
        let event = NewEvent::new(run.id.clone(), "note", Json::default());
        let changes = vec![Change::PutRun(run, Expect::Any), Change::Append(event)];
        store.commit(TreeCommit { changes, ..TreeCommit::new(tree.clone()) }.into()).await?;
    }
    let value = Some(Json::parse("\"a further value\"").unwrap());
    let (namespace, key) = ("n".to_owned(), "k".to_owned());
    let put = EntryChange { namespace, key, value: value.clone(), expect: Expect::Any };
    store.commit(EntryCommit::new([put]).into()).await?;
    assert_eq!(store.entry("n", "k").await?.map(|entry| entry.value), value);
    Ok(())
}
