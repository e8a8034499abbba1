//! The approval routes.

use crate::support::*;

#[test]
fn a_pending_call_is_approved_denied_or_cancelled() {
    let (_app, client) = App::start(deploy_then_report);
    let start_until_pending = || {
        let (agent, run) = client.start(json!({"prompt": "go"}));
        assert_eq!(client.result(&run)["status"], "waiting");
        let pending =
            client.get(&format!("/v1/approvals?agentId={}", agent.rsplit('/').next().unwrap()));
        (format!("/v1/approvals/{}", text(&pending["approvals"][0], "id")), run)
    };

    let (approval, run) = start_until_pending();
    let answered = client.post(&format!("{approval}/approve"), json!({"by": "the tester"}), 200);
    assert_eq!(answered["answer"]["by"], "the tester");
    assert_eq!(client.result(&run)["text"], "deployed");
    assert_eq!(client.post(&format!("{approval}/approve"), json!({}), 200), answered);
    client.post(&format!("{approval}/deny"), json!({}), 409);
    assert_eq!(client.get(&approval), answered);

    let (approval, run) = start_until_pending();
    client.post(&format!("{approval}/deny"), json!({"reason": format!("not with {TOKEN}")}), 200);
    assert_contains(&text(&client.result(&run), "text"), "not with [redacted:ABIDE_TOKEN]");

    let (approval, run) = start_until_pending();
    assert_eq!(client.post(&format!("{run}/cancel"), json!({}), 200)["status"], "cancelled");
    client.post(&format!("{approval}/approve"), json!({}), 409);
    assert_eq!(client.get("/v1/approvals")["approvals"], json!([]));
}

#[test]
fn a_run_that_was_started_outside_the_queue_waits_to_be_resumed_after_an_approval() {
    let (app, client) = App::start(deploy_then_report);
    let parked = app.run_directly(app.options.clone(), "go");
    let run = format!("/v1/runs/{}", parked.run_id);
    let approval = text(&client.get("/v1/approvals")["approvals"][0], "id");
    client.post(&format!("/v1/approvals/{approval}/approve"), json!({}), 200);
    assert_eq!(client.result(&run)["status"], "waiting");
    client.post(&format!("/v1/agents/{}/resume", parked.agent_id), json!({}), 200);
    assert_eq!(client.result(&run)["text"], "deployed");
}
