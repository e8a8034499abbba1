//! Hooks that are commands, with real kills and stores.

use crate::support::*;

fn define_hook(sandbox: &Sandbox, command: &str, more: &str) {
    sandbox.write("abide.toml", format!("[hooks.log]\ncommand = '''{command}'''\n{more}\n"));
}

fn delivered(sandbox: &Sandbox) -> Vec<Value> {
    sandbox.marks("heard").iter().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn trees(sandbox: &Sandbox) -> Value {
    sandbox.abide(["store", "stats", "--json"]).succeeds().json()[0]["trees"].clone()
}

fn events_pending_at_a_kill_are_delivered_by_the_next_process(store: Store) {
    let sandbox = Sandbox::new(store, |_| say("done"));
    let command =
        format!("cat >> $MARKS/heard; [ $ABIDE_EVENT != modelReplied ] || {}", until_marked("go"));
    define_hook(&sandbox, &command, "events = '*'\ntimeout = '5m'");
    let mut run = sandbox.abide(["run", "Hello"]).spawn();
    run.wait_for_output("done");
    run.runs_until(|_| !of_type(&delivered(&sandbox), "modelReplied").is_empty());
    run.kill();

    sandbox.mark("go");
    sandbox.abide(["worker", "--drain"]).succeeds();
    let mut expected = sandbox.events(&sandbox.root_id());
    let in_flight = expected.iter().position(|event| event["type"] == "modelReplied").unwrap();
    expected.insert(in_flight, expected[in_flight].clone());
    assert_eq!(delivered(&sandbox), expected);
    // A server does not report its store's statistics.
    assert!(store == Store::Remote || trees(&sandbox) == 1);
}
on_every_store!(events_pending_at_a_kill_are_delivered_by_the_next_process);

#[test]
fn events_pending_at_a_kill_are_delivered_through_a_server_too() {
    events_pending_at_a_kill_are_delivered_by_the_next_process(Store::Remote);
}

#[test]
fn a_server_and_a_worker_on_one_store_deliver_each_tree_in_order() {
    let sandbox = Sandbox::new(Store::Postgres, |_| say("done"));
    define_hook(&sandbox, "cat >> $MARKS/$ABIDE_ROOT_AGENT_ID", "events = '*'\ntimeout = '5m'");
    let mut server = sandbox.abide(["serve", "--listen=127.0.0.1:0", "--lease=1m"]).spawn();
    let _worker = sandbox.abide(["worker", "--lease=1m"]).spawn();
    let submit =
        |_| text(&sandbox.abide(["submit", "Hello", "--json"]).succeeds().json()[0], "agentId");
    for id in [(); 4].map(submit) {
        server.runs_until(|_| sandbox.marks(&id).last().is_some_and(|it| it.contains("runEnded")));
        let logs = sandbox.abide(["logs", &id, "--json"]).succeeds().stdout;
        assert_eq!(sandbox.marks(&id), logs.lines().collect::<Vec<_>>());
    }
    server.runs_until(|_| trees(&sandbox) == 4);
}

#[test]
fn a_cancel_is_delivered_and_leaves_only_the_tree_in_a_jsonl_store() {
    let sandbox = Sandbox::new(Store::Jsonl, |_| call("deploy", json!({})));
    sandbox.define_tool("deploy", "true", "needs_approval = true");
    define_hook(&sandbox, "cat >> $MARKS/heard", "events = ['callHeld', 'runEnded']");
    sandbox.abide(["run", "Deploy"]).exits(3);
    assert_eq!(delivered(&sandbox)[0]["tool"], "deploy");
    sandbox.check_store().succeeds();

    let id = sandbox.root_id();
    sandbox.abide(["cancel", &id]).succeeds();
    assert_eq!(
        (delivered(&sandbox).len(), &delivered(&sandbox)[1]["status"]),
        (2, &json!("cancelled"))
    );
    let mut logs = files_under(&sandbox.root.join("store/trees"));
    logs.retain(|file| file.extension().is_some_and(|it| it == "jsonl"));
    assert_eq!(logs, [sandbox.root.join(format!("store/trees/{id}/000001.jsonl"))]);
}

#[test]
fn a_hook_that_hangs_and_floods_is_tried_three_times_and_the_run_succeeds() {
    let sandbox = Sandbox::new(Store::Sqlite, |_| say("done"));
    define_hook(&sandbox, "yes flood", "events = ['runEnded']\ntimeout = '100ms'");
    let output = sandbox.abide(["run", "Hello"]).succeeds();
    assert_eq!(output.stdout, "done\n");
    assert_eq!(output.stderr.matches("timed out").count(), 3, "{}", output.stderr);
    assert_contains(&output.stderr, "will skip that event");
    assert!(output.stderr.len() < 4_000);
}

#[test]
fn a_hook_gets_only_the_secrets_that_it_asks_for_and_tools_get_none_of_them() {
    let mut sandbox = Sandbox::new(Store::Sqlite, |request| match request.results.len() {
        0 => shell("echo \"[$PAGER_KEY]\""),
        _ => report(request),
    });
    sandbox.set("PAGER_KEY", "the-key-of-the-pager");
    let command = "echo \"[$PAGER_KEY] [$ANTHROPIC_API_KEY]\" | tee -a $MARKS/env; exit 1";
    define_hook(&sandbox, command, "events = ['runEnded']\nsecrets = ['PAGER_KEY']");
    let output = sandbox.abide(["run", "Hello"]).succeeds();
    assert_eq!(output.stdout, "[]\n");
    assert_eq!(sandbox.marks("env")[0], "[the-key-of-the-pager] []");
    assert_contains(&output.stderr, "[exit status 1] [[redacted:PAGER_KEY]] []");
}

#[test]
fn a_command_reports_waiting_for_a_hook_and_a_signal_loses_no_event() {
    let sandbox = Sandbox::new(Store::Sqlite, |_| say("done"));
    let command = format!("{}; cat >> $MARKS/heard", until_marked("go"));
    define_hook(&sandbox, &command, "events = 'runEnded'\ntimeout = '5m'");
    let mut run = sandbox.abide(["run", "Hello"]).spawn();
    run.wait_for_output("waiting for hooks");
    run.signal(Signal::INT);
    assert_eq!(run.exits(0).stdout, "done\n");
    sandbox.mark("go");
    sandbox.abide(["resume"]).succeeds();
    assert_eq!(delivered(&sandbox).len(), 1);
}

#[test]
fn a_store_that_is_copied_again_and_again_neither_repeats_nor_loses_an_event() {
    let sandbox = Sandbox::new(Store::Jsonl, |request| match request.turns_since_prompt {
        0 => call("deploy", json!({})),
        _ => say("done"),
    });
    sandbox.define_tool("deploy", "true", "needs_approval = true");
    define_hook(&sandbox, "cat >> $MARKS/heard", "events = '*'");
    let (from, to) = (sandbox.var("ABIDE_STORE"), sandbox.store_url(Store::Sqlite, "copy"));
    let copy = || sandbox.abide(["store", "copy", from, &to]).succeeds().stdout;
    let resume_the_copy = || sandbox.abide(["resume", "--store", &to]);
    let approve = || sandbox.abide(["approve", &text(&sandbox.approvals()[0], "id")]).succeeds();
    let finish = || {
        approve();
        sandbox.abide(["resume"]).succeeds()
    };
    sandbox.abide(["run", "One"]).exits(3);
    let id = sandbox.root_id();
    assert_eq!(copy(), format!("{id}  copied\n"));

    // The copy's outbox belongs to a run that has since ended, and the source has a new outbox.
    finish();
    sandbox.abide(["run", "Two", "--agent", &id]).exits(3);
    assert_eq!(copy(), format!("{id}  updated\n"));
    // After this, the source has no outbox.
    finish();
    copy();
    resume_the_copy().succeeds();
    assert_eq!(delivered(&sandbox), sandbox.events(&id));

    // Copy only this tree, before the approval's event has been delivered.
    sandbox.abide(["run", "Three", "--agent", &id]).exits(3);
    approve();
    sandbox.abide(["store", "copy", from, &to, &id]).succeeds();
    resume_the_copy().succeeds();
    let copied = sandbox.abide(["logs", &id, "--json", "--store", &to]).succeeds().json();
    assert_eq!(delivered(&sandbox), copied);
}

#[test]
fn the_outbox_of_a_removed_hook_is_not_an_agent_and_is_pruned_with_its_tree() {
    let sandbox = Sandbox::new(Store::Sqlite, |_| call("deploy", json!({})));
    sandbox.define_tool("deploy", "true", "needs_approval = true");
    define_hook(&sandbox, "true", "events = 'runEnded'");
    sandbox.abide(["run", "Deploy"]).exits(3);
    sandbox.write("abide.toml", "");
    sandbox.abide(["cancel", &sandbox.root_id()]).succeeds();
    let stats = sandbox.abide(["store", "stats", "--json"]).succeeds().json();
    assert_eq!(stats[0]["treesByStatus"], json!({"cancelled": 1, "outbox": 1}));
    assert_eq!(sandbox.abide(["ls", "--all", "--json"]).succeeds().json().len(), 1);
    sandbox.abide(["store", "prune", "--older-than", "1ms"]).succeeds();
    assert_eq!(trees(&sandbox), 0);
}

#[test]
fn dispatch_delivers_the_events_of_its_runs_before_it_exits() {
    let sandbox = Sandbox::new(Store::Sqlite, |_| say("done"));
    let automation = "[automations.new-year]\nschedule = '0 0 1 1 *'\nprompt = 'Celebrate'";
    define_hook(&sandbox, "cat >> $MARKS/heard", &format!("events = '*'\n{automation}"));
    sandbox.abide(["submit", "Hello"]).succeeds();
    sandbox.abide(["dispatch"]).succeeds();
    assert_eq!(delivered(&sandbox), sandbox.events(&sandbox.root_id()));
    assert_eq!(trees(&sandbox), 1);
}
