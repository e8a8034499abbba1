//! The deployment routes. Deploying needs git, so the tests of `abide serve` cover that.

use crate::support::*;

#[test]
fn only_the_servers_own_deployments_are_listed_and_rolled_back() {
    let (app, client) = App::without_worker(|_| {});
    app.store_deployment("prod", "default");
    app.store_deployment("theirs", "other");
    assert_eq!(
        client.get("/v1/deployments")["deployments"],
        json!([client.get("/v1/deployments/prod")])
    );
    assert_eq!(client.status("GET /v1/deployments/theirs"), 404);
    client.post("/v1/deployments/theirs/rollback", json!({}), 404);

    let editor = with_new_token(&client, "ada", "editor");
    let roll_back = |body, status| editor.post("/v1/deployments/prod/rollback", body, status);
    let rolled_back = roll_back(json!({"to": 1}), 200);
    let current = ["number", "restores", "by"].map(|field| &rolled_back["current"][field]);
    assert_eq!(json!(current), json!([3, 1, "ada"]));
    assert_eq!(roll_back(json!({"to": 1}), 200), rolled_back);
    roll_back(json!({}), 409);
    roll_back(json!({"to": 9}), 404);
}

#[test]
fn a_server_without_a_deployer_rejects_deploys() {
    let (_app, client) = App::without_worker(|_| {});
    let body = json!({"slug": "prod", "repo": "unused", "ref": "main"});
    let error = client.post("/v1/deployments", body, 403);
    assert_eq!(error["code"], "permission_denied");
    assert_contains(&text(&error, "message"), "--allow-repo");
}
