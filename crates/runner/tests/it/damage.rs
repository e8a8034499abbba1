//! Journals that are damaged, or that a newer release wrote.

use abide_store_api::{Change, Expect, Json, NewEvent, RunId, StoreError, TreeCommit};

use crate::support::*;

fn prompt() -> String {
    once("root", [task(once("child", [call("deploy", "a")]))])
}

/// Returns a tree whose subagent is waiting for approval, and the ids of its two runs.
async fn parked() -> (Rig, [RunId; 2]) {
    let rig = Rig::new();
    let root = run(&rig.options(), &prompt()).await.run_id;
    let child = rig.journal().await.into_iter().find(|it| it.run != root).unwrap().run;
    (rig, [root, child])
}

async fn tamper(rig: &Rig, change: Change) {
    rig.store.commit(TreeCommit::new(rig.root().as_tree()).with(change).into()).await.unwrap();
    rig.wire.state().commits.clear();
}

async fn assert_refused_as_corrupt(rig: &Rig, what: &str) {
    let result = start(&rig.options(), &prompt()).await.wait().await;
    assert!(matches!(result, Err(Error::Store(StoreError::Corrupt { .. }))), "{what}: {result:?}");
    assert!(rig.wire.state().commits.is_empty());
    assert!(inspect::tree(&*rig.store, &rig.root()).await.is_err());
}

#[tokio::test(start_paused = true)]
async fn an_event_that_cannot_be_read_or_does_not_fit_is_an_error() {
    for (kind, payload) in [
        ("invented", json!({})),
        ("modelReplied", json!(7)),
        ("modelReplied", json!({"$blob": "missing"})),
        ("modelReplied", json!({"blocks": [], "usage": {}})),
        ("runStarted", json!({"model": "m", "options": {}})),
        ("callFinished", json!({"call": "call_0", "output": ""})),
        ("compacted", json!({"summary": "", "kept": 0, "usage": {}})),
        ("runEnded", json!({"status": "finished"})),
    ] {
        for depth in 0..2 {
            let (rig, runs) = parked().await;
            let event = NewEvent::new(runs[depth].clone(), kind, payload.clone().into());
            tamper(&rig, Change::Append(event)).await;
            assert_refused_as_corrupt(&rig, kind).await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_event_that_would_make_an_invalid_conversation_is_an_error() {
    let call = json!({"type": "call", "id": "c", "name": "look", "input": {}});
    let separated = vec![
        ("runStarted", json!({"model": "m", "options": {}})),
        ("modelReplied", json!({"blocks": [call], "usage": {}})),
        ("callFinished", json!({"call": "c", "output": ""})),
        ("compacted", json!({"summary": "", "kept": 1, "usage": {}})),
    ];
    let unstarted = vec![("modelSwitched", json!({"model": "m", "options": {}}))];
    let answer = ("modelReplied", json!({"blocks": [], "usage": {}}));
    let replies_after_answer = vec![separated[0].clone(), answer, separated[1].clone()];
    for (events, cause) in [
        (separated, "separates calls from their results"),
        (unstarted, "no model"),
        (replies_after_answer, "not waiting for a reply"),
    ] {
        let rig = Rig::new();
        let agent = Agent::new(rig.options());
        let (tree, run) =
            (agent.id().as_tree(), agent.submit("go").await.unwrap().run_id().clone());
        let append = |(kind, payload): (_, Value)| {
            Change::Append(NewEvent::new(run.clone(), kind, payload.into()))
        };
        let changes = events.into_iter().map(append).collect();
        rig.store.commit(TreeCommit { changes, ..TreeCommit::new(tree) }.into()).await.unwrap();
        let error = async { agent.carry_on().await?.wait().await }.await.unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
    }
}

#[tokio::test(start_paused = true)]
async fn json_that_would_not_read_back_is_refused_before_it_is_journaled() {
    let reserved = json!({"a": {"$serde_json::private::RawValue": 1}});
    assert!(ToolCall::new("t", reserved.clone()).malformed.unwrap().contains("reserved key"));

    let native = Some(reserved.clone());
    let reply = Reply::new([Block::Reasoning { text: String::new(), native }]);
    let rig = Rig::with(move |_| Some(Ok(reply.clone())));
    assert!(run(&rig.options(), "go").await.reason.unwrap().contains("reserved key"));

    let tools = rig.tools([ToolSpec::new("t", "", reserved)]);
    let agent = Agent::new(rig.options().custom_tools(tools));
    let error = async { agent.send("go").await?.wait().await }.await.unwrap_err();
    assert!(error.to_string().contains("reserved key"), "{error}");
}

#[tokio::test(start_paused = true)]
async fn a_run_whose_events_are_gone_is_an_error() {
    for depth in 0..2 {
        let (rig, runs) = parked().await;
        tamper(&rig, Change::DeleteEvents(runs[depth].clone())).await;
        assert_refused_as_corrupt(&rig, "no events").await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_run_that_is_its_own_subagent_is_an_error() {
    let (rig, [_, child]) = parked().await;
    let call = rig.journal().await.into_iter().find_map(|record| match record.event {
        Event::CallHeld(hold) => Some(hold.call),
        _ => None,
    });
    let payload = json!({"call": call, "name": "", "childAgentId": "x", "childRunId": child});
    tamper(&rig, Change::Append(NewEvent::new(child, "subagentStarted", payload.into()))).await;
    assert_refused_as_corrupt(&rig, "a cycle").await;
}

#[tokio::test(start_paused = true)]
async fn a_tree_of_a_newer_format_is_refused_untouched() {
    let (rig, _) = parked().await;
    let (held, root) = (rig.pending().await.remove(0), rig.root());
    let mut record = rig.store.agent(&root).await.unwrap().unwrap().record;
    record.body = Json::from(json!({"format": 999}));
    tamper(&rig, Change::PutAgent(record, Expect::Any)).await;
    let before = rig.store.tree(&root.as_tree()).await.unwrap();
    for error in [
        Agent::keyed("key", rig.options()).send("more").await.err(),
        Agent::resume(&root, rig.options()).await.err(),
        control::cancel(&rig.store, &root, "me").await.err(),
        control::cancel(&rig.store, &held.agent_id, "me").await.err(),
        control::remove(&rig.store, &root).await.err(),
        rig.decide(&held.id, true).await.err(),
    ] {
        assert!(matches!(error, Some(Error::Store(StoreError::NewerFormat { .. }))), "{error:?}");
    }
    assert_eq!(rig.store.tree(&root.as_tree()).await.unwrap(), before);
}
