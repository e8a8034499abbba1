use std::{collections::BTreeSet, sync::Mutex, thread};

use super::*;

on_every_store!(
    a_conversation_is_started_followed_and_continued,
    a_stream_goes_on_after_a_kill_with_nothing_lost_or_doubled,
);

fn a_conversation_is_started_followed_and_continued(store: Store) {
    let sandbox = Sandbox::new(store, |request| match (request.prompt(), request.turns) {
        ("root", 0) => delegate(["child"]),
        ("child", _) => say("from below"),
        ("root", _) => report(request),
        _ => say(request.user_texts.join("+")),
    });
    let (_server, client) = serve(&sandbox, &[]);
    let created = client.post("/v1/agents", json!({"key": "k", "name": "First"}), 201);
    assert_eq!(client.post("/v1/agents", json!({"key": "k"}), 201), created);
    let agent = format!("/v1/agents/{}", text(&created, "agentId"));
    let send = |body, status| client.post(&format!("{agent}/runs"), body, status);

    let sent = send(json!({"prompt": "root", "key": "1"}), 202);
    let run = format!("/v1/runs/{}", text(&sent, "runId"));
    let result = client.result(&run);
    assert_eq!((&result["text"], &result["steps"]), (&json!("from below"), &json!(3)));
    assert_eq!(result["requestId"], sent["requestId"]);
    assert_eq!(send(json!({"prompt": "root", "key": "1"}), 202), result);
    assert_eq!(send(json!({"prompt": "other", "key": "1"}), 409)["code"], "conflict");

    let second = format!("/v1/runs/{}", text(&send(json!({"prompt": "more"}), 202), "runId"));
    assert_eq!(client.result(&second)["text"], "root+more");
    let kinds = |run| client.stream(run, "").messages().map(|it| it.data["type"].clone());
    assert_eq!(kinds(&second).next().unwrap(), "runQueued");
    assert_eq!(kinds(&run).filter(|kind| kind == "runEnded").count(), 2, "its own and its child's");
    let end = client.stream(&run, "").messages().filter_map(|it| it.id).last().unwrap();
    let after_its_end: Vec<_> =
        client.stream(&run, &format!("last-event-id: {end}\r\n")).messages().collect();
    assert_eq!(after_its_end.iter().map(|it| &it.data).collect::<Vec<_>>(), [&result]);

    let tree = client.get(&format!("{agent}/tree"));
    let depths: Vec<_> = tree["agents"].as_array().unwrap().iter().map(|it| &it["depth"]).collect();
    assert_eq!(depths, [0, 1]);
    let page = client.get(&format!("{agent}/events?after=1&limit=2"));
    assert_eq!(page["events"].as_array().unwrap()[..], sandbox.events(&sandbox.root_id())[1..3]);
    assert_eq!(page["more"], true);
}

fn a_stream_goes_on_after_a_kill_with_nothing_lost_or_doubled(store: Store) {
    let sandbox = Sandbox::new(store, |request| match request.turns {
        0 => shell(format!("echo ran >> $MARKS/ran; {}", until_marked("never"))),
        _ => report(request),
    });
    let (mut server, client) = serve(&sandbox, &[]);
    let (_, run) = client.start(json!({"prompt": "go"}));
    let before = client.stream(&run, "").messages().take(3);
    let mut seen: Vec<_> = before.map(|message| message.id.unwrap()).collect();
    server.runs_until(|_| !sandbox.marks("ran").is_empty());
    server.kill();

    let (_server, client) = serve(&sandbox, &[]);
    let mut after: Vec<_> = client.stream(&run, "last-event-id: 3\r\n").messages().collect();
    assert_contains(&text(&after.pop().unwrap().data, "text"), "may or may not");
    seen.extend(after.iter().map(|message| message.id.unwrap()));
    let stored = sandbox.events(&sandbox.root_id()).len() as u64;
    assert_eq!(seen, (1..=stored).collect::<Vec<_>>());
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
    let clients_heard =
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
        server.runs_until(|_| clients_heard().len() == 200);
        server.kill();
    });
    let stored: BTreeSet<_> = sandbox.agents().iter().map(|agent| text(agent, "agentId")).collect();
    let acknowledged = acknowledged.into_inner().unwrap();
    assert!(acknowledged.iter().all(|(_, id)| stored.contains(id)));
}

