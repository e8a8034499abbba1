use std::{collections::BTreeSet, sync::Mutex, thread};

use super::*;

on_every_store!(a_stream_resumes_after_a_kill_without_losing_or_repeating_events);

fn a_stream_resumes_after_a_kill_without_losing_or_repeating_events(store: Store) {
    let sandbox = Sandbox::new(store, |request| match request.turns {
        0 => shell(format!("echo ran >> $MARKS/ran; {}", until_marked("never"))),
        _ => report(request),
    });
    let (mut server, client) = serve(&sandbox, &[]);
    let (agent, run) = client.start(json!({"prompt": "go"}));
    let before = client.stream(&run, "").messages().take(3);
    let mut seen: Vec<_> = before.map(|message| message.id.unwrap()).collect();
    server.runs_until(|_| !sandbox.marks("ran").is_empty());
    server.kill();

    let (_server, client) = serve(&sandbox, &[]);
    let mut after: Vec<_> = client.stream(&run, "last-event-id: 3\r\n").messages().collect();
    assert_contains(&text(&after.pop().unwrap().data, "text"), "may or may not");
    seen.extend(after.iter().map(|message| message.id.unwrap()));
    let stored = sandbox.events(&sandbox.root_id());
    assert_eq!(seen, (1..=stored.len() as u64).collect::<Vec<_>>());
    let page = client.get(&format!("{agent}/events?after=1&limit=2"));
    assert_eq!(page, json!({"events": stored[1..3], "more": true}));
    assert_eq!(sandbox.marks("ran").len(), 1);
}

#[test]
fn two_hundred_clients_and_a_kill_lose_nothing_that_was_acknowledged() {
    let sandbox = Sandbox::new(Store::Sqlite, |_| say("unused"));
    let (mut server, client) = serve(&sandbox, &["--concurrency", "0"]);
    let acknowledged = Mutex::new(Vec::new());
    let create = |key: String| {
        let response =
            client.request("POST /v1/agents", "", &json!({"key": key}).to_string()).ok()?;
        assert_eq!(response.status, 201);
        Some(text(&serde_json::from_str(&response.text().ok()?).ok()?, "agentId"))
    };
    let clients_answered =
        || acknowledged.lock().unwrap().iter().map(|(client, _)| *client).collect::<BTreeSet<_>>();
    thread::scope(|scope| {
        for client in 0..200 {
            let (create, acknowledged) = (&create, &acknowledged);
            scope.spawn(move || {
                for id in (0..100).map_while(|n| create(format!("{client}/{n}"))) {
                    acknowledged.lock().unwrap().push((client, id));
                }
            });
        }
        server.runs_until(|_| clients_answered().len() == 200);
        server.kill();
    });
    let stored: BTreeSet<_> = sandbox.agents().iter().map(|agent| text(agent, "agentId")).collect();
    let acknowledged = acknowledged.into_inner().unwrap();
    assert!(acknowledged.iter().all(|(_, id)| stored.contains(id)));
}

#[test]
fn files_and_full_outputs_can_be_read() {
    let sandbox = Sandbox::new(Store::Sqlite, |request| match request.turns {
        0 => shell("echo new > made.txt; seq 20000"),
        _ => say("done"),
    });
    sandbox.write("README", "hello\n");
    sandbox.git_init();
    let (_server, client) = serve(&sandbox, &[]);
    let (agent, run) = client.start(json!({"prompt": "go"}));
    let finished = client.stream(&run, "").messages().find(|it| it.data["type"] == "callFinished");
    let route = format!("GET {agent}/outputs/{}", text(&finished.unwrap().data, "fullOutput"));
    assert_eq!(client.request(&route, "", "").unwrap().text().unwrap().lines().count(), 20_000);
    assert_contains(&text(&client.get(&format!("{agent}/diff")), "patch"), "+++ b/made.txt");
    assert!(!sandbox.project.join("made.txt").exists(), "each run has its own checkout");
}

#[test]
fn a_stop_ends_streams_and_releases_trees_and_every_log_line_is_json() {
    let gate = Gate::new();
    let held = gate.clone();
    let sandbox = Sandbox::new(Store::Postgres, move |_| held.hold(say("done")));
    let (server, client) = serve(&sandbox, &[]);
    let (agent, run) = client.start(json!({"prompt": "go"}));
    let request_id = client.get(&run)["requestId"].clone();
    let stream = client.stream(&agent, "x-request-id: mine\r\n");
    assert_contains(&stream.head, "x-request-id: mine");
    sandbox.provider.wait_for(1);
    server.signal(Signal::TERM);
    assert!(stream.messages().count() > 0);

    let output = server.exits(75);
    let lines: Vec<Value> =
        output.stderr.lines().map(|it| serde_json::from_str(it).unwrap()).collect();
    assert!(lines.iter().any(|it| it["requestId"] == "mine" && it["status"] == 200));
    assert!(lines.iter().any(|it| it["requestId"] == request_id && it["status"] == "suspended"));
    assert!(!output.printed().contains(TOKEN));
    assert_eq!(sandbox.agents()[0]["holder"], Value::Null);

    gate.open();
    let (_server, client) = serve(&sandbox, &[]);
    assert_eq!(client.result(&run)["text"], "done");
    let metrics = || client.request("GET /metrics", "", "").unwrap().text().unwrap();
    wait_until("the run is counted", || {
        metrics().contains("abide_runs_total{status=\"finished\"} 1")
    });
}
