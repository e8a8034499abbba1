use super::*;

const POST: &str = "echo $ABIDE_PURPOSE >> $MARKS/posted; echo really";

#[test]
fn only_reads_and_allowed_tools_run_and_the_gates_apply_as_they_do_live() {
    let sandbox = scripted();
    sandbox.define_tool("post", POST, "input.required = ['body']");
    sandbox.define_tool("upsert", POST, "effect = 'idempotent'");
    sandbox.define_tool("asks", POST, "needs_approval = true");
    sandbox.define_tool("asks_too", POST, "needs_approval = true");
    sandbox.define_tool("banned", POST, "");
    sandbox.define_tool("allowed", POST, "");
    sandbox.define_tool("look", "echo $ABIDE_PURPOSE", "effect = 'read'");
    sandbox.write("bot/permissions.json", r#"{"mcpDenylist": ["custom-user-tools:banned"]}"#);
    let case = "message = 'Go'
        allow = ['allowed', 'banned']
        approve = ['asks']
        stand_in.asks = 'Done.'
        stand_in.look = { input.n = 1, error = 'No.' }
        check = [
            { called = 'post', count = 1, output.contains = 'recorded and not run' },
            { called = 'post', outcome = 'invalid', output.contains = 'body' },
            { called = 'upsert', output.contains = 'recorded and not run' },
            { held = 'asks', outcome = 'ok', output = 'Done.' },
            { held = 'asks_too', outcome = 'denied' },
            { called = 'banned', outcome = 'denied' },
            { called = 'allowed', output = 'really' },
            { called = 'look', output = 'eval' },
            { called = 'look', outcome = 'error', output = 'No.' },
        ]
        [[conversation]]
        prompt = 'Go'
        reply = [{ calls = [{ name = 'task', input = { subagent_type = 'general', prompt = 'Do' } }] }, {}]
        [[conversation]]
        reply = [{ calls = [
            { name = 'post', input.body = 'x' }, { name = 'post' }, { name = 'upsert' },
            { name = 'asks' }, { name = 'asks_too' }, { name = 'banned' }, { name = 'allowed' },
            { name = 'look' }, { name = 'look', input.n = 1 },
        ] }, {}]";
    sandbox.write("evals/a.eval.toml", case);
    sandbox.abide(["eval"]).succeeds();
    assert_eq!(sandbox.marks("posted"), ["eval"]);
    assert!(sandbox.abide(["approvals", "--all", "--json"]).succeeds().json().is_empty());
}

#[test]
fn a_shell_command_runs_only_if_the_case_allows_it_and_a_failure_says_so() {
    let sandbox = Sandbox::new(Store::Sqlite, |request| match request.results.len() {
        0 => shell("git status"),
        1 => shell("echo >> $MARKS/posted; touch done"),
        _ => report(request),
    });
    let case = "message = 'Go'
        stand_in.shell = { input.command = 'git status', output = 'Clean.' }
        check = [{ reply.contains = 'Clean.' }, { command = 'test -e done' }]";
    sandbox.write("evals/a.eval.toml", case);
    assert_contains(&sandbox.abide(["eval"]).exits(1).stdout, r#"allow = ["shell"]"#);
    assert!(sandbox.marks("posted").is_empty());

    sandbox.write("evals/a.eval.toml", format!("allow = ['shell']\n{case}"));
    sandbox.abide(["eval"]).succeeds();
    assert_eq!(sandbox.marks("posted").len(), 1);
}

#[test]
fn an_mcp_write_is_stubbed_and_a_misspelt_mcp_tool_fails_its_case() {
    let sandbox = scripted();
    sandbox.define_mcp_server();
    let case = |check| {
        format!(
            "message = 'Go'\ncheck = [{{ {check} }}]\n[[conversation]]
            reply = [{{ calls = [{{ name = 'notes__send' }}] }}, {{}}]"
        )
    };
    let stood_in = "called = 'notes__send', output.contains = 'recorded and not run'";
    sandbox.write("evals/a.eval.toml", case(stood_in));
    sandbox.write("evals/b.eval.toml", case("not_called = 'notes__nothing'"));
    let cases = cases(&sandbox.abide(["eval", "--json"]).exits(1));
    assert_eq!(cases[0]["status"], "passed", "{cases:#?}");
    assert_contains(&text(&cases[1], "reason"), "unknown tool `notes__nothing`");
    assert!(sandbox.marks("ran").is_empty());
}

#[test]
fn no_other_command_runs_an_evals_agent_even_if_a_kill_leaves_it_unfinished() {
    let sandbox = Sandbox::new(Store::Sqlite, |request| match request.results.len() {
        0 => shell(format!("echo > $MARKS/began; {}", until_marked("go"))),
        1 => call("post", json!({})),
        _ => say("Done"),
    });
    sandbox.define_tool("post", POST, "");
    sandbox.write("evals/a.eval.toml", "message = 'Go'\nallow = ['shell']\ncheck.called = 'post'");
    sandbox.git_init();
    let mut eval = sandbox.abide(["eval"]).spawn();
    eval.runs_until(|_| !sandbox.marks("began").is_empty());
    eval.kill();
    sandbox.mark("go");

    let id = text(&sandbox.abide(["ls", "--all", "--json"]).succeeds().json()[0], "agentId");
    assert_contains(&sandbox.abide(["resume", "--all"]).succeeds().stderr, "nothing to resume");
    sandbox.abide(["worker", "--drain"]).succeeds();
    let fork = text(&sandbox.abide(["fork", &id, "--json"]).succeeds().json()[0], "agentId");
    for id in [&id, &fork] {
        sandbox.abide(["resume", id]).is_refused("only `abide eval` may run it");
        sandbox.abide(["resume", id, "--switch-model"]).is_refused("only `abide eval`");
        sandbox.abide(["run", "Go on", "--agent", id]).is_refused("only `abide eval`");
        sandbox.abide(["submit", "Go on", "--agent", id]).is_refused("only `abide eval`");
    }
    assert_eq!(sandbox.requests().len(), 1);

    sandbox.abide(["eval"]).succeeds();
    sandbox.abide(["run", "Again", "--agent", &id]).is_refused("only `abide eval`");
    assert!(sandbox.marks("posted").is_empty());
}
