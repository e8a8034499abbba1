//! Every way of continuing a run keeps its safeguards.

use crate::support::*;

on_every_store!(a_killed_run_keeps_its_limit);

/// A model that runs twenty commands. The first waits for the mark `go`.
fn twenty_commands(request: &Request) -> Action {
    match request.turns {
        0 => shell(format!("echo >> $MARKS/began; {}", until_marked("go"))),
        1..20 => shell("true"),
        _ => say("Done"),
    }
}

fn kill_in_first_command(sandbox: &Sandbox, args: &[&str]) {
    let mut run = sandbox.abide(["run", "Go"]).args(args).spawn();
    run.runs_until(|_| !sandbox.marks("began").is_empty());
    run.kill();
}

/// Runs the last command that `output` suggests.
fn paste(sandbox: &Sandbox, output: &Output) -> Invocation {
    let (_, suggested) = output.stderr.rsplit_once(" abide ").unwrap();
    sandbox.sh(&format!("$ABIDE {suggested}"))
}

/// Returns a sandbox whose model asks for approval, and then reports where its command ran.
fn pausing(store: Store, command: &'static str) -> Sandbox {
    let sandbox = Sandbox::new(store, move |request| match request.turns {
        0 => call("pause", json!({})),
        1 => shell(command),
        _ => report(request),
    });
    sandbox.define_tool("pause", "true", "needs_approval = true");
    sandbox
}

fn approve(sandbox: &Sandbox) -> Output {
    sandbox.abide(["approve", &text(&sandbox.approvals()[0], "id")]).succeeds()
}

fn a_killed_run_keeps_its_limit(store: Store) {
    let sandbox = Sandbox::new(store, twenty_commands);
    kill_in_first_command(&sandbox, &["--max-steps", "3"]);
    let steps = |args: &[&str], code| {
        sandbox.abide(["resume", "--json"]).args(args).exits(code).result()["steps"].clone()
    };
    assert_eq!(steps(&[], 75), 3);
    assert_eq!(steps(&["--max-steps", "5"], 75), 5);
    assert_eq!(steps(&[], 0), 21);
}

#[test]
fn a_flag_lifts_a_limit_but_a_setting_or_a_workers_flag_does_not() {
    let sandbox = Sandbox::new(Store::Sqlite, twenty_commands);
    sandbox.write("abide.toml", "[limits]\nmax_steps = 100\n");
    kill_in_first_command(&sandbox, &["--max-steps", "3"]);
    let id = sandbox.root_id();
    let forks = [0, 1, 2].map(|_| sandbox.abide(["fork", &id]).succeeds().stdout.trim().to_owned());
    let steps =
        |id: &str| sandbox.abide(["show", id, "--json"]).succeeds().json()[0]["steps"].clone();

    sandbox.abide(["resume", &forks[0]]).exits(75);
    sandbox.abide(["resume", &forks[1], "--max-steps", "4"]).exits(75);
    sandbox.abide(["resume", &forks[2], "--lift", "max-steps"]).succeeds();
    sandbox.abide(["submit", "--resume", &id]).succeeds();
    sandbox.abide(["worker", "--drain", "--max-steps", "50"]).exits(75);

    assert_eq!(forks.map(|fork| steps(&fork)), [3, 4, 21]);
    assert_eq!(steps(&id), 3);
}

