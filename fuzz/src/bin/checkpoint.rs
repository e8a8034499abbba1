//! Fuzzes the diff and the restore of forged workspace checkpoints.
//!
//! Each `manifest` part begins a checkpoint, and the `changes` and `pack` parts after it are its
//! blobs. `$BASE` and `$TREE` in a manifest stand for the repository's commit and its tree.

#![no_main]
#![expect(clippy::disallowed_methods, reason = "the target sets up its own repository")]

use std::{path::Path, process::Command, sync::Arc};

use abide_fuzz::{block_on, folder, parts};
use abide_git::GitCheckpoints;
use abide_runner::{
    Secrets, Session,
    checkpoint::{Checkpoint, Checkpoints, History, Occasion, blob_id},
};
use abide_store_api::{
    AgentRecord, Change, Expect, Json, LocalAgentStore, MemoryLocalAgentStore, Timestamp,
    TreeCommit,
};
use miniz_oxide::deflate::compress_to_vec_zlib;

abide_fuzz::target!(|input| block_on(check(input)));

const CREATE: &str = "git init -q -b main checkout; cd checkout; git add -A
    git -c user.name=t -c user.email=t@test commit -qm base; git rev-parse HEAD HEAD:";
/// Lists what a restore must not change: git's settings, and the files outside the workspace.
const OUTSIDE: &str = "find . \\( -path ./checkout/work -o -path ./checkout/.git \\) -prune \
    -o -print -type f -exec cksum {} +; find checkout/.git/config checkout/.git/hooks -type f \
    -exec cksum {} +";

/// Errors are acceptable. A panic, a hang or a change outside the workspace is a failure.
async fn check(input: &[u8]) {
    let files = ["checkout/beside", "checkout/work/a", "checkout/work/b"];
    let root = folder(&files.map(|name| (name, b"one\n".to_vec())));
    let ids = sh(root.path(), CREATE);
    let (base, tree) = ids.trim().split_once('\n').unwrap();
    let Some(history) = history(input, base, tree).await else { return };
    let (workspace, before) = (root.path().join("checkout/work"), sh(root.path(), OUTSIDE));

    _ = abide_git::diff(&history, &workspace).await;
    let session = Session::new("root".into(), &workspace, Secrets::default());
    if let Ok(Some(mut saver)) = GitCheckpoints::default().attach(&session, &history).await {
        saver.save(Occasion::Resume).await;
    }
    assert_eq!(sh(root.path(), OUTSIDE), before);
}

/// Stores the input's checkpoints. Returns `None` if a manifest is not JSON, or a blob has none.
async fn history(input: &[u8], base: &str, tree: &str) -> Option<History> {
    let root = AgentRecord {
        id: "root".into(),
        parent: None,
        origin: "abide".into(),
        project: "default".into(),
        status: "idle".into(),
        updated_at: Timestamp(1),
        body: Json::default(),
    };
    let (mut changes, mut checkpoints) = (vec![Change::PutAgent(root, Expect::Any)], Vec::new());
    for (name, content) in parts(input, &["manifest", "changes", "pack"]) {
        let blob = match name {
            "manifest" => {
                let text = String::from_utf8_lossy(&content);
                let text = text.replace("$BASE", base).replace("$TREE", tree);
                let manifest = serde_json::from_str(&text).ok()?;
                checkpoints.push(Checkpoint::new(manifest, Vec::new(), Vec::new()));
                continue;
            }
            // Hardly any mutation of a compressed stream would pass its checksum.
            "changes" => [&b"ABIDE-FILES\n"[..], &compress_to_vec_zlib(&content, 1)].concat(),
            _ => [&b"PACK\0\0\0\x02"[..], &content].concat(),
        };
        checkpoints.last_mut()?.blobs.push(blob_id(&blob));
        changes.push(Change::PutBlob(blob_id(&blob), blob.into(), Expect::Any));
    }
    let store = Arc::new(MemoryLocalAgentStore::new());
    for change in changes {
        store.commit(TreeCommit::new("root".into()).with(change).into()).await.unwrap();
    }
    Some(History::new(store, "root".into(), checkpoints))
}

fn sh(folder: &Path, script: &str) -> String {
    let mut command = Command::new("sh");
    command.args(["-ec", script]).current_dir(folder).env("GIT_CONFIG_GLOBAL", "/dev/null");
    let output = command.output().unwrap();
    assert!(output.status.success(), "{script}: {output:?}");
    String::from_utf8_lossy(&output.stdout).into_owned()
}
