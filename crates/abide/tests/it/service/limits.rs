//! Limits on a project's queued and running trees.

use std::thread;

use super::*;

pub(super) const SECRET: &str = "the-secret-of-the-channel";
pub(super) const CHANNEL: &str = "[channels.hook]\ntype = 'webhook'\nauth = 'bearer'\nsecret_env = 'HOOK_SECRET'\nprompt = 'now'\n";

/// Sends the event `id` to [`CHANNEL`].
pub(super) fn deliver(client: &Client, id: &str) -> Response {
    let headers = format!("idempotency-key: {id}\r\n");
    client.with(SECRET).request("POST /v1/channels/hook", &headers, "{}").unwrap()
}

#[test]
fn a_full_queue_refuses_new_trees_from_every_source_without_using_up_their_keys() {
    let mut sandbox = Sandbox::new(Store::Sqlite, |_| say("done"));
    sandbox.set("HOOK_SECRET", SECRET);
    sandbox.write("abide.toml", format!("[hosting]\nmax_queued_trees = 3\n{CHANNEL}"));
    let (_server, client) = serve(&sandbox, &["--concurrency=0"]);
    let submit = |key: &str| sandbox.abide(["submit", "work", "--key", key]);
    let send = |key: &str| {
        let agent = text(&client.post("/v1/agents", json!({"key": key}), 201), "agentId");
        let run = json!({"prompt": "work", "key": key}).to_string();
        client.request(&format!("POST /v1/agents/{agent}/runs"), "", &run).unwrap()
    };
    submit("a").succeeds();
    assert_eq!([send("b").status, deliver(&client, "c").status], [202; 2]);

    assert_contains(&submit("d").exits(75).stderr, "limit of 3 queued trees");
    for refusal in [send("e"), deliver(&client, "f")] {
        assert_contains(&refusal.head, "retry-after: 5");
        assert_contains(&refusal.json(429).to_string(), "limit of 3 queued trees");
    }
    submit("a").succeeds();
    assert_eq!([send("b").status, deliver(&client, "c").status], [202, 200]);
    submit("g").args(["--max-queued-trees=4"]).succeeds();

    sandbox.abide(["worker", "--drain"]).succeeds();
    submit("d").succeeds();
    assert_eq!([send("e").status, deliver(&client, "f").status], [202; 2]);
}

#[test]
fn one_server_admits_exactly_its_limit_of_a_burst() {
    let sandbox = Sandbox::new(Store::Postgres, |_| say("unused"));
    let (_server, client) = serve(&sandbox, &["--concurrency=0", "--max-queued-trees=3"]);
    let agents = [(); 12].map(|()| text(&client.post("/v1/agents", json!({}), 201), "agentId"));
    let send = |agent: &str| {
        let route = format!("POST /v1/agents/{agent}/runs");
        client.request(&route, "", r#"{"prompt": "work", "key": "k"}"#).unwrap().status
    };
    let statuses = thread::scope(|scope| {
        let twice = |agent| [(); 2].map(|()| scope.spawn(move || send(agent)));
        let sending = agents.each_ref().map(|agent| twice(agent.as_str()));
        sending.map(|pair| pair.map(|it| it.join().unwrap()))
    });
    let count = |status| statuses.iter().filter(|pair| **pair == [status; 2]).count();
    assert_eq!((count(202), count(429)), (3, 9), "{statuses:?}");
}

#[test]
fn two_servers_together_run_no_more_than_the_limit_and_a_dead_one_frees_its_share() {
    let sandbox = Sandbox::new(Store::Postgres, |request| match request.turns {
        0 => shell(format!("echo {} >> $MARKS/working; {}", request.prompt(), until_marked("go"))),
        _ => say("done"),
    });
    let flags = ["--max-running-trees=2"];
    let (mut first, client) = serve(&sandbox, &flags);
    let runs = ["a", "b", "c", "d", "e"].map(|prompt| client.start(json!({"prompt": prompt})).1);
    first.runs_until(|_| sandbox.marks("working").len() >= 2);
    let (_second, client) = serve(&sandbox, &flags);
    // By the time the second server responds, it has had a chance to claim from the queue.
    let queued = client.get("/v1/agents?status=queued");
    assert_eq!(queued["agents"].as_array().unwrap().len(), 3);

    first.kill();
    wait_until("the other takes over", || sandbox.marks("working").len() >= 4);
    let running = client.get("/v1/agents?status=running");
    assert_eq!(running["agents"].as_array().unwrap().len(), 2);
    sandbox.mark("go");
    assert!(runs.iter().all(|run| client.result(run)["status"] == "finished"));
}
