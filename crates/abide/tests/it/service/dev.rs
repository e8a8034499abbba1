//! `abide dev`.

use super::*;

fn dev(sandbox: &Sandbox) -> (Process, Client) {
    let mut dev = sandbox.abide(["dev", "--listen", "127.0.0.1:0"]).spawn();
    dev.wait_for_output("open that page");
    let client = Client::at(dev.printed().lines().next().unwrap());
    (dev, client)
}

#[test]
fn a_change_affects_only_new_runs_and_an_invalid_change_is_ignored() {
    let sandbox = Sandbox::new(Store::Sqlite, |request| match request.results.len() {
        0 => call("version", json!({})),
        _ => say(format!("{} {}", request.system, outputs(request).join(""))),
    });
    sandbox.write("bot/instructions.md", "First.");
    let slow = format!("echo >> $MARKS/begun; {}; echo one", until_marked("go"));
    sandbox.define_tool("version", &slow, "");
    let (mut dev, client) = dev(&sandbox);
    let (_, in_progress) = client.start(json!({"prompt": "Go"}));
    dev.runs_until(|_| !sandbox.marks("begun").is_empty());

    sandbox.write("bot/instructions.md", "Second.");
    dev.wait_for_output("reloaded");
    sandbox.define_tool("version", "echo two", "");
    dev.runs_until(|dev| dev.printed().matches("reloaded").count() == 2);
    sandbox.define_tool("version", "echo three", "efect = 'read'");
    dev.wait_for_output("the last valid version of the project stays");
    assert_contains(&dev.printed(), "bot/tools/version.toml:3: error: unknown key `efect`");

    assert_eq!(client.result(&client.start(json!({"prompt": "Go"})).1)["text"], "Second. two");
    sandbox.mark("go");
    assert_eq!(client.result(&in_progress)["text"], "First. one");
}

#[test]
fn the_playground_works_on_uncommitted_files_and_leaves_the_workers_queue_alone() {
    let sandbox = Sandbox::new(Store::Sqlite, |request| match request.turns_since_prompt {
        0 => shell("cat notes.txt; echo agent > notes.txt"),
        _ => say(*outputs(request).last().unwrap()),
    });
    sandbox.write("notes.txt", "committed");
    sandbox.git_init();
    sandbox.abide(["submit", "For the workers"]).succeeds();
    let (_dev, client) = dev(&sandbox);

    sandbox.write("notes.txt", "uncommitted");
    let (agent, run) = client.start(json!({"prompt": "Go"}));
    assert_eq!(client.result(&run)["text"], "uncommitted");
    sandbox.write("notes.txt", "edited since");
    let again = client.post(&format!("{agent}/runs"), json!({"prompt": "Again"}), 202);
    let again = client.result(&format!("/v1/runs/{}", text(&again, "runId")));
    assert_eq!(again["text"], "edited since");
    assert_eq!(sandbox.agents()[0]["status"], "queued");
}

#[test]
fn a_hook_and_its_secret_take_effect_when_they_are_added() {
    let mut sandbox = Sandbox::new(Store::Sqlite, |_| say("done"));
    sandbox.set("PAGER_KEY", "the-key-of-the-pager");
    let (mut dev, client) = dev(&sandbox);
    let hook = "events = 'runQueued'\ncommand = 'cat >> $MARKS/heard'\nsecrets = ['PAGER_KEY']";
    sandbox.write("abide.toml", format!("[hooks.log]\n{hook}"));
    dev.wait_for_output("reloaded");
    client.start(json!({"prompt": "Use the-key-of-the-pager"}));
    dev.runs_until(|_| !sandbox.marks("heard").is_empty());
    assert_contains(&sandbox.marks("heard")[0], "Use [redacted:PAGER_KEY]");
}

#[test]
fn the_playground_does_not_run_schedules() {
    let sandbox = Sandbox::new(Store::Sqlite, |_| say("done"));
    sandbox.write("abide.toml", "[automations.tick]\nschedule = '* * * * *'\nprompt = 'Tick'");
    // A schedule stores an entry when it starts, and counts its ticks from that time.
    let entries =
        || sandbox.abide(["store", "stats", "--json"]).succeeds().json()[0]["entries"].clone();
    let (dev, client) = dev(&sandbox);
    client.result(&client.start(json!({"prompt": "Go"})).1);
    assert!(!dev.kill().stderr.contains("next fires"));
    assert_eq!(entries(), 0);

    serve(&sandbox, &[]).0.wait_for_output("next fires");
    assert_ne!(entries(), 0);
}

#[test]
fn no_route_runs_an_evals_agent_live() {
    let sandbox = Sandbox::new(Store::Sqlite, |_| Action::error(503, "no"));
    sandbox.write("evals/a.eval.toml", "message = 'Go'\ncheck.succeeded = true");
    let case = &sandbox.abide(["eval", "--json", "--max-retries=0"]).exits(75).json()[0];
    let agent = format!("/v1/agents/{}", text(case, "agentId"));
    let (_server, client) = serve(&sandbox, &[]);
    client.post(&format!("{agent}/resume"), json!({}), 404);
    client.post(&format!("{agent}/runs"), json!({"prompt": "Again"}), 404);
    assert_eq!(sandbox.requests().len(), 1);
}
