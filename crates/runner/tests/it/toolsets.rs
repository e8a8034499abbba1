//! Toolsets that have instructions, change their tools, become unavailable and shut down.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use serde_json::Map;
use tokio::time::Instant;

use crate::support::*;

/// A server with the tool `s__first`, which offers `late` after a call labelled `enable`.
#[derive(Clone)]
struct Server {
    rig: Rig,
    instructions: &'static str,
    late: Vec<ToolSpec>,
    /// Whether `late` is offered from the start, as by a server that remembers the call.
    remembers: bool,
    /// The number of calls that had been made before the server started.
    earlier_calls: usize,
    shutdown_time: Duration,
    shutdowns: Arc<AtomicUsize>,
}

fn on_server(name: &str) -> ToolSpec {
    let origin = ToolOrigin::Mcp { server: "s".into(), tool: name.into() };
    spec(&format!("s__{name}")).with_origin(origin)
}

fn server(rig: &Rig) -> Server {
    let (earlier_calls, shutdown_time, shutdowns) = Default::default();
    let (instructions, late) = ("Enable first.", vec![on_server("late")]);
    Server {
        rig: rig.clone(),
        instructions,
        late,
        remembers: false,
        earlier_calls,
        shutdown_time,
        shutdowns,
    }
}

#[async_trait]
impl Toolset for Server {
    async fn open(&self, _: &Session) -> Result<Vec<Arc<dyn Tool>>, ToolError> {
        Ok(self.tools())
    }

    async fn connect(&self, _: &Session) -> Result<Box<dyn OpenToolset>, ToolError> {
        Ok(Box::new(Self { earlier_calls: self.rig.ran().len(), ..self.clone() }))
    }
}

#[async_trait]
impl OpenToolset for Server {
    fn tools(&self) -> Vec<Arc<dyn Tool>> {
        let late = self.late.iter().filter(|_| self.remembers).cloned();
        self.rig.tools(late.chain([on_server("first").with_effect(Effect::Read)]))
    }

    fn instructions(&self) -> Option<String> {
        Some(self.instructions.to_owned())
    }

    fn take_changed(&self) -> Vec<Arc<dyn Tool>> {
        let is_enabled = self.rig.ran()[self.earlier_calls..].iter().any(|it| it == "enable");
        self.rig.tools(self.late.iter().filter(|_| is_enabled).cloned())
    }

    async fn close(&self) {
        tokio::time::sleep(self.shutdown_time).await;
        self.shutdowns.fetch_add(1, SeqCst);
    }
}

fn enable() -> Vec<Value> {
    vec![call("s__first", "enable")]
}

#[tokio::test(start_paused = true)]
async fn instructions_and_added_tools_are_the_same_in_a_resumed_request() {
    let rig = Rig::new();
    let late = || vec![call("s__late", "late")];
    let prompt = script("root", [enable(), late(), late(), enable(), late()]);
    let options = rig.options().instructions("Be brief.");
    rig.kill_at("root/2", &options.clone().tools(server(&rig)), &prompt);
    let before = rig.request("root/2");
    assert_eq!(&*before.request.system, "Be brief.\n\nEnable first.");
    assert!(before.tools().contains(&"s__late"));
    assert!(!rig.request("root/0").tools().contains(&"s__late"));

    let restarted = Server { instructions: "Other text.", ..server(&rig) };
    assert_eq!(answer(&options.tools(restarted), &prompt).await, "root(late)");
    assert_eq!(rig.request("root/2").request, before.request);
    assert!(rig.request("root/3").results()[0].output.contains("enable it again"));
    assert_eq!(rig.ran(), ["enable", "late", "enable", "late"]);
}

#[tokio::test(start_paused = true)]
async fn an_added_tool_reaches_a_parent_and_a_subagent_that_starts_after_a_resume() {
    let rig = Rig::new();
    let first = vec![task(script("first", [enable()]))];
    let prompt = script("root", [first, vec![task(script("second", [enable()]))]]);
    rig.kill_at("root/1", &rig.options().tools(server(&rig)), &prompt);
    assert!(rig.request("root/1").tools().contains(&"s__late"));

    answer(&rig.options().tools(Server { remembers: true, ..server(&rig) }), &prompt).await;
    assert!(rig.request("second/0").tools().contains(&"s__late"));
}

