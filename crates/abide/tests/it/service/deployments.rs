//! Deploys from real git, and the servers and workers that follow them.

use std::{
    io::{BufRead, BufReader, Write},
    net::TcpListener,
    thread,
};

use super::{tokens::create, *};

/// The path of the remote repository, relative to the project.
const REMOTE: &str = "../remote.git";

/// Returns a project whose model calls `version`, waits for the mark that the prompt names, and
/// calls `version` again.
fn team(store: Store) -> Sandbox {
    let sandbox = Sandbox::new(store, |request| match request.turns_since_prompt {
        0 | 2 => call("version", json!({})),
        1 if request.prompt() == "unmarked" => shell("true"),
        1 => shell(format!("echo $$ >> $MARKS/working; {}", until_marked(request.prompt()))),
        _ => say(outputs(request).into_iter().filter(|it| it.starts_with('v')).collect::<String>()),
    });
    sandbox.write("abide.toml", "name = 'team'\n");
    sandbox.git_init();
    sandbox.sh(&format!("git init -qb main --bare {REMOTE}")).succeeds();
    sandbox.mark("now");
    sandbox
}

/// Pushes the project as it is, with `version` as that tool's output, and returns the commit.
fn push(sandbox: &Sandbox, version: &str) -> String {
    sandbox.define_tool("version", &format!("echo {version}"), "");
    let script =
        format!("git add -A; git commit -qm Next; git push -qf {REMOTE} main; git rev-parse @");
    sandbox.sh(&script).succeeds().stdout.trim().to_owned()
}

fn deploy(sandbox: &Sandbox, reference: &str) -> Invocation {
    sandbox.abide(["deploy", "--repo", REMOTE, "--slug=prod", &format!("--ref={reference}")])
}

fn release(sandbox: &Sandbox, version: &str) -> String {
    let commit = push(sandbox, version);
    assert_eq!(deploy(sandbox, "main").succeeds().stdout.trim(), commit);
    commit
}

fn history(sandbox: &Sandbox) -> Value {
    sandbox.abide(["deploy", "get", "prod", "--json"]).succeeds().json().remove(0)
}

/// Returns a command that runs in a separate home directory, without a copy of the project.
fn on_machine(sandbox: &Sandbox, machine: &str, args: &[&str]) -> Invocation {
    let home = sandbox.root.join(machine);
    std::fs::create_dir_all(&home).unwrap();
    let command = sandbox.abide(args).args(["--deployment=prod"]).env("ABIDE_ALLOW_REPOS", REMOTE);
    command.env("HOME", &home).in_dir(home)
}

fn host(sandbox: &Sandbox, machine: &str, concurrency: &str) -> (Process, Client) {
    let args = ["serve", "--listen=127.0.0.1:0", "--concurrency", concurrency];
    let mut server = on_machine(sandbox, machine, &args).env("ABIDE_TOKEN", TOKEN).spawn();
    let client = Client::at(&link(&mut server));
    (server, client)
}

/// Kills a worker after the second request of a run.
fn leave_a_run_in_progress(sandbox: &Sandbox) {
    sandbox.abide(["submit", "go"]).succeeds();
    let mut worker = on_machine(sandbox, "one", &["worker"]).spawn();
    worker.runs_until(|_| !sandbox.marks("working").is_empty());
    worker.kill();
    sandbox.mark("go");
}

fn answer(client: &Client) -> Value {
    client.result(&client.start(json!({"prompt": "now"})).1)
}

