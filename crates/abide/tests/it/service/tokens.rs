//! Tokens with roles.

use std::collections::BTreeSet;

use abide_test_postgres::Cluster;

use super::*;

const ROLES: [&str; 4] = ["viewer", "editor", "owner", "worker"];
const STORE_OPERATIONS: &str =
    "hello commit trees agents runs events blobs blob entries claim renew release watch";

pub(super) fn create(sandbox: &Sandbox, name: &str, role: &str) -> String {
    let create = sandbox.abide(["token", "create", name, "--role", role]);
    create.succeeds().stdout.trim().to_owned()
}

impl Client {
    pub(super) fn with(&self, token: &str) -> Self {
        Self { token: token.to_owned(), ..self.clone() }
    }

    fn status(&self, route: &str) -> u16 {
        self.request(route, "", "").unwrap().status
    }
}

/// Every route, with what it needs by the rule that roles were made for.
fn routes(client: &Client) -> Vec<(String, &'static str)> {
    let manual = std::fs::read_to_string(in_repository("docs/reference/http.md")).unwrap();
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
            let row = manual.lines().find(|line| line.starts_with(&start)).expect(&route);
            assert_contains(row, &format!("| {need} |"));
            routes.push((route.replace(['{', '}'], ""), need));
        }
    }
    routes
}

