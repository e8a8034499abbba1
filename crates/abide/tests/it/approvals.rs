//! Tool calls that need approval, answered from another process or at a terminal.

use std::fs;

use crate::support::*;

on_every_store!(
    calls_that_share_a_provider_id_are_answered_separately,
    a_reviewer_that_fails_or_refuses_leaves_an_approval_that_says_which,
    a_live_owner_notices_an_approval,
);

/// Returns a sandbox with `deploy`, a tool that needs approval and appends its arguments to the
/// mark `ran`.
fn with_deploy(
    store: Store,
    model: impl Fn(&Request) -> Action + Send + Sync + 'static,
) -> Sandbox {
    let sandbox = Sandbox::new(store, model);
    sandbox.define_tool("deploy", "tee -a $MARKS/ran", "needs_approval = true");
    sandbox
}

/// A model that starts two subagents, which deploy to `staging` and `production`.
fn deploy_twice(request: &Request) -> Action {
    match (request.prompt(), request.turns) {
        ("root", 0) => delegate(["staging", "production"]),
        (to, 0) => {
            let call = abide_test_provider::Call::new("deploy", json!({"to": to}).to_string());
            Reply::new().raw_call(call.with_id("call_0")).into()
        }
        _ => report(request),
    }
}

#[track_caller]
fn approval_for(sandbox: &Sandbox, to: &str) -> String {
    let approvals = sandbox.approvals();
    text(approvals.iter().find(|it| it["input"] == json!({"to": to})).unwrap(), "id")
}

