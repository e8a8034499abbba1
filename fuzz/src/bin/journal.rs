//! Fuzzes resuming from a hand-edited journal. Each line is an event, as `RUN KIND PAYLOAD`.

#![no_main]

use std::{sync::Arc, time::Duration};

use abide_fuzz::block_on;
use abide_runner::{
    Agent, AgentOptions, Block, Message, Model, ModelError, ModelRequest, OnDelta, Reply, Subagent,
    async_trait, control, inspect,
};
use abide_store_api::{
    AgentId, AgentRecord, Change, Expect, Json, LocalAgentStore, MemoryLocalAgentStore, NewEvent,
    RunRecord, Timestamp, TreeCommit,
};
use serde_json::json;
use tokio::time::timeout;

abide_fuzz::target!(|input| block_on(check(&String::from_utf8_lossy(input))));

/// Errors are acceptable. A panic, a hang or a request that providers would reject is a failure.
async fn check(input: &str) {
    let store: Arc<dyn LocalAgentStore> = Arc::new(MemoryLocalAgentStore::new());
    let root = AgentId::from("root");
    let records = [records("root", None), records("child", Some("root"))].concat();
    let changes = records.into_iter().chain(input.lines().filter_map(event)).collect();
    if store.commit(TreeCommit { changes, ..TreeCommit::new(root.as_tree()) }.into()).await.is_err()
    {
        return;
    }

    let models = |_: &str| Ok(Arc::new(Strict) as Arc<dyn Model>);
    let options =
        AgentOptions::new(store.clone(), models, "m").subagent(Subagent::new("s", "", ""));
    let work = async {
        _ = inspect::tree(&*store, &root).await;
        _ = inspect::answer(&*store, &root).await;
        let agent = Agent::resume(&root, options).await?;
        let outcome = agent.carry_on().await?.wait().await;
        control::cancel(&store, &root, "a person").await?;
        agent.send("Go on.").await?.wait().await.and(outcome)
    };
    _ = timeout(Duration::from_secs(15), work).await.expect("the run comes to an end");
}

/// Returns the records of a running agent and its run. The run's id is `name` in upper case.
fn records(name: &str, parent: Option<&str>) -> [Change; 2] {
    let run = name.to_uppercase();
    let agent = AgentRecord {
        id: name.into(),
        parent: parent.map(Into::into),
        origin: "abide".into(),
        project: "default".into(),
        status: "running".into(),
        updated_at: Timestamp(1),
        body: json!({
            "format": 1, "name": name, "createdAt": 1, "position": 0, "turns": 1, "runId": run,
        })
        .into(),
    };
    let run = RunRecord {
        id: run.as_str().into(),
        agent: name.into(),
        turn: 1,
        status: "running".into(),
        body: json!({
            "requestId": run, "promptDigest": "", "isKeyed": false, "createdAt": 1,
            "own": {}, "total": {},
        })
        .into(),
    };
    [Change::PutAgent(agent, Expect::Absent), Change::PutRun(run, Expect::Absent)]
}

fn event(line: &str) -> Option<Change> {
    let (run, rest) = line.split_once(' ').filter(|(run, _)| ["ROOT", "CHILD"].contains(run))?;
    let (kind, payload) = rest.split_once(' ')?;
    Some(Change::Append(NewEvent::new(run.into(), kind, Json::parse(payload).ok()?)))
}

struct Strict;

#[async_trait]
impl Model for Strict {
    async fn reply(&self, request: &ModelRequest, _: &OnDelta<'_>) -> Result<Reply, ModelError> {
        let messages = &request.messages;
        assert!(matches!(messages[..], [Message::User(_), ..]), "{messages:?}");
        for (at, message) in messages.iter().enumerate() {
            let Message::Assistant(blocks) = message else { continue };
            let calls = blocks.iter().filter_map(Block::as_call).map(|call| &call.id);
            let results = match messages.get(at + 1) {
                Some(Message::Results(results)) => &results[..],
                _ => &[],
            };
            assert!(calls.eq(results.iter().map(|result| &result.call)), "{messages:?}");
        }
        Ok(Reply::new([Block::text("Done.")]))
    }
}
