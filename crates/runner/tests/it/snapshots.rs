//! Snapshots, which keep the cost of a load flat and can always be discarded.

use std::mem;

use abide_store_api::{BlobId, Change, Expect, TreeCommit};
use futures_util::TryStreamExt;

use crate::support::*;

fn options(rig: &Rig) -> AgentOptions {
    let mut options = rig.options();
    options.secrets = Secrets::default().without_shapes();
    options
}

async fn tamper(rig: &Rig, change: Change) {
    rig.store.commit(TreeCommit::new(rig.root().as_tree()).with(change).into()).await.unwrap();
}

async fn root_body(rig: &Rig) -> Value {
    rig.store.agent(&rig.root()).await.unwrap().unwrap().record.body.decode().unwrap()
}

async fn set_pointer(rig: &Rig, pointer: Value) {
    let mut record = rig.store.agent(&rig.root()).await.unwrap().unwrap().record;
    let mut body = root_body(rig).await;
    body["snapshot"] = pointer;
    record.body = body.into();
    tamper(rig, Change::PutAgent(record, Expect::Any)).await;
}

async fn latest_blob(rig: &Rig) -> BlobId {
    root_body(rig).await["snapshot"]["blob"].as_str().unwrap().into()
}

/// Replaces the snapshot with an intact one that has a wrong conversation, and this `field` too.
async fn falsify(rig: &Rig, field: Option<&str>) {
    let data = rig.store.blob(&rig.root().as_tree(), &latest_blob(rig).await).await.unwrap();
    let text = String::from_utf8(data.unwrap().to_vec()).unwrap().replace("xxx", "yyy");
    let mut snapshot: Value = serde_json::from_str(&text).unwrap();
    if let Some(field) = field {
        *snapshot.pointer_mut(field).unwrap() = json!("another");
    }
    let data = snapshot.to_string();
    let (id, mut pointer) =
        (checkpoint::blob_id(data.as_bytes()), root_body(rig).await["snapshot"].clone());
    pointer["blob"] = json!(id);
    tamper(rig, Change::PutBlob(id, data.into(), Expect::Any)).await;
    set_pointer(rig, pointer).await;
}

async fn snapshot_sizes(rig: &Rig) -> Vec<u64> {
    let blobs = rig.store.all_blobs(rig.root().as_tree());
    blobs.map_ok(|blob| blob.size_bytes).try_collect().await.unwrap()
}

/// Returns a rig whose model answers at once, and reports tokens as if every prompt had 8 kB.
fn counting_tokens() -> Rig {
    Rig::with(|asked| {
        let usage = Usage::new(asked.request.messages.len() as u64 * 1_300, 1);
        Some(Ok(saying("Done.").with_usage(usage)))
    })
}

/// Sends a prompt of 8 kB, and returns the size of the events that were read for it.
async fn follow_up(rig: &Rig, context_tokens: u64) -> usize {
    let mut options = options(rig);
    options.limits.context_tokens = Some(context_tokens);
    let run = Agent::keyed("key", options).send("x".repeat(8_000)).await.unwrap();
    assert_eq!(run.wait().await.unwrap().status, Status::Finished);
    mem::take(&mut rig.wire.state().read_bytes)
}

#[tokio::test(start_paused = true)]
async fn a_follow_up_reads_a_bounded_part_of_the_journal_and_snapshots_add_at_most_half() {
    let rig = counting_tokens();
    for turn in 0..200 {
        let read_bytes = follow_up(&rig, 20_000).await;
        assert!(read_bytes < 600_000, "follow-up {turn} read {read_bytes} bytes");
    }
    assert!(snapshot_sizes(&rig).await.iter().sum::<u64>() < 200 * 8_000 / 2);
    inspect::verify(&rig.store, &rig.root()).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_conversation_that_is_as_large_as_its_journal_is_never_copied() {
    let rig = counting_tokens();
    for _ in 0..50 {
        follow_up(&rig, u64::from(u32::MAX)).await;
    }
    assert!(snapshot_sizes(&rig).await.is_empty());
}

#[tokio::test(start_paused = true)]
async fn two_releases_do_not_replace_each_others_snapshot_at_every_run() {
    let rig = counting_tokens();
    for _ in 0..40 {
        follow_up(&rig, 20_000).await;
    }
    for expected in [1, 0, 0] {
        falsify(&rig, Some("/build")).await;
        let before = snapshot_sizes(&rig).await.len();
        follow_up(&rig, 20_000).await;
        assert_eq!(snapshot_sizes(&rig).await.len() - before, expected);
    }
}

/// Returns a tree that was killed during its 31st request, and its prompt.
fn killed() -> (Rig, String) {
    let turns = [(); 31].map(|()| vec![json!(["look", {"label": "x", "times": 2_000}])]);
    let (rig, prompt) = (Rig::new(), script("root", turns));
    let mut options = options(&rig);
    options.snapshot_interval = Some(10);
    rig.kill_at("root/30", &options, &prompt);
    (rig, prompt)
}

#[tokio::test(start_paused = true)]
async fn a_resume_sends_the_same_request_whatever_has_become_of_the_snapshot() {
    for case in ["intact", "missing", "damaged", "pointer", "/build", "/last_event", "/tree/root"] {
        let (rig, prompt) = killed();
        let (sent, blob) = (rig.request("root/30").request, latest_blob(&rig).await);
        match case {
            "intact" => {}
            "missing" => tamper(&rig, Change::DeleteBlob(blob)).await,
            "damaged" => tamper(&rig, Change::PutBlob(blob, "{}".into(), Expect::Any)).await,
            "pointer" => set_pointer(&rig, json!([7])).await,
            field => falsify(&rig, Some(field)).await,
        }
        rig.seen().requests.clear();
        answer(&options(&rig), &prompt).await;
        assert_eq!(rig.asked(), ["root/30", "root/31"], "{case}");
        assert!(rig.request("root/30").request == sent, "{case}");
        assert_eq!(rig.wire.state().read_bytes < 30_000, case == "intact", "{case}");
        inspect::verify(&rig.store, &rig.root()).await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn a_check_finds_a_snapshot_that_differs_from_the_journal_and_a_fork_leaves_it_behind() {
    let (rig, _) = killed();
    falsify(&rig, None).await;
    let error = inspect::verify(&rig.store, &rig.root()).await.unwrap_err();
    assert!(error.to_string().contains("differs from the journal"), "{error}");

    let sent = rig.request("root/30").request;
    let fork = control::fork(&rig.store, &rig.root(), None).await.unwrap();
    rig.seen().requests.clear();
    let agent = Agent::resume(&fork, options(&rig)).await.unwrap();
    agent.carry_on().await.unwrap().wait().await.unwrap();
    assert!(rig.request("root/30").request == sent);
}
