//! Tokens with roles.

use abide::server::Token;
use abide_test_postgres::Cluster;

use super::*;

pub(super) fn create(sandbox: &Sandbox, name: &str, role: &str) -> String {
    let create = sandbox.abide(["token", "create", name, "--role", role]);
    create.succeeds().stdout.trim().to_owned()
}

#[test]
fn a_generated_token_is_in_the_link_and_a_weak_one_is_refused() {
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
    create("ada@example.com").args(["--project=other"]).succeeds();
    create(&"a".repeat(64)).succeeds();
    for name in ["", "the operator", "..", &"a".repeat(65)] {
        create(name).is_refused("a token's name");
    }
    sandbox.abide(["token", "revoke", "ada@example.com"]).succeeds();
    sandbox.abide(["token", "revoke", "ada@example.com"]).is_refused("there is no token");
}

#[test]
fn a_revocation_reaches_every_server_and_stream_and_an_outage_revokes_nothing() {
    let cluster = Cluster::new("");
    let mut sandbox = Sandbox::new(Store::Default, |_| say("unused"));
    sandbox.set("ABIDE_STORE", cluster.fresh_url());
    let [(_a, first), (_b, second)] = [(); 2].map(|()| serve(&sandbox, &["--concurrency=0"]));
    let owner = first.with(&create(&sandbox, "root", "owner"));
    // An owner's token cannot use the store API, so the command must use the token routes.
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