#[test]
fn a_bare_resume_reviews_the_call_after_a_denial() {
    let sandbox = Sandbox::new(Store::Sqlite, |request| match request.turns {
        _ if request.tools.is_empty() => say(r#"{"reason": "it deletes", "verdict": "hold"}"#),
        0..3 => shell("rm notes.txt"),
        _ => say("Done"),
    });
    sandbox.write("notes.txt", "mine");
    let deny = || sandbox.abide(["deny", &text(&sandbox.approvals()[0], "id")]).succeeds();
    sandbox.abide(["run", "Go", "--auto-review"]).exits(3);
    deny();
    sandbox.abide(["resume"]).exits(3);
    assert_eq!(sandbox.read("notes.txt"), "mine");

    deny();
    sandbox.abide(["resume", "--auto-review=false"]).succeeds();
    assert!(!sandbox.project.join("notes.txt").exists());
}

#[cfg(target_os = "linux")]
#[test]
fn a_sandboxed_run_continues_only_in_the_sandbox_until_a_flag_lifts_it() {
    let sandbox = pausing(Store::Sqlite, "touch $MARKS/escaped");
    let escaped = sandbox.root.join("marks/escaped");
    sandbox.abide(["run", "Go", "--key", "k", "--allow-domains", "x.test"]).exits(3);
    let (approved, id) = (approve(&sandbox), sandbox.root_id());
    let forked = sandbox.abide(["fork", &id]).succeeds();

    let flags = "`--sandbox --allow-domains x.test`";
    sandbox.abide(["resume", &id]).is_refused(flags);
    sandbox.abide(["run", "Go", "--key", "k"]).is_refused(flags);
    sandbox.abide(["resume", &id]).env("ABIDE_NO_SANDBOX", "1").is_refused(flags);
    sandbox.abide(["resume", &id, "--sandbox"]).is_refused("`--allow-domains x.test`");
    sandbox.abide(["resume", &id]).env("ABIDE_ALLOW_DOMAINS", "y.test").is_refused("x.test");
    sandbox.abide(["submit", "--resume", &id]).succeeds();
    assert_contains(&sandbox.abide(["worker", "--drain"]).exits(75).stderr, flags);
    paste(&sandbox, &approved).succeeds();
    paste(&sandbox, &forked).exits(3);
    assert!(!escaped.exists());

    approve(&sandbox);
    sandbox.abide(["resume", forked.stdout.trim(), "--no-sandbox"]).succeeds();
    assert!(escaped.exists());
}

#[test]
fn a_run_continues_in_its_own_workspace() {
    for workspace in ["my work", "../elsewhere"] {
        let sandbox = pausing(Store::Sqlite, "touch made");
        sandbox.write(format!("{workspace}/notes.txt"), "");
        sandbox.abide(["run", "Go", "--workspace", workspace]).exits(3);
        let approved = approve(&sandbox);

        sandbox.abide(["resume"]).is_refused(workspace.trim_start_matches("../"));
        paste(&sandbox, &approved).succeeds();
        assert!(sandbox.project.join(workspace).join("made").exists());
    }
}

#[test]
fn a_run_continues_under_its_own_projects_rules() {
    let sandbox = Sandbox::new(Store::Default, twenty_commands);
    sandbox.write("agent/bot/permissions.json", r#"{"terminalDenylist": ["git push"]}"#);
    sandbox.git_init();
    kill_in_first_command(&sandbox, &["--dir", "agent"]);
    sandbox.abide(["resume"]).is_refused("project/agent`");
    sandbox.abide(["resume", "--dir", "agent"]).succeeds();
}

#[test]
fn a_suggested_command_keeps_a_stores_settings_but_not_its_password() {
    let sandbox = pausing(Store::Postgres, "true");
    let url = sandbox.var("ABIDE_STORE");
    let url = format!(
        "{url}{}connect_timeout=9&sslmode=disable",
        if url.contains('?') { '&' } else { '?' }
    );
    let paused = sandbox.abide(["run", "Go", "--store", &url]).exits(3);
    assert_contains(&paused.stderr, "connect_timeout=9&sslmode=disable'");
    assert!(url.contains("s3cret") && !paused.stderr.contains("s3cret"));
}

#[test]
fn a_worker_continues_a_run_only_in_the_same_part_of_the_repository() {
    let sandbox = Sandbox::new(Store::Sqlite, twenty_commands);
    sandbox.write("web/notes.txt", "");
    sandbox.git_init();
    sandbox.mark("go");
    sandbox.abide(["run", "Go", "--workspace", "web", "--max-steps", "1"]).exits(75);
    sandbox.abide(["submit", "--resume", &sandbox.root_id()]).succeeds();
    let refused = sandbox.abide(["worker", "--drain"]).exits(75);
    assert_contains(&refused.stderr, "project/web`");
    assert_eq!(sandbox.requests().len(), 1);
}