#[test]
fn every_route_admits_the_roles_that_it_should_and_no_other() {
    let sandbox = Sandbox::new(Store::Sqlite, |_| say("unused"));
    let (_server, operator) = serve(&sandbox, &["--allow-repo", "unused"]);
    let routes = routes(&operator);
    assert!(routes.len() > 40, "{routes:?}");
    for role in ROLES {
        let client = operator.with(&create(&sandbox, role, role));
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
    let foreign = sandbox.abide(["token", "create", "owner", "--role=owner", "--project=other"]);
    let foreign = operator.with(foreign.succeeds().stdout.trim());
    let altered = operator.with(&format!("{}0", create(&sandbox, "altered", "owner")));
    for (route, _) in &routes {
        assert!(!matches!(operator.status(route), 401 | 403), "{route}");
        assert_eq!([foreign.status(route), altered.status(route)], [401; 2], "{route}");
    }
}

#[test]
fn a_token_is_shown_once_and_only_its_hash_is_stored() {
    let sandbox = Sandbox::new(Store::Jsonl, |_| say("unused"));
    let token = create(&sandbox, "ada@example.com", "editor");
    let secret = token.rsplit('_').next().unwrap();
    let stored: Vec<_> =
        files_under(&sandbox.root.join("store")).iter().map(|it| sandbox.read(it)).collect();
    assert!(stored.concat().contains("ada@example.com") && !stored.concat().contains(secret));
    let listed = sandbox.abide(["token", "list", "--json"]).succeeds().json();
    assert_eq!(listed.len(), 1);
    let keys = ["name", "role", "project", "createdAt", "createdBy"];
    assert!(listed[0].as_object().unwrap().keys().eq(keys));

    let create = |name: &str| sandbox.abide(["token", "create", name, "--scope", "worker"]);
    create("ada@example.com").is_refused("already a token");
    create(&"a".repeat(64)).succeeds();
    for name in ["", "the operator", "..", &"a".repeat(65)] {
        create(name).is_refused("a token's name");
    }
    sandbox.abide(["token", "revoke", "ada@example.com"]).succeeds();
    sandbox.abide(["token", "revoke", "ada@example.com"]).is_refused("there is no token");
}

#[test]
fn a_revocation_reaches_every_server_and_stream_and_an_outage_is_not_one() {
    let cluster = Cluster::new("");
    let mut sandbox = Sandbox::new(Store::Default, |_| say("unused"));
    sandbox.set("ABIDE_STORE", cluster.fresh_url());
    let [(_a, first), (_b, second)] = [(); 2].map(|()| serve(&sandbox, &["--concurrency=0"]));
    let owner = first.with(&create(&sandbox, "root", "owner"));
    // An owner's command goes through the server, since the raw store is closed to it.
    let as_owner = |args: &[&str]| {
        let command = sandbox.abide(["token"]).args(args).env("ABIDE_TOKEN", &owner.token);
        command.env("ABIDE_STORE", format!("http://{}", owner.address)).succeeds()
    };
    let viewer = second.with(as_owner(&["create", "ada", "--role=viewer"]).stdout.trim());
    assert_eq!(as_owner(&["list", "--json"]).json()[0]["createdBy"], "root");
    assert_eq!(viewer.get("/v1/info")["caller"], "ada");

    let [(busy, _), (quiet, _)] = [(); 2].map(|()| first.start(json!({"prompt": "before"})));
    let mut streams = [&busy, &quiet].map(|agent| viewer.stream(agent, "").messages());
    for stream in &mut streams {
        assert_eq!(stream.next().unwrap().data["prompt"], "before");
    }
    as_owner(&["revoke", "ada"]);
    first.post(&format!("{busy}/runs"), json!({"prompt": "after"}), 202);
    assert_eq!(viewer.status("GET /v1/info"), 401);
    assert_eq!(streams.map(Iterator::count), [0, 0]);

    cluster.stop();
    assert_eq!(owner.request("GET /v1/info", "", "").unwrap().json(503)["code"], "unavailable");
    cluster.start();
    wait_until("the token works again", || owner.status("GET /v1/info") == 200);
}

#[test]
fn answers_and_cancels_record_whose_token_it_was() {
    let sandbox = Sandbox::new(Store::Sqlite, |_| call("ship", json!({})));
    sandbox.define_tool("ship", "true", "needs_approval = true");
    let (_server, operator) = serve(&sandbox, &[]);
    let ada = operator.with(&create(&sandbox, "ada", "editor"));
    let (agent, run) = ada.start(json!({"prompt": "ship it"}));
    assert_eq!(ada.result(&run)["status"], "waiting");
    let approval = text(&ada.get("/v1/approvals")["approvals"][0], "id");
    let approve = format!("/v1/approvals/{approval}/approve");
    assert_eq!(ada.post(&approve, json!({"by": "bo"}), 200)["answer"]["by"], "ada (bo)");
    ada.post(&format!("{run}/cancel"), json!({}), 200);
    ada.post(&format!("{agent}/runs"), json!({"prompt": "again"}), 202);
    operator.post(&format!("{agent}/cancel"), json!({}), 200);
    ada.post(&format!("{agent}/runs"), json!({"prompt": "once more"}), 202);
    operator.post(&format!("{agent}/cancel"), json!({"by": "é".repeat(101)}), 200);

    let events = sandbox.events(&sandbox.root_id());
    let by: Vec<_> = of_type(&events, "cancelRequested").iter().map(|it| text(it, "by")).collect();
    assert_eq!(by, ["ada", "the operator", &"é".repeat(100)]);
}

#[test]
fn a_workers_token_cannot_touch_tokens_or_deployments() {
    let sandbox = Sandbox::new(Store::Sqlite, |_| say("unused"));
    sandbox.git_init();
    sandbox.abide(["deploy", "--repo=.", "--ref=main", "--slug=prod"]).succeeds();
    let (_server, operator) = serve(&sandbox, &["--concurrency=0"]);
    let worker = operator.with(&create(&sandbox, "fleet", "worker"));
    let list = |client: &Client, query: Value| client.post("/v1/store/entries", query, 200);
    let guarded = list(&operator, json!({}))["items"].as_array().unwrap().clone();
    let namespaces: BTreeSet<_> = guarded.iter().map(|it| text(it, "namespace")).collect();
    assert_eq!(namespaces.len(), 3);

    let put = |namespace: &str, key: &str| json!({"put": {"namespace": namespace, "key": key, "value": 1, "expect": "any"}});
    let commit = |changes: Value| json!({"entries": {"id": format!("{:016x}", fastrand::u64(..)), "changes": changes}});
    for entry in &guarded {
        let (namespace, key) = (text(entry, "namespace"), text(entry, "key"));
        let delete = json!({"delete": {"namespace": namespace, "key": key, "expect": "any"}});
        let batch = json!([
            commit(json!([put("a", "first"), put("z", "last")])),
            commit(json!([put("a", "beside"), put(&namespace, &key)])),
            commit(json!([put(&namespace, "new")])),
            commit(json!([delete])),
        ]);
        let outcomes = worker.post("/v1/store/commit", batch, 200);
        let codes: Vec<_> =
            outcomes.as_array().unwrap().iter().map(|it| &it["error"]["code"]).collect();
        assert!(codes[0].is_null() && codes[1..] == ["invalid_argument"; 3], "{outcomes}");

        worker.post("/v1/store/entries", json!({"namespace": namespace}), 400);
        assert_eq!(list(&worker, json!({"key": key})), json!({"items": [], "more": false}));
        // All that it may learn is where the commit of a deployment that it can name is.
        let status = if namespace == "abide.releases" { 200 } else { 400 };
        worker.post("/v1/store/entries", json!({"namespace": namespace, "key": key}), status);
    }
    let page = list(&worker, json!({"limit": 1}));
    assert_eq!((&page["items"][0]["key"], &page["more"]), (&json!("first"), &json!(true)));
    let page = list(&worker, json!({"limit": 1, "after": ["a", "first"]}));
    assert_eq!((&page["items"][0]["key"], &page["more"]), (&json!("last"), &json!(false)));
    let after = list(&operator, json!({}));
    let after = after["items"].as_array().unwrap();
    assert_eq!(after[1..after.len() - 1], guarded);
}
