//! Which processes are sandboxed, and how they end.

use std::{fs::File, os::unix::fs::PermissionsExt};

use super::*;

#[test]
fn even_a_daemon_dies_with_abide_and_the_next_run_cleans_up() {
    let site = project(Store::Sqlite);
    let daemon = "setsid flock held sh -c 'touch started; sleep 600' & sleep 600";
    let mut run = site.abide(["run", daemon, "--sandbox"]).spawn();
    run.runs_until(|_| site.project.join("started").exists());
    let held = File::open(site.project.join("held")).unwrap();
    assert!(held.try_lock().is_err());
    run.kill();

    site.abide(["resume", "--sandbox"]).succeeds();
    held.try_lock().unwrap();
    sandboxed(&site, "true").succeeds();
    assert_eq!(site.sh("ls -A").succeeds().stdout, "held\nstarted\n");
}

#[test]
fn hooks_servers_and_plugins_are_sandboxed_too() {
    let site = project(Store::Sqlite);
    site.mark("outside");
    save_secret(&site, "KEY", VALUE);
    let look = |who| format!("(test -e $MARKS/outside || echo inside $KEY) >{who}");
    let (hook, plugin) = (look("hook"), look("plugin"));
    site.write(
        "abide.toml",
        format!(
            "[hosting]\negress_domains = []\n\
             [hooks.h]\nevents = '*'\ncommand = '{hook}'\nsecrets = ['KEY']\n\
             [plugins.p]\ntype = 'command'\nargs = ['sh', '-c', '{plugin}']\nsecrets = ['KEY']"
        ),
    );
    site.abide(["run", "true"]).succeeds();
    site.abide(["plugins", "list"]).spawn().wait();
    let server =
        json!({"command": "sh", "args": ["-c", look("server")], "env": {"KEY": "${env:KEY}"}});
    site.write("bot/mcp.json", json!({"mcpServers": {"s": server}}).to_string());
    site.abide(["info", "--connect"]).exits(2);
    for who in ["hook", "plugin", "server"] {
        assert_eq!(site.read(who), format!("inside {VALUE}\n"), "{who}");
    }
}

#[test]
fn a_server_in_a_sandbox_answers_calls() {
    let mut site = project(Store::Default);
    let script = in_repository("crates/abide/tests/it/support/mcp_server.py");
    std::fs::copy(script, site.project.join("server.py")).unwrap();
    let server = json!({"command": "python3", "args": ["server.py"], "startTimeout": "2m"});
    site.write("bot/mcp.json", json!({"mcpServers": {"notes": server}}).to_string());
    site.set("MARKS", ".");
    assert_eq!(
        tool(&site, "notes__add", json!({})).args(["--sandbox"]).succeeds().stdout,
        "did add\n"
    );
}

#[test]
fn a_variable_cannot_smuggle_options_to_bubblewrap() {
    let site = project(Store::Default);
    let server = json!({"command": "touch", "args": ["ran"], "env": {"A": "a\0--setenv\0B\0b"}});
    site.write("bot/mcp.json", json!({"mcpServers": {"s": server}}).to_string());
    tool(&site, "s__any", json!({})).args(["--sandbox"]).is_refused("NUL");
    assert!(!site.project.join("ran").exists());
}

#[test]
fn nothing_starts_when_the_sandbox_is_unavailable() {
    let mut site = project(Store::Sqlite);
    site.write("abide.toml", "[hosting]\negress_domains = ['x.test']");
    site.set("PATH", site.root.join("marks"));
    site.abide(["run", "true"]).is_refused("install the package bubblewrap");

    let stub = site.root.join("marks/bwrap");
    site.write(&stub, "#!/bin/sh\necho 'No permissions' >&2; exit 1");
    std::fs::set_permissions(stub, std::fs::Permissions::from_mode(0o755)).unwrap();
    site.abide(["worker", "--drain"]).is_refused("user namespaces");
    assert!(site.requests().is_empty());
    // These commands start no process, so they need no sandbox.
    site.abide(["validate"]).succeeds();
    let info = site.abide(["info", "--json"]).succeeds().json();
    assert_eq!(info[0]["hosting"]["egressDomains"], json!(["x.test"]));
    assert_eq!(info[0]["hosting"]["sandbox"], true);
    assert_eq!(info[0]["permissions"]["autoReview"], false);
    assert_eq!(info[0]["permissions"]["toolDenylist"], json!([]));
}
