//! Tests of the MCP client against a server built on the official Python SDK.

use std::{
    collections::BTreeMap,
    fs,
    net::TcpListener,
    process::{Child, Command},
    sync::LazyLock,
    time::Duration,
};

use abide_runner::{Effect, ToolOrigin, Toolset};
use abide_tools::{McpServer, McpTransport};
use rustix::process::Signal;
use serde_json::json;

use crate::{
    kills::Owner,
    support::{Folder, TOKEN, Tools, changed, pids, pids_in, session, signal, until, until_gone},
};

const SERVER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/python/server.py");
const BARE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/python/bare.py");

/// A Python interpreter that has the MCP SDK installed.
pub(crate) static PYTHON: LazyLock<String> = LazyLock::new(|| {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../../scripts/install-mcp-sdk");
    let output = Command::new(script).output().unwrap();
    assert!(
        output.status.success(),
        "{script} failed: {}",
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8(output.stdout).unwrap().trim_end().to_owned()
});

fn server(transport: McpTransport) -> McpServer {
    changed(McpServer::new("py", transport), |it| it.start_timeout = Duration::from_secs(120))
}

pub(crate) fn stdio(command: &str, args: &[&str]) -> McpServer {
    server(McpTransport::Stdio {
        command: command.to_owned(),
        args: args.iter().map(ToString::to_string).collect(),
        env: BTreeMap::from([("TOKEN".to_owned(), TOKEN.to_owned())]),
        cwd: None,
    })
}

fn python() -> McpServer {
    stdio(&PYTHON, &[SERVER, "stdio"])
}

pub(crate) fn http(port: &str, key: &str) -> McpServer {
    server(McpTransport::Http {
        url: format!("http://127.0.0.1:{}/mcp/?key=in-the-url", port.trim()),
        headers: BTreeMap::from([("Authorization".to_owned(), format!("Bearer {key}"))]),
    })
}

pub(crate) struct HttpServer {
    process: Child,
    pub(crate) port: String,
}

impl HttpServer {
    /// Starts a server, reusing the port of the previous server in this folder if there was one.
    async fn start(folder: &Folder, mode: &str) -> Self {
        Self::of(SERVER, folder, mode).await
    }

    pub(crate) async fn of(script: &str, folder: &Folder, mode: &str) -> Self {
        let process = Command::new(&*PYTHON).args([script, mode]).current_dir(&folder.root).spawn();
        let mut server = Self { process: process.unwrap(), port: String::new() };
        until("it listens", || fs::remove_file(folder.path("listening")).is_ok()).await;
        server.port = fs::read_to_string(folder.path("port")).unwrap();
        server
    }
}

impl Drop for HttpServer {
    fn drop(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }
}

async fn open_error(server: McpServer) -> String {
    let error = server.open(&session(&Folder::new().root)).await.err().expect("open must fail");
    assert_eq!(error.to_string().lines().count(), 1);
    error.to_string()
}

/// Checks the behaviour that every transport must have.
async fn check_listing_results_and_cancelling(server: McpServer, folder: &Folder) {
    let tools = Tools::open(&server, &folder.root).await;
    assert_eq!(tools.all.len(), 11);
    let effects = ["py__echo", "py__put", "py__fail"].map(|name| tools.spec(name).effect);
    assert_eq!(effects, [Effect::Read, Effect::Idempotent, Effect::Write]);

    let origin = ToolOrigin::Mcp { server: "py".into(), tool: "files.read".into() };
    let dotted = tools.all.iter().find(|tool| tool.spec().origin == origin).unwrap();
    let output = tools.ok(&dotted.spec().name, json!({"a": "🦀\u{2028}\0"})).await;
    assert_eq!(output, "files.read {\"a\": \"🦀\u{2028}\\u0000\"}");

    let media = tools.ok("py__media", json!({})).await;
    assert_eq!(media, "[image/png: not text, so not shown]\n[file:///note]\nhello");
    assert_eq!(tools.ok("py__structured", json!({})).await, r#"{"n":1}"#);
    assert_eq!(tools.call("py__fail", json!({})).await.unwrap_err(), "no luck");

    let before = tools.abandon("py__wait", json!({})).await;
    until("the server hears of it", || folder.path("cancelled").exists()).await;
    assert_eq!(pids(&tools.ok("py__pid", json!({})).await), before);
}

/// Returns settings that reach the bare server through `count` redirects.
fn behind_redirects(running: &HttpServer, count: usize) -> McpServer {
    let url = format!("http://127.0.0.1:{}/{count}", running.port);
    server(McpTransport::Http { url, headers: BTreeMap::new() })
}

#[tokio::test]
async fn a_message_over_16_mib_fails_its_call_and_no_other() {
    let folder = Folder::new();
    let running = HttpServer::of(BARE, &folder, "http").await;
    for server in [stdio(&PYTHON, &[BARE, "stdio", "1"]), behind_redirects(&running, 0)] {
        let tools = Tools::open(&server, &folder.root).await;
        let reply_of =
            async |size: usize| tools.call("py__t1", json!({"size": size})).await.map(drop);
        let error = reply_of((16 << 20) + 1).await.unwrap_err();
        assert!(error.ends_with("16 MiB") || error.ends_with("16777216 bytes"), "{error}");
        assert_eq!(reply_of(16 << 20).await, Ok(()));
    }
}

#[tokio::test]
async fn tools_are_listed_from_up_to_1_000_pages() {
    let paged = |pages| stdio(&PYTHON, &[BARE, "stdio", pages]);
    assert_eq!(Tools::open(&paged("1000"), &Folder::new().root).await.all.len(), 1_000);
    let error = open_error(paged("1001")).await;
    assert!(error.contains("1000 pages"), "{error}");
}

#[tokio::test]
async fn up_to_five_redirects_are_followed() {
    let folder = Folder::new();
    let running = HttpServer::of(BARE, &folder, "http").await;
    assert_eq!(Tools::open(&behind_redirects(&running, 5), &folder.root).await.all.len(), 1);
    let error = open_error(behind_redirects(&running, 6)).await;
    assert!(error.contains("307"), "{error}");
}

#[tokio::test]
async fn a_stdio_server_works() {
    check_listing_results_and_cancelling(python(), &Folder::new()).await;
}

#[tokio::test]
async fn an_http_server_works_with_or_without_initialize() {
    for mode in ["http", "modern-http"] {
        let folder = Folder::new();
        let running = HttpServer::start(&folder, mode).await;
        check_listing_results_and_cancelling(http(&running.port, "sesame"), &folder).await;
    }
}

#[tokio::test]
async fn an_http_server_that_dies_is_reconnected_and_gets_no_call_twice() {
    let folder = Folder::new();
    let running = HttpServer::start(&folder, "http").await;
    let refused = open_error(http(&running.port, "wrong")).await;
    assert!(refused.contains("401") && !refused.contains("in-the-url"), "{refused}");

    let tools = Tools::open(&http(&running.port, "sesame"), &folder.root).await;
    tools.fails("py__die", json!({}), "may or may not have taken effect").await;
    drop(running);
    let down = tools.call("py__echo", json!({})).await.unwrap_err();
    assert!(down.contains("refused") && !down.contains("in-the-url"), "{down}");

    let running = HttpServer::start(&folder, "http").await;
    tools.ok("py__echo", json!({})).await;
    drop(running);
    let _restarted_while_idle = HttpServer::start(&folder, "http").await;
    tools.ok("py__put", json!({})).await;
    assert_eq!(folder.get("calls"), b"die\necho\nput\n");
}

#[tokio::test]
async fn a_server_has_only_the_secrets_that_its_settings_name() {
    let folder = Folder::new();
    let tools = Tools::open(&python(), &folder.root).await;
    assert_eq!(tools.ok("py__env", json!({"name": "TOKEN"})).await, TOKEN);
    assert_eq!(tools.ok("py__env", json!({"name": "CARGO_PKG_NAME"})).await, "unset");
    assert!(!format!("{:?}", python()).contains(TOKEN));
}

#[tokio::test]
async fn a_dead_server_is_started_again_for_the_next_call() {
    let folder = Folder::new();
    // The background child keeps the server's pipes open.
    let server = stdio("sh", &["-c", r#"sleep 600 & exec "$@""#, "sh", &PYTHON, SERVER, "stdio"]);
    let tools = Tools::open(&server, &folder.root).await;
    let expected = "it ended (exit status 7); its last stderr: out of cheese";
    tools.fails("py__die", json!({}), expected).await;

    let second = pids(&tools.ok("py__pid", json!({})).await);
    signal(second[0], Signal::KILL);
    until("it is reaped", || rustix::process::test_kill_process(second[0]).is_err()).await;
    let third = pids(&tools.ok("py__pid", json!({})).await);
    assert_eq!(folder.get("calls"), b"die\npid\npid\n");

    drop(tools);
    until_gone(&third).await;
}

#[tokio::test]
async fn a_tool_that_changed_across_a_restart_is_not_called() {
    let folder = Folder::new();
    let tools = Tools::open(&python(), &folder.root).await;
    folder.put("changed", "");
    tools.fails("py__die", json!({}), "exit status 7").await;
    tools.fails("py__put", json!({}), "has changed or dropped this tool").await;
    assert_eq!(folder.get("calls"), b"die\n");

    let reopened = Tools::open(&python(), &folder.root).await;
    assert_ne!(reopened.spec("py__put").input_schema, tools.spec("py__put").input_schema);
}

#[tokio::test]
async fn a_hung_server_times_out_and_is_replaced() {
    let folder = Folder::new();
    let server = changed(python(), |it| it.call_timeout = Duration::from_secs(5));
    let tools = Tools::open(&server, &folder.root).await;
    tools.fails("py__freeze", json!({}), "timed out after 5s").await;
    until_gone(&pids_in(folder.path("pids")).await).await;
    tools.ok("py__echo", json!({})).await;
}

#[tokio::test]
async fn a_server_that_never_answers_times_out() {
    let script = r#"echo "pid $$"; printf 'log in\nwith %s\n%s' $TOKEN $$ >&2; exec sleep 600"#;
    let start_timeout = Duration::from_secs(3);
    let error =
        open_error(changed(stdio("sh", &["-c", script]), |it| it.start_timeout = start_timeout))
            .await;
    let expected = "MCP server \"py\" did not start: it timed out after 3s; \
        its last stderr: log in with [redacted:TOKEN] ";
    until_gone(&pids(error.strip_prefix(expected).expect(&error))).await;

    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = silent.local_addr().unwrap().port().to_string();
    let error = open_error(changed(http(&port, ""), |it| it.start_timeout = start_timeout)).await;
    assert!(error.ends_with("timed out after 3s"), "{error}");
}

#[tokio::test]
async fn a_server_that_cannot_start_fails_open() {
    let not_http = McpTransport::Http { url: "file:///x".into(), headers: BTreeMap::new() };
    for (server, expected) in [
        (stdio("/no/such/server", &[]), "did not start: cannot run /no/such/server"),
        (stdio("sh", &["-c", "echo bad >&2; exit 2"]), "(exit status 2); its last stderr: bad"),
        (server(not_http), "http:// or https://"),
        (http("0", "a\nb"), "header \"Authorization\""),
        (changed(stdio("true", &[]), |it| it.name = ToolOrigin::CUSTOM.into()), "is taken"),
    ] {
        let error = open_error(server).await;
        assert!(error.contains(expected), "{error}");
    }
}

#[tokio::test]
#[ignore = "the entry point of a process that another test starts"]
async fn server_owner() {
    Tools::open(&python(), &Owner::workspace()).await.ok("py__freeze", json!({})).await;
}

#[tokio::test]
async fn no_server_outlives_a_killed_owner() {
    LazyLock::force(&PYTHON);
    let folder = Folder::new();
    let owner = Owner::start("mcp::server_owner", &folder);
    let server_and_child = pids_in(folder.path("pids")).await;
    drop(owner);
    until_gone(&server_and_child).await;
}
