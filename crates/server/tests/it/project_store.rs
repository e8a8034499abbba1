//! What a worker's token of the project `shop` can reach, on a store that it shares with `bank`.

use std::{num::NonZeroUsize, sync::Arc, time::Duration};

use abide_runner::{Agent, AgentOptions, Prompt, Status, control, queue::Queue};
use abide_store_api::*;
use abide_store_remote::RemoteLocalAgentStore;

use crate::support::{App, Client, assert_contains, json, text, with_new_token};

const TTL: Duration = Duration::from_secs(3_600);

struct Shop {
    app: App,
    operator: Client,
    worker: Client,
    /// The store as the worker's token sees it.
    store: Arc<dyn LocalAgentStore>,
}

impl Shop {
    fn new() -> Self {
        let (app, operator) = App::without_worker(|it| it.agent.project = "shop".to_owned());
        let worker = with_new_token(&operator, "fleet", "worker");
        let url = format!("http://{}", worker.address);
        let store = app.block_on(RemoteLocalAgentStore::connect(&url, &worker.token)).unwrap();
        Self { app, operator, worker, store: Arc::new(store) }
    }

    fn whole(&self) -> &Arc<dyn LocalAgentStore> {
        &self.app.options.store
    }

    fn options(&self, project: &str, store: &Arc<dyn LocalAgentStore>) -> AgentOptions {
        let mut options = self.app.options.clone();
        (options.project, options.store) = (project.to_owned(), store.clone());
        options
    }
}

fn agent(id: &str, origin: &str, project: &str) -> Change {
    let (origin, project, status) = (origin.into(), project.into(), "idle".into());
    let (updated_at, body) = (Timestamp(1), Json::default());
    let record =
        AgentRecord { id: id.into(), parent: None, origin, project, status, updated_at, body };
    Change::PutAgent(record, Expect::Any)
}

/// Returns a commit that creates a queued tree with a run, an event and a blob, all called `id`.
fn tree(id: &str, project: &str) -> Commit {
    let (status, body) = ("queued".into(), Json::default());
    let run = RunRecord { id: id.into(), agent: id.into(), turn: 1, status, body };
    TreeCommit::new(id.into())
        .with(agent(id, "test", project))
        .with(Change::PutRun(run, Expect::Any))
        .with(Change::Append(NewEvent::new(id.into(), "note", Json::default())))
        .with(Change::PutBlob(id.into(), Bytes::from_static(b"data"), Expect::Any))
        .with(Change::SetQueue(Some(project.into())))
        .with(Change::SetDue(Some(Timestamp(1))))
        .into()
}

