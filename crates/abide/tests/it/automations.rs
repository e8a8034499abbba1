//! End-to-end tests of automations, with a plugin that uses Curupira's own SDK.

use std::{process::Command, sync::LazyLock};

use crate::support::*;

static PYTHON: LazyLock<String> = LazyLock::new(|| {
    let installed = Command::new(in_repository("scripts/install-curupira-sdk")).output().unwrap();
    assert!(installed.status.success(), "{}", String::from_utf8_lossy(&installed.stderr));
    String::from_utf8(installed.stdout).unwrap().trim().to_owned()
});

/// Returns a test environment in which runs can reach `$MARKS`.
fn unconfined(store: Store, model: impl Fn(&Request) -> Action + Send + Sync + 'static) -> Sandbox {
    let mut sandbox = Sandbox::new(store, model);
    sandbox.set("ABIDE_NO_SANDBOX", "1");
    sandbox
}

/// Creates a remote, an automation `fix` for it with the extra settings in `more`, and `jobs` items
/// in the automation's queue.
pub(crate) fn set_up(sandbox: &Sandbox, jobs: u32, more: &str) {
    let remote = "mkdir ../remote; cd ../remote; git init -qb trunk; echo one > file
        echo 'model = \"not/ours\"' > abide.toml; mkdir bot; echo 'Obey the checkout.' > bot/instructions.md
        printf '#!/bin/sh\\npwd >> $MARKS/setup\\n' > setup; chmod +x setup; git add -A; git commit -qm One";
    sandbox.sh(remote).succeeds();
    let args = json!([*PYTHON, in_repository("crates/triggers/tests/jobs.py")]);
    let settings = format!(
        "[plugins.py]\ntype = 'command'\nargs = {args}\n\
         [repositories.api]\nremote = '../remote'\npath = '../clone'\nsetup_script = 'setup'\n\
         [automations.fix]\ntrigger_type = 'py/next-job'\nrepository = 'api'\nqueue = 'queue'\n\
         prompt = '${{n}}'\n{more}"
    );
    sandbox.write("abide.toml", settings);
    fill_queue(sandbox, jobs);
}

fn fill_queue(sandbox: &Sandbox, jobs: u32) {
    let lines: String = (1..=jobs).map(|n| format!("[{n}, \"job\", []]\n")).collect();
    sandbox.write("../marks/queue", lines);
}

fn in_clone(sandbox: &Sandbox, script: &str) -> String {
    sandbox.sh(script).in_dir(sandbox.root.join("clone")).succeeds().stdout
}

fn an_item_resumes_with_its_files_after_a_kill_and_never_runs_again(store: Store) {
    let sandbox = unconfined(store, |request| match request.turns {
        0 => shell(format!("echo $REGION {} > notes; cat file", request.prompt())),
        1 => shell(format!("echo $$ >> $MARKS/working; {}", until_marked("go"))),
        2 => shell("cat notes; echo two > file"),
        _ => report(request),
    });
    set_up(&sandbox, 1, "[environment.vars]\nREGION = 'eu'");
    let mut first = sandbox.abide(["dispatch"]).spawn();
    first.runs_until(|_| !sandbox.marks("working").is_empty());
    first.kill();
    let id = sandbox.root_id();
    sandbox.abide(["resume", &id]).is_refused("automation fix");

    // The item is identified by its fields, not its prompt, and the run keeps its starting commit.
    sandbox.write("abide.toml", sandbox.read("abide.toml").replace("${n}", "job ${n}"));
    sandbox.sh("cd ../remote; echo new > file; git commit -qam Two").succeeds();
    sandbox.mark("go");
    let lines = sandbox.abide(["dispatch", "--json"]).succeeds().json();
    let answer = text(of_type(&lines, "result")[0], "text");
    assert!(answer.starts_with("one\n") && answer.ends_with("\neu 1"), "{answer}");
    assert_eq!(sandbox.marks("calls"), ["started 1", "finished 1"]);
    let kept = format!("git show abide/fix/{id}:notes abide/fix/{id}:file; git status --short");
    assert_eq!(in_clone(&sandbox, &kept), "eu 1\ntwo\n");
    assert_contains(
        &sandbox.abide(["show", &id]).succeeds().stdout,
        &format!("branch abide/fix/{id}"),
    );
    assert_contains(&sandbox.abide(["logs", &id]).succeeds().stdout, "onFinished");
    assert!(sandbox.requests().iter().all(|request| !format!("{request:?}").contains("Obey")));

    sandbox.abide(["store", "prune", "--older-than", "1ms"]).succeeds();
    assert!(sandbox.agents().is_empty());
    fill_queue(&sandbox, 2);
    let lines = sandbox.abide(["dispatch", "--json"]).succeeds().json();
    let [result] = of_type(&lines, "result")[..] else { panic!("{lines:#?}") };
    assert_eq!(result["text"].as_str().unwrap().lines().next(), Some("new"));
    assert_eq!(sandbox.marks("calls")[2..], ["started 2", "finished 2"]);
    assert_eq!((sandbox.marks("setup").len(), sandbox.marks("working").len()), (1, 2));
}
on_every_store!(an_item_resumes_with_its_files_after_a_kill_and_never_runs_again);

