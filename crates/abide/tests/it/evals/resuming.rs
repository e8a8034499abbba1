use super::*;

const PASS: &str = r#"{"verdict": "pass"}"#;

/// Returns a suite in which case `a` ends immediately, and case `b` writes a file and then waits
/// for a mark.
fn suite(store: Store) -> Sandbox {
    let sandbox = Sandbox::new(store, |request| match (request.prompt(), request.results.len()) {
        _ if request.system.starts_with("You judge") => say(PASS),
        ("B", 0) => shell("echo once >> notes"),
        ("B", 1) => call("wait", json!({})),
        _ => say("Done"),
    });
    let wait = format!("echo >> $MARKS/waiting; {}", until_marked("go"));
    sandbox.define_tool("wait", &wait, "effect = 'read'");
    let a = "message = 'A'\ncheck = [{ judge = 'Good.' }, { command = 'echo >> $MARKS/checked' }]";
    sandbox.write("evals/a.eval.toml", a);
    let b = r#"message = 'B'
        allow = ['shell']
        check.command = 'test "$(cat notes)" = once'"#;
    sandbox.write("evals/b.eval.toml", b);
    sandbox
}

/// Starts the suite, and returns once it is waiting in `b`.
fn halfway(sandbox: &Sandbox) -> Process {
    let waits = sandbox.marks("waiting").len();
    let mut eval = sandbox.abide(["eval", "--max-concurrency=1", "--json"]).spawn();
    eval.runs_until(|_| sandbox.marks("waiting").len() > waits);
    eval
}

fn a_killed_suite_repeats_no_request_and_a_completed_one_starts_over(store: Store) {
    let sandbox = suite(store);
    halfway(&sandbox).kill();
    assert_eq!(sandbox.requests().len(), 4);
    sandbox.mark("go");
    sandbox.write("ci.log", "A log is no part of the project.");
    let resumed = cases(&sandbox.abide(["eval", "--json", "--junit=junit.xml"]).succeeds());
    assert_eq!([&resumed[0]["reused"], &resumed[1]["reused"]], [true, false]);
    assert_eq!((sandbox.requests().len(), sandbox.marks("checked").len()), (5, 1));

    sandbox.abide(["eval", "--junit=junit.xml"]).succeeds();
    assert_eq!((sandbox.requests().len(), sandbox.marks("checked").len()), (10, 2));
}
on_every_store!(a_killed_suite_repeats_no_request_and_a_completed_one_starts_over);

#[test]
fn an_interrupted_suite_exits_75_and_a_second_process_cannot_run_its_case() {
    let sandbox = suite(Store::Sqlite);
    let eval = halfway(&sandbox);
    assert_contains(&sandbox.abide(["eval", "b"]).exits(75).stdout, "another process");
    eval.signal(Signal::INT);
    let result = eval.exits(75).result();
    assert_eq!((&result["passed"], &result["unfinished"]), (&json!(1), &json!(1)));
    sandbox.mark("go");
    sandbox.abide(["eval"]).succeeds();
    assert_eq!(sandbox.requests().len(), 5);
}

#[test]
fn a_change_to_the_case_the_project_or_the_settings_is_never_reported_from_an_old_result() {
    let sandbox = suite(Store::Sqlite);
    let runs_of_a = || sandbox.marks("checked").len();
    halfway(&sandbox).kill();
    sandbox.write("scripts/helper.sh", "A tool could run this.");
    assert_contains(&halfway(&sandbox).kill().stderr, "case a starts afresh");
    assert_eq!(runs_of_a(), 2);
    sandbox.write("evals/a.eval.toml", sandbox.read("evals/a.eval.toml").replace("Good", "Fine"));
    halfway(&sandbox).kill();
    assert_eq!(runs_of_a(), 3);
    sandbox.mark("go");
    sandbox.abide(["eval", "--model=anthropic/other"]).succeeds();
    assert_eq!(runs_of_a(), 4);

    let agents = sandbox.abide(["ls", "--all", "--json"]).succeeds().json();
    assert!(agents.iter().all(|it| it["status"] == "finished" || it["status"] == "cancelled"));
}

#[test]
fn a_half_done_case_whose_files_are_gone_starts_again() {
    let sandbox = suite(Store::Sqlite);
    halfway(&sandbox).kill();
    std::fs::remove_dir_all(sandbox.root.join("home/.cache")).unwrap();
    sandbox.mark("go");
    sandbox.abide(["eval"]).succeeds();
    assert_eq!((sandbox.requests().len(), sandbox.marks("checked").len()), (7, 1));
}

#[test]
fn an_outage_leaves_a_case_unfinished_and_not_failed() {
    let sandbox = Sandbox::new(Store::Sqlite, |_| Action::error(503, "no"));
    sandbox.write("evals/a.eval.toml", "message = 'A'\ncheck.succeeded = false");
    sandbox.abide(["eval", "--max-retries=0", "--junit=junit.xml"]).exits(75);
    assert_contains(&sandbox.read("junit.xml"), r#"errors="1""#);
}

#[test]
fn a_store_in_the_project_does_not_count_as_a_project_change() {
    for url in ["sqlite:state.db", "jsonl:runs"] {
        let mut sandbox = suite(Store::Default);
        sandbox.set("ABIDE_STORE", url);
        halfway(&sandbox).kill();
        sandbox.mark("go");
        sandbox.abide(["eval"]).succeeds();
        assert_eq!(sandbox.requests().len(), 5, "{url}");
    }
}
