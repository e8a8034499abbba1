//! Helpers that the fuzz targets share.

mod mutate;

use std::{fs, path::Path, sync::LazyLock};

use abide_store_api::{
    AgentQuery, EntryQuery, EventRange, LocalAgentStore, MemoryLocalAgentStore, Result, RunQuery,
    Seq, StoreExt, TreeId, TreeQuery,
    copy::{Copied, copy_entries, copy_tree},
};
use axum::{
    Router,
    body::{Body, to_bytes},
    http::{Request, StatusCode, header::CONTENT_TYPE},
};
use futures_util::TryStreamExt;
use tempfile::TempDir;
use tokio::runtime::{Builder, Runtime};
use tower::ServiceExt;

pub use mutate::mutate;

/// Declares `check` as the fuzz target, with a mutator that works on lines and tokens.
#[macro_export]
macro_rules! target {
    (|$input:ident| $check:expr) => {
        libfuzzer_sys::fuzz_target!(|$input: &[u8]| $check);
        libfuzzer_sys::fuzz_mutator!(|data: &mut [u8], size: usize, max_size: usize, seed: u32| {
            $crate::mutate(data, size, max_size, seed)
        });
    };
}

/// Runs `future` on a runtime that is shared by all inputs.
pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    static RUNTIME: LazyLock<Runtime> =
        LazyLock::new(|| Builder::new_current_thread().enable_all().build().unwrap());
    RUNTIME.block_on(future)
}

/// Splits an input into parts, each of which begins with a line of the form `%% NAME`.
///
/// A part whose name is not in `names` is skipped, so an input cannot choose an arbitrary path.
pub fn parts<'n>(input: &[u8], names: &[&'n str]) -> Vec<(&'n str, Vec<u8>)> {
    let mut parts: Vec<(Option<&str>, Vec<u8>)> = Vec::new();
    for line in input.split_inclusive(|byte| *byte == b'\n') {
        if let Some(name) = line.strip_prefix(b"%% ") {
            let known = names.iter().find(|known| known.as_bytes() == name.trim_ascii());
            parts.push((known.copied(), Vec::new()));
        } else if let Some((_, content)) = parts.last_mut() {
            content.extend_from_slice(line);
        }
    }
    parts.into_iter().filter_map(|(name, content)| Some((name?, content))).collect()
}

/// Creates a temporary folder that contains `files`.
pub fn folder(files: &[(&str, Vec<u8>)]) -> TempDir {
    let dir = TempDir::new().unwrap();
    write(dir.path(), files);
    dir
}

/// Writes `files` below `dir`.
pub fn write(dir: &Path, files: &[(&str, Vec<u8>)]) {
    for (name, content) in files {
        let path = dir.join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }
}

/// Posts `body` to `routes` in process, without a socket.
pub async fn post(routes: &Router, path: &str, body: Vec<u8>) -> (StatusCode, Vec<u8>) {
    let request = Request::post(path).header(CONTENT_TYPE, "application/json");
    let response = routes.clone().oneshot(request.body(Body::from(body)).unwrap()).await.unwrap();
    (response.status(), to_bytes(response.into_body(), usize::MAX).await.unwrap().into())
}

/// Returns all of a tree's data, except for the contents of its blobs, as text for comparison.
pub async fn dump_tree(store: &dyn LocalAgentStore, id: &TreeId) -> Result<String> {
    let tree = Some(id.clone());
    let record = store.tree(id).await?;
    let agents = store.all_agents(AgentQuery { tree: tree.clone(), ..AgentQuery::default() });
    let agents: Vec<_> = agents.try_collect().await?;
    let runs: Vec<_> =
        store.all_runs(RunQuery { tree, ..RunQuery::default() }).try_collect().await?;
    let events = store.all_events(id.clone(), EventRange::After(Seq::ZERO));
    let events: Vec<_> = events.try_collect().await?;
    let blobs: Vec<_> = store.all_blobs(id.clone()).try_collect().await?;
    Ok(format!("{:?}", (record, agents, runs, events, blobs)))
}

/// Returns all of a store's entries as text for comparison.
pub async fn dump_entries(store: &dyn LocalAgentStore) -> Result<String> {
    let entries: Vec<_> = store.all_entries(EntryQuery::default()).try_collect().await?;
    Ok(format!("{entries:?}"))
}

/// Asserts that the data in `store` can be copied to another store.
pub async fn assert_copies(store: &dyn LocalAgentStore) {
    let other = MemoryLocalAgentStore::new();
    let trees: Vec<_> = store.all_trees(TreeQuery::default()).try_collect().await.unwrap();
    for tree in trees {
        // A commit can skip only a limited range of sequence numbers, so copying a huge gap would
        // take too long.
        if tree.last_seq > Seq(1 << 36) {
            continue;
        }
        let root = store.agent(&tree.id.root()).await.unwrap().expect("a tree has its root");
        if root.record.status != abide_store_api::copy::COPYING && tree.holder.is_none() {
            let copy = || copy_tree(store, &other, &tree.id, |_| ());
            assert_eq!(copy().await.unwrap(), Copied::Created);
            assert_eq!(copy().await.unwrap(), Copied::Unchanged);
        }
    }
    _ = copy_entries(store, &other).await.unwrap();
}
