//! Checkpoints under the runner.

use std::{path::Path, sync::Arc};

use abide_git::{CheckpointOptions, GitCheckpoints};
use abide_runner::{
    Agent, AgentOptions, Block, Model, ModelError, ModelRequest, OnDelta, Prompt, Reply, Status,
    ToolCall, async_trait,
};
use abide_store_api::{LocalAgentStore, MemoryLocalAgentStore};
use abide_tools::BuiltinTools;
use serde_json::json;

use crate::support::{World, files, sh};

const COMMANDS: [&str; 2] = [
    "echo one >> b; git -c user.name=t -c user.email=t@test commit -qam one; echo two > new; rm a",
    "cat b new > seen",
];
const LINKED_EDIT: &str = "ln a ../link; echo 1 >> ../link; rm ../link";

struct Script(&'static [&'static str]);

#[async_trait]
impl Model for Script {
    async fn reply(&self, request: &ModelRequest, _: &OnDelta<'_>) -> Result<Reply, ModelError> {
        Ok(Reply::new([match self.0.get(request.messages.len() / 2) {
            Some(command) => Block::Call(ToolCall::new("shell", json!({"command": command}))),
            None => Block::text("Done."),
        }]))
    }
}

fn agent(
    store: &Arc<dyn LocalAgentStore>,
    workspace: &Path,
    commands: &'static [&'static str],
    max_steps: u64,
) -> Agent {
    let models = move |_: &str| Ok(Arc::new(Script(commands)) as Arc<dyn Model>);
    let mut options = AgentOptions::new(store.clone(), models, "script");
    let mut saving = CheckpointOptions::default();
    saving.max_bytes = 10_000;
    options.checkpoints = Some(Arc::new(GitCheckpoints::new(saving)));
    options.limits.max_steps = Some(max_steps);
    Agent::keyed("job", options.tools(BuiltinTools::new()).workspace(workspace))
}

async fn run(agent: Agent) -> Status {
    agent.send(Prompt::new("Go.").key("job")).await.unwrap().wait().await.unwrap().status
}

#[tokio::test]
async fn a_run_that_stops_in_one_clone_goes_on_in_another_with_its_files() {
    let world = World::new();
    let store: Arc<dyn LocalAgentStore> = Arc::new(MemoryLocalAgentStore::new());
    assert_ne!(run(agent(&store, &world.checkout("first"), &COMMANDS, 1)).await, Status::Finished);
    let fresh = world.checkout("fresh");
    assert_eq!(run(agent(&store, &fresh, &COMMANDS, 10)).await, Status::Finished);
    assert_eq!(sh(&fresh, "cat seen; git log -1 --format=%s; test ! -e a"), "b\none\ntwo\none");
}

#[tokio::test]
async fn postponed_and_missed_changes_are_saved_before_a_run_ends_or_is_suspended() {
    let commands = &["seq 1500 > b; seq 1600 > src/lib; seq 1700 > .gitignore", LINKED_EDIT];
    let scripts: [&[&str]; 2] = [&commands[..1], &commands[1..]];
    for (commands, max_steps) in scripts.into_iter().flat_map(|it| [(it, 1), (it, 10)]) {
        let world = World::new();
        let store: Arc<dyn LocalAgentStore> = Arc::new(MemoryLocalAgentStore::new());
        let (first, fresh) = (world.checkout("first"), world.checkout("fresh"));
        let status = run(agent(&store, &first, commands, max_steps)).await;
        assert_eq!(status == Status::Finished, max_steps == 10);
        assert_eq!(run(agent(&store, &fresh, commands, 10)).await, Status::Finished);
        assert_eq!(files(&fresh), files(&first));
    }
}

#[tokio::test]
async fn the_edits_of_a_cancelled_call_are_saved() {
    let world = World::new();
    let store: Arc<dyn LocalAgentStore> = Arc::new(MemoryLocalAgentStore::new());
    let (first, fresh) = (world.checkout("first"), world.checkout("fresh"));
    let working = agent(&store, &first, &["echo 1 > new; : > ../ready; sleep 600"], 10);
    let running = working.send(Prompt::new("Go.")).await.unwrap();
    while !world.root.join("ready").exists() {
        tokio::time::sleep(std::time::Duration::from_millis(5)).await;
    }
    running.cancel().await.unwrap();
    assert_eq!(running.wait().await.unwrap().status, Status::Cancelled);
    assert_eq!(run(agent(&store, &fresh, &[], 10)).await, Status::Finished);
    assert_eq!(sh(&fresh, "cat new"), "1");
}

#[tokio::test]
async fn a_file_that_the_user_saves_while_the_model_replies_is_not_saved() {
    struct WithUser(std::path::PathBuf);

    #[async_trait]
    impl Model for WithUser {
        async fn reply(
            &self,
            request: &ModelRequest,
            on: &OnDelta<'_>,
        ) -> Result<Reply, ModelError> {
            // File times lag by up to one clock tick, and a change within a tick of a command
            // counts as the command's. A real reply takes far longer than that.
            let (asked, notes) = (std::time::SystemTime::now(), self.0.join("notes"));
            while !notes.metadata().and_then(|it| it.modified()).is_ok_and(|time| time > asked) {
                sh(&self.0, "echo user >> notes");
            }
            Script(&["echo 1 > one", "echo 2 > two"]).reply(request, on).await
        }
    }

    let world = World::new();
    let store: Arc<dyn LocalAgentStore> = Arc::new(MemoryLocalAgentStore::new());
    let (first, fresh) = (world.checkout("first"), world.checkout("fresh"));
    let model: Arc<dyn Model> = Arc::new(WithUser(first.clone()));
    let mut options = AgentOptions::new(store.clone(), move |_: &str| Ok(model.clone()), "script");
    options.checkpoints = Some(Arc::new(GitCheckpoints::default()));
    let options = options.tools(BuiltinTools::new()).workspace(&first);
    assert_eq!(run(Agent::keyed("job", options)).await, Status::Finished);
    assert_eq!(run(agent(&store, &fresh, &[], 10)).await, Status::Finished);
    assert_eq!(sh(&fresh, "git status -s"), "?? one\n?? two");
}
