//! The routes for agents and runs.

use abide_runner::{control, inspect::Log};
use abide_store_api::{Seq, Timestamp};

use crate::support::*;

#[test]
fn a_conversation_is_started_followed_and_continued() {
    let (app, client) = App::start(|request| match (request.prompt(), request.turns) {
        ("root", 0) => delegate("child"),
        ("child", _) => say("from below"),
        ("root", _) => report(request),
        _ => say(request.prompts.join("+")),
    });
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
    assert_eq!(
        kinds(&run).filter(|kind| kind == "runEnded").count(),
        2,
        "the run and its subagent's"
    );
    let end = client.stream(&run, "").messages().filter_map(|it| it.id).last().unwrap();
    let after_its_end: Vec<_> =
        client.stream(&run, &format!("last-event-id: {end}\r\n")).messages().collect();
    assert_eq!(after_its_end.iter().map(|it| &it.data).collect::<Vec<_>>(), [&result]);

    let tree = client.get(&format!("{agent}/tree"));
    let depths: Vec<_> = tree["agents"].as_array().unwrap().iter().map(|it| &it["depth"]).collect();
    assert_eq!(depths, [0, 1]);
    let page = client.get(&format!("{agent}/events?after=1&limit=2"));
    let root = text(&created, "agentId").as_str().into();
    let stored = app.block_on(Log::new(app.options.store.clone(), &root, Seq::ZERO).read());
    assert_eq!(page["events"], json!(stored.unwrap()[1..3]));
    assert_eq!(page["more"], true);
}

#[test]
fn agents_are_listed_by_status_text_and_page() {
    let (app, client) = App::without_worker(|_| {});
    let old = app.run_directly(app.options.clone(), "Old business");
    app.block_on(control::archive(&app.options.store, &old.agent_id)).unwrap();
    // Agents that change in the same millisecond are ordered by their random ids.
    let archived_at = Timestamp::now();
    wait_until("the clock advances", || Timestamp::now() > archived_at);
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
fn a_long_output_can_be_read_in_full_and_a_tree_without_checkpoints_has_no_diff() {
    let (_app, client) = App::start(|request| match request.turns {
        0 => call("count", json!({"to": 20_000})),
        _ => say("done"),
    });
    let (agent, run) = client.start(json!({"prompt": "go"}));
    client.result(&run);
    let blob = text(&events_of_type(&client, &agent, "callFinished")[0], "fullOutput");
    let output = client.request(&format!("GET {agent}/outputs/{blob}"), "", "").unwrap();
    assert_eq!(output.text().unwrap().lines().count(), 20_000);
    assert_eq!(client.status(&format!("GET {agent}/outputs/unknown")), 404);
    assert_eq!(
        client.get(&format!("{agent}/diff")),
        json!({"patch": "", "leftOut": [], "uncertain": [], "otherBranches": []})
    );
    let patch = client.request(&format!("GET {agent}/patch"), "", "").unwrap();
    assert_eq!(patch.text().unwrap(), "");
}
