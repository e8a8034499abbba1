//! Tools that run in the client.

use super::*;

on_every_store!(a_call_waits_for_its_client_across_a_kill_and_holds_no_worker);

/// Its subagent calls `send` with the root's prompt as the arguments.
fn calling(store: Store) -> Sandbox {
    Sandbox::new(store, |request| match (request.prompt().strip_prefix("call "), request.turns) {
        (None, 0) => delegate([format!("call {}", request.prompt())]),
        (Some(arguments), 0) => call("send", serde_json::from_str(arguments).unwrap()),
        _ => report(request),
    })
}

/// Starts a run whose `send` has `more` fields, and returns the paths of its agent and its run.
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
fn take(client: &Client, call: &str, by: &str, take_over: bool) -> bool {
    client.post(&format!("{call}/take"), json!({"clientId": by, "takeOver": take_over}), 200)["run"]
        == true
}

fn a_call_waits_for_its_client_across_a_kill_and_holds_no_worker(store: Store) {
    let sandbox = calling(store);
    let (server, client) = serve(&sandbox, &[]);
    let (agent, run) = start(&client, json!({"to": "ops"}), json!({}));
    let (call, listed) = waiting_call(&client, &agent);
    assert_eq!((&listed["input"], &listed["purpose"]), (&json!({"to": "ops"}), &json!("live")));
    wait_until("the tree is let go", || client.get(&agent)["holder"].is_null());
    assert_eq!(client.get(&agent)["status"], "waiting");
    assert_eq!(client.get("/v1/approvals")["approvals"], json!([]));
    client.post(&format!("/v1/approvals/{}/approve", text(&listed, "id")), json!({}), 404);
    assert!(take(&client, &call, "a", false));
    server.kill();

    let (_server, client) = serve(&sandbox, &[]);
    assert!(take(&client, &call, "a", false), "a reply can be lost");
    assert!(!take(&client, &call, "b", false));
    let finish = |output: &str, status| {
        client.post(&format!("{call}/result"), json!({"output": output}), status)
    };
    finish(&format!("sent with {TOKEN}"), 204);
    finish(&format!("sent with {TOKEN}"), 204);
    finish("something else", 409);
    assert_eq!(client.result(&run)["text"], "sent with [redacted:ABIDE_TOKEN]");
    assert!(!take(&client, &call, "a", false));
}

#[test]
fn taking_over_repeats_an_idempotent_call_and_never_a_write() {
    let sandbox = calling(Store::Sqlite);
    let (_server, client) = serve(&sandbox, &[]);
    for (effect, runs_again, answer) in
        [("idempotent", true, "again"), ("write", false, "may or may not")]
    {
        let (agent, run) = start(&client, json!({}), json!({"effect": effect}));
        let (call, _) = waiting_call(&client, &agent);
        assert!(take(&client, &call, "dead", false));
        assert_eq!(waiting_call(&client, &agent).1["takenBy"], "dead");
        assert_eq!(take(&client, &call, "next", true), runs_again);
        let status = if runs_again { 204 } else { 409 };
        client.post(&format!("{call}/result"), json!({"output": "again"}), status);
        assert_contains(&text(&client.result(&run), "text"), answer);
    }
}

#[test]
fn a_call_passes_its_schema_and_the_gate_before_a_client_gets_it() {
    let sandbox = calling(Store::Sqlite);
    let (_server, client) = serve(&sandbox, &[]);
    let (agent, run) = start(&client, json!({"to": 7}), json!({}));
    assert!(!take(&client, &waiting_call(&client, &agent).0, "a", false));
    assert_contains(&text(&client.result(&run), "text"), "invalid arguments: /to");

    let (agent, run) = start(&client, json!({}), json!({"needsApproval": true}));
    assert_eq!(client.result(&run)["status"], "waiting");
    assert_eq!(client.get(&format!("{agent}/calls"))["calls"], json!([]));
    let approval = text(&client.get("/v1/approvals")["approvals"][0], "id");
    client.post(&format!("/v1/calls/{approval}/result"), json!({"output": "forged"}), 404);
    client.post(&format!("/v1/approvals/{approval}/approve"), json!({}), 200);
    let (call, _) = waiting_call(&client, &agent);
    assert!(take(&client, &call, "a", false));

    client.post(&format!("{agent}/cancel"), json!({}), 200);
    client.post(&format!("{call}/result"), json!({"output": "late"}), 409);
    let events = client.get(&format!("{agent}/events"));
    assert_eq!(
        of_type(events["events"].as_array().unwrap(), "callFinished")[0]["outcome"],
        "interrupted"
    );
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
