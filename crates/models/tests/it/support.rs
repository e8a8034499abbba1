use std::sync::{Arc, Mutex};

use abide_core::{
    Block, Delta, Message, Model, ModelError, ModelRequest, Models, Reply, ToolCall, ToolResult,
    ToolSpec,
};
use abide_models::{Provider, Providers};
use abide_test_provider::{Action, Api, TestProvider};
use serde_json::{Value, json};

pub(crate) fn providers(server: &TestProvider) -> Providers {
    Provider::ALL.iter().fold(Providers::new(), |providers, &provider| {
        providers.with_base_url(provider, server.url()).with_key(provider, TestProvider::KEY)
    })
}

/// Starts a server that responds to every request with `action`.
pub(crate) fn serve(action: impl Into<Action>) -> TestProvider {
    let action = action.into();
    TestProvider::start(move |_| action.clone())
}

/// Makes one request to a server that responds with `action`.
pub(crate) async fn attempt(api: Api, action: impl Into<Action>) -> Result<Reply, ModelError> {
    Dialogue::on(&serve(action), api).ask().await
}

pub(crate) fn stream(events: &[Value]) -> Action {
    raw_stream(events.iter().map(|event| format!("data: {event}\n\n")).collect::<String>())
}

pub(crate) fn raw_stream(body: impl Into<Vec<u8>>) -> Action {
    Action::raw(200, &[("content-type", "text/event-stream")], body)
}

pub(crate) fn calls(reply: &Reply) -> Vec<&ToolCall> {
    reply.blocks.iter().filter_map(Block::as_call).collect()
}

/// Returns the name and arguments of each call.
pub(crate) fn invocations(reply: &Reply) -> Value {
    calls(reply).iter().map(|call| json!([call.name, call.input])).collect()
}

/// Drives a model as the runner does.
pub(crate) struct Dialogue {
    pub(crate) model: Arc<dyn Model>,
    pub(crate) request: ModelRequest,
    /// The text and the reasoning that have been streamed.
    pub(crate) streamed: Mutex<(String, String)>,
}

impl Dialogue {
    pub(crate) fn on(server: &TestProvider, api: Api) -> Self {
        Self::with(&providers(server), api)
    }

    pub(crate) fn with(providers: &Providers, api: Api) -> Self {
        Self::new(providers.resolve(&api.model("m")).unwrap())
    }

    pub(crate) fn new(model: Arc<dyn Model>) -> Self {
        let mut request = ModelRequest::default();
        request.system = "Be brief.".into();
        request.tools = [ToolSpec::new("read", "Reads a file.", json!({}))].into();
        request.messages = Arc::new(vec![Message::User("Hello".into())]);
        model.pin(&mut request.options);
        Self { model, request, streamed: Mutex::default() }
    }

    pub(crate) async fn ask(&self) -> Result<Reply, ModelError> {
        let on_delta = |delta: Delta<'_>| match delta {
            Delta::Text(text) => self.streamed.lock().unwrap().0.push_str(text),
            Delta::Reasoning(text) => self.streamed.lock().unwrap().1.push_str(text),
            _ => unreachable!(),
        };
        self.model.reply(&self.request, &on_delta).await
    }

    /// Requests a reply, round-trips it through JSON as a journal would, and adds it to the
    /// conversation with a result for each call.
    pub(crate) async fn step(&mut self) -> Reply {
        let journaled = serde_json::to_string(&self.ask().await.unwrap()).unwrap();
        let mut reply: Reply = serde_json::from_str(&journaled).unwrap();
        let mut results = Vec::new();
        for (index, block) in reply.blocks.iter_mut().enumerate() {
            if let Block::Call(call) = block {
                call.id =
                    format!("call_{:x}f{index:x}", self.request.messages.len()).as_str().into();
                let output = format!("ran {}", call.name);
                results.push(match call.malformed {
                    Some(_) => ToolResult::error(call.id.clone(), output),
                    None => ToolResult::ok(call.id.clone(), output),
                });
            }
        }
        self.push(Message::Assistant(reply.blocks.clone()));
        if !results.is_empty() {
            self.push(Message::Results(results));
        }
        reply
    }

    pub(crate) fn push(&mut self, message: Message) {
        Arc::make_mut(&mut self.request.messages).push(message);
    }
}