#[test]
fn agents_are_listed_by_status_text_and_page() {
    let sandbox = Sandbox::new(Store::Sqlite, |_| say("done"));
    sandbox.abide(["run", "Old business"]).succeeds();
    sandbox.abide(["archive", &sandbox.root_id()]).succeeds();
    let (_server, client) = serve(&sandbox, &["--concurrency", "0"]);
    for name in ["Éclair", "Tart", "Pie"] {
        client.post("/v1/agents", json!({"name": name}), 201);
    }
    client.start(json!({"prompt": "Bake"}));
    let names = |query: &str| {
        let page = client.get(&format!("/v1/agents?{query}"));
        let names = page["agents"].as_array().unwrap().iter().map(|agent| text(agent, "name"));
        (names.collect::<Vec<_>>(), page["nextCursor"].as_str().map(str::to_owned))
    };
    assert_eq!(names("q=%C3%A9CL").0, ["Éclair"]);
    assert_eq!(names("status=queued,archived").0, ["Bake", "Old business"]);
    let (first, cursor) = names("limit=2");
    let (second, end) = names(&format!("limit=2&cursor={}", cursor.unwrap()));
    assert_eq!(([first, second].concat(), end), (names("").0, None));
    assert_eq!(names("").0.len(), 4);
}

#[test]
fn held_calls_are_answered_and_runs_cancelled() {
    let sandbox = Sandbox::new(Store::Sqlite, |request| match request.turns {
        0 => call("deploy", json!({})),
        _ => report(request),
    });
    sandbox.define_tool("deploy", "echo deployed", "needs_approval = true");
    let (_server, client) = serve(&sandbox, &[]);
    let held = || {
        let (agent, run) = client.start(json!({"prompt": "go"}));
        assert_eq!(client.result(&run)["status"], "waiting");
        let pending =
            client.get(&format!("/v1/approvals?agentId={}", agent.rsplit('/').next().unwrap()));
        (format!("/v1/approvals/{}", text(&pending["approvals"][0], "id")), run)
    };

    let (approval, run) = held();
    let answered = client.post(&format!("{approval}/approve"), json!({"by": "the tester"}), 200);
    assert_eq!(answered["answer"]["by"], "the tester");
    assert_eq!(client.result(&run)["text"], "deployed");
    assert_eq!(client.post(&format!("{approval}/approve"), json!({}), 200), answered);
    client.post(&format!("{approval}/deny"), json!({}), 409);

    let (approval, run) = held();
    client.post(&format!("{approval}/deny"), json!({"reason": format!("not with {TOKEN}")}), 200);
    assert_contains(&text(&client.result(&run), "text"), "not with [redacted:ABIDE_TOKEN]");

    let (approval, run) = held();
    assert_eq!(client.post(&format!("{run}/cancel"), json!({}), 200)["status"], "cancelled");
    client.post(&format!("{approval}/approve"), json!({}), 409);
    assert_eq!(client.get("/v1/approvals")["approvals"], json!([]));
}

#[test]
fn a_run_from_the_command_line_that_is_answered_waits_to_be_resumed() {
    let sandbox = Sandbox::new(Store::Sqlite, |request| match request.turns {
        0 => call("deploy", json!({})),
        _ => report(request),
    });
    sandbox.define_tool("deploy", "echo deployed", "needs_approval = true");
    let parked = sandbox.abide(["run", "go", "--json"]).exits(3).result();
    let (_server, client) = serve(&sandbox, &[]);
    let run = format!("/v1/runs/{}", text(&parked, "runId"));
    client.post(
        &format!("/v1/approvals/{}/approve", text(&parked["approvals"][0], "id")),
        json!({}),
        200,
    );
    assert_eq!(client.result(&run)["status"], "waiting");
    client.post(&format!("/v1/agents/{}/resume", text(&parked, "agentId")), json!({}), 200);
    assert_eq!(client.result(&run)["text"], "deployed");
}

#[test]
fn files_and_whole_outputs_can_be_read() {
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
    assert!(!sandbox.project.join("made.txt").exists(), "a run has a checkout of its own");
}

#[test]
fn a_stop_ends_streams_and_hands_trees_over_and_every_log_line_is_json() {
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

#[test]
fn a_reader_that_reads_nothing_stalls_no_run() {
    // Far more than the sockets between us can hold.
    let sandbox = Sandbox::new(Store::Sqlite, |request| match request.turns {
        0..4 => Reply::new().text("x".repeat(2 << 20)).call("ls", json!({})).into(),
        _ => say("done"),
    });
    let (_server, client) = serve(&sandbox, &[]);
    let (agent, run) = client.start(json!({"prompt": "go"}));
    let _unread = client.stream(&agent, "");
    wait_until("the run ends", || client.get(&run)["status"] == "finished");
}
