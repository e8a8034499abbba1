//! `show --diff`, `apply` and `fork`.

use std::fs;

use crate::{clones::*, support::*};

fn the_diff_and_the_branch_hold_the_agents_work_in_any_clone(store: Store) {
    let sandbox = repository(store, "", editor);
    let (patched, branched) = (clone(&sandbox, "patched", ""), clone(&sandbox, "branched", ""));
    sandbox.write("notes", "The user's own.");
    sandbox.abide(["run", "Fix it"]).succeeds();
    let id = sandbox.root_id();

    let script = format!("$ABIDE show {id} --diff > ../patch; git apply ../patch; {FILES}");
    assert_eq!(printed_in(&sandbox, &patched, &script), EDITED);

    let apply = || sandbox.abide(["apply", &id]).in_dir(&branched);
    let branch = apply().succeeds().stdout;
    assert_eq!(apply().succeeds().stdout, branch);
    apply().args(["--branch", "main"]).is_refused("exists and contains other work");
    apply().args(["--branch", "a..b"]).is_refused("not a valid branch name");
    assert_eq!(printed_in(&sandbox, &branched, "git status -sb"), "## main...origin/main");
    let script = format!("git checkout -q {branch} {FILES}; git log --format=%s main..");
    assert_eq!(printed_in(&sandbox, &branched, &script), format!("{EDITED}\nFix it\nFix"));
}
on_every_store!(the_diff_and_the_branch_hold_the_agents_work_in_any_clone);

#[test]
fn files_are_handed_over_where_the_project_is_not_the_workspace() {
    let sandbox = repository(Store::Sqlite, "", editor);
    sandbox.write("../settings/abide.toml", "name = 'apart'");
    let dir = ["--dir", "../settings"];
    sandbox.abide(["run", "--key", "job", "Fix it"]).args(dir).succeeds();
    let diff = ["show", "--key", "job", "--diff"];
    let patch = sandbox.abide(diff).args(dir).succeeds().stdout;
    assert_contains(&patch, "-broken\n+fixed");
    let elsewhere = sandbox.abide(diff).in_dir(sandbox.root.join("settings"));
    assert_eq!(elsewhere.args(["--workspace", "../project"]).succeeds().stdout, patch);
    sandbox.abide(diff).is_refused("no agent for the key");
}

/// Each of three levels adds its name to a file, and the middle one asks first.
fn nested(request: &Request) -> Action {
    let name = request.prompt();
    match (name, request.turns) {
        (_, 0) if name != "child" => shell(format!("echo {name} >> trail")),
        ("child", 0) => call("sign", json!({})),
        ("root", 1) => delegate(["child"]),
        ("child", 1) => delegate(["leaf"]),
        ("root", 2) => shell("cat trail"),
        _ => say(*outputs(request).last().unwrap()),
    }
}

/// Runs a command until it has finished, approving what it holds. Returns how many that was.
fn see_through(sandbox: &Sandbox, command: impl Fn() -> Invocation) -> (usize, String) {
    let result = command().args(["--json"]).spawn().wait().result();
    if result["status"] == "finished" {
        return (0, text(&result, "text"));
    }
    sandbox.abide(["approve", &text(&result["approvals"][0], "id")]).succeeds();
    (1, text(&command().args(["--json"]).succeeds().result(), "text"))
}

fn every_event_forks_into_a_tree_that_finishes_with_the_files_of_that_moment(store: Store) {
    let sandbox = repository(store, "", nested);
    sandbox.define_tool("sign", "echo child >> trail", "needs_approval = true");
    sandbox.sh("git add -A; git commit -qm Tool").succeeds();
    let (_, whole) = see_through(&sandbox, || sandbox.abide(["run", "--key", "job", "root"]));
    assert_eq!(whole, "root\nchild\nleaf");
    let id = sandbox.root_id();
    let events = sandbox.events(&id);
    let at = |kind: &str, after: usize| {
        after + events[after..].iter().position(|event| event["type"] == kind).unwrap()
    };
    let signing = at("callStarted", at("holdAnswered", 0));

    // The other stores are spared most of it, since only the runner knows one event from another.
    let stride = if store == Store::Sqlite { 1 } else { 7 };
    for (index, event) in events.iter().enumerate().step_by(stride) {
        let seq = event["seq"].to_string();
        let fork = text(
            &sandbox.abide(["fork", &id, "--json", "--at", &seq]).succeeds().json()[0],
            "agentId",
        );
        let folder = clone(&sandbox, &format!("fork-{seq}"), "");
        let (asked, trail) =
            see_through(&sandbox, || sandbox.abide(["resume", &fork]).in_dir(&folder));
        assert_eq!(asked, usize::from(index < signing), "an approval is for one call: {event}");

        // A write that had started is not made again, so its line is there only once it was saved.
        let mut expected: Vec<_> = whole.lines().collect();
        let started = events[..=index].iter().filter(|it| it["type"] == "callStarted").count();
        if event["type"] == "callStarted" && started <= expected.len() {
            expected.remove(started - 1);
        } else if event["type"] == "callStarted" {
            assert_contains(&trail, "interrupted");
            continue;
        }
        assert_eq!(trail, expected.join("\n"), "{event}");
    }
    assert_eq!(sandbox.events(&id), events);
    sandbox.abide(["store", "check"]).succeeds();
}
on_every_store!(every_event_forks_into_a_tree_that_finishes_with_the_files_of_that_moment);

#[test]
fn the_commands_that_fork_suggests_work_from_a_subfolder() {
    let sandbox = repository(Store::Default, "", |request| match request.turns {
        0 => shell("echo saved > file"),
        1 => shell("cat file"),
        _ => report(request),
    });
    sandbox.sh("mkdir 'a part'; touch 'a part/file'; git add -A; git commit -qm Part").succeeds();
    let part = sandbox.project.join("a part");
    sandbox.abide(["run", "Go", "--max-steps", "1"]).in_dir(&part).exits(75);
    let advice = sandbox.abide(["fork", &sandbox.root_id()]).in_dir(&part).succeeds().stderr;
    let commands: Vec<_> = advice.lines().filter_map(|line| line.strip_prefix("  ")).collect();
    let script = format!("abide() {{ $ABIDE \"$@\"; }}\n{}", commands.join("\n"));
    assert!(printed_in(&sandbox, &part, &script).ends_with("saved"));
    assert_eq!(printed_in(&sandbox, &sandbox.project, "git status -s"), " M \"a part/file\"");
}

#[test]
fn a_fork_that_fails_leaves_nothing() {
    let sandbox = repository(Store::Jsonl, "", |request| match request.turns {
        0 => shell("head -c 300000 /dev/urandom > noise"),
        _ => say("done"),
    });
    sandbox.abide(["run", "Go"]).succeeds();
    let id = sandbox.root_id();
    for seq in ["0", "1000"] {
        sandbox.abide(["fork", &id, "--at", seq]).is_refused("has no event");
    }
    let files = files_under(&sandbox.root.join("store"));
    fs::remove_file(files.iter().max_by_key(|it| it.metadata().unwrap().len()).unwrap()).unwrap();
    assert_contains(&sandbox.abide(["fork", &id]).exits(1).stderr, "blob");
    assert_eq!(sandbox.root_id(), id);
}