#[test]
fn a_run_finishes_on_its_own_commit_after_a_kill_a_deploy_and_a_rollback() {
    let sandbox = team(Store::Postgres);
    let first = release(&sandbox, "v1");
    let second = release(&sandbox, "v2");
    let (mut doomed, client) = host(&sandbox, "one", "2");
    let (agent, run) = client.start(json!({"prompt": "go"}));
    doomed.runs_until(|_| !sandbox.marks("working").is_empty());
    let follow_up = client.post(&format!("{agent}/runs"), json!({"prompt": "now"}), 202);

    // The server switches release without a restart, while the first run is still in progress.
    release(&sandbox, "v3");
    assert_eq!(answer(&client)["text"], "v3v3");
    sandbox.abide(["deploy", "rollback", "prod", "--to=1"]).succeeds();
    let (_successor, client) = host(&sandbox, "two", "2");
    doomed.kill();
    sandbox.mark("go");

    let result = client.result(&run);
    assert_eq!(result["text"], "v2v2");
    assert_eq!(result["release"], json!({"deployment": "prod", "number": 2, "commit": second}));
    let result = client.result(&format!("/v1/runs/{}", text(&follow_up, "runId")));
    assert_eq!(
        (&result["text"], &result["release"]["commit"]),
        (&json!("v2v2v1v1"), &json!(first))
    );
    let show = sandbox.abide(["show", agent.rsplit('/').next().unwrap()]).succeeds();
    assert_contains(&show.stdout, &first);
}

#[test]
fn a_run_in_progress_is_left_by_a_worker_that_may_not_load_its_commit() {
    let sandbox = team(Store::Sqlite);
    release(&sandbox, "v1");
    leave_a_run_in_progress(&sandbox);

    push(&sandbox, "v2");
    sandbox.abide(["deploy", "--repo=.", "--ref=main", "--slug=prod"]).succeeds();
    on_machine(&sandbox, "one", &["worker"]).is_refused("not among the repositories");
    let mut moved = on_machine(&sandbox, "one", &["worker", "--allow-repo=../project"]).spawn();
    moved.wait_for_output("remote.git is not among the repositories");
    moved.kill();
    sandbox.abide(["worker"]).spawn().wait_for_output("--deployment prod");
    assert_eq!(sandbox.requests().len(), 2);

    let both = ["worker", "--allow-repo=../project", "--allow-repo", REMOTE];
    on_machine(&sandbox, "one", &both).spawn().wait_for_output("finished after");
    assert_eq!(outputs(&sandbox.last_request()).last(), Some(&"v1"));
}

#[test]
fn only_a_valid_project_as_it_was_pushed_is_deployed_and_nothing_of_it_runs() {
    let sandbox = team(Store::Sqlite);
    let marking = json!(["sh", "-c", format!("touch {}/ran", sandbox.root.display())]);
    let settings = format!(
        "name = 'team'\n[plugins.own]\ntype = 'command'\nargs = {marking}\n\
         [automations.fix]\ntrigger_type = 'own/next'\nprompt = 'fix'\n"
    );
    sandbox.write("abide.toml", &settings);
    let good = push(&sandbox, "v1");
    sandbox.write("abide.toml", "colour = 'red'");
    for reference in ["main", &good, &good[..9]] {
        assert_eq!(
            deploy(&sandbox, reference).args(["--dir=../marks"]).succeeds().stdout.trim(),
            good
        );
    }
    assert!(!sandbox.root.join("ran").exists());

    let refused = |part: &str, flags: &[&str]| {
        deploy(&sandbox, "main").args(["--dir=../marks"]).args(flags).is_refused(part)
    };
    push(&sandbox, "v2");
    refused("abide.toml:1", &[]);
    sandbox.write("abide.toml", "name = 'other'");
    push(&sandbox, "v3");
    refused("must be \"team\"", &[]);
    sandbox.write("abide.toml", "name = 'team'");
    sandbox.write("../marks/notes.md", "Not in the repository.");
    sandbox.sh("ln -s $MARKS/notes.md bot/instructions.md; ln -s $MARKS away").succeeds();
    push(&sandbox, "v4");
    refused("leads to no file of the repository", &[]);
    refused("no folder \"away\"", &["--path=away"]);
    refused("a path starts", &["--path=../marks"]);
    deploy(&sandbox, "missing").is_refused("missing");
    deploy(&sandbox, "--all").is_refused("a ref is");
    sandbox
        .abide(["deploy", "--repo=ext::true", "--ref=main", "--slug=a"])
        .is_refused("a repository is");
    let history = history(&sandbox);
    assert_eq!((&history["current"]["commit"], &history["earlier"]), (&json!(good), &json!([])));
}