fn put(namespace: &str, key: &str, value: u32) -> Commit {
    let (namespace, key, value) = (namespace.into(), key.into(), Json::encode(&value).ok());
    EntryCommit::new([EntryChange { namespace, key, value, expect: Expect::Any }]).into()
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(result: Result<T>) {
    assert_contains(&result.unwrap_err().to_string(), "token of project \"shop\" may not use");
}

#[test]
fn another_projects_trees_read_as_absent() {
    let shop = Shop::new();
    let store = &shop.store;
    shop.app.block_on(async {
        for (id, project) in
            [("a", "bank"), ("b", "shop"), ("c", "shopping"), ("d", "shop/evals"), ("e", "bank")]
        {
            shop.whole().commit(tree(id, project)).await.unwrap();
        }
        for (id, is_own) in [("a", false), ("b", true), ("c", false), ("d", true)] {
            let (tree, blob) = (TreeId::from(id), BlobId::from(id));
            let blobs = BlobQuery { tree: tree.clone(), after: None, limit: None };
            let prefix = AgentQuery { id_prefix: Some(id.into()), ..AgentQuery::default() };
            let found = [
                store.tree(&tree).await.unwrap().is_some(),
                !store.agents(prefix).await.unwrap().items.is_empty(),
                store.run(&id.into()).await.unwrap().is_some(),
                store.event(&tree, EventRange::After(Seq::ZERO)).await.unwrap().is_some(),
                !store.blobs(blobs).await.unwrap().items.is_empty(),
                store.blob(&tree, &blob).await.unwrap().is_some(),
            ];
            assert_eq!(found, [is_own; 6], "{id}");
        }
        for (limit, expected) in [(Some(1), (1, true)), (Some(2), (2, false))] {
            let trees = store.trees(TreeQuery { limit, ..Default::default() }).await.unwrap();
            let agents = store.agents(AgentQuery { limit, ..Default::default() }).await.unwrap();
            let runs = store.runs(RunQuery { limit, ..Default::default() }).await.unwrap();
            assert_eq!((trees.items.len(), trees.more), expected);
            assert_eq!((agents.items.len(), agents.more), expected);
            assert_eq!((runs.items.len(), runs.more), expected);
        }
        let theirs = AgentQuery { project: Some("bank".into()), ..AgentQuery::default() };
        assert_refused(store.agents(theirs).await);
        assert_refused(store.watch(Watch::Queue("bank".into())).await);
    });
    // A tree that does not exist is at revision 0, and another project's tree is really at 1.
    for (tree, revision, has_changed) in
        [("a", 0, false), ("a", 1, true), ("b", 0, true), ("b", 1, false)]
    {
        let watch = json!({"until": {"tree": [tree, revision]}, "waitMs": 50});
        assert_eq!(
            shop.worker.post("/v1/store/watch", watch, 200),
            has_changed,
            "{tree} {revision}"
        );
    }
}

#[test]
fn another_projects_trees_cannot_be_changed_claimed_or_created() {
    let shop = Shop::new();
    let (store, whole) = (&shop.store, shop.whole());
    shop.app.block_on(async {
        whole.commit(tree("theirs", "bank")).await.unwrap();
        store.commit(tree("ours", "shop")).await.unwrap();
        let change = |tree: &str, change| TreeCommit::new(tree.into()).with(change).into();
        for commit in [
            change("theirs", Change::DeleteTree),
            change("theirs", Change::DeleteBlob("theirs".into())),
            change("theirs", agent("theirs", "test", "shop")),
            change("ours", agent("ours", "test", "bank")),
            change("ours", Change::SetQueue(Some("bank".into()))),
            tree("new", "bank"),
        ] {
            assert_refused(store.commit(commit).await);
        }

        let claim = |target| Claim::new(target, "a test", TTL);
        assert_refused(store.claim(claim(ClaimTarget::Queue("bank".into()))).await);
        let theirs = claim(ClaimTarget::Tree("theirs".into()));
        assert!(matches!(store.claim(theirs.clone()).await, Err(StoreError::NotFound(_))));
        let Ok(Claimed::Granted(lease)) = whole.claim(theirs).await else {
            panic!("it has an owner")
        };
        assert!(matches!(store.renew(&lease).await, Err(StoreError::LeaseLost(_))));
        store.release(&lease).await.unwrap();
        let theirs = whole.tree(&lease.tree).await.unwrap().unwrap();
        assert_eq!((theirs.revision, theirs.holder.is_some()), (Revision(1), true));
    });
}

#[test]
fn a_worker_runs_its_own_queue_and_sees_only_its_own_spent_keys() {
    let shop = Shop::new();
    shop.app.block_on(async {
        let mut options = shop.options("shop", &shop.store);
        options.capacity.max_running_trees = NonZeroUsize::new(1);
        let (ours, prompt) = (Agent::keyed("k", options.clone()), Prompt::new("Go").key("k"));
        ours.submit(prompt.clone()).await.unwrap();
        let claimed = Queue::new(&options).claim().await.unwrap().unwrap();
        assert_eq!(claimed.work(options).wait().await.unwrap().status, Status::Finished);

        let theirs = Agent::keyed("k", shop.options("bank", shop.whole()));
        let run = theirs.send(prompt).await.unwrap().wait().await.unwrap().run_id;
        for agent in [&ours, &theirs] {
            assert!(control::prune(shop.whole(), agent.id(), Timestamp(i64::MAX)).await.unwrap());
        }
        assert!(ours.has_key("k").await.unwrap());
        assert_eq!(shop.store.entry("abide.spent-keys", run.as_str()).await.unwrap(), None);
        let listed = shop.store.entries(EntryQuery::default()).await.unwrap().items;
        let namespaces: Vec<_> = listed.iter().map(|it| &*it.namespace).collect();
        assert_eq!(namespaces, ["abide.seats", "abide.spent-keys"]);
    });
}

#[test]
fn another_projects_entries_cannot_be_read_or_changed() {
    let shop = Shop::new();
    shop.app.store_deployment("theirs", "bank");
    let deployments = abide_deploy::Deployments::new(shop.whole().clone());
    let (store, whole) = (&shop.store, shop.whole());
    shop.app.block_on(async {
        deployments.rollback("theirs", None, "a test").await.unwrap();
        assert!(whole.entry("abide.releases", "theirs").await.unwrap().is_some());
        assert_eq!(store.entry("abide.releases", "theirs").await.unwrap(), None);
        for namespace in ["abide.seats", "abide.repositories", "abide.spent-keys"] {
            whole.commit(put(namespace, "bank", 1)).await.unwrap();
            assert_refused(store.commit(put(namespace, "bank", 2)).await);
        }
        whole.commit(put("abide.schedules", "nightly", 1)).await.unwrap();
        assert_eq!(store.entries(EntryQuery::default()).await.unwrap(), Page::default());

        store.commit(put("abide.schedules", "nightly", 2)).await.unwrap();
        for (store, value) in [(whole, "1"), (store, "2")] {
            let entry = store.entry("abide.schedules", "nightly").await.unwrap().unwrap();
            assert_eq!((&*entry.namespace, entry.value.as_str()), ("abide.schedules", value));
        }
    });
}

#[test]
fn sdk_agents_and_separate_blobs_belong_to_the_project_that_stored_them() {
    let shop = Shop::new();
    let call = |client: &Client, method: &str, input| {
        let call = json!({"substore": "agents", "method": method, "input": input});
        let route = "POST /sdk.v1.SdkStoreCallbackService/CallStore";
        let headers = "content-type: application/json\r\n";
        client.request(route, headers, &call.to_string()).unwrap().json(200)
    };
    for (client, id) in [(&shop.operator, "theirs"), (&shop.worker, "ours")] {
        let agent =
            json!({"agentId": id, "cwd": "/app", "status": "idle", "createdAt": 1, "updatedAt": 1});
        call(client, "create", json!({"agent": agent}));
    }
    for filter in [json!({}), json!({"cwd": "/app"})] {
        let listed = call(&shop.worker, "list", json!({"filter": filter}));
        let items = listed["output"]["items"].as_array().unwrap();
        assert_eq!(items.iter().map(|it| text(it, "agentId")).collect::<Vec<_>>(), ["ours"]);
    }
    call(&shop.worker, "delete", json!({"filter": {"cwd": "/app"}}));

    shop.app.block_on(async {
        let left = shop.whole().trees(TreeQuery::default()).await.unwrap().items;
        assert_eq!(left.iter().map(|it| it.id.as_str()).collect::<Vec<_>>(), ["theirs"]);

        let records = Arc::new(MemoryLocalAgentStore::new());
        let [ours, theirs] = [&shop.store, shop.whole()]
            .map(|blobs| ComposedLocalAgentStore::new(records.clone(), blobs.clone()));
        ours.commit(tree("a", "shop")).await.unwrap();
        theirs.commit(tree("b", "bank")).await.unwrap();
        assert!(ours.blob(&"a".into(), &"a".into()).await.unwrap().is_some());
        assert!(matches!(
            ours.blob(&"b".into(), &"b".into()).await,
            Err(StoreError::Corrupt { .. })
        ));
    });
}

#[test]
fn a_record_stored_under_another_projects_key_does_not_answer_that_key() {
    let shop = Shop::new();
    shop.app.block_on(async {
        // Learn the ids of the key's agent and run from a separate store.
        let scratch: Arc<dyn LocalAgentStore> = Arc::new(MemoryLocalAgentStore::new());
        let prompt = Prompt::new("Go").key("k");
        let run = Agent::keyed("k", shop.options("bank", &scratch)).send(prompt.clone()).await;
        let outcome = run.unwrap().wait().await.unwrap();
        let mut root = scratch.agent(&outcome.agent_id).await.unwrap().unwrap().record;
        root.project = "shop".to_owned();
        let same_agent =
            TreeCommit::new(root.id.as_tree()).with(Change::PutAgent(root, Expect::Any));

        for commit in [tree(outcome.run_id.as_str(), "shop"), same_agent.into()] {
            let Commit::Tree(TreeCommit { tree, .. }) = commit.clone() else { unreachable!() };
            shop.store.commit(commit).await.unwrap();
            let sent =
                Agent::keyed("k", shop.options("bank", shop.whole())).send(prompt.clone()).await;
            assert_contains(&sent.err().unwrap().to_string(), "belongs to another project");
            shop.store.commit(TreeCommit::new(tree).with(Change::DeleteTree).into()).await.unwrap();
        }
    });
}

#[test]
fn a_listing_finds_its_trees_among_many_of_another_project() {
    let shop = Shop::new();
    shop.app.block_on(async {
        for number in 0..100 {
            shop.whole().commit(tree(&format!("b{number}"), "bank")).await.unwrap();
        }
        for (id, project) in [("a", "shop"), ("c", "shop"), ("d", "shop/evals")] {
            shop.whole().commit(tree(id, project)).await.unwrap();
        }
        let blobs = TreeCommit::new("e".into()).with(agent("e", BLOB_TREE_ORIGIN, "label"));
        shop.store.commit(blobs.into()).await.unwrap();

        let trees = shop.store.trees(TreeQuery::default()).await.unwrap().items;
        assert_eq!(Vec::from_iter(trees.iter().map(|it| it.id.as_str())), ["a", "c", "d", "e"]);
        let runs = shop.store.runs(RunQuery::default()).await.unwrap().items;
        assert_eq!(Vec::from_iter(runs.iter().map(|it| it.tree.as_str())), ["a", "c", "d"]);
    });
}
