//! The sandbox of runs that events start.

use std::{
    path::PathBuf,
    sync::{Arc, OnceLock},
};

use super::{github::comment, *};

/// Prints a variable of the server's, a file in the server's home, and the project's `.env`.
const PROBE: &str = "echo [$DEPLOY_REGION] [$(cat $HOME/notes)] [$(cat PROJECT/.env)]";
const CONFINED: &str = "[] [] []";
const UNCONFINED: &str = "[north] [diary] [COLOUR=red]";

/// Returns a model that answers with the output of `setup`, if there is any, and of [`PROBE`].
fn probing(probe: Arc<OnceLock<String>>) -> impl Fn(&Request) -> Action + Send + Sync {
    move |request| match request.turns_since_prompt {
        0 => shell(format!("exec 2>/dev/null; cat seen; {}", probe.get().unwrap())),
        _ => say(outputs(request).pop().unwrap().trim()),
    }
}

/// Creates what [`PROBE`] looks for, and returns the probe for this project.
fn plant(sandbox: &mut Sandbox) -> String {
    sandbox.set("DEPLOY_REGION", "north");
    sandbox.write("../home/notes", "diary");
    sandbox.write(".env", "COLOUR=red");
    PROBE.replace("PROJECT", sandbox.project.to_str().unwrap())
}

fn answer(sandbox: &Sandbox) -> String {
    outputs(&sandbox.last_request()).pop().unwrap().trim().to_owned()
}

/// Returns a `PATH` that has git and a shell, but no bubblewrap.
fn path_without_bubblewrap(sandbox: &Sandbox) -> PathBuf {
    sandbox.sh("mkdir ../bin; ln -s $(command -v git) $(command -v sh) ../bin").succeeds();
    sandbox.root.join("bin")
}

#[test]
fn a_pull_requests_setup_and_commands_see_nothing_of_the_server_unless_the_sandbox_is_lifted() {
    for (flags, expected) in [(&[][..], CONFINED), (&["--no-sandbox"], UNCONFINED)] {
        let probe = Arc::new(OnceLock::new());
        let (mut fixture, _) = github::fixture(Store::Sqlite, "", probing(probe.clone()));
        let probe = probe.get_or_init(|| plant(&mut fixture.sandbox));
        fixture.configure(&format!("setup = '{probe} > seen'"));
        let mut server = fixture.serve_with(flags);
        server.queues(&github::hook(comment(1, "@bot is this safe?")));
        fixture.wait_for_posts(&mut server, 1);
        assert_eq!(answer(&fixture.sandbox), format!("{expected}\n{expected}"));
    }
}

#[test]
fn a_pull_requests_commands_read_the_projects_code_and_dependencies_but_no_untracked_file() {
    const TRACKED: [&str; 3] = ["app.go", "logs/README", "src/a.py"];
    const NEEDED: [&str; 5] =
        [".claude/hooks/h", "bot/lib/b", "env/pyvenv.cfg", "sdk/cc", "src/node_modules/m/i.js"];
    const PRIVATE: [&str; 6] =
        [".claude/notes", ".npmrc", "app", "keys/deploy", "logs/1", "src/local.py"];
    let probe = Arc::new(OnceLock::new());
    let (fixture, _) = github::fixture(Store::Sqlite, "", probing(probe.clone()));
    let sandbox = &fixture.sandbox;
    let plant = |names: &[&str]| {
        for name in names {
            sandbox.write(name, format!("{name} "));
        }
    };
    plant(&TRACKED);
    sandbox.write(".gitignore", ".npmrc\nkeys\n");
    sandbox.sh("git add -A; git commit -qm More").succeeds();
    plant(&NEEDED);
    plant(&PRIVATE);
    // These are more files than bubblewrap could cover one by one.
    sandbox.sh("cd logs; seq 2 4000 | xargs touch").succeeds();
    let files = [&TRACKED[..], &NEEDED[..], &PRIVATE[..]].concat().join(" ");
    probe.set(format!("cd {}; cat {files}; true", sandbox.project.display())).unwrap();

    let toolchain = format!("--sandbox-read={}", sandbox.project.join("sdk").display());
    let mut server = fixture.serve_with(&[toolchain.as_str()]);
    server.queues(&github::hook(comment(1, "@bot test this")));
    fixture.wait_for_posts(&mut server, 1);
    assert_eq!(answer(sandbox), [&TRACKED[..], &NEEDED[..]].concat().join(" "));
}