#[test]
fn concurrent_deploys_are_all_kept_and_rollbacks_walk_back_through_them() {
    let sandbox = team(Store::Postgres);
    let mut commits = ["v1", "v2", "v3", "v4"].map(|version| push(&sandbox, version));
    for deploying in commits.each_ref().map(|commit| deploy(&sandbox, commit).spawn()) {
        deploying.exits(0);
    }
    let history = history(&sandbox);
    let earlier = history["earlier"].as_array().unwrap();
    let roll_back = || sandbox.abide(["deploy", "rollback", "prod"]);
    let mut seen = vec![text(&history["current"], "commit")];
    for record in earlier {
        seen.push(text(record, "commit"));
        assert_eq!(roll_back().succeeds().stdout.trim(), record["commit"]);
    }
    roll_back().is_refused("no earlier release");
    roll_back().args(["--to=99"]).is_refused("no release 99");
    seen.sort();
    commits.sort();
    assert_eq!(seen, commits);
}

#[test]
fn an_editor_deploys_through_a_server_for_a_worker_that_has_only_a_token() {
    let sandbox = team(Store::Sqlite);
    release(&sandbox, "v1");
    let (_server, operator) = host(&sandbox, "one", "0");
    let url = format!("http://{}", operator.address);
    let through = |command: Invocation, token: &str| {
        command.env("ABIDE_STORE", &url).env("ABIDE_TOKEN", token)
    };
    let [editor, viewer, fleet] = ["editor", "viewer", "worker"].map(|it| create(&sandbox, it, it));
    let _worker = through(on_machine(&sandbox, "two", &["worker"]), &fleet).spawn();
    assert_eq!(answer(&operator)["text"], "v1v1");

    // A deployed commit cannot choose the store.
    sandbox.write("abide.toml", "name = 'team'\nstore = 'memory:'\nblobs = 'memory:'");
    push(&sandbox, "v2");
    sandbox.write("abide.toml", "name = 'team'");
    through(deploy(&sandbox, "main"), &viewer).is_refused("needs the editor role");
    let unlisted = json!({"slug": "prod", "repo": sandbox.project, "ref": "main"});
    operator.post("/v1/deployments", unlisted, 403);
    through(deploy(&sandbox, "main"), &editor).is_refused("the blob store must differ");
    sandbox.write("abide.toml", "name = 'team'\nstore = 'memory:'");
    push(&sandbox, "v2");
    through(deploy(&sandbox, "main"), &editor).succeeds();
    assert_eq!(answer(&operator)["text"], "v2v2");

    through(sandbox.abide(["deploy", "rollback", "prod"]), &editor).succeeds();
    let listed = through(sandbox.abide(["deploy", "list", "--json"]), &viewer).succeeds().json();
    assert_eq!(
        (&listed[0]["current"]["by"], &listed[0]["current"]["restores"]),
        (&json!("editor"), &json!(1))
    );
    assert_eq!(answer(&operator)["text"], "v1v1");
}

#[test]
fn a_server_loads_new_triggers_and_keeps_the_last_release_that_it_could_load() {
    let mut sandbox = team(Store::Sqlite);
    // The model's command waits for a mark, which a sandbox could not see.
    sandbox.set("HOOK_SECRET", super::limits::SECRET).set("ABIDE_NO_SANDBOX", "1");
    release(&sandbox, "v1");
    let (mut server, client) = host(&sandbox, "one", "1");
    assert_eq!(super::limits::deliver(&client, "a").status, 404);

    let schedule = "[automations.yearly]\nschedule = '0 0 1 1 *'\nprompt = 'now'\n";
    sandbox.write("abide.toml", format!("name = 'team'\n{schedule}{}", super::limits::CHANNEL));
    let good = release(&sandbox, "v2");
    server.wait_for_output("automation yearly next fires");
    let run = text(&super::limits::deliver(&client, "a").json(202), "runId");
    assert_eq!(client.result(&format!("/v1/runs/{run}"))["text"], "v2v2");

    // This release is valid, but the server does not have its secret.
    sandbox.write("abide.toml", sandbox.read("abide.toml").replace("HOOK_SECRET", "NO_SUCH"));
    release(&sandbox, "v3");
    server.wait_for_output("the last valid release stays in use");
    assert_eq!(answer(&client)["text"], "v2v2");
    assert_eq!(client.get("/v1/info")["release"]["commit"], good);
}

