//! Tests of custom tools that call functions or run commands.

use std::{
    env, future,
    io::Write,
    process::{Command, Stdio},
    sync::Arc,
    time::Duration,
};

use abide_runner::{Effect, Purpose, ToolContext, ToolError, ToolOrigin};
use abide_tools::{CommandLine, CommandTool, CustomTool, CustomTools};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::task::JoinSet;

use crate::{
    kills::Owner,
    mcp::PYTHON,
    support::{Folder, TOKEN, Tools, changed, is_running, pids_in, session, until, until_gone},
};

#[derive(Deserialize, JsonSchema)]
struct Sum {
    /// What to add up.
    #[schemars(length(min = 1))]
    terms: Vec<i64>,
}

#[derive(Deserialize, JsonSchema)]
struct Nothing {}

async fn add(input: Sum, _: ToolContext) -> Result<Value, ToolError> {
    Ok(json!({"sum": input.terms.iter().sum::<i64>()}))
}

fn shell(name: &str, line: &str) -> CommandTool {
    CommandTool::new(name, "A test.", CommandLine::Shell(line.to_owned()))
}

fn toolset<T: Into<CustomTool>>(tools: impl IntoIterator<Item = T>) -> CustomTools {
    tools.into_iter().try_fold(CustomTools::new(), CustomTools::with).unwrap()
}

async fn open<T: Into<CustomTool>>(tools: impl IntoIterator<Item = T>) -> (Folder, Tools) {
    let folder = Folder::new();
    let tools = Tools::open(&toolset(tools), &folder.root).await;
    (folder, tools)
}

/// Returns a tool that never finishes. Each running call owns a clone of `held`.
fn endless(held: &Arc<()>) -> CustomTool {
    let held = Arc::downgrade(held);
    CustomTool::new("endless", "", move |_: Nothing, _| {
        let held = held.upgrade();
        async move {
            let _held = held;
            future::pending::<Result<(), _>>().await
        }
    })
}

