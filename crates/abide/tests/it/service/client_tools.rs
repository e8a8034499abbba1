//! Tools that run in the client.

use super::*;

on_every_store!(a_call_waits_for_its_client_across_a_kill_without_occupying_a_worker);

/// Returns a project whose subagent calls `send`, with the root's prompt as the arguments.
fn calling(store: Store) -> Sandbox {
    Sandbox::new(store, |request| match (request.prompt().strip_prefix("call "), request.turns) {
        (None, 0) => delegate([format!("call {}", request.prompt())]),
        (Some(arguments), 0) => call("send", serde_json::from_str(arguments).unwrap()),
        _ => report(request),
    })
}

/// Starts a run whose `send` tool has the extra fields in `more`. Returns the agent and run paths.
fn start(client: &Client, arguments: Value, more: Value) -> (String, String) {
    let schema = json!({"properties": {"to": {"type": "string"}}});
    let mut tool = json!({"name": "send", "description": "Sends.", "inputSchema": schema});
    tool.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    client.start(json!({"prompt": arguments.to_string(), "tools": [tool]}))
}

fn waiting_call(client: &Client, agent: &str) -> (String, Value) {
    let first = || client.get(&format!("{agent}/calls"))["calls"][0].clone();
    wait_until("a call waits", || !first().is_null());
    (format!("/v1/calls/{}", text(&first(), "id")), first())
}

#[track_caller]
fn take(client: &Client, call: &str, by: &str) -> bool {
    client.post(&format!("{call}/take"), json!({"clientId": by}), 200)["run"] == true
}

fn a_call_waits_for_its_client_across_a_kill_without_occupying_a_worker(store: Store) {
    let sandbox = calling(store);
    let (server, client) = serve(&sandbox, &[]);
    let (agent, run) = start(&client, json!({"to": "ops"}), json!({}));
    let (call, listed) = waiting_call(&client, &agent);
    assert_eq!((&listed["input"], &listed["purpose"]), (&json!({"to": "ops"}), &json!("live")));
    wait_until("the tree is released", || client.get(&agent)["holder"].is_null());
    assert_eq!(client.get(&agent)["status"], "waiting");
    assert_eq!(client.get("/v1/approvals")["approvals"], json!([]));
    client.post(&format!("/v1/approvals/{}/approve", text(&listed, "id")), json!({}), 404);
    assert!(take(&client, &call, "a"));
    server.kill();

    let (_server, client) = serve(&sandbox, &[]);
    assert!(take(&client, &call, "a"), "a client may retry after a lost response");
    assert!(!take(&client, &call, "b"));
    let finish = |output: &str, status| {
        client.post(&format!("{call}/result"), json!({"output": output}), status)
    };
    finish(&format!("sent with {TOKEN}"), 204);
    finish(&format!("sent with {TOKEN}"), 204);
    finish("something else", 409);
    assert_eq!(client.result(&run)["text"], "sent with [redacted:ABIDE_TOKEN]");
    assert!(!take(&client, &call, "a"));
}

#[test]
fn a_fork_asks_again_for_an_approved_call_that_no_client_has_taken() {
    let sandbox = calling(Store::Sqlite);
    let (_server, client) = serve(&sandbox, &[]);
    let (agent, run) =
        start(&client, json!({}), json!({"needsApproval": true, "description": TOKEN}));
    assert_eq!(client.result(&run)["status"], "waiting");
    sandbox.abide(["approve", &text(&sandbox.approvals()[0], "id")]).succeeds();
    waiting_call(&client, &agent);
    assert!(!client.get(&format!("{agent}/events")).to_string().contains(TOKEN));

    let fork = sandbox.abide(["fork", &sandbox.root_id()]).succeeds().stdout.trim().to_owned();
    assert_eq!(client.get(&format!("/v1/agents/{fork}/calls"))["calls"], json!([]));
    assert_eq!(sandbox.approvals()[0]["rootAgentId"], fork);
}