#[test]
#[cfg(target_os = "linux")]
fn a_release_is_limited_by_the_operators_lists_and_git_works_in_its_sandbox() {
    let sandbox = team(Store::Sqlite);
    release(&sandbox, "v$(git log -1 --format=%s)");
    let mut worker = on_machine(&sandbox, "one", &["worker", "--allow-domains="]).spawn();
    worker.wait_for_output("working for");
    sandbox.write("abide.toml", "name = 'team'\n[hosting]\negress_domains = ['more.test']");
    release(&sandbox, "v2");
    worker.wait_for_output("more.test is not in --allow-domains");
    sandbox.abide(["submit", "unmarked", "--wait", "--workspace=../marks"]).succeeds();
    assert_eq!(outputs(&sandbox.last_request()).last(), Some(&"vNext"));
}

#[test]
#[cfg(target_os = "linux")]
fn neither_a_start_nor_an_older_run_gets_past_the_operators_lists() {
    let sandbox = team(Store::Sqlite);
    sandbox.write("abide.toml", "name = 'team'\n[hosting]\nsecret_names = ['MORE']");
    release(&sandbox, "v1");
    for command in [&["worker"][..], &["serve", "--listen=127.0.0.1:0"]] {
        let capped = on_machine(&sandbox, "one", command).args(["--allow-secrets="]);
        assert_contains(&capped.exits(2).stderr, "MORE is not in --allow-secrets");
    }
    leave_a_run_in_progress(&sandbox);

    sandbox.write("abide.toml", "name = 'team'");
    release(&sandbox, "v2");
    let mut capped = on_machine(&sandbox, "one", &["worker", "--allow-secrets="]).spawn();
    capped.wait_for_output("the run was started on release 1");
    capped.wait_for_output("MORE is not in --allow-secrets");
    assert_eq!(sandbox.requests().len(), 2);
}

#[test]
fn a_deploy_reveals_nothing_about_the_machine_that_checks_it() {
    let mut sandbox = team(Store::Sqlite);
    sandbox.set("OPERATORS_OWN", "sesame");
    sandbox.write("../marks/own.toml", "sesame = 1");
    let refused = |part: &str| {
        push(&sandbox, "v1");
        let said = deploy(&sandbox, "main").is_refused(part).printed();
        assert!(!said.contains("sesame"), "{said}");
    };
    let model = format!("script/{}/marks/own.toml", sandbox.root.display());
    sandbox.write("abide.toml", format!("name = 'team'\nmodel = '{model}'"));
    refused("is not a file in the project directory");

    sandbox.write("abide.toml", "name = 'team'");
    let server = json!({"command": "true", "envFile": "${env:OPERATORS_OWN}"});
    sandbox.write("bot/mcp.json", json!({"mcpServers": {"s": server}}).to_string());
    refused("${OPERATORS_OWN}");
}

#[test]
fn a_second_deployment_of_one_project_causes_a_warning() {
    let sandbox = team(Store::Sqlite);
    push(&sandbox, "v1");
    assert!(!deploy(&sandbox, "main").succeeds().stderr.contains("queue"));
    let staging = sandbox.abide(["deploy", "--repo", REMOTE, "--ref=main", "--slug=staging"]);
    assert_contains(&staging.succeeds().stderr, "prod deploys project \"team\" too");
}

#[test]
fn a_clone_is_packed_as_it_grows_and_keeps_every_release() {
    let sandbox = team(Store::Sqlite);
    let eager = "git config --global gc.autoPackLimit 2; git config --global fetch.unpackLimit 1";
    sandbox.sh(eager).succeeds();
    let first = release(&sandbox, "v1");
    // That release's commit is not reachable from any branch.
    sandbox.sh("git reset -q --hard @~; git config --global gc.pruneExpire now").succeeds();
    (2..=6).for_each(|number| _ = release(&sandbox, &format!("v{number}")));
    let look = format!(
        "cd ~/.cache/abide/deployments/*/clone.git; git cat-file -e {first}; ls objects/pack/*.pack"
    );
    let packs = sandbox.sh(&look).succeeds().stdout;
    assert!(packs.lines().count() <= 2, "{packs}");
}

