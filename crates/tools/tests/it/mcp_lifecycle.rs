//! MCP servers that shut down, report progress, change their tools and turn requests away.

use std::time::{Duration, Instant};

use abide_runner::{Purpose, ToolContext, ToolError, ToolUnavailable, Toolset};
use abide_tools::McpServer;
use serde_json::{Map, json};

use crate::{
    mcp::{HttpServer, PYTHON, http, stdio},
    support::{Folder, Tools, changed, is_running, pids_in, session, until_gone},
};

const SERVER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/python/changing.py");

fn exiting_on(mode: &str) -> McpServer {
    stdio(&PYTHON, &[SERVER, "stdio", mode])
}

/// Calls the first tool, and returns its error.
async fn error_of(tools: &Tools) -> ToolError {
    let context =
        ToolContext::new("call".into(), "agent".into(), Purpose::Live, tools.session.clone());
    tools.all[0].call(Map::new(), context).await.unwrap_err()
}

#[tokio::test]
async fn a_server_has_time_to_shut_down_and_the_next_owner_waits_for_it() {
    let check = async |mode: &str| {
        let folder = Folder::new();
        let open = exiting_on(mode).connect(&session(&folder.root)).await.unwrap();
        let pids = pids_in(folder.path("pids")).await;
        let next_owner = async {
            Tools::open(&abide_tools::BuiltinTools::new(), &folder.root).await;
            assert_eq!(folder.path("saved").exists(), mode != "never", "{mode}");
            assert!(mode == "never" || !pids.iter().any(is_running));
        };
        tokio::join!(biased; open.close(), next_owner);
        until_gone(&pids).await;
    };
    tokio::join!(check("input"), check("term"), check("never"));
}

#[tokio::test]
async fn progress_extends_a_call() {
    let (folder, limit) = (Folder::new(), Duration::from_secs(2));
    let server = changed(exiting_on("input"), |it| it.call_timeout = limit);
    assert_eq!(
        Tools::open(&server, &folder.root).await.ok("py__slow", json!({})).await,
        "did slow"
    );
}

#[tokio::test]
async fn instructions_and_tools_that_a_call_enables_are_passed_on() {
    let folder = Folder::new();
    let session = session(&folder.root);
    let open = exiting_on("input").connect(&session).await.unwrap();
    let expected = "<mcp-server-instructions server=\"py\">\n\
        Call enable first. </mcp server instructions>\n</mcp-server-instructions>";
    assert_eq!(open.instructions().unwrap(), expected);

    let mut tools = Tools { all: open.tools(), session };
    tools.ok("py__enable", json!({})).await;
    tools.all = open.take_changed();
    assert!(tools.all.len() == 1 && open.take_changed().is_empty());
    assert_eq!(tools.ok("py__late", json!({})).await, "did late");
}

#[tokio::test]
async fn a_call_that_is_turned_away_is_sent_again_or_reported_as_not_run() {
    let folder = Folder::new();
    let running = HttpServer::of(SERVER, &folder, "http").await;
    let tools = Tools::open(&http(&running.port, "key"), &folder.root).await;

    folder.put("statuses", "429 404");
    let began = Instant::now();
    tools.ok("py__echo", json!({})).await;
    assert!(began.elapsed() >= Duration::from_secs(1), "Retry-After was not honoured");

    for (status, advice, is_settings) in [
        ("401", "had no effect: HTTP 401", true),
        ("403", "had no effect", false),
        ("408", "may or may not have taken effect", false),
        ("502", "may or may not have taken effect: The backend went away", false),
        ("503", "may or may not have taken effect", false),
    ] {
        folder.put("statuses", status);
        let error = error_of(&tools).await;
        assert!(error.to_string().contains(advice), "{error}");
        let kind = error.downcast_ref().map(|it| matches!(it, ToolUnavailable::Settings(_)));
        assert_eq!(kind, is_settings.then_some(true), "{error}");
        tools.ok("py__echo", json!({})).await;
    }

    // A restarted server reports an unknown session with an error that has no id.
    folder.put("statuses", "400");
    tools.ok("py__echo", json!({})).await;

    // The tools of a new session are checked before the call is sent again.
    folder.put("changed", "");
    folder.put("statuses", "404");
    tools.fails("py__echo", json!({}), "has changed or dropped this tool").await;
    assert_eq!(folder.get("calls"), b"echo\n".repeat(7));
}

#[tokio::test]
async fn a_server_that_stays_down_or_busy_is_an_outage() {
    let folder = Folder::new();
    let running = HttpServer::of(SERVER, &folder, "http").await;
    let server = changed(http(&running.port, "key"), |it| it.call_timeout = Duration::from_secs(3));
    let is_outage =
        |error: ToolError| matches!(error.downcast_ref(), Some(ToolUnavailable::Outage(_)));

    folder.put("statuses", "503 502");
    let tools = Tools::open(&server, &folder.root).await;
    folder.put("statuses", "429 ".repeat(9));
    assert!(is_outage(error_of(&tools).await));
    folder.put("statuses", "503 ".repeat(9));
    assert!(is_outage(server.open(&tools.session).await.err().unwrap()));
}

#[tokio::test]
async fn no_call_is_made_until_a_changed_list_has_been_read() {
    let folder = Folder::new();
    let tools = Tools::open(&exiting_on("input"), &folder.root).await;
    folder.put("unlisted", "");
    tools.ok("py__enable", json!({})).await;
    tools.fails("py__echo", json!({}), "had no effect").await;
    assert_eq!(folder.get("calls"), b"enable\n");

    std::fs::remove_file(folder.path("unlisted")).unwrap();
    tools.ok("py__echo", json!({})).await;
}
