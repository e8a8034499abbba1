//! Metrics, response headers, reloading and the OpenAPI document.

use crate::support::*;

#[test]
fn metrics_count_requests_by_route_pattern_and_runs_by_status() {
    let (_app, client) = App::start(|_| say("done"));
    client.result(&client.start(json!({"prompt": "go"})).1);
    assert_eq!(["GET /v1/runs/a", "GET /v1/runs/b"].map(|route| client.status(route)), [404; 2]);
    let metrics = || client.request("GET /metrics", "", "").unwrap().text().unwrap();
    assert_contains(&metrics(), r#"requests_total{route="/v1/runs/{id}",status="404"} 2"#);
    wait_until("the run is counted", || metrics().contains(r#"runs_total{status="finished"} 1"#));
}

#[test]
fn a_request_id_of_up_to_128_bytes_is_echoed_and_a_longer_one_is_replaced() {
    let (_app, client) = App::without_worker(|_| {});
    for (length, is_echoed) in [(128, true), (129, false)] {
        let header = format!("x-request-id: {}\r\n", "z".repeat(length));
        let head = client.request("GET /v1/info", &header, "").unwrap().head;
        assert_contains(&head, "x-request-id: ");
        assert_eq!(head.contains(&header), is_echoed);
    }
}

#[test]
fn a_reload_changes_the_secrets_but_not_the_project() {
    let (app, client) = App::without_worker(|_| {});
    let mut options = app.options.clone();
    options.secrets = options.secrets.with("PAGER", "the-pager-key");
    options.project = "renamed".to_owned();
    app.server.reload(options);
    let (agent, _) = client.start(json!({"prompt": "Use the-pager-key"}));
    assert_eq!(events_of_type(&client, &agent, "runQueued")[0]["prompt"], "Use [redacted:PAGER]");
    assert_eq!(client.get(&agent)["project"], "default");
}

#[test]
fn the_openapi_document_and_the_manual_list_the_same_error_codes() {
    let (_app, client) = App::without_worker(|_| {});
    let section = MANUAL.split_once("### Errors").unwrap().1.split("\n#").next().unwrap();
    let rows = section.lines().filter(|line| line.starts_with("| 4") || line.starts_with("| 5"));
    let documented: Vec<_> = rows.map(|row| row.split('`').nth(1).unwrap()).collect();
    let schemas = &client.get("/openapi.json")["components"]["schemas"];
    assert_eq!(schemas["ErrorCode"]["enum"], json!(documented));
}
