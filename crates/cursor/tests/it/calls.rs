//! Tests of behaviour that the comparison with the SDK's own store does not cover.

use abide_cursor::{Options, router};
use abide_store_api::{
    AgentRecord, Bytes, Change, Expect, Json, NewEvent, RunRecord, StoreExt, Timestamp, TreeCommit,
    TreeId,
};
use futures_util::future::join_all;
use serde_json::{Value, json};

use crate::support::{Backend, Service, agent, on_every_backend, post, run};

on_every_backend!(
    concurrent_appends_lose_nothing_and_share_one_event_for_a_key,
    agents_of_another_origin_are_neither_seen_nor_changed,
    paging_returns_every_id_once_whatever_its_spelling,
);

async fn with_a_run(service: &Service) {
    service.ok("agents.create", json!({"agent": agent("a")})).await;
    service.ok("runs.create", json!({"run": run("a", "r")})).await;
}

async fn concurrent_appends_lose_nothing_and_share_one_event_for_a_key(service: Service) {
    with_a_run(&service).await;
    let append = |payload: u32, key: Option<&str>| {
        let input =
            json!({"runId": "r", "eventType": "e", "payload": payload, "idempotencyKey": key});
        service.ok("runEvents.append", input)
    };
    let (mut acknowledged, keyed) = tokio::join!(
        join_all((0..1_200).map(|n| append(n, None))),
        join_all((0..20).map(|n| append(n, Some("k")))),
    );
    assert!(acknowledged.iter().zip(0..).all(|(event, n)| event["payload"] == n));
    assert!(keyed.iter().all(|event| *event == keyed[0]));
    acknowledged.push(keyed[0].clone());
    acknowledged.sort_by_key(|event| event["seq"].as_u64());

    let page = service.ok("runEvents.list", json!({"runId": "r", "limit": 1_201})).await;
    assert_eq!(page, json!({"items": acknowledged}));
    assert_eq!(service.ok("runEvents.list", json!({"runId": "r"})).await["nextOffset"], "100");
}

async fn agents_of_another_origin_are_neither_seen_nor_changed(service: Service) {
    let tree = TreeId::from("x");
    let root = AgentRecord {
        id: tree.root(),
        parent: None,
        origin: "abide".into(),
        project: "/work".into(),
        status: "idle".into(),
        updated_at: Timestamp(1),
        body: Json::default(),
    };
    let (status, body) = (root.status.clone(), root.body.clone());
    let its_run = RunRecord { id: "xr".into(), agent: tree.root(), turn: 1, status, body };
    let commit = TreeCommit::new(tree.clone())
        .with(Change::PutAgent(root, Expect::Absent))
        .with(Change::PutRun(its_run, Expect::Absent))
        .with(Change::Append(NewEvent::new("xr".into(), "e", Json::default())))
        .with(Change::PutBlob("b".into(), Bytes::new(), Expect::Absent));
    let receipt = service.store.commit(commit.into()).await.unwrap();

    let names = json!({"agentId": "x", "runId": "xr", "blobId": "b", "eventType": "e", "data": ""});
    assert_eq!(service.ok("agents.get", names.clone()).await, Value::Null);
    assert_eq!(service.ok("runs.get", names.clone()).await, Value::Null);
    assert_eq!(service.ok("checkpoints.get", names.clone()).await, json!({"found": false}));
    for (substore, filter) in [
        ("runs", json!({"agentIds": ["x"]})),
        ("runs", json!({"runIds": ["xr"]})),
        ("runEvents", json!({"runIds": ["xr"]})),
        ("checkpoints", json!({"agentIds": ["x"]})),
    ] {
        for filter in [filter, json!({})] {
            let input = json!({"filter": filter, "runId": "xr"});
            let page = service.ok(&format!("{substore}.list"), input.clone()).await;
            assert_eq!(page, json!({"items": []}));
            service.ok(&format!("{substore}.delete"), input).await;
        }
    }
    assert_eq!(service.ok("agents.list", json!({})).await, json!({"items": []}));
    service.ok("agents.create", json!({"agent": agent("a")})).await;
    for (operation, input, code) in [
        ("agents.create", json!({"agent": agent("x")}), "already_exists"),
        ("agents.update", json!({"agent": agent("x")}), "not_found"),
        ("agents.delete", json!({"filter": {"agentIds": ["x"]}}), "not_found"),
        ("runs.create", json!({"run": run("x", "new")}), "not_found"),
        ("runs.create", json!({"run": run("a", "xr")}), "already_exists"),
        ("runs.update", json!({"run": run("x", "xr")}), "not_found"),
        ("runs.update", json!({"run": run("a", "xr")}), "not_found"),
        ("runEvents.append", names.clone(), "not_found"),
        ("checkpoints.update", names, "not_found"),
    ] {
        assert_eq!(service.refusal(operation, input).await, code, "{operation}");
    }
    service.ok("agents.delete", json!({"filter": {}})).await;
    assert_eq!(service.store.tree(&tree).await.unwrap().unwrap().revision, receipt.revision);
}

