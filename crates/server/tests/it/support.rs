//! An in-process server and worker, with a stub model and tools.

use std::{
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use abide_runner::{
    Agent, AgentOptions, Block, Content, Message, Model, ModelError, ModelRequest, OnDelta,
    Outcome, Reply, Secrets, Tool, ToolCall, ToolContext, ToolError, ToolOutput, ToolSpec,
    async_trait, queue::Queue,
};
use abide_server::{Server, ServerOptions, Token};
use abide_store_api::{EntryChange, EntryCommit, Expect, Json, MemoryLocalAgentStore};
use serde_json::Map;
pub(crate) use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::{net::TcpListener, runtime::Runtime};
use tokio_util::sync::CancellationToken;

pub(crate) use crate::client::{Client, TOKEN};

pub(crate) const MANUAL: &str = include_str!("../../../../docs/reference/http.md");

/// A running server. Dropping it stops the server and its worker.
pub(crate) struct App {
    pub(crate) server: Server,
    pub(crate) options: AgentOptions,
    pub(crate) stopping: CancellationToken,
    runtime: Runtime,
    /// An empty directory, so that runs are not tied to a commit of this repository.
    _workspace: TempDir,
}

impl App {
    /// Starts a server, and a worker that answers model requests with `model`.
    pub(crate) fn start(model: fn(&Request) -> Reply) -> (Self, Client) {
        let (app, client) = Self::serve(model, |_| {});
        app.runtime.spawn(work(app.server.clone(), app.options.clone()));
        (app, client)
    }

    /// Starts a server whose runs stay queued.
    pub(crate) fn without_worker(adjust: impl FnOnce(&mut ServerOptions)) -> (Self, Client) {
        Self::serve(|_| say("done"), adjust)
    }

    fn serve(
        model: fn(&Request) -> Reply,
        adjust: impl FnOnce(&mut ServerOptions),
    ) -> (Self, Client) {
        let (runtime, workspace) = (Runtime::new().unwrap(), TempDir::new().unwrap());
        let models = move |_: &str| Ok(Arc::new(StubModel(model)) as Arc<dyn Model>);
        let spec = |name| ToolSpec::new(name, "A stub.", json!({"type": "object"}));
        let tools = [spec("deploy").with_approval(true), spec("count")];
        let tools = Vec::from(tools.map(|spec| Arc::new(StubTool(spec)) as Arc<dyn Tool>));
        let mut agent = AgentOptions::new(Arc::new(MemoryLocalAgentStore::new()), models, "stub")
            .custom_tools(tools)
            .workspace(workspace.path());
        agent.secrets = Secrets::default().with("ABIDE_TOKEN", TOKEN);

        let stopping = CancellationToken::new();
        let mut settings = ServerOptions::new(agent, Token::new(TOKEN).unwrap(), stopping.clone());
        adjust(&mut settings);
        let (options, server) = (settings.agent.clone(), Server::new(settings));
        let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let client = Client::at(&format!("http://{}/", listener.local_addr().unwrap()));
        let serving = server.clone();
        runtime.spawn(async move { serving.serve(listener).await });
        (Self { server, options, stopping, runtime, _workspace: workspace }, client)
    }

    pub(crate) fn block_on<T>(&self, future: impl Future<Output = T>) -> T {
        self.runtime.block_on(future)
    }

    /// Runs `prompt` without the server or the queue, as `abide run` does.
    pub(crate) fn run_directly(&self, options: AgentOptions, prompt: &str) -> Outcome {
        self.block_on(async { Agent::new(options).send(prompt).await?.wait().await }).unwrap()
    }

    /// Stores a deployment that has two releases, without using git.
    pub(crate) fn store_deployment(&self, slug: &str, project: &str) {
        let release = |number: u64| {
            json!({
                "number": number, "repo": "unused", "ref": "main", "path": "",
                "commit": format!("{number:040}"), "deployedAt": 0, "by": "a test",
            })
        };
        let deployment = json!({"slug": slug, "project": project, "current": release(2), "earlier": [release(1)]});
        let change = EntryChange {
            namespace: "abide.deployments".to_owned(),
            key: slug.to_owned(),
            value: Some(Json::encode_versioned(&deployment, 1).unwrap()),
            expect: Expect::Absent,
        };
        self.block_on(self.options.store.commit(EntryCommit::new([change]).into())).unwrap();
    }
}

async fn work(server: Server, options: AgentOptions) {
    let queue = Queue::new(&options);
    loop {
        match queue.claim().await.unwrap() {
            Some(claimed) => server.observe(&claimed.work(options.clone()).wait().await.unwrap()),
            None => queue.ready().await.unwrap(),
        }
    }
}

/// The parts of a model request that the tests choose their replies by.
#[derive(Default)]
pub(crate) struct Request {
    pub(crate) prompts: Vec<String>,
    /// The number of earlier replies in the conversation.
    pub(crate) turns: usize,
    outputs: Vec<String>,
}

impl Request {
    /// Returns the latest prompt.
    pub(crate) fn prompt(&self) -> &str {
        self.prompts.last().unwrap()
    }
}

struct StubModel(fn(&Request) -> Reply);

#[async_trait]
impl Model for StubModel {
    async fn reply(&self, sent: &ModelRequest, _: &OnDelta<'_>) -> Result<Reply, ModelError> {
        let mut request = Request::default();
        for message in sent.messages.iter() {
            match message {
                Message::User(Content::Text(text)) => request.prompts.push(text.clone()),
                Message::Assistant(_) => request.turns += 1,
                Message::Results(results) => {
                    request.outputs.extend(results.iter().map(|it| it.output.clone()));
                }
                other => panic!("unexpected message: {other:?}"),
            }
        }
        Ok(self.0(&request))
    }
}

/// Returns the numbers below its `to` argument, one per line, or "deployed" if it has no argument.
struct StubTool(ToolSpec);

#[async_trait]
impl Tool for StubTool {
    fn spec(&self) -> &ToolSpec {
        &self.0
    }

    async fn call(
        &self,
        input: Map<String, Value>,
        _: ToolContext,
    ) -> Result<ToolOutput, ToolError> {
        let output = match input.get("to").and_then(Value::as_u64) {
            Some(to) => (0..to).map(|number| format!("{number}\n")).collect(),
            None => "deployed".to_owned(),
        };
        Ok(output.into())
    }
}

pub(crate) fn say(text: impl Into<String>) -> Reply {
    Reply::new([Block::text(text)])
}

pub(crate) fn call(tool: &str, input: Value) -> Reply {
    Reply::new([Block::Call(ToolCall::new(tool, input))])
}

pub(crate) fn delegate(prompt: &str) -> Reply {
    call("task", json!({"subagent_type": "general", "prompt": prompt}))
}

/// Answers with the outputs of all calls so far, one per line.
pub(crate) fn report(request: &Request) -> Reply {
    say(request.outputs.join("\n"))
}

/// A model that calls `deploy`, which needs approval, and then answers with the call's output.
pub(crate) fn deploy_then_report(request: &Request) -> Reply {
    if request.turns == 0 { call("deploy", json!({})) } else { report(request) }
}

/// Creates a token through `owner`, and returns a client that uses it.
#[track_caller]
pub(crate) fn with_new_token(owner: &Client, name: &str, role: &str) -> Client {
    owner.with(&text(&owner.post("/v1/tokens", json!({"name": name, "role": role}), 201), "token"))
}

/// Returns the events of one type in the tree of the agent at the path `agent`.
pub(crate) fn events_of_type(client: &Client, agent: &str, kind: &str) -> Vec<Value> {
    let page = client.get(&format!("{agent}/events"));
    page["events"].as_array().unwrap().iter().filter(|it| it["type"] == kind).cloned().collect()
}

#[track_caller]
pub(crate) fn text(object: &Value, key: &str) -> String {
    object[key].as_str().unwrap_or_else(|| panic!("{object} has no {key}")).to_owned()
}

#[track_caller]
pub(crate) fn assert_contains(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in:\n{text}");
}

#[track_caller]
pub(crate) fn wait_until(what: &str, mut is_done: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(120);
    while !is_done() {
        assert!(Instant::now() < deadline, "timed out waiting until {what}");
        thread::sleep(Duration::from_millis(5));
    }
}
