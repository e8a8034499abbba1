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
fn a_failed_run_is_reported_despite_a_secondary_limit_and_a_refused_token() {
    let (fixture, head) =
        github::fixture(Store::Sqlite, "", |_| Action::error(400, "No such thing"));
    let refused = |status, headers, message| PostHandling::Refused { status, headers, message };
    fixture.service.handle_next_posts([
        refused(403, "retry-after: 1\r\n", "You have exceeded a secondary rate limit"),
        refused(401, "", "Bad credentials"),
    ]);
    let mut server = fixture.serve();
    server.queues(&hook(opened(&head)));
    let post = fixture.wait_for_posts(&mut server, 1).remove(0);
    assert_contains(post.text(), "The run failed");
    assert_contains(post.text(), "No such thing");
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