#[tokio::test]
async fn a_function_is_a_tool_with_a_checked_schema() {
    let add = CustomTool::new("add", "Adds.", add).effect(Effect::Read).needs_approval(true);
    let (_folder, tools) = open([add]).await;
    let spec = tools.spec("add");
    assert_eq!((spec.effect, spec.needs_approval), (Effect::Read, true));
    assert_eq!(
        spec.origin,
        ToolOrigin::Mcp { server: ToolOrigin::CUSTOM.into(), tool: "add".into() }
    );
    assert_eq!(spec.input_schema["properties"]["terms"]["description"], "What to add up.");

    assert_eq!(tools.ok("add", json!({"terms": [1, 2]})).await, r#"{"sum":3}"#);
    tools.fails("add", json!({}), r#""terms" is a required property"#).await;
    tools.fails("add", json!({"terms": []}), "invalid arguments: at /terms,").await;
    tools.fails("add", json!({"terms": [1, "2"]}), "at /terms/1,").await;
}

#[tokio::test]
async fn a_closure_gets_the_context() {
    let who = CustomTool::new("who", "", |_: Nothing, context: ToolContext| async move {
        let ToolContext { call_id, agent_id, purpose, session, .. } = context;
        Ok(format!("{call_id} {agent_id} {purpose:?} {}", session.workspace.display()))
    });
    let (folder, tools) = open([who]).await;
    let expected = format!("call_01 agent-1 Eval {}", folder.root.display());
    assert_eq!(tools.ok("who", json!({})).await, expected);
}

#[tokio::test]
async fn an_error_a_panic_or_a_timeout_is_an_error_result() {
    let held = Arc::new(());
    let (_folder, tools) = open([
        CustomTool::new("error", "", |_: Nothing, _| async { Ok("x".parse::<u8>()?) }),
        CustomTool::new("panic", "", |_: Nothing, _| -> future::Ready<Result<(), _>> {
            panic!("ouch")
        }),
        endless(&held).timeout(Duration::from_millis(50)),
    ])
    .await;
    tools.fails("panic", json!({}), "the tool panicked: ouch").await;
    tools.fails("error", json!({}), "invalid digit").await;
    tools.fails("endless", json!({}), "timed out after 50ms").await;
    assert_eq!(Arc::strong_count(&held), 1);
}

#[tokio::test]
async fn dropping_calls_stops_their_functions_however_many_there_are() {
    let held = Arc::new(());
    let (_folder, tools) = open([endless(&held).timeout(Duration::MAX)]).await;
    let tools = Arc::new(tools);
    let mut calls = JoinSet::new();
    for _ in 0..2000 {
        let tools = tools.clone();
        calls.spawn(async move { tools.call("endless", json!({})).await });
    }
    until("as many as can are running", || Arc::strong_count(&held) > 256).await;
    assert_eq!(Arc::strong_count(&held), 1 + 256);
    drop(calls);
    until("all have stopped", || Arc::strong_count(&held) == 1).await;
}

#[test]
fn bad_names_and_schemas_are_refused() {
    let with_schema = |input_schema| changed(shell("t", ""), |it| it.input_schema = input_schema);
    for (tool, expected) in [
        (shell("a.b", ""), "\"a.b\" cannot name a tool"),
        (shell(&"x".repeat(65), ""), "cannot name a tool"),
        (shell("taken", ""), "two tools are named taken"),
        (with_schema(json!({"type": "string"})), "must describe an object"),
        (with_schema(json!({"properties": {"a": {"type": "text"}}})), "at /properties/a/type"),
        (with_schema(json!({"$ref": "other.json"})), "the input schema of t is invalid"),
    ] {
        let error = toolset([shell("taken", "")]).with(tool).unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
}

#[tokio::test]
async fn a_command_gets_json_on_stdin_and_its_context_in_variables() {
    let line = "echo $ABIDE_CALL_ID $ABIDE_AGENT_ID $ABIDE_PURPOSE $ABIDE_PROJECT_DIR \
        $ABIDE_WORKSPACE $PWD; echo noise >&2";
    let (folder, tools) = open([
        CommandTool::new("cat", "", CommandLine::Argv(vec!["cat".into()])),
        changed(shell("env", line), |it| {
            it.cwd = Some("sub".into());
            it.project_dir = Some("/p".into());
        }),
    ])
    .await;
    // The input is larger than a pipe's buffer. It must not block, whether the command echoes it or
    // never reads it.
    let input = json!({"text": "$(touch x) '\0🦀".repeat(50_000)});
    assert_eq!(tools.ok("cat", input.clone()).await, format!("{input}\n"));
    folder.put("sub/f", "");
    let root = folder.root.display();
    assert_eq!(
        tools.ok("env", input).await,
        format!("call_01 agent-1 eval /p {root} {root}/sub\n")
    );
}

#[tokio::test]
async fn a_command_has_only_the_secrets_that_it_asks_for() {
    let asking = |name: &str| {
        changed(shell(name, "echo $TOKEN ${CARGO_PKG_NAME-unset}"), |it| {
            it.secrets = vec![name.to_owned()]
        })
    };
    let (_folder, tools) = open([asking("TOKEN"), asking("ABIDE_NO_SUCH")]).await;
    assert_eq!(tools.ok("TOKEN", json!({})).await, "[redacted:TOKEN] unset\n");

    // A missing secret fails a live call, but not a call in an eval.
    assert_eq!(tools.ok("ABIDE_NO_SUCH", json!({})).await, "unset\n");
    let live = ToolContext::new("1".into(), "a".into(), Purpose::Live, tools.session.clone());
    let lacking = tools.all.iter().find(|tool| tool.spec().name == "ABIDE_NO_SUCH").unwrap();
    let error = lacking.call(Default::default(), live).await.unwrap_err();
    assert_eq!(error.to_string(), "the tool needs ABIDE_NO_SUCH, which is not set");
}

#[tokio::test]
async fn a_failed_command_reports_the_cause() {
    let input_schema = json!({"required": ["a"]});
    let (folder, tools) = open([
        shell("fails", "printf out; echo err >&2; exit 4"),
        changed(shell("slow", "sleep 600"), |it| it.timeout = Duration::from_millis(50)),
        changed(shell("strict", "touch ran"), |it| it.input_schema = input_schema),
        CommandTool::new("empty", "", CommandLine::Argv(Vec::new())),
    ])
    .await;
    tools.fails("fails", json!({}), "out\nerr\n[exit status 4]").await;
    tools.fails("slow", json!({}), "timed out after 50ms").await;
    tools.fails("empty", json!({}), "command is empty").await;
    tools.fails("strict", json!({}), "required").await;
    assert!(!folder.path("ran").exists());
}

fn busy() -> CommandTool {
    let line = "echo $ABIDE_CALL_ID >> calls; sleep 600 & echo $$ $! > pids; wait";
    changed(shell("busy", line), |it| it.timeout = Duration::MAX)
}

#[tokio::test]
async fn dropping_a_call_ends_its_command() {
    let (_folder, tools) = open([busy()]).await;
    until_gone(&tools.abandon("busy", json!({})).await).await;
}

#[tokio::test]
#[ignore = "the entry point of a process that another test starts"]
async fn command_owner() {
    Tools::open(&toolset([busy()]), &Owner::workspace()).await.ok("busy", json!({})).await;
}

#[tokio::test]
async fn a_retry_after_a_kill_has_the_same_call_id_and_runs_alone() {
    let folder = Folder::new();
    let owner = Owner::start("custom::command_owner", &folder);
    let first = pids_in(folder.path("pids")).await;
    drop(owner);
    let tools = Tools::open(&toolset([busy()]), &folder.root).await;
    assert!(!first.iter().any(is_running));

    folder.put("pids", "");
    tools.abandon("busy", json!({})).await;
    assert_eq!(folder.get("calls"), b"call_01\ncall_01\n");
}

#[tokio::test]
#[ignore = "the entry point of a process that another test starts"]
async fn stdio_server() {
    // The client's pipe was passed as stderr, so that the test harness's own output stays out of
    // it. Move it to stdout here.
    rustix::stdio::dup2_stdout(std::io::stderr()).unwrap();
    let tools = toolset([
        CustomTool::new("add", "Adds.", add).effect(Effect::Read),
        CustomTool::new("leak", "", |_: Nothing, _| async { Ok(TOKEN) }),
        changed(shell("deploy", "touch deployed"), |it| it.needs_approval = true).into(),
    ]);
    tools.serve_stdio(session(&Owner::workspace())).await.unwrap();
    std::fs::write(Owner::workspace().join("served"), "").unwrap();
    std::process::exit(0);
}

#[test]
fn the_official_client_can_use_all_but_the_tools_that_need_approval() {
    for mode in ["legacy", "auto"] {
        let folder = Folder::new();
        let mut client = Command::new(&*PYTHON)
            .args([concat!(env!("CARGO_MANIFEST_DIR"), "/tests/python/client.py"), mode])
            .args([
                "sh",
                "-c",
                r#"exec "$0" --exact custom::stdio_server --ignored 2>&1 >/dev/null"#,
            ])
            .arg(env::current_exe().unwrap())
            .env("OWNER_WORKSPACE", &folder.root)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let calls = json!([["add", {"terms": [2, 3]}], ["leak", null], ["deploy", {}], ["x", {}]]);
        write!(client.stdin.take().unwrap(), "{calls}").unwrap();
        let output = String::from_utf8(client.wait_with_output().unwrap().stdout).unwrap();
        let lines: Vec<Value> = output.lines().map(|line| line.parse().unwrap()).collect();
        let expected = [
            json!({"add": true, "leak": false}),
            json!([false, r#"{"sum":5}"#]),
            json!([false, "[redacted:TOKEN]"]),
            json!([true, "deploy needs a person's approval, so only an abide run can call it"]),
            json!([true, "no tool is named x"]),
        ];
        assert_eq!(lines, expected);
        assert!(folder.path("served").exists() && !folder.path("deployed").exists());
    }
}
