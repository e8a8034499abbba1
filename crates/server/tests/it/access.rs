//! Authentication, roles, and the separation of projects.

use abide_runner::approvals;
use abide_server::{Role, Tokens};

use crate::support::*;

const ROLES: [&str; 4] = ["viewer", "editor", "owner", "worker"];
const STORE_OPERATIONS: &str =
    "hello commit trees agents runs events blobs blob entries claim renew release watch";

#[test]
fn every_route_needs_the_token_and_refuses_other_sites() {
    let (_app, client) = App::without_worker(|_| {});
    let open = |path: &str| client.raw(&format!("GET {path} HTTP/1.0\r\n\r\n")).unwrap();
    let description = open("/openapi.json").json(200);
    let mut routes = vec![
        "GET /metrics".to_owned(),
        "POST /v1/store/commit".to_owned(),
        "POST /sdk.v1.SdkStoreCallbackService/CallStore".to_owned(),
    ];
    for (path, methods) in description["paths"].as_object().unwrap() {
        for method in methods.as_object().unwrap().keys().map(|method| method.to_uppercase()) {
            assert_contains(MANUAL, &format!("{method} {}", path.replace("deny", "approve")));
            routes.push(format!("{method} {}", path.replace(['{', '}'], "")));
        }
    }
    assert!(routes.len() > 20, "{routes:?}");

    let stranger = client.with(&format!("{TOKEN}x"));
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

/// Returns every route with the role that it should need, and checks that both the OpenAPI document
/// and the manual state that role.
fn routes(client: &Client) -> Vec<(String, &'static str)> {
    let mut routes = vec![
        ("GET /metrics".to_owned(), "viewer"),
        ("POST /sdk.v1.SdkStoreCallbackService/CallStore".to_owned(), "worker"),
    ];
    routes.extend(STORE_OPERATIONS.split(' ').map(|it| (format!("POST /v1/store/{it}"), "worker")));
    for (path, methods) in client.get("/openapi.json")["paths"].as_object().unwrap() {
        for (method, operation) in methods.as_object().unwrap() {
            let need = match method.as_str() {
                _ if path.starts_with("/v1/tokens") => "owner",
                "get" => "viewer",
                _ => "editor",
            };
            let route = format!("{} {path}", method.to_uppercase());
            assert_eq!(operation["security"], json!([{"token": [need]}]), "{route}");
            let start = format!("| `{}`", route.replace("deny", "approve"));
            let row = MANUAL.lines().find(|line| line.starts_with(&start)).expect(&route);
            assert_contains(row, &format!("| {need} |"));
            routes.push((route.replace(['{', '}'], ""), need));
        }
    }
    routes
}

#[test]
fn every_route_accepts_exactly_the_roles_that_it_should() {
    let (app, operator) = App::without_worker(|_| {});
    let routes = routes(&operator);
    assert!(routes.len() > 40, "{routes:?}");
    for role in ROLES {
        let client = with_new_token(&operator, role, role);
        let has: &[&str] = match role {
            "editor" => &["viewer", "editor"],
            "owner" => &["viewer", "editor", "owner"],
            _ => &[role],
        };
        for (route, need) in &routes {
            let status = client.status(route);
            assert!(status != 401 && status < 500, "{role}, {route}: {status}");
            assert_eq!(status != 403, has.contains(need), "{role}, {route}: {status}");
        }
    }
    let foreign = Tokens::new(app.options.store.clone(), "other");
    let (foreign, _) = app.block_on(foreign.create("owner", Role::Owner, "a test")).unwrap();
    let foreign = operator.with(foreign.expose());
    let altered =
        operator.with(&format!("{}0", with_new_token(&operator, "altered", "owner").token));
    for (route, _) in &routes {
        assert!(!matches!(operator.status(route), 401 | 403), "{route}");
        assert_eq!([foreign.status(route), altered.status(route)], [401; 2], "{route}");
    }
}

#[test]
fn another_projects_agents_cannot_be_seen() {
    let (app, client) = App::start(deploy_then_report);
    let mut options = app.options.clone();
    options.project = "theirs".to_owned();
    let theirs = app.run_directly(options, "go");
    let pending = app.block_on(approvals::pending(&*app.options.store, Default::default()));
    assert_eq!(client.get("/v1/agents")["agents"], json!([]));
    assert_eq!(client.get("/v1/approvals")["approvals"], json!([]));
    for route in [
        format!("GET /v1/agents/{}/events", theirs.agent_id),
        format!("POST /v1/runs/{}/cancel", theirs.run_id),
        format!("POST /v1/approvals/{}/approve", pending.unwrap()[0].id),
    ] {
        client.request(&route, "", "").unwrap().json(404);
    }
}
