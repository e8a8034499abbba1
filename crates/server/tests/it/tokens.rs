//! The token routes, and what named tokens record and restrict.

use std::collections::BTreeSet;

use crate::support::*;

#[test]
fn tokens_are_created_listed_and_revoked() {
    let (_app, operator) = App::without_worker(|_| {});
    let owner = with_new_token(&operator, "root", "owner");
    let viewer = with_new_token(&owner, "ada", "viewer");
    let info = viewer.get("/v1/info");
    assert_eq!([&info["caller"], &info["role"]], ["ada", "viewer"]);

    let listed = owner.get("/v1/tokens");
    let tokens = listed["tokens"].as_array().unwrap();
    let creators: Vec<_> = tokens.iter().map(|it| [&it["name"], &it["createdBy"]]).collect();
    assert_eq!(creators, [["ada", "root"], ["root", "the operator"]]);
    assert!(!listed.to_string().contains(&viewer.token));
    for (name, role, status) in [("ada", "editor", 409), ("a b", "editor", 400), ("bo", "x", 400)] {
        owner.post("/v1/tokens", json!({"name": name, "role": role}), status);
    }

    owner.post("/v1/tokens/ada/revoke", json!({}), 204);
    owner.post("/v1/tokens/ada/revoke", json!({}), 404);
    with_new_token(&owner, "ada", "viewer");
    assert_eq!(viewer.status("GET /v1/info"), 401, "reusing a name must not restore its secret");
}

#[test]
fn answers_and_cancels_record_the_name_of_the_token() {
    let (_app, operator) = App::start(|_| call("deploy", json!({})));
    let ada = with_new_token(&operator, "ada", "editor");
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

    let events = events_of_type(&operator, &agent, "cancelRequested");
    let by: Vec<_> = events.iter().map(|it| text(it, "by")).collect();
    assert_eq!(by, ["ada", "the operator", &"é".repeat(100)]);
}

#[test]
fn a_workers_token_cannot_access_tokens_or_deployments() {
    let (app, operator) = App::without_worker(|_| {});
    app.store_deployment("prod", "default");
    // A rollback also publishes the release for workers.
    operator.post("/v1/deployments/prod/rollback", json!({}), 200);
    let worker = with_new_token(&operator, "fleet", "worker");
    let list = |client: &Client, query: Value| client.post("/v1/store/entries", query, 200);
    let protected = list(&operator, json!({}))["items"].as_array().unwrap().clone();
    let namespaces: BTreeSet<_> = protected.iter().map(|it| text(it, "namespace")).collect();
    assert_eq!(namespaces.len(), 3);

    let put = |namespace: &str, key: &str| json!({"put": {"namespace": namespace, "key": key, "value": 1, "expect": "any"}});
    let commit = |changes: Value| json!({"entries": {"id": format!("{:016x}", fastrand::u64(..)), "changes": changes}});
    for entry in &protected {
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
        // A worker may only look up the commit of a deployment whose name it knows.
        let status = if namespace == "abide.releases" { 200 } else { 400 };
        worker.post("/v1/store/entries", json!({"namespace": namespace, "key": key}), status);
    }
    let page = list(&worker, json!({"limit": 1}));
    assert_eq!((&page["items"][0]["key"], &page["more"]), (&json!("first"), &json!(true)));
    let page = list(&worker, json!({"limit": 1, "after": ["a", "first"]}));
    assert_eq!((&page["items"][0]["key"], &page["more"]), (&json!("last"), &json!(false)));
    let after = list(&operator, json!({}));
    let after = after["items"].as_array().unwrap();
    let is_private = |it: &&Value| text(it, "namespace").starts_with("abide.project/");
    assert!(after.iter().filter(|it| !is_private(it)).eq(&protected));
    assert_eq!(after.iter().filter(is_private).count(), 2);
}
