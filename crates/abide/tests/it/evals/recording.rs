use super::*;

#[test]
fn a_recorded_run_replays_without_a_provider_and_fails_once_a_tool_changes() {
    let sandbox =
        Sandbox::new(Store::Sqlite, |request| match (request.prompt(), request.results.len()) {
            _ if request.system.contains("Decide whether") => say(r#"{"verdict": "allow"}"#),
            ("Go", 0) => delegate(["Go deeper"]),
            ("Go", 1) => call("post", json!({"body": {"contains": "{{prompt}}"}, "label": null})),
            ("Go", 2) => shell("echo >> $MARKS/effects"),
            ("Go deeper", 0) => call("read", json!({"path": "src/a.txt"})),
            ("Go deeper", 1) => {
                call("edit", json!({"path": "b.txt", "old_string": "old", "new_string": "new"}))
            }
            ("Go deeper", 2) => call("count", json!({"file": "c.txt"})),
            ("Go deeper", 3) => call("no_such_tool", json!({})),
            ("Go deeper", 4) => call("fickle", json!({})),
            _ => say(format!("{{{{step}}}} after {} bytes", request.body.len())),
        });
    sandbox.define_tool("post", "echo >> $MARKS/effects; echo Posted", "");
    sandbox.define_tool("fickle", "echo $ABIDE_CALL_ID", "effect = 'read'");
    sandbox.define_tool("count", "wc -l < c.txt", "effect = 'read'");
    for (path, text) in [("src/a.txt", "one\n\ttwo\n"), ("b.txt", "old\n"), ("c.txt", "1\n2\n")] {
        sandbox.write(path, text);
    }
    sandbox.abide(["run", "Go", "--auto-review"]).succeeds();
    let id = sandbox.root_id();
    for _ in 0..2 {
        sandbox.abide(["run", "More", "--agent", &id]).succeeds();
    }
    sandbox.write("src/a.txt", "changed since");
    let paid = sandbox.requests().len();

    let written = sandbox.abide(["eval", "record", &id[..6], "--name", "bugs/one"]).succeeds();
    assert_eq!(written.stdout, "evals/bugs/one.eval.toml\n");
    assert_eq!(sandbox.read("evals/bugs/one.fixtures/src/a.txt"), "one\n\ttwo\n");
    assert_eq!(sandbox.read("evals/bugs/one.fixtures/b.txt"), "old\n");
    assert_eq!(sandbox.abide(["eval"]).succeeds().stderr, "");
    assert_eq!((sandbox.requests().len(), sandbox.marks("effects").len()), (paid, 2));

    let case = sandbox.read("evals/bugs/one.eval.toml");
    sandbox.abide(["eval", "record", &id, "--name", "bugs/one"]).is_refused("exists already");
    sandbox.abide(["eval", "record", &id, "--name", "../one"]).is_refused("cannot be a case's id");
    assert_eq!(sandbox.read("evals/bugs/one.eval.toml"), case);

    sandbox.define_tool("count", "wc -c < c.txt", "effect = 'read'");
    assert_contains(&sandbox.abide(["eval"]).exits(1).stdout, "call of count");
}

#[test]
fn runs_that_failed_or_wait_for_a_person_are_recorded_too() {
    let sandbox =
        Sandbox::new(Store::Sqlite, |request| match (request.prompt(), request.results.len()) {
            ("Ask", _) => call("deploy", json!({})),
            (_, 0) => call("ls", json!({})),
            _ => Action::blocked("no"),
        });
    sandbox.define_tool("deploy", "true", "needs_approval = true");
    for (prompt, code) in [("Ask", 3), ("Fail", 1)] {
        let id = text(&sandbox.abide(["run", prompt, "--json"]).exits(code).result(), "agentId");
        sandbox.abide(["eval", "record", &id, "--name", prompt]).succeeds();
    }
    assert_contains(&sandbox.read("evals/Ask.eval.toml"), "held = \"deploy\"");
    sandbox.abide(["eval"]).succeeds();

    // Without a conversation for its prompt, the run still fails, but for another reason.
    let case = sandbox.read("evals/Fail.eval.toml");
    sandbox.write("evals/Fail.eval.toml", case.replace("prompt = \"Fail", "prompt = \"Other"));
    assert_contains(&sandbox.abide(["eval"]).exits(1).stdout, "a failure whose reason");
}

#[test]
fn a_reason_that_the_runner_truncated_is_recorded_and_replayed() {
    let sandbox = scripted();
    let replies =
        format!("{{ calls = [{{ name = 'ls' }}] }}, {{ error = '{}' }}", "語".repeat(999));
    let script = format!("conversation = [{{ reply = [{replies}] }}]");
    sandbox.write("script.toml", script);
    sandbox.abide(["run", "Go", "--model", "script/script.toml"]).exits(1);
    sandbox.abide(["eval", "record", &sandbox.root_id()]).succeeds();
    sandbox.abide(["eval"]).succeeds();
}

#[test]
fn a_failure_deep_in_a_tree_is_replayed_and_checked_where_it_happened() {
    // The prompt of the agent that fails first contains the other agents' prompts.
    let sandbox =
        Sandbox::new(Store::Sqlite, |request| match (request.prompt(), request.results.len()) {
            ("Go", 0) => delegate(["Go on"]),
            ("Go on", 0) => delegate(["Go on down"]),
            ("Go on", _) => say("It could not."),
            _ => Action::blocked("no"),
        });
    sandbox.abide(["run", "Go"]).exits(1);
    sandbox.abide(["eval", "record", &sandbox.root_id(), "--name", "deep"]).succeeds();
    let case = sandbox.read("evals/deep.eval.toml");
    let replay = text(&cases(&sandbox.abide(["eval", "--json"]).succeeds())[0], "agentId");
    let endings = |id: &str| {
        let events = sandbox.events(id);
        Vec::from_iter(of_type(&events, "runEnded").iter().map(|it| text(it, "status")))
    };
    assert_eq!(endings(&replay), ["failed", "finished", "failed"]);

    // Make the deepest agent, whose conversation comes first, answer or fail for another reason.
    for instead in ["\ntext = \"", "\nerror = \"Otherwise, "] {
        sandbox.write("evals/deep.eval.toml", case.replacen("\nerror = \"", instead, 1));
        assert_contains(&sandbox.abide(["eval"]).exits(1).stdout, "call of task, by general");
    }
}

#[test]
fn a_case_may_be_1_mib_and_a_larger_one_is_not_written() {
    let sandbox = Sandbox::new(Store::Sqlite, |_| say("Done"));
    // A case stores its message unchanged, but its script stores the message trimmed.
    let record = |name: &str, spaces: usize| {
        let run = sandbox.abide(["run", "-", "--json"]).stdin("x".to_owned() + &" ".repeat(spaces));
        let id = text(&run.succeeds().result(), "agentId");
        sandbox.abide(["eval", "record", &id, "--name", name])
    };
    record("small", 0).succeeds();
    let room = (1 << 20) - sandbox.read("evals/small.eval.toml").len();
    record("full", room).succeeds();
    record("over", room + 1).is_refused("1048577 bytes, and the limit is 1048576");
    assert_eq!(files_under(&sandbox.project.join("evals")).len(), 2);
    sandbox.abide(["eval", "full"]).succeeds();
}

#[test]
fn a_file_of_up_to_1_mib_becomes_a_fixture() {
    let sandbox = Sandbox::new(Store::Sqlite, |request| match request.results.len() {
        0 => call("read", json!({"path": "full"})),
        1 => call("read", json!({"path": "over"})),
        _ => say("Done"),
    });
    sandbox.write("full", "x".repeat(1 << 20));
    sandbox.write("over", "x".repeat((1 << 20) + 1));
    sandbox.abide(["run", "Go"]).succeeds();
    let output = sandbox.abide(["eval", "record", &sandbox.root_id(), "--name", "a"]).succeeds();
    assert_contains(&output.stderr, "over could not be recovered");
    assert_eq!(sandbox.read("evals/a.fixtures/full").len(), 1 << 20);
}
