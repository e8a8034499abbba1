//! Kills, outages, rate limits and competing servers.

use std::thread;

use abide_test_postgres::Cluster;

use super::{
    github::{comment, hook, opened},
    *,
};

#[test]
fn a_kill_before_or_during_a_post_neither_loses_nor_repeats_a_part() {
    let answer = "A line of the answer.\n".repeat(4_000);
    let said = answer.clone();
    let (fixture, head) = github::fixture(Store::Sqlite, "", move |_| say(&said));
    fixture.service.handle_next_posts([
        PostHandling::DroppedWithoutResponse,
        PostHandling::StoredWithoutResponse,
    ]);
    for attempt in 1..=2 {
        let mut server = fixture.serve();
        server.deliver(&hook(opened(&head)));
        server.process.runs_until(|_| fixture.service.attempts() == attempt);
        server.process.kill();
    }
    let posts = fixture.wait_for_posts(&mut fixture.serve(), 2);
    let parts = posts.iter().map(|post| post.text().split_once("\n\n").unwrap().1);
    assert_eq!(parts.collect::<String>().trim_end(), answer.trim_end());
    assert!(posts.iter().all(|post| post.text().len() <= 65_536));
    assert_eq!(fixture.sandbox.requests().len(), 1);
}

#[test]
fn a_failed_run_is_reported_without_its_reason_despite_a_secondary_limit_and_a_refused_token() {
    let (fixture, head) =
        github::fixture(Store::Sqlite, "", |_| Action::error(400, "prompt is too long"));
    let refused = |status, headers, message| PostHandling::Refused { status, headers, message };
    fixture.service.handle_next_posts([
        refused(403, "retry-after: 1\r\n", "You have exceeded a secondary rate limit"),
        refused(401, "", "Bad credentials"),
    ]);
    let mut server = fixture.serve();
    let agent = text(&server.queues(&hook(opened(&head))), "agentId");
    let post = fixture.wait_for_posts(&mut server, 1).remove(0);
    assert!(post.text().ends_with(&format!("\n\nThe run failed. See `abide show {agent}`.")));
    assert_contains(&fixture.sandbox.abide(["show", &agent]).succeeds().stdout, "is too long");
}

#[test]
fn an_answer_waits_for_a_token_that_lacks_permission_but_not_for_a_deleted_pull_request() {
    let (fixture, head) = github::fixture(Store::Sqlite, "", report_version);
    let refused = |status, message| PostHandling::Refused { status, headers: "", message };
    fixture.service.handle_next_posts([
        refused(403, "Resource not accessible by personal access token"),
        refused(404, "Not Found"),
    ]);
    let mut server = fixture.serve();
    let agent = text(&server.queues(&hook(opened(&head))), "agentId");
    assert!(fixture.wait_for_posts(&mut server, 1)[0].text().ends_with("answer 1 at one"));

    fixture.service.handle_next_posts([PostHandling::DroppedWithoutResponse]);
    server.queues(&hook(comment(1, "@bot again")));
    server.process.runs_until(|_| fixture.service.attempts() == 4);
    server.process.kill();
    for path in ["pulls/7", "issues/7/comments"] {
        fixture.service.answer(&format!("/repos/acme/app/{path}"), 404, json!({}));
    }
    fixture.wait_for_posts(&mut fixture.serve(), 1);
    assert_contains(&fixture.sandbox.abide(["logs", &agent]).succeeds().stdout, "has been deleted");
}

#[test]
fn a_commit_that_breaks_setup_fails_its_run_and_the_push_that_fixes_it_is_answered() {
    let (fixture, broken) = github::fixture(Store::Sqlite, "", report_version);
    fixture.configure("setup = 'grep -q two version || { echo stale lock file; exit 1; }'");
    fixture.configure("setup_retry_time = '1s'");
    let mut server = fixture.serve();
    let agent = text(&server.queues(&hook(opened(&broken))), "agentId");
    server.queues(&hook(github::pushed(&github::push(&fixture, "two", "ada"))));
    let posts = fixture.wait_for_posts(&mut server, 2);
    assert_contains(posts[0].text(), "The run failed. See");
    assert!(posts[1].text().ends_with("answer 1 at two"), "{posts:?}");
    assert_contains(&fixture.sandbox.abide(["logs", &agent]).succeeds().stdout, "stale lock file");
}

