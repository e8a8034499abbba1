use super::*;

const PROJECT: &str = "/projects/acme%2Fapp";

fn fixture(model: impl Fn(&Request) -> Action + Send + Sync + 'static) -> (Fixture, String) {
    let fixture = Fixture::new(Store::Sqlite, &github::SETTINGS.replace("github", "gitlab"), model);
    let (head, service) = (fixture.push("refs/merge-requests/7/head", "one"), &fixture.service);
    service.answer("/user", 200, json!({"id": 1, "username": "bot"}));
    service.answer(&format!("{PROJECT}/members/all"), 200, json!([]));
    service.answer(
        &format!("{PROJECT}/members/all/2"),
        200,
        json!({"access_level": 30, "state": "active"}),
    );
    let request = json!({
        "iid": 7, "sha": head, "state": "opened", "author": {"id": 2, "username": "ada"},
        "head_pipeline": {"sha": "merged", "status": "failed"},
    });
    service.answer(&format!("{PROJECT}/merge_requests/7"), 200, request);
    (fixture, head)
}

fn event(kind: &str, attributes: Value) -> Value {
    json!({
        "object_kind": kind, "object_attributes": attributes,
        "user": {"id": 2, "username": "ada"}, "project": {"path_with_namespace": "acme/app"},
    })
}

fn merge_request(head: &str) -> Value {
    json!({"iid": 7, "author_id": 2, "title": "Speed up", "state": "opened", "last_commit": {"id": head}})
}

fn note(head: &str) -> Value {
    let note = json!({"id": 9, "note": "@bot why?", "action": "create", "discussion_id": "d1", "position": null});
    with(event("note", note), "/merge_request", merge_request(head))
}

fn hook(payload: Value) -> Hook {
    Hook::new(payload).with("X-Gitlab-Token", SECRET)
}

#[test]
fn a_merge_request_its_notes_and_its_pipelines_are_answered() {
    let (fixture, head) = fixture(report_version);
    let mut server = fixture.serve();
    let opened = event("merge_request", with(merge_request(&head), "/action", "open"));
    server.refuses(&hook(opened.clone()).with("X-Gitlab-Token", "a guess"), 401, "does not match");
    server.queues(&hook(opened.clone()));
    server.reports_duplicate(&hook(opened.clone()).with("Idempotency-Key", "another"));
    server.ignores(&hook(with(opened, "/object_attributes/action", "update")), "neither new");

    fixture.service.handle_next_posts([PostHandling::Stored, PostHandling::StoredThenDisconnected]);
    server.queues(&hook(note(&head)));
    let pipeline = event("pipeline", json!({"sha": "merged", "status": "failed"}));
    let pipeline = with(pipeline, "/merge_request", json!({"iid": 7}));
    server.ignores(&hook(with(pipeline.clone(), "/user/username", "bot")), "the bot's own");
    server.ignores(&hook(with(pipeline.clone(), "/object_attributes/sha", "old")), "moved on");
    server.queues(&hook(pipeline));
    let posts = fixture.wait_for_posts(&mut server, 3);
    assert_eq!(posts[0].path, format!("{PROJECT}/merge_requests/7/notes"));
    assert_eq!(posts[1].path, format!("{PROJECT}/merge_requests/7/discussions/d1/notes"));
    assert!(posts[2].text().ends_with("answer 3 at one"), "{posts:?}");
}

#[test]
fn a_signing_token_cannot_be_downgraded_and_an_answer_fires_no_quick_action() {
    let (mut fixture, head) = fixture(|_| say("/merge\nDone, @all."));
    fixture.sandbox.set("HOOK_SECRET", STANDARD_SECRET);
    let mut server = fixture.serve();
    let plain = Hook::new(note(&head)).with("X-Gitlab-Token", STANDARD_SECRET);
    server.refuses(&plain, 401, "webhook-signature is missing");
    server.refuses(&plain.clone().signed_as_standard("a", "a guess"), 401, "does not match");
    server.queues(&plain.clone().signed_as_standard("a", SECRET));
    server.reports_duplicate(&plain.signed_as_standard("b", SECRET));
    assert!(
        fixture.wait_for_posts(&mut server, 1)[0]
            .text()
            .ends_with("\n /merge\nDone, @\u{2060}all.")
    );
}

#[test]
fn starting_a_run_takes_the_developer_role() {
    let (fixture, head) = fixture(report_version);
    let server = fixture.serve();
    let stranger = hook(with(note(&head), "/user", json!({"id": 3, "username": "eve"})));
    server.ignores(&stranger, "eve cannot write");
    let reporter = json!({"access_level": 20, "state": "active"});
    fixture.service.answer(&format!("{PROJECT}/members/all/3"), 200, reporter);
    server.ignores(&stranger, "eve cannot write");
    assert!(fixture.sandbox.agents().is_empty());
}

#[test]
fn a_failed_lookup_gets_no_error_response_and_is_decided_later_by_any_server() {
    let (fixture, head) = fixture(report_version);
    let (server, service) = (fixture.serve(), &fixture.service);
    let member = |id: u64, status, body| {
        service.answer(&format!("{PROJECT}/members/all/{id}"), status, body);
    };
    let stranger = with(note(&head), "/user", json!({"id": 3, "username": "eve"}));
    service.answer(&format!("{PROJECT}/members/all"), 404, json!({"message": "No project"}));
    server.defers(&hook(with(stranger, "/object_attributes/id", 10)), "No project");
    member(2, 403, json!({"message": "403 Forbidden"}));
    let asking = hook(with(note(&head), "/object_attributes/note", format!("@bot {API_TOKEN}")));
    server.defers(&asking, "a lookup failed");
    server.defers(&asking, "a lookup failed");
    server.process.kill();
    assert!(fixture.sandbox.agents().is_empty());
    let stored = fixture.sandbox.sh("cat ../store.db* | grep -ao '@bot [^\"]*'").succeeds().stdout;
    assert!(!stored.contains(API_TOKEN), "{stored}");

    member(2, 200, json!({"access_level": 30, "state": "active"}));
    member(3, 200, json!({"access_level": 10, "state": "active"}));
    let stats = || fixture.sandbox.abide(["store", "stats", "--json"]).succeeds().json();
    let without_deliveries = stats()[0]["entries"].as_u64().unwrap() - 3;
    let mut server = fixture.serve();
    server.process.runs_until(|_| stats()[0]["entries"] == without_deliveries);
    fixture.wait_for_posts(&mut server, 1);
}

#[test]
fn a_full_queue_gets_no_error_response_and_the_delivery_runs_when_there_is_room() {
    let (fixture, head) = fixture(|_| say("done"));
    fixture.configure("hosting.max_queued_trees = 1");
    fixture.sandbox.abide(["submit", "first"]).succeeds();
    let mut server = fixture.serve_with(&["--concurrency=0"]);
    server.defers(&hook(note(&head)), "limit of 1 queued tree");
    let _worker = fixture.sandbox.abide(["worker"]).spawn();
    fixture.wait_for_posts(&mut server, 1);
}

#[test]
fn a_part_is_at_most_a_million_bytes() {
    assert_parts_fit(1_000_000, |answer| {
        let (fixture, head) = fixture(move |_| answer.clone());
        (fixture, hook(note(&head)))
    });
}
