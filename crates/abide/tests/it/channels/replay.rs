//! `abide github replay`.

use super::*;

const URL: &str = "https://github.example/acme/app/pull/7/files";

fn fixture() -> Fixture {
    let (fixture, head) = github::fixture(Store::Sqlite, "", report_version);
    let comment = |id, body| github::comment(id, body)["comment"].clone();
    let check = json!({"id": 4, "name": "tests", "head_sha": head, "conclusion": "failure"});
    let lists = [
        ("issues/7/comments", json!([comment(1, "Nice"), comment(2, "@bot why?")])),
        ("pulls/7/reviews", json!([])),
        ("pulls/7/comments", json!([with(comment(3, "@bot here"), "/path", "a.rs")])),
        (&format!("commits/{head}/check-runs"), json!({"check_runs": [check]})),
        (
            &format!("commits/{head}/status"),
            json!({"statuses": [{"id": 5, "state": "failure", "context": "ci"}]}),
        ),
    ];
    for (path, list) in lists {
        fixture.service.answer(&format!("/repos/acme/app/{path}"), 200, list);
    }
    fixture
}

#[test]
fn a_pull_request_is_delivered_signed_and_a_second_replay_runs_nothing() {
    let fixture = fixture();
    let mut server = fixture.serve();
    let to = format!("--url=http://{}", server.address);
    let replay = || fixture.sandbox.abide(["github", "replay", URL, &to, "--json"]);
    let statuses =
        || Vec::from_iter(replay().succeeds().json().iter().map(|row| text(row, "status")));
    assert_eq!(statuses(), ["queued", "ignored", "queued", "queued", "queued", "repeated"]);
    fixture.wait_for_posts(&mut server, 4);
    assert!(!statuses().contains(&"queued".to_owned()));
    assert_contains(&replay().env("HOOK_SECRET", "another").exits(1).stderr, "does not match");
    fixture
        .sandbox
        .abide(["github", "replay", "acme/other#7"])
        .is_refused("no GitHub channel has acme/other");
}

#[test]
fn a_saved_payload_is_an_evals_input_and_nothing_is_posted() {
    let mut fixture = fixture();
    fixture.sandbox.unset("HOOK_SECRET").unset("HOOK_TOKEN");
    let flags = ["--dry-run", "--fixtures-dir=evals/fixtures", "--events=issue_comment"];
    fixture.sandbox.abide(["github", "replay", URL]).args(flags).succeeds();
    assert_eq!(files_under(&fixture.sandbox.project.join("evals")).len(), 2);
    let case = "delivery = 'fixtures/7-issue_comment-2.json'\nfiles = { version = 'saved' }\n\
        [[check]]\nreply = 'answer 1 at saved'";
    fixture.sandbox.write("evals/why.eval.toml", case);
    fixture.sandbox.abide(["eval"]).succeeds();
    assert_contains(fixture.sandbox.last_request().prompt(), "> @bot why?");
    assert_eq!(fixture.service.attempts(), 0);
}
