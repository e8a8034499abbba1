use super::*;

const REPOSITORY: &str = "/repositories/acme/app";
const PERMISSIONS: &str = "/workspaces/acme/permissions/repositories/app";

fn grant(name: &str, permission: &str) -> Value {
    json!({"user": user(name), "permission": permission})
}

fn user(name: &str) -> Value {
    json!({"account_id": name, "uuid": format!("{{{name}}}"), "display_name": "Ada", "type": "user"})
}

fn hook(key: &str, payload: &Value) -> Hook {
    Hook::new(payload).with("X-Event-Key", key).signed("X-Hub-Signature", SECRET)
}

/// Returns a fixture with pull request 7, its head commit, and the event for its creation.
fn fixture(model: impl Fn(&Request) -> Action + Send + Sync + 'static) -> (Fixture, String, Value) {
    let settings = github::SETTINGS.replace("github", "bitbucket") + "bot = 'bot'";
    let fixture = Fixture::new(Store::Sqlite, &settings, model);
    let (head, service) = (fixture.push("refs/heads/fast", "one"), &fixture.service);
    let here = json!({"full_name": "acme/app"});
    let pull = json!({
        "id": 7, "title": "Speed up", "state": "OPEN", "author": user("ada"),
        "updated_on": "2026-01-02T00:00:00.039178+00:00",
        "source": {"commit": {"hash": head[..12]}, "repository": here}, "destination": {},
    });
    service.answer(&format!("{REPOSITORY}/pullrequests/7"), 200, pull.clone());
    service.answer(&format!("{REPOSITORY}/pullrequests"), 200, json!({"values": [pull]}));
    for hash in [&head, &head[..12]] {
        let commit = json!({"hash": head, "author": {"user": user("ada")}});
        service.answer(&format!("{REPOSITORY}/commit/{hash}"), 200, commit);
    }
    let next = "https://elsewhere.invalid/permissions?page=2";
    service.answer(PERMISSIONS, 200, json!({"values": [grant("eve", "read")], "next": next}));
    let last = json!({"values": [grant("ada", "write")]});
    service.answer(&format!("{PERMISSIONS}?page=2"), 200, last);
    service.answer(&format!("{REPOSITORY}/pullrequests/7/activity"), 200, json!({"values": []}));
    (fixture, head, json!({"actor": user("ada"), "repository": here, "pullrequest": pull}))
}

#[test]
fn a_pull_request_its_comments_and_its_builds_are_answered() {
    let (fixture, head, created) = fixture(report_version);
    let (mut server, service) = (fixture.serve(), &fixture.service);
    let (here, pull) = (&created["repository"], created["pullrequest"].clone());
    let forged = hook("pullrequest:created", &created).signed("X-Hub-Signature", "a guess");
    server.refuses(&forged, 401, "does not match");
    server.queues(&hook("pullrequest:created", &created));
    server.reports_duplicate(
        &hook("pullrequest:updated", &created).with("X-Request-UUID", "another"),
    );

    service.handle_next_posts([PostHandling::Stored, PostHandling::StoredThenDisconnected]);
    let comment = json!({"id": 9, "user": user("ada"), "content": {"raw": "@{bot} why?"}});
    let comment = with(created.clone(), "/comment", comment);
    let commenting = |payload| hook("pullrequest:comment_created", &payload);
    server.ignores(&hook("pullrequest:comment_deleted", &comment), "not a new");
    server.ignores(&commenting(with(comment.clone(), "/actor", user("bot"))), "the bot's own");
    let stranger = commenting(with(comment.clone(), "/comment/user", user("eve")));
    server.ignores(&stranger, "eve cannot write");
    server.queues(&commenting(comment));

    let link = json!({"commit": {"href": format!("https://example.com/commit/{head}")}});
    let status = json!({"repository": here, "commit_status": {"state": "FAILED", "links": link}});
    server.queues(&hook("repo:commit_status_updated", &status));
    let posts = fixture.wait_for_posts(&mut server, 3);
    assert_eq!(posts[1].path, format!("{REPOSITORY}/pullrequests/7/comments"));
    assert_eq!(posts[1].body["parent"]["id"], 9);
    assert!(posts[2].text().ends_with("answer 3 at one"), "{posts:?}");

    let fork = with(pull, "/source/repository/full_name", "eve/app");
    service.answer(&format!("{REPOSITORY}/pullrequests/7"), 200, fork);
    server.ignores(&hook("pullrequest:updated", &created), "cannot be fetched");
}

#[test]
fn a_repository_token_uses_direct_grants_or_reports_what_it_lacks() {
    let (fixture, _, created) = fixture(report_version);
    let direct = format!("{REPOSITORY}/permissions-config/users");
    for path in [PERMISSIONS, &direct] {
        fixture.service.answer(path, 403, json!({"error": {"message": "Access denied"}}));
    }
    let (mut server, created) = (fixture.serve(), hook("pullrequest:created", &created));
    server.process.wait_for_output("the token needs admin permission");
    server.refuses(&created, 503, "the channel's `authors`");
    fixture.service.answer(&direct, 200, json!({"values": [grant("ada", "admin")]}));
    server.queues(&created);
}

#[test]
fn an_edit_of_the_title_starts_no_review_but_a_push_does() {
    let (fixture, head, updated) = fixture(report_version);
    let (server, updated) = (fixture.serve(), hook("pullrequest:updated", &updated));
    let was_at = |hash: &str| {
        let source = json!({"commit": {"hash": hash}});
        let update = json!({"date": "2026-01-01T00:00:00+00:00", "title": "WIP", "source": source});
        let path = format!("{REPOSITORY}/pullrequests/7/activity");
        fixture.service.answer(&path, 200, json!({"values": [{"update": update}]}));
    };
    was_at(&head[..12]);
    server.ignores(&updated, "has no new commits");
    was_at("000000000000");
    server.queues(&updated);
}

#[test]
fn a_part_is_at_most_32_768_bytes() {
    assert_parts_fit(32_768, |answer| {
        let (fixture, _, created) = fixture(move |_| answer.clone());
        (fixture, hook("pullrequest:created", &created))
    });
}