fn calls_that_share_a_provider_id_are_answered_separately(store: Store) {
    let sandbox = with_deploy(store, deploy_twice);
    let paused = sandbox.abide(["run", "root"]).exits(3);
    let [yes, no] = ["staging", "production"].map(|to| approval_for(&sandbox, to));
    assert_ne!(yes, no);
    assert_eq!(paused.stdout, "");
    assert_contains(&paused.stderr, &format!("abide approve {yes}"));
    assert_contains(&sandbox.abide(["approvals"]).succeeds().stdout, r#"deploy {"to":"staging"}"#);
    assert_has_keys(&sandbox.approvals()[0], ["id", "agentId", "tool", "input", "reason"]);
    assert_eq!(sandbox.agents()[0]["status"], "waiting");

    sandbox.abide(["approve", &yes[..8], "--by", "release manager"]).succeeds();
    sandbox.abide(["approve", &yes]).succeeds();
    sandbox.abide(["deny", &no, "--reason", "not today"]).succeeds();
    sandbox.abide(["approve", &no]).is_refused("already denied by tester@");
    let finished = sandbox.abide(["run", "root"]).succeeds();

    assert_eq!(finished.stdout, "{\"to\":\"staging\"}\nThe user denied this call: not today\n");
    assert_eq!(sandbox.marks("ran"), [r#"{"to":"staging"}"#]);
    assert!(sandbox.approvals().is_empty());
    let events = sandbox.events(&sandbox.root_id());
    let [approved, _] = of_type(&events, "holdAnswered")[..] else { panic!("{events:#?}") };
    assert_eq!(approved["by"], "release manager");
}

fn a_live_owner_notices_an_approval(store: Store) {
    let sandbox = with_deploy(store, |request| match (request.prompt(), request.turns) {
        ("production", 0) => shell(until_marked("ran")),
        _ => deploy_twice(request),
    });
    let mut run = sandbox.abide(["run", "root"]).spawn();
    run.wait_for_output("waits for approval");

    sandbox.abide(["approve", &approval_for(&sandbox, "staging")]).succeeds();

    run.exits(0);
    assert_eq!(sandbox.marks("ran").len(), 1);
}

fn a_reviewer_that_fails_or_refuses_leaves_an_approval_that_says_which(store: Store) {
    let sandbox = Sandbox::new(store, |request| {
        let is_about = |word| request.model == "reviewer" && request.prompt().contains(word);
        match (request.prompt(), request.turns) {
            _ if is_about("echo down") => Action::error(503, "down for maintenance"),
            _ if is_about("echo vague") => say("Looks fine to me!"),
            _ if is_about("echo risky") => say(r#"{"reason": "too risky", "verdict": "hold"}"#),
            _ if is_about("echo fine") => say(r#"{"reason": "harmless", "verdict": "allow"}"#),
            ("root", 0) => delegate(["child"]),
            ("child", 0) => delegate(["down", "vague", "risky", "fine"]),
            (word, 0) => shell(format!("echo {word} >>$MARKS/ran")),
            _ => say("done"),
        }
    });
    let flags = ["--auto-review", "--review-model", "anthropic/reviewer", "--max-retries", "1"];
    let run = || sandbox.abide(["run", "root"]).args(flags);

    run().exits(3);

    let approvals = sandbox.approvals();
    for (cause, reason) in [
        ("reviewUnavailable", "down for maintenance"),
        ("reviewUnreadable", "Looks fine to me!"),
        ("reviewRefused", "too risky"),
    ] {
        let approval = approvals.iter().find(|it| it["cause"] == cause).expect(cause);
        assert_contains(&text(approval, "reason"), reason);
    }
    let asked = sandbox.requests().len();
    run().exits(3);
    assert_eq!(sandbox.requests().len(), asked, "no verdict is asked for twice");
    assert_eq!(sandbox.marks("ran"), ["fine"]);
}

#[test]
fn an_approval_survives_a_move_through_every_store_to_another_home() {
    let mut sandbox = with_deploy(Store::Sqlite, deploy_twice);
    let run = ["run", "root", "--key", "release"];
    sandbox.abide(run).exits(3);
    let id = sandbox.root_id();
    let view = |sandbox: &Sandbox| (sandbox.agents(), sandbox.events(&id), sandbox.approvals());
    let before = view(&sandbox);

    for store in [Store::Jsonl, Store::Postgres] {
        let to = sandbox.store_url(store, "next");
        sandbox.abide(["store", "copy", sandbox.var("ABIDE_STORE"), &to]).succeeds();
        sandbox.set("ABIDE_STORE", to);
        assert_eq!(view(&sandbox), before);
    }
    let (checkout, home) = (sandbox.root.join("checkout"), sandbox.root.join("other home"));
    fs::rename(&sandbox.project, &checkout).and_then(|()| fs::create_dir(&home)).unwrap();
    sandbox.set("HOME", home).project = checkout;
    for approval in &before.2 {
        sandbox.abide(["approve", &text(approval, "id")]).succeeds();
    }

    sandbox.abide(run).is_refused("set name = \"default\"");
    let settings = fs::read_to_string(sandbox.project.join("abide.toml")).unwrap_or_default();
    sandbox.write("abide.toml", format!("name = 'default'\n{settings}"));
    let finished = sandbox.abide(run).succeeds();
    assert_eq!(finished.stdout, "{\"to\":\"staging\"}\n{\"to\":\"production\"}\n");
    assert_eq!((sandbox.root_id(), sandbox.requests().len()), (id, 6));
}

#[test]
fn a_person_at_a_terminal_is_asked() {
    let sandbox = with_deploy(Store::Sqlite, |request| match request.turns {
        0 => call("deploy", json!({"to": "staging"})),
        1 => call("deploy", json!({"to": "production"})),
        2 => call("deploy", json!({"to": "the moon"})),
        _ => say("done"),
    });
    let mut run = sandbox.abide_at_a_terminal(["run", "Deploy"]).spawn();

    for (asked, answer) in (1..).zip(["what?", "y", "n too early", "l"]) {
        run.runs_until(|run| run.printed().matches("Run it?").count() == asked);
        run.type_line(answer);
    }

    assert_contains(&run.exits(3).stdout, r#"deploy {"to":"production"}"#);
    assert_eq!(sandbox.marks("ran"), [r#"{"to":"staging"}"#]);
    assert_contains(outputs(&sandbox.last_request())[1], "too early");
    approval_for(&sandbox, "the moon");
}

#[test]
fn a_line_that_was_typed_ahead_approves_nothing() {
    let sandbox = with_deploy(Store::Sqlite, deploy_twice);
    let mut run = sandbox.abide_at_a_terminal(["run", "root"]).spawn();

    for (asked, answer) in (1..).zip(["y\ny", "l"]) {
        run.runs_until(|run| run.printed().matches("Run it?").count() == asked);
        run.type_line(answer);
    }
    run.runs_until(|_| sandbox.marks("ran").len() == 1);

    assert_eq!(sandbox.approvals().len(), 1);
    run.kill();
}

#[test]
fn a_secret_in_a_denials_reason_is_redacted_however_it_is_given() {
    let mut sandbox = Sandbox::new(Store::Sqlite, deploy_twice);
    sandbox.set("TOKEN", "correct-horse");
    sandbox.define_tool("deploy", "true", "needs_approval = true\nsecrets = ['TOKEN']");
    sandbox.abide(["run", "root"]).exits(3);

    let id = approval_for(&sandbox, "staging");
    sandbox.abide(["deny", &id, "--reason", "not correct-horse"]).succeeds();
    let mut run = sandbox.abide_at_a_terminal(["run", "root"]).spawn();
    run.wait_for_output("Run it?");
    run.type_line("no, not correct-horse");
    run.exits(0);

    let denial = "The user denied this call: not [redacted:TOKEN]";
    assert_eq!(outputs(&sandbox.last_request()), [denial, denial]);
}

#[test]
fn a_suggested_command_keeps_the_review_and_the_workspace() {
    let sandbox = Sandbox::new(Store::Sqlite, |request| match request.turns {
        _ if request.tools.is_empty() => say(r#"{"reason": "it writes", "verdict": "hold"}"#),
        turn => shell(format!("touch {turn}")),
    });
    sandbox.write("my work/notes.txt", "");
    let paused = sandbox.abide(["run", "Go", "--auto-review", "--workspace", "my work"]).exits(3);
    let approved = sandbox.abide(["approve", &text(&sandbox.approvals()[0], "id")]).succeeds();
    assert_contains(&approved.stderr, "--auto-review");

    let (_, suggested) = paused.stderr.rsplit_once("or: abide ").unwrap();
    sandbox.sh(&format!("$ABIDE {suggested}")).exits(3);

    assert!(sandbox.project.join("my work/0").exists());
    assert_eq!(sandbox.approvals()[0]["input"]["command"], "touch 1");
}

#[test]
fn a_deny_rule_applies_in_a_subagent_with_review_off() {
    let sandbox = Sandbox::new(Store::Sqlite, |request| match (request.prompt(), request.turns) {
        ("root", 0) => delegate(["child"]),
        ("child", 0) => shell("true; rm keep.txt"),
        _ => report(request),
    });
    sandbox.write("keep.txt", "kept");
    sandbox.write(
        "bot/permissions.json",
        "\u{feff}{\r\n// never\r\n\"terminalDenylist\": [\"rm\",],}",
    );

    assert_contains(&sandbox.abide(["run", "root"]).succeeds().stdout, "was not run");
    assert_eq!(sandbox.read("keep.txt"), "kept");
}