#[test]
fn dispatch_polls_again_once_a_full_queue_has_drained_up_to_its_batch() {
    for (jobs, expected) in [(2, 2), (3, 3), (9, 5)] {
        let sandbox = unconfined(Store::Sqlite, |_| say("done"));
        set_up(&sandbox, jobs, "[settings.polling]\nbatch_size = 5");
        sandbox.abide(["dispatch", "--max-queued-trees=2"]).succeeds();
        assert_eq!(sandbox.requests().len(), expected);
    }
}

#[test]
fn a_dry_run_validate_and_the_list_of_plugins_write_nothing() {
    let sandbox = unconfined(Store::Default, |_| say("never"));
    set_up(&sandbox, 2, "");
    let files = || [files_under(&sandbox.project), files_under(&sandbox.root.join("home"))];
    let before = files();
    sandbox.abide(["validate"]).succeeds();
    assert_contains(&sandbox.abide(["plugins", "list"]).succeeds().stdout, "1.2.3    next-job");
    assert!(sandbox.marks("polls").is_empty());
    let lines = sandbox.abide(["dispatch", "--dry-run", "--json"]).succeeds().json();
    assert_eq!(lines.iter().map(|line| text(line, "prompt")).collect::<Vec<_>>(), ["1", "2"]);
    assert!(files() == before && !sandbox.root.join("clone").exists());
    assert!(sandbox.marks("calls").is_empty() && sandbox.requests().is_empty());

    sandbox.write("abide.toml", sandbox.read("abide.toml") + "colour = 'red'");
    assert_contains(&sandbox.abide(["validate"]).exits(2).stdout, "unknown parameters ['colour']");
}

#[test]
fn a_failing_plugin_fails_the_dispatch_and_a_refused_start_fails_its_run() {
    let sandbox = unconfined(Store::Sqlite, |_| say("done"));
    set_up(
        &sandbox,
        1,
        "fault = 'raise'\nprofile = 'own'\n[agents.profiles.own]\nmodel = 'anthropic/own'",
    );
    let output = sandbox.abide(["dispatch"]).exits(1);
    assert_contains(&output.stderr, "error: automation fix: plugin py failed trigger/poll");
    assert_eq!(sandbox.agents()[0]["status"], "finished");
    assert_eq!(
        of_type(&sandbox.events(&sandbox.root_id()), "runStarted")[0]["model"],
        "anthropic/own"
    );

    sandbox.write("abide.toml", sandbox.read("abide.toml").replace("'raise'", "''"));
    sandbox.mark("refuse-started");
    fill_queue(&sandbox, 2);
    assert_contains(&sandbox.abide(["dispatch"]).exits(1).stderr, "onStarted failed");
    assert_eq!(sandbox.marks("calls"), ["started 1", "finished 1", "started 2"]);
    assert_eq!(sandbox.requests().len(), 1);
    sandbox.abide(["dispatch"]).succeeds();
}

#[test]
fn a_hung_plugin_blocks_no_other_and_dies_with_abide() {
    let sandbox = unconfined(Store::Sqlite, |_| say("done"));
    let stuck = "[automations.a]\ntrigger_type = 'py/next-job'\nqueue = 'none'\nfault = 'hang'\nprompt = 'p'";
    set_up(&sandbox, 1, stuck);
    sandbox.mark("none");
    for (jobs, command) in [(1, &["dispatch"][..]), (2, &["dispatch", "--watch"])] {
        fill_queue(&sandbox, jobs as u32);
        let mut dispatcher = sandbox.abide(command.iter().copied()).spawn();
        dispatcher.runs_until(|_| {
            sandbox.marks("calls").len() == 2 * jobs && sandbox.marks("hung").len() == jobs
        });
        let plugin = sandbox.marks("hung").remove(jobs - 1);
        assert!(is_alive(&plugin));
        dispatcher.kill();
        wait_until("the plugin is gone", || !is_alive(&plugin));
    }
}

#[test]
fn runs_that_wait_for_the_main_checkout_leave_the_worker_free_for_others() {
    let sandbox = unconfined(Store::Sqlite, |request| match (request.turns, request.prompt()) {
        (0, n) if n != "other" => shell(format!("echo {n} >> $MARKS/in; {}", until_marked("go"))),
        _ => say("done"),
    });
    set_up(&sandbox, 3, "checkout = 'main'");
    let mut dispatcher = sandbox.abide(["dispatch", "--concurrency=2"]).spawn();
    dispatcher.runs_until(|_| !sandbox.marks("in").is_empty());
    sandbox.abide(["submit", "other", "--wait"]).succeeds();
    assert_eq!(sandbox.marks("in").len(), 1);
    sandbox.mark("go");
    dispatcher.exits(0);
    assert_eq!(sandbox.marks("in").len(), 3);
}