#[test]
fn every_process_that_continues_an_events_conversation_is_confined_and_other_runs_are_not() {
    let probe = Arc::new(OnceLock::new());
    let mut fixture = Fixture::new(Store::Sqlite, "type = 'webhook'", probing(probe.clone()));
    probe.get_or_init(|| plant(&mut fixture.sandbox));
    let (server, sandbox) = (fixture.serve_with(&["--concurrency=0"]), &fixture.sandbox);
    let agent = text(&server.queues(&webhook::hook("An alert")), "agentId");
    let drain = || sandbox.abide(["worker", "--drain"]);

    let settings = sandbox.read("abide.toml");
    sandbox.write("abide.toml", "");
    assert_contains(&drain().spawn().wait().stderr, "this project has no channel hook");
    assert!(sandbox.requests().is_empty());
    sandbox.write("abide.toml", settings);
    wait_until("the run is due again", || {
        drain().spawn().wait();
        !sandbox.requests().is_empty()
    });
    assert_eq!(answer(sandbox), CONFINED);

    sandbox.abide(["submit", "again", "--agent", &agent]).succeeds();
    drain().succeeds();
    assert_eq!(answer(sandbox), CONFINED);
    let fork = sandbox.abide(["fork", &agent]).succeeds().stdout;
    for id in [&agent, fork.trim()] {
        sandbox.abide(["run", "again", "--no-restore", "--agent", id]).succeeds();
        assert_eq!(answer(sandbox), CONFINED);
    }
    sandbox.abide(["submit", "mine"]).succeeds();
    drain().succeeds();
    assert_eq!(answer(sandbox), UNCONFINED);
}

#[test]
fn a_plugins_item_and_its_repositorys_setup_script_are_confined_but_the_plugin_is_not() {
    let probe = Arc::new(OnceLock::new());
    let mut sandbox = Sandbox::new(Store::Sqlite, probing(probe.clone()));
    let probe = probe.get_or_init(|| plant(&mut sandbox));
    crate::automations::set_up(&sandbox, 1, "checkout = 'main'");
    sandbox.write("../remote/setup", format!("#!/bin/sh\n{probe} > seen"));
    sandbox.sh("cd ../remote; git commit -qam Probe").succeeds();
    sandbox.abide(["dispatch"]).succeeds();
    assert_eq!(answer(&sandbox), format!("{CONFINED}\n{CONFINED}"));
    assert_eq!(sandbox.marks("calls"), ["started 1", "finished 1"]);
}

#[test]
fn without_bubblewrap_nothing_that_runs_events_starts_unless_the_sandbox_is_lifted() {
    let mut fixture = Fixture::new(Store::Sqlite, "type = 'webhook'", |_| say("Seen"));
    let path = path_without_bubblewrap(&fixture.sandbox);
    fixture.sandbox.set("PATH", path);
    for command in [&["serve", "--listen=127.0.0.1:0"][..], &["worker"]] {
        fixture.sandbox.abide(command).is_refused("pass --no-sandbox");
    }
    let warnings = fixture.sandbox.abide(["validate"]).succeeds().stdout;
    assert_contains(&warnings, "warning: serve, worker and dispatch cannot start");
    fixture.sandbox.abide(["run", "mine"]).succeeds();
    let mut server = fixture.serve_with(&["--no-sandbox"]);
    server.queues(&webhook::hook("An alert"));
    fixture.wait_for_posts(&mut server, 0);
    assert_eq!(fixture.sandbox.requests().len(), 2);

    fixture.sandbox.write("abide.toml", "[automations.a]\nschedule = '0 0 1 1 *'\nprompt = 'Go'");
    fixture.sandbox.abide(["dispatch"]).is_refused("pass --no-sandbox");
}