#[test]
fn old_checkouts_are_removed_but_not_that_of_a_run_in_progress() {
    let sandbox = team(Store::Sqlite);
    let first = release(&sandbox, "v1");
    sandbox.abide(["submit", "go"]).succeeds();
    let mut worker = on_machine(&sandbox, "home", &["worker"]).spawn();
    worker.runs_until(|_| !sandbox.marks("working").is_empty());
    let later: Vec<_> = (2..=9).map(|number| release(&sandbox, &format!("v{number}"))).collect();
    worker.wait_for_output("switched to release 9");

    let kept = sandbox.sh("ls ~/.cache/abide/deployments/*").succeeds().stdout;
    assert_contains(&kept, &first);
    assert!(later.iter().any(|commit| !kept.contains(commit)), "{kept}");
    sandbox.mark("go");
    worker.wait_for_output("finished after");
    assert_eq!(outputs(&sandbox.last_request()).last(), Some(&"v1"));
}

#[test]
fn a_person_resumes_a_deployed_run_only_on_its_commit() {
    let sandbox = team(Store::Sqlite);
    let first = release(&sandbox, "v1");
    leave_a_run_in_progress(&sandbox);
    push(&sandbox, "v2");
    let id = sandbox.root_id();
    sandbox.abide(["resume", &id]).is_refused("worker --deployment prod");
    sandbox.abide(["run", "now", "--agent", &id]).is_refused(&first);

    sandbox.sh(&format!("git checkout -q {first}")).succeeds();
    assert_eq!(sandbox.abide(["resume", &id]).succeeds().stdout, "v1v1\n");
}

#[test]
fn credentials_in_a_url_are_used_but_neither_kept_nor_shown() {
    let sandbox = team(Store::Jsonl);
    push(&sandbox, "v1");
    sandbox.sh("git update-server-info").in_dir(sandbox.project.join(REMOTE)).succeeds();
    let (listener, files) =
        (TcpListener::bind("127.0.0.1:0").unwrap(), sandbox.project.join(REMOTE));
    let address = listener.local_addr().unwrap();
    // Serves git's dumb HTTP protocol, and accepts only the credentials `ada:open-sesame`.
    thread::spawn(move || {
        for mut socket in listener.incoming().flatten() {
            let lines = BufReader::new(&socket).lines().map_while(Result::ok);
            let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            let path = head[0].split([' ', '?']).nth(1).unwrap().trim_start_matches('/');
            let (status, body) = match std::fs::read(files.join(path)) {
                _ if !head.concat().contains("Basic YWRhOm9wZW4tc2VzYW1l") => (401, Vec::new()),
                Ok(body) => (200, body),
                Err(_) => (404, Vec::new()),
            };
            let head =
                format!("HTTP/1.0 {status} -\r\nwww-authenticate: Basic realm=\"git\"\r\n\r\n");
            socket.write_all(&[head.as_bytes(), &body].concat()).ok();
        }
    });
    let deploy = |password: &str| {
        let repo = format!("--repo=http://ada:{password}@{address}");
        sandbox.abide(["deploy", &repo, "--ref=main", "--slug=prod"])
    };
    let mut shown = deploy("wrong-sesame").is_refused("git clone failed").printed();
    shown += &deploy("open-sesame").succeeds().printed();
    shown += &sandbox.abide(["deploy", "http://ada:open-sesame@host"]).exits(2).printed();
    assert_eq!(history(&sandbox)["current"]["repo"], format!("http://{address}/"));
    for file in files_under(&sandbox.root) {
        shown += &String::from_utf8_lossy(&std::fs::read(file).unwrap());
    }
    assert!(!shown.contains("sesame"));
}