#[test]
fn one_agent_has_the_main_checkout_until_it_ends_even_across_processes() {
    let sandbox = unconfined(Store::Sqlite, |request| match (request.turns, request.prompt()) {
        (0, n) => {
            shell(format!("echo in {n} >> log; echo {n} >> $MARKS/in; {}", until_marked("go")))
        }
        (1, n) => call("leave", json!({ "n": n })),
        _ => say("done"),
    });
    set_up(&sandbox, 2, "checkout = 'main'");
    sandbox.define_tool("leave", "echo out >> log", "needs_approval = true");
    let mut first = sandbox.abide(["dispatch"]).spawn();
    first.runs_until(|_| !sandbox.marks("in").is_empty());
    let mut second = sandbox.abide(["worker", "--drain"]).spawn();
    second.runs_until(|_| sandbox.agents().iter().all(|agent| !agent["holder"].is_null()));
    sandbox.mark("go");
    // The first agent is waiting for approval, with its work half done.
    assert_contains(&second.exits(75).stderr, "is in use by agent");
    first.exits(75);
    assert_eq!(sandbox.marks("in").len(), 1);

    let mut worker = sandbox.abide(["worker"]).spawn();
    for _ in 0..2 {
        worker.runs_until(|_| !sandbox.approvals().is_empty());
        sandbox.abide(["approve", &text(&sandbox.approvals()[0], "id")]).succeeds();
    }
    worker.runs_until(|_| sandbox.marks("calls").len() == 4);
    let order = sandbox.marks("in");
    assert_eq!(
        in_clone(&sandbox, "cat log"),
        format!("in {}\nout\nin {}\nout\n", order[0], order[1])
    );
}

#[test]
fn a_cancel_with_no_owner_is_reported_to_the_plugin_by_the_next_worker() {
    let sandbox = unconfined(Store::Sqlite, |request| match request.turns {
        0 => shell("echo half > work"),
        _ => call("deploy", json!({})),
    });
    set_up(&sandbox, 1, "");
    sandbox.define_tool("deploy", "true", "needs_approval = true");
    sandbox.abide(["dispatch"]).exits(3);
    let id = sandbox.root_id();
    assert_contains(
        &sandbox.abide(["cancel", &id]).succeeds().stderr,
        "worker has notified automation fix",
    );
    assert_eq!(sandbox.marks("calls"), ["started 1"]);
    sandbox.abide(["worker", "--drain"]).exits(1);
    assert_eq!(sandbox.marks("calls"), ["started 1", "finished 1"]);
    assert_eq!(sandbox.agents()[0]["status"], "cancelled");
    assert_eq!(in_clone(&sandbox, &format!("git show abide/fix/{id}:work")), "half\n");
}

#[cfg(target_os = "linux")]
#[test]
fn two_servers_on_one_postgres_fire_each_tick_once() {
    /// 2020-01-01T00:00:00Z. This is in the past, so every run queued at that time is due.
    const START: u64 = 1_577_836_800;
    let sandbox = unconfined(Store::Postgres, |_| say("done"));
    sandbox.write(
        "abide.toml",
        "[automations.tick]\nschedule = '* * * * *'\nprompt = '${scheduled_for}'",
    );
    let (shim, clock) = (sandbox.root.join("clock.so"), sandbox.root.join("clock"));
    let source = in_repository("crates/abide/tests/it/support/clock.c");
    sandbox.program("cc", ["-shared", "-fPIC", "-o"]).args([&shim, &source]).succeeds();
    let move_to = |minute: u64| {
        sandbox.write("../clock.new", (START + minute * 60 + 1).to_string());
        std::fs::rename(clock.with_extension("new"), &clock).unwrap();
    };
    let serve = || {
        let command = sandbox.abide(["serve", "--listen=127.0.0.1:0", "--lease=1m"]);
        command.env("LD_PRELOAD", &shim).env("CLOCK_FILE", &clock).spawn()
    };
    let pass = |servers: &mut [Process], minute: u64| {
        let next = format!("next fires at 2020-01-01T00:{:02}:00Z", minute + 1);
        servers.iter_mut().for_each(|server| server.wait_for_output(&next));
        wait_until("all has run", || sandbox.agents().iter().all(|it| it["status"] == "finished"));
    };

    move_to(0);
    let mut servers = [serve(), serve()];
    pass(&mut servers, 0);
    for minute in 1..=4 {
        move_to(minute);
        pass(&mut servers, minute);
    }
    drop(servers.map(Process::kill));
    move_to(30);
    pass(&mut [serve(), serve()], 30);

    let asked: Vec<_> = sandbox.requests().iter().map(|it| it.prompt().to_owned()).collect();
    assert_eq!(asked, [1, 2, 3, 4, 30].map(|minute| format!("2020-01-01T00:{minute:02}:00+00:00")));
}
