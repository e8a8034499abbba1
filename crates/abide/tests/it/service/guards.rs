//! Who may call, and how much they may send.

use std::sync::Arc;

use abide::{
    AgentOptions,
    models::Providers,
    server::{Server, ServerOptions, Token},
    store::MemoryLocalAgentStore,
};
use tokio::{net::TcpListener, runtime::Runtime};

use super::*;

#[test]
fn every_route_needs_the_token_and_refuses_other_sites() {
    let sandbox = Sandbox::new(Store::Sqlite, |_| say("unused"));
    let (_server, client) = serve(&sandbox, &[]);
    let open = |path: &str| client.raw(&format!("GET {path} HTTP/1.0\r\n\r\n")).unwrap();
    let description = open("/openapi.json").json(200);
    let mut routes = vec![
        "GET /metrics".to_owned(),
        "POST /v1/store/commit".to_owned(),
        "POST /sdk.v1.SdkStoreCallbackService/CallStore".to_owned(),
    ];
    let manual = std::fs::read_to_string(in_repository("docs/reference/http.md")).unwrap();
    for (path, methods) in description["paths"].as_object().unwrap() {
        for method in methods.as_object().unwrap().keys().map(|method| method.to_uppercase()) {
            assert_contains(&manual, &format!("{method} {}", path.replace("deny", "approve")));
            routes.push(format!("{method} {}", path.replace(['{', '}'], "")));
        }
    }
    assert!(routes.len() > 20, "{routes:?}");

    let stranger = Client { token: format!("{TOKEN}x"), ..client.clone() };
    for route in &routes {
        let refusal = client.raw(&format!("{route} HTTP/1.0\r\n\r\n")).unwrap().json(401);
        assert_eq!(refusal["code"], "unauthenticated", "{route}");
        stranger.request(route, "", "").unwrap().json(401);
        for mark in ["sec-fetch-site: cross-site\r\n", "host: a\r\norigin: http://b\r\n"] {
            let response = client.request(route, mark, "").unwrap();
            assert!(!response.head.contains("access-control"));
            response.json(403);
        }
    }
    assert_eq!(["/healthz", "/readyz", "/"].map(|path| open(path).status), [200; 3]);
    assert_contains(&open("/").head, "content-security-policy: default-src 'self'");
}

#[test]
fn a_token_that_it_makes_is_in_the_link_and_a_weak_one_is_refused() {
    let sandbox = Sandbox::new(Store::Sqlite, |_| say("unused"));
    let serve = || sandbox.abide(["serve", "--listen", "127.0.0.1:0"]);
    serve().env("ABIDE_TOKEN", "t".repeat(15)).is_refused("16 or more");
    assert!(Token::new(&"t".repeat(16)).is_ok());
    let mut server = serve().spawn();
    let client = Client::at(&link(&mut server));
    assert_eq!(client.get("/v1/info")["project"], "default");
    sandbox.abide(["serve", "--listen", &client.address]).is_refused("cannot listen");
    assert!(!server.kill().stderr.contains(&client.token));
}

#[test]
fn another_projects_agents_cannot_be_seen() {
    let sandbox = Sandbox::new(Store::Sqlite, |_| call("deploy", json!({})));
    sandbox.define_tool("deploy", "true", "needs_approval = true");
    let theirs = sandbox.abide(["run", "go", "--json"]).exits(3).result();
    sandbox.write("abide.toml", "name = 'ours'");
    let (_server, client) = serve(&sandbox, &[]);
    assert_eq!(client.get("/v1/agents")["agents"], json!([]));
    assert_eq!(client.get("/v1/approvals")["approvals"], json!([]));
    for route in [
        format!("GET /v1/agents/{}/events", text(&theirs, "agentId")),
        format!("POST /v1/runs/{}/cancel", text(&theirs, "runId")),
        format!("POST /v1/approvals/{}/approve", text(&theirs["approvals"][0], "id")),
    ] {
        client.request(&route, "", "").unwrap().json(404);
    }
}

#[test]
fn bad_requests_are_refused_with_their_cause_at_each_limit() {
    let sandbox = Sandbox::new(Store::Sqlite, |_| say("unused"));
    let (_server, client) = serve(&sandbox, &["--concurrency", "0"]);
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
    for body in [many(128), nested(64), padded(10 << 20)] {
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
        (&send, "[".repeat(100_000), "JSON"),
        (&send, with_tools(vec![tool("task".into(), json!({}))]), "twice"),
        (&send, with_tools(vec![tool("t".into(), json!({"required": 1}))]), "inputSchema"),
        ("GET /v1/agents?limit=201", String::new(), "1 to 200"),
        (&format!("GET {agent}/events?limit=1001"), String::new(), "1 to 1000"),
        ("POST /v1/agents", named(201).to_string(), "at most 200"),
        ("GET /v1/agents?status=done", String::new(), "finished"),
        ("GET /v1/agents?cursor=x", String::new(), "nextCursor"),
    ] {
        let refusal = client.request(route, "", &body).unwrap().json(400);
        assert_contains(&text(&refusal, "message"), cause);
    }
    let head = format!("{send} HTTP/1.0\r\nauthorization: Bearer {TOKEN}\r\ncontent-length");
    client.raw(&format!("{head}: {}\r\n\r\n", (10 << 20) + 1)).unwrap().json(413);
    client.request("PUT /v1/agents", "", "").unwrap().json(405);
}

/// A server in this process, whose limits can be set low enough to meet.
fn with_limits(adjust: impl FnOnce(&mut ServerOptions)) -> (Runtime, Client) {
    let runtime = Runtime::new().unwrap();
    let agent = AgentOptions::new(Arc::new(MemoryLocalAgentStore::new()), Providers::new(), "");
    let mut options = ServerOptions::new(agent, Token::new(TOKEN).unwrap(), Default::default());
    adjust(&mut options);
    let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
    let client = Client::at(&format!("http://{}/", listener.local_addr().unwrap()));
    runtime.spawn(async move { Server::new(options).serve(listener).await });
    (runtime, client)
}

#[test]
fn by_default_a_client_has_20_seconds_and_there_is_room_for_2_048() {
    with_limits(|it| assert_eq!((it.idle_timeout.as_secs(), it.max_connections), (20, 2_048)));
}

#[test]
fn a_silent_client_is_let_go() {
    let (_runtime, client) = with_limits(|options| options.idle_timeout = Duration::from_secs(2));
    let mut silent = client.connect().unwrap();
    let head =
        format!("POST /v1/agents HTTP/1.0\r\nauthorization: Bearer {TOKEN}\r\ncontent-length: 2");
    assert_eq!(client.raw(&format!("{head}\r\n\r\n{{")).unwrap().json(408)["code"], "timeout");
    silent.read_to_end(&mut Vec::new()).expect("the server closes the connection");
}

#[test]
fn a_connection_past_the_limit_is_told_so() {
    let (_runtime, client) = with_limits(|options| options.max_connections = 2);
    let held = [(); 2].map(|()| client.connect().unwrap());
    assert_eq!(client.request("GET /healthz", "", "").unwrap().json(503)["code"], "unavailable");
    drop(held);
    wait_until("there is room", || client.request("GET /healthz", "", "").unwrap().status == 200);
}
