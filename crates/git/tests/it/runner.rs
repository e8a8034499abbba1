//! Checkpoints under the runner.

use std::{path::Path, sync::Arc};

use abide_git::GitCheckpoints;
use abide_runner::{
    Agent, AgentOptions, Block, Model, ModelError, ModelRequest, OnDelta, Prompt, Reply, Status,
    ToolCall, async_trait,
};
use abide_store_api::{LocalAgentStore, MemoryLocalAgentStore};
use abide_tools::BuiltinTools;
use serde_json::json;

use crate::support::{World, sh};

const COMMANDS: [&str; 2] = [
    "echo one >> b; git -c user.name=t -c user.email=t@test commit -qam one; echo two > new; rm a",
    "cat b new > seen",
];

struct Script;

#[async_trait]
impl Model for Script {
    async fn reply(&self, request: &ModelRequest, _: &OnDelta<'_>) -> Result<Reply, ModelError> {
        Ok(Reply::new([match COMMANDS.get(request.messages.len() / 2) {
            Some(command) => Block::Call(ToolCall::new("shell", json!({"command": command}))),
            None => Block::text("Done."),
        }]))
    }
}

async fn run(store: &Arc<dyn LocalAgentStore>, workspace: &Path, max_steps: u64) -> Status {
    let models = |_: &str| Ok(Arc::new(Script) as Arc<dyn Model>);
    let mut options = AgentOptions::new(store.clone(), models, "script");
    options.checkpoints = Some(Arc::new(GitCheckpoints::default()));
    options.limits.max_steps = Some(max_steps);
    let agent = Agent::keyed("job", options.tools(BuiltinTools::new()).workspace(workspace));
    agent.send(Prompt::new("Go.").key("job")).await.unwrap().wait().await.unwrap().status
}

#[tokio::test]
async fn a_run_that_stops_in_one_clone_goes_on_in_another_with_its_files() {
    let world = World::new();
    let store: Arc<dyn LocalAgentStore> = Arc::new(MemoryLocalAgentStore::new());
    assert_ne!(run(&store, &world.checkout("first"), 1).await, Status::Finished);
    let fresh = world.checkout("fresh");
    assert_eq!(run(&store, &fresh, 10).await, Status::Finished);
    assert_eq!(sh(&fresh, "cat seen; git log -1 --format=%s; test ! -e a"), "b\none\ntwo\none");
}
