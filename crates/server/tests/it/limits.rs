//! Validation of requests, and the limits on requests, connections and the queue.

use std::{io::Read, num::NonZeroUsize, time::Duration};

use crate::support::*;

#[test]
fn bad_requests_are_refused_with_their_cause_at_each_limit() {
    let (_app, client) = App::without_worker(|_| {});
    let agent = client.start(json!({"prompt": "go"})).0;
    let send = format!("POST {agent}/runs");
    let named = |length| json!({"name": "é".repeat(length)});
    let tool =
        |name: String, schema| json!({"name": name, "description": "", "inputSchema": schema});
    let with_tools = |tools: Vec<Value>| json!({"prompt": "go", "tools": tools}).to_string();
    let many = |count| with_tools((0..count).map(|n| tool(format!("t{n}"), json!({}))).collect());
    let nested = |depth| {
        let examples = (4..depth).fold(json!(0), |inner, _| json!([inner]));
        with_tools(vec![tool("t".into(), json!({"examples": examples}))])
    };
    let padded = |size: usize| r#"{"prompt":"go"}"#.to_owned() + &" ".repeat(size - 15);
    let with_schema = |schema| with_tools(vec![tool("t".into(), schema)]);
    let described = |size: usize| with_schema(json!({"description": "x".repeat(size - 34)}));
    for body in [many(128), nested(64), padded(10 << 20), described(256 << 10)] {
        client.request(&send, "", &body).unwrap().json(202);
    }
    client.get("/v1/agents?limit=200");
    client.get(&format!("{agent}/events?limit=1000"));
    client.post("/v1/agents", named(200), 201);

    for (route, body, cause) in [
        (send.as_str(), "{".to_owned(), "JSON"),
        (&send, r#"{"promt":"go"}"#.to_owned(), "promt"),
        (&send, r#"{"prompt":" "}"#.to_owned(), "empty"),
        (&send, many(129), "at most 128"),
        (&send, nested(65), "64 levels"),
        (&send, described((256 << 10) + 1), "the limit is 262144"),
        (&send, with_schema(json!({"enum": vec![0; 250_000]})), "250000 values"),
        (&send, "[".repeat(100_000), "JSON"),
        (&send, with_tools(vec![tool("task".into(), json!({}))]), "twice"),
        (&send, with_tools(vec![tool("t".into(), json!({"required": 1}))]), "inputSchema"),
        ("GET /v1/agents?limit=201", String::new(), "1 to 200"),
        (&format!("GET {agent}/events?limit=1001"), String::new(), "1 to 1000"),
        ("POST /v1/agents", named(201).to_string(), "at most 200"),
        ("POST /v1/agents", r#"{"key":""}"#.to_owned(), "key must be"),
        ("POST /v1/agents", "[]".to_owned(), "JSON object"),
        ("GET /v1/agents?limit=0", String::new(), "1 to 200"),
        ("GET /v1/agents?status=done", String::new(), "finished"),
        ("GET /v1/agents?cursor=x", String::new(), "nextCursor"),
    ] {
        let refusal = client.request(route, "", &body).unwrap().json(400);
        assert_eq!(refusal["code"], "invalid_argument");
        assert_contains(&text(&refusal, "message"), cause);
    }
    let head = format!("{send} HTTP/1.0\r\nauthorization: Bearer {TOKEN}\r\ncontent-length");
    let oversized = client.raw(&format!("{head}: {}\r\n\r\n", (10 << 20) + 1)).unwrap();
    assert_eq!(oversized.json(413)["code"], "too_large");
    let unsupported = client.request("PUT /v1/agents", "", "").unwrap();
    assert_eq!(unsupported.json(405)["code"], "method_not_allowed");
    assert_eq!(client.post("/v1/nothing", json!({}), 404)["code"], "not_found");
}

#[test]
fn a_full_queue_rejects_new_trees_until_it_has_room() {
    let (_app, client) = App::without_worker(|options| {
        options.agent.capacity.max_queued_trees = NonZeroUsize::new(1);
    });
    let (_, queued) = client.start(json!({"prompt": "go"}));
    let agent = text(&client.post("/v1/agents", json!({}), 201), "agentId");
    let route = format!("POST /v1/agents/{agent}/runs");
    let send = || client.request(&route, "", r#"{"prompt": "go"}"#).unwrap();
    let rejected = send();
    assert_contains(&rejected.head, "retry-after: 5");
    assert_eq!(rejected.json(429)["code"], "resource_exhausted");
    client.post(&format!("{queued}/cancel"), json!({}), 200);
    send().json(202);
}

#[test]
fn the_defaults_are_a_20_second_timeout_and_2_048_connections() {
    App::without_worker(|it| {
        assert_eq!((it.idle_timeout.as_secs(), it.max_connections), (20, 2_048))
    });
}

#[test]
fn a_silent_client_is_disconnected() {
    let (_app, client) =
        App::without_worker(|options| options.idle_timeout = Duration::from_secs(2));
    let mut silent = client.connect().unwrap();
    let head =
        format!("POST /v1/agents HTTP/1.0\r\nauthorization: Bearer {TOKEN}\r\ncontent-length: 2");
    assert_eq!(client.raw(&format!("{head}\r\n\r\n{{")).unwrap().json(408)["code"], "timeout");
    silent.read_to_end(&mut Vec::new()).expect("the server closes the connection");
}

#[test]
fn a_connection_over_the_limit_gets_an_error_response() {
    let (_app, client) = App::without_worker(|options| options.max_connections = 2);
    let open = [(); 2].map(|()| client.connect().unwrap());
    assert_eq!(client.request("GET /healthz", "", "").unwrap().json(503)["code"], "unavailable");
    drop(open);
    wait_until("there is room", || client.request("GET /healthz", "", "").unwrap().status == 200);
}

#[test]
fn a_raised_limit_replaces_the_old_one_and_a_stale_raise_is_refused() {
    let (app, client) = App::start(|_| call("count", json!({"to": 1})));
    let mut options = app.options.clone();
    options.limits.max_steps = Some(1);
    let run = format!("/v1/runs/{}", app.run_directly(options, "go").run_id);
    let raise = |limits, status| client.post(&format!("{run}/limits"), limits, status);
    assert_contains(&text(&raise(json!({}), 400), "message"), "at least one");
    assert_contains(&text(&raise(json!({"maxSteps": 1}), 400), "message"), "must be above");
    assert_contains(&text(&raise(json!({"maxTokens": 9}), 400), "message"), "no limit");

    raise(json!({"maxSteps": 3}), 200);
    assert_contains(&text(&client.result(&run), "reason"), "used 3 steps, and the limit is 3");
    assert_eq!(raise(json!({"maxSteps": 3}), 200)["status"], "suspended");
    client.post(&format!("{run}/cancel"), json!({}), 200);
    raise(json!({"maxSteps": 5}), 409);
}

#[test]
fn a_limit_cannot_be_raised_above_the_servers() {
    let (counter, _) = App::start(|_| call("count", json!({"to": 1})));
    let (app, client) = App::without_worker(|it| it.agent.limits.max_steps = Some(2));
    let mut options = counter.options.clone();
    (options.store, options.limits.max_steps) = (app.options.store.clone(), Some(1));
    let route = format!("/v1/runs/{}/limits", app.run_directly(options, "go").run_id);
    assert_eq!(client.get("/v1/info")["limits"]["maxSteps"], 2);
    let refusal = client.post(&route, json!({"maxSteps": 3}), 400);
    assert_contains(&text(&refusal, "message"), "which is 2");
    client.post(&route, json!({"maxSteps": 2}), 200);
}

#[test]
fn stalled_readers_of_a_large_output_delay_nobody_and_receive_all_of_it() {
    let (_app, client) = App::start(|request| match request.turns {
        0 => call("count", json!({"to": 200_000})),
        _ => say("done"),
    });
    let (agent, run) = client.start(json!({"prompt": "go"}));
    client.result(&run);
    let output = text(&events_of_type(&client, &agent, "callFinished")[0], "fullOutput");
    let route = format!("GET {agent}/outputs/{output}");
    let expected: String = (0..200_000).map(|number| format!("{number}\n")).collect();

    let stalled = [(); 8].map(|()| client.request(&route, "", "").unwrap());

    for response in stalled.into_iter().rev() {
        assert_contains(&response.head, &format!("content-length: {}\r\n", expected.len()));
        assert!(response.text().unwrap() == expected);
    }
}