#[tokio::test(start_paused = true)]
async fn a_toolset_cannot_turn_a_write_into_a_read() {
    let rig = Rig::new();
    let write = on_server("write").with_effect(Effect::Write);
    let late = vec![write.clone().with_effect(Effect::Read)];
    let options = rig.options().tools(rig.tools([write.clone()]));
    answer(&options.tools(Server { late, ..server(&rig) }), &script("root", [enable()])).await;
    assert!(rig.request("root/1").request.tools.contains(&write));
}

#[tokio::test(start_paused = true)]
async fn an_interrupted_call_of_an_added_tool_is_reported_as_interrupted() {
    let rig = Rig::new();
    let prompt = script("root", [enable(), vec![call("s__late", "late")]]);
    let options = rig.options().tools(server(&rig));
    rig.kill_at("late", &options, &prompt);
    assert!(answer(&options, &prompt).await.contains("may or may not have taken effect"));
}

#[tokio::test(start_paused = true)]
async fn an_agent_gets_only_the_instructions_and_added_tools_that_its_filter_allows() {
    let rig = Rig::new();
    let read = |spec: ToolSpec| spec.with_effect(Effect::Read);
    let late = vec![on_server("late"), read(on_server("peek")), on_server("first"), spec("a b")];
    let mut options = rig.options().tools(Server { late, ..server(&rig) });
    options.tool_filter.readonly = true;
    answer(&options, &script("root", [enable(), vec![task(script("child", [enable()]))]])).await;
    for request in ["root/1", "child/1"].map(|label| rig.request(label)) {
        let tools = request.request.tools.iter().filter(|tool| tool.name.starts_with("s__"));
        assert!(tools.eq(&[read(on_server("first")), read(on_server("peek"))]));
    }

    let rig = Rig::new();
    let mut options = rig.options().tools(server(&rig));
    options.tool_filter.except = vec!["s__*".into()];
    answer(&options, "go").await;
    assert_eq!(&*rig.request("go/0").request.system, "");
}

#[tokio::test(start_paused = true)]
async fn a_toolset_is_closed_unless_that_would_delay_a_stop() {
    let rig = Rig::new();
    let slow = Server { shutdown_time: Duration::from_secs(60), ..server(&rig) };
    let options = rig.options().tools(slow.clone());
    answer(&options, "go").await;
    assert_eq!(slow.shutdowns.load(SeqCst), 1);

    rig.block("stuck");
    let run = Agent::new(options).send(once("root", [call("send", "stuck")])).await.unwrap();
    wait_until_idle().await;
    let began = Instant::now();
    run.suspend();
    assert_eq!(run.wait().await.unwrap().cause, Some(SuspendCause::Stopped));
    assert!(began.elapsed() < Duration::from_secs(4) && slow.shutdowns.load(SeqCst) == 1);
}

/// A toolset that fails to open, and a tool that fails every call.
struct Broken(ToolSpec, ToolUnavailable);

#[async_trait]
impl Tool for Broken {
    fn spec(&self) -> &ToolSpec {
        &self.0
    }

    async fn call(&self, _: Map<String, Value>, _: ToolContext) -> Result<ToolOutput, ToolError> {
        Err(self.1.clone().into())
    }
}

#[async_trait]
impl Toolset for Broken {
    async fn open(&self, _: &Session) -> Result<Vec<Arc<dyn Tool>>, ToolError> {
        Err(self.1.clone().into())
    }
}

#[tokio::test(start_paused = true)]
async fn an_unavailable_tool_suspends_the_tree_before_the_model_is_asked_again() {
    for (error, cause) in [
        (ToolUnavailable::Outage("not run".into()), SuspendCause::Outage),
        (ToolUnavailable::Settings("not run".into()), SuspendCause::Settings),
    ] {
        let rig = Rig::new();
        let tools: Vec<Arc<dyn Tool>> = vec![Arc::new(Broken(spec("broken"), error))];
        let options = rig.options().tools(tools);
        let prompt = once("root", [task(once("child", [call("broken", "it")]))]);
        let outcome = run(&options, &prompt).await;
        assert_eq!((outcome.cause, outcome.reason.as_deref()), (Some(cause), Some("not run")));
        assert_eq!(rig.asked(), ["root/0", "child/0"]);
        assert_eq!(answer(&options, &prompt).await, "root(child(not run))");
    }

    let down = Broken(spec("broken"), ToolUnavailable::Outage("down".into()));
    let outcome = run(&Rig::new().options().tools(down), "go").await;
    assert_eq!(outcome.cause, Some(SuspendCause::Outage));
}