async fn paging_returns_every_id_once_whatever_its_spelling(service: Service) {
    let ids = ["-", "A", "B_", "Z", "_a", "a", "a-b", "b", "é"];
    for id in ids {
        service.ok("agents.create", json!({"agent": agent(id)})).await;
        service.ok("runs.create", json!({"run": run(id, id)})).await;
        for blob in [id, if id == "a" { "b" } else { "a" }] {
            let input = json!({"agentId": id, "blobId": blob, "data": ""});
            service.ok("checkpoints.create", input).await;
        }
    }
    for (substore, id_at) in [("agents", "/agentId"), ("runs", "/runId"), ("checkpoints", "")] {
        let (mut found, mut cursor) = (Vec::new(), json!(""));
        while !cursor.is_null() {
            let input = json!({"filter": {"limit": 2, "cursor": cursor}});
            let mut page = service.ok(&format!("{substore}.list"), input).await;
            let items = page["items"].as_array().unwrap();
            found.extend(items.iter().map(|item| item.pointer(id_at).unwrap().clone()));
            cursor = page["nextCursor"].take();
        }
        if substore == "agents" {
            found.reverse();
        }
        assert_eq!(found, ids, "{substore}");
    }
}

#[tokio::test]
async fn a_bad_call_reports_the_problem_quotes_no_value_and_changes_nothing() {
    let service = Service::start(Backend::Memory).await;
    with_a_run(&service).await;
    let before = service.store.tree(&"a".into()).await.unwrap();
    let with = |name: &str, value: Value| {
        let mut agent = agent("a");
        agent[name] = value;
        json!({"agent": agent})
    };
    for (operation, input, problem) in [
        ("agents.update", with("updatedAt", json!("s3cret")), "updatedAt must be a number"),
        ("agents.update", with("cwd", Value::Null), "cwd must be a string"),
        ("agents.update", json!({"agent": "s3cret"}), "expected a JSON object"),
        ("agents.create", with("agentId", json!("x".repeat(513))), "the limit is 512"),
        ("agents.list", json!({"filter": {"cursor": "s3cret"}}), "cursor must be"),
        ("agents.delete", json!({"filter": {"agentId": "b"}}), "only by agentIds and cwd"),
        ("runs.delete", json!({}), "filter must be an object"),
        ("runs.delete", json!({"filter": {"runIds": "s3cret"}}), "runIds must be an array"),
        ("runEvents.list", json!({"runId": "r", "limit": -1}), "limit must be a whole number"),
        ("runEvents.list", json!({"runId": "r", "afterOffset": "-1"}), "afterOffset must be"),
        ("checkpoints.create", json!({"agentId": "a", "blobId": "b", "data": "s3cret!"}), "base64"),
    ] {
        let error = service.call(operation, input).await.unwrap_err();
        let message = error["message"].as_str().unwrap();
        assert_eq!(error["code"], "invalid_argument", "{error}");
        assert!(message.contains(problem) && !message.contains("s3cret"), "{error}");
    }
    assert_eq!(service.refusal("agents.upsert", json!({})).await, "unimplemented");
    for body in [String::new(), "[".repeat(100_000), r#"{"input":"#.to_owned()] {
        assert_eq!(post(&service.routes, body).await.unwrap_err()["code"], "invalid_argument");
    }
    assert_eq!(service.store.tree(&"a".into()).await.unwrap(), before);
}