#[test]
fn a_commit_that_the_remote_has_lost_fails_its_run() {
    let (fixture, _) = github::fixture(Store::Sqlite, "", report_version);
    fixture.service.answer("/repos/acme/app/pulls/7", 200, github::pull(&"a".repeat(40)));
    fixture.configure("setup_retry_time = '1s'");
    let mut server = fixture.serve();
    server.queues(&hook(comment(1, "@bot look")));
    assert_contains(fixture.wait_for_posts(&mut server, 1)[0].text(), "The run failed. See");
}

#[test]
fn a_started_run_whose_own_edit_breaks_setup_posts_that_it_is_suspended() {
    let (fixture, head) = github::fixture(Store::Sqlite, "", |request| match request.turns {
        0 => shell("echo broken > version"),
        _ => call("deploy", json!({})),
    });
    fixture.configure("setup = 'grep -q one version'");
    fixture.sandbox.define_tool("deploy", "true", "needs_approval = true");
    fixture.configure("setup_retry_time = '1s'");
    let mut server = fixture.serve();
    server.queues(&hook(opened(&head)));
    // A worker that still owned the tree would continue without running the setup again.
    let is_released = |agent: &Value| agent["status"] == "waiting" && agent["holder"].is_null();
    server.process.runs_until(|_| is_released(&fixture.sandbox.agents()[0]));
    fixture.sandbox.abide(["approve", &text(&fixture.sandbox.approvals()[0], "id")]).succeeds();
    server.process.runs_until(|_| fixture.service.posts().len() == 2);
    assert_contains(fixture.service.posts()[1].text(), "The run is suspended");
}

#[test]
fn a_permanently_rejected_post_is_logged_and_does_not_block_the_conversation() {
    let (fixture, head) = github::fixture(Store::Sqlite, "", report_version);
    fixture.service.handle_next_posts([PostHandling::Refused {
        status: 403,
        headers: "",
        message: "It is locked",
    }]);
    let mut server = fixture.serve();
    let agent = text(&server.queues(&hook(opened(&head))), "agentId");
    server.queues(&hook(comment(1, "@bot again")));
    assert!(fixture.wait_for_posts(&mut server, 1)[0].text().ends_with("answer 2 at one"));
    assert_contains(&server.process.printed(), "permanently rejected a post");
    assert_contains(&fixture.sandbox.abide(["logs", &agent]).succeeds().stdout, "It is locked");
}

#[test]
fn two_servers_on_one_postgres_run_each_delivery_once() {
    const COMMENTS: u64 = 5;
    let (mut fixture, _) = github::fixture(Store::Postgres, "", |request| {
        say(request.prompt().lines().last().unwrap())
    });
    fixture.sandbox.set("ABIDE_LEASE", "1m");
    let mut servers = [fixture.serve(), fixture.serve()];
    for id in 0..COMMENTS {
        let hook = hook(comment(id, &format!("@bot\nnumber {id}")));
        let runs = thread::scope(|scope| {
            let sending = servers.each_ref().map(|server| scope.spawn(|| server.deliver(&hook).1));
            sending.map(|sent| text(&sent.join().unwrap(), "runId"))
        });
        assert_eq!(runs[0], runs[1]);
    }
    let posts = fixture.wait_for_posts(&mut servers[0], COMMENTS as usize);
    for (id, post) in posts.iter().enumerate() {
        assert!(post.text().ends_with(&format!("number {id}")), "{posts:?}");
    }
    assert_eq!(fixture.sandbox.requests().len(), posts.len());
}

#[test]
fn a_delivery_is_not_acknowledged_while_the_store_is_down() {
    let cluster = Cluster::new("");
    let mut fixture =
        Fixture::new(Store::Default, "type = 'webhook'\nreply_url = 'URL'", |_| say("Seen"));
    fixture.sandbox.set("ABIDE_STORE", cluster.fresh_url()).set("ABIDE_LEASE", "1m");
    let (mut server, hook) = (fixture.serve(), webhook::hook("An alert"));
    cluster.stop();
    assert_eq!(server.send(&hook).0, 503);
    cluster.start();
    wait_until("it is acknowledged", || server.send(&hook).0 < 300);
    fixture.wait_for_posts(&mut server, 1);
}
