//! Trees that a newer release has written, beside trees that this release can read.

use std::{sync::Arc, time::Duration};

use abide_runner::{
    hooks::{Handler, Hook, Hooks, Reach},
    queue::{Queue, Submission},
};
use abide_store_api::{
    AgentQuery, Change, Expect, NewEvent, Seq, StoreError, TreeCommit, TreeRecord,
};
use futures_util::TryStreamExt;
use tokio::{sync::mpsc, time::timeout};

use crate::support::*;

/// Raises the tree's format and appends an event of an unknown kind, as a newer release would.
async fn upgrade(rig: &Rig, root: &AgentId) -> TreeRecord {
    let mut record = rig.store.agent(root).await.unwrap().unwrap().record;
    let mut body: Value = record.body.decode().unwrap();
    body["format"] = 999.into();
    let event = NewEvent::new(body["runId"].as_str().unwrap().into(), "novel", json!({}).into());
    record.body = body.into();
    let commit = TreeCommit::new(root.as_tree()).with(Change::PutAgent(record, Expect::Any));
    rig.store.commit(commit.with(Change::Append(event)).into()).await.unwrap();
    TreeRecord { holder: None, ..tree(rig, root).await }
}

async fn tree(rig: &Rig, root: &AgentId) -> TreeRecord {
    rig.store.tree(&root.as_tree()).await.unwrap().unwrap()
}

async fn submit(options: &AgentOptions, prompt: &str) -> Submission {
    Agent::new(options.clone()).submit(prompt).await.unwrap()
}

#[track_caller]
fn assert_newer(error: Option<Error>) {
    assert!(matches!(error, Some(Error::Store(StoreError::NewerFormat { .. }))), "{error:?}");
}

#[tokio::test(start_paused = true)]
async fn a_worker_skips_newer_trees_without_changing_them_or_spinning() {
    let rig = Rig::new();
    let (options, mut newer) = (rig.options(), Vec::new());
    for _ in 0..3 {
        newer.push(upgrade(&rig, submit(&options, "newer").await.agent_id()).await);
    }
    let queue = Queue::new(&options);
    assert!(queue.claim().await.unwrap().is_none());
    assert!(queue.is_drained().await.unwrap());
    let claims = rig.wire.state().claims;
    assert!(timeout(Duration::from_secs(60), queue.ready()).await.is_err());
    assert_eq!(rig.wire.state().claims, claims);

    let (ready, behind) = tokio::join!(queue.ready(), submit(&options, "behind"));
    ready.unwrap();
    assert!(!queue.is_drained().await.unwrap());
    let assignment = queue.claim().await.unwrap().unwrap();
    assert_eq!(assignment.agent_id(), behind.agent_id());
    for before in newer {
        assert!(before.due_at.is_some());
        assert_eq!(tree(&rig, &before.id.root()).await, before);
    }
}

#[tokio::test(start_paused = true)]
async fn a_worker_leaves_a_tree_due_if_its_format_rises_while_it_owns_it() {
    for has_started in [false, true] {
        let rig = Rig::new();
        let options = rig.options();
        let submission = submit(&options, &once("root", [call("look", "slow")])).await;
        let assignment = Queue::new(&options).claim().await.unwrap().unwrap();
        rig.block("slow");
        let run = assignment.work(options);
        if has_started {
            wait_until_idle().await;
            assert_eq!(rig.ran(), ["slow"]);
        }
        let before = upgrade(&rig, submission.agent_id()).await;
        assert_newer(run.wait().await.err());
        assert!(before.due_at.is_some());
        assert_eq!(tree(&rig, submission.agent_id()).await, before);
        assert_newer(submission.wait().await.err());
    }
}

#[tokio::test(start_paused = true)]
async fn listings_skip_a_newer_tree_and_reading_it_by_id_fails() {
    let rig = Rig::new();
    let (store, options) = (&*rig.store, rig.options());
    let prompt = once("root", [task(once("child", [call("deploy", "a")]))]);
    let root = run(&options, &prompt).await.agent_id;
    let hidden = rig.pending().await.remove(0);
    upgrade(&rig, &root).await;
    let other = Agent::new(options.clone());
    other.send(&*prompt).await.unwrap().wait().await.unwrap();

    let roots: Vec<_> = inspect::roots(store, Default::default()).try_collect().await.unwrap();
    assert_eq!(Vec::from_iter(roots.iter().map(|it| &it.agent_id)), [other.id()]);
    let [listed] = &rig.pending().await[..] else { panic!("one approval should be listed") };
    assert_eq!(&listed.root_agent_id, other.id());
    assert_eq!(Agent::left_unfinished(&prompt, &options).await.unwrap().unwrap().id(), other.id());
    rig.decide(&listed.id[..10], true).await.unwrap();

    assert_newer(rig.decide(&hidden.id, true).await.err());
    assert_newer(inspect::agent(store, &hidden.agent_id).await.err());
    assert_newer(inspect::tree(store, &hidden.agent_id).await.err());
    assert_newer(inspect::verify(&rig.store, &root).await.err());
    assert_newer(inspect::Log::new(rig.store.clone(), &root, Seq::ZERO).page(1).await.err());
    assert_newer(approvals::pending(store, approvals::Filter::of_tree(root.clone())).await.err());
    assert_newer(client_calls::pending(store, &root).await.err());
    assert_newer(control::fork(&rig.store, &root, Some(Seq(1))).await.err());
}

struct Forward(mpsc::UnboundedSender<AgentId>);

#[async_trait]
impl Handler for Forward {
    async fn handle(&self, root: &AgentId, _: &Record) -> Result<(), ToolError> {
        Ok(self.0.send(root.clone())?)
    }
}

#[tokio::test(start_paused = true)]
async fn hooks_leave_the_events_of_a_newer_tree_and_deliver_the_rest() {
    let rig = Rig::new();
    let mut options = rig.options();
    let (hooks, (sender, mut delivered)) = (Hooks::attach(&mut options), mpsc::unbounded_channel());
    hooks.set([Hook::new("queued", ["runQueued"], Forward(sender))]);
    let [newer, other] = [(); 2].map(|()| Agent::new(options.clone()));
    // A tree gets its outbox before its second commit.
    for agent in [&newer, &newer, &other, &other] {
        agent.submit("go").await.unwrap();
    }
    upgrade(&rig, newer.id()).await;
    let records = async |store: &Arc<dyn LocalAgentStore>| {
        store.agents(AgentQuery::default()).await.unwrap().items
    };
    let mut outbox = records(&rig.store).await;
    outbox.retain(|it| it.record.body.as_str().contains(newer.id().as_str()));
    assert_eq!(outbox.len(), 1);

    hooks.start(Reach::Project);
    wait_until_idle().await;
    let delivered = Vec::from_iter(std::iter::from_fn(|| delivered.try_recv().ok()));
    assert_eq!(delivered, [other.id().clone(), other.id().clone()]);
    assert!(records(&rig.store).await.contains(&outbox[0]));
}