#[tokio::test]
async fn a_page_of_large_events_has_an_offset_for_the_rest() {
    let service = Service::start(Backend::Memory).await;
    with_a_run(&service).await;
    let input = json!({"runId": "r", "eventType": "e", "payload": "x".repeat(20_000_000)});
    for _ in 0..3 {
        service.ok("runEvents.append", input.clone()).await;
    }
    assert_eq!(service.ok("runEvents.list", json!({"runId": "r"})).await["nextOffset"], "2");
}

#[tokio::test]
async fn a_request_may_be_64_mib_unless_the_options_say_otherwise() {
    let service = Service::start(Backend::Memory).await;
    let call = r#"{"substore":"agents","method":"list"}"#;
    let mut options = Options::default();
    options.max_request_bytes = call.len();
    let narrow = router(service.store.clone(), options);
    for (routes, limit) in [(&service.routes, 64 << 20), (&narrow, call.len())] {
        let padded = |size: usize| call.to_owned() + &" ".repeat(size - call.len());
        post(routes, padded(limit)).await.unwrap();
        let error = post(routes, padded(limit + 1)).await.unwrap_err();
        assert_eq!(error["message"], format!("a request may be at most {limit} bytes"));
    }
}

#[tokio::test]
async fn an_id_may_be_512_bytes() {
    let service = Service::start(Backend::Memory).await;
    let create = |id: String| json!({"agent": agent(&id)});
    service.ok("agents.create", create("é".repeat(256))).await;
    let refusal = service.refusal("agents.create", create("é".repeat(256) + "x")).await;
    assert_eq!(refusal, "invalid_argument");
}

#[tokio::test]
async fn a_delete_is_one_commit_up_to_10_000_blobs() {
    let service = Service::start(Backend::Memory).await;
    with_a_run(&service).await;
    let revision = async || service.store.tree(&"a".into()).await.unwrap().unwrap().revision.0;
    for (count, commits) in [(10_000, 1), (10_001, 2)] {
        let put = |n| Change::PutBlob(format!("{n}").into(), Bytes::new(), Expect::Absent);
        for changes in Vec::from_iter((0..count).map(put)).chunks(10_000) {
            let commit = TreeCommit { changes: changes.to_vec(), ..TreeCommit::new("a".into()) };
            service.store.commit(commit.into()).await.unwrap();
        }
        let before = revision().await;
        service.ok("checkpoints.delete", json!({"filter": {"agentIds": ["a"]}})).await;
        assert_eq!(revision().await - before, commits);
    }
}

#[tokio::test]
async fn a_page_ends_at_10_000_items() {
    let service = Service::start(Backend::Memory).await;
    with_a_run(&service).await;
    let event = NewEvent::new("r".into(), "e", json!({"format": 1}).into());
    let append = async |count| {
        let changes = vec![Change::Append(event.clone()); count];
        let commit = TreeCommit { changes, ..TreeCommit::new("a".into()) };
        service.store.commit(commit.into()).await.unwrap();
        service.ok("runEvents.list", json!({"runId": "r", "limit": 20_000})).await
    };
    assert_eq!(append(10_000).await["nextOffset"], Value::Null);
    assert_eq!(append(1).await["nextOffset"], "10000");
}
