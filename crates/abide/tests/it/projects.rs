//! `init`, `validate`, `info` and `tool call`.

use crate::support::*;

/// Returns a sandbox with no model and no API key.
fn keyless() -> Sandbox {
    let mut sandbox = Sandbox::new(Store::Default, |_| say(""));
    sandbox.unset("ABIDE_MODEL").unset("ANTHROPIC_API_KEY").unset("OPENAI_API_KEY");
    sandbox
}

#[test]
fn a_new_project_validates_runs_and_passes_its_eval_with_no_key() {
    let sandbox = keyless();
    assert_contains(&sandbox.abide(["init", "my bot"]).succeeds().stderr, "cd 'my bot'");
    let abide = |args: &[&str]| sandbox.abide(args).in_dir(sandbox.project.join("my bot"));
    assert_eq!(abide(&["validate"]).succeeds().stdout, "");
    assert_contains(&abide(&["run", "What is left?"]).succeeds().stdout, "There are no notes.");
    assert_eq!(abide(&["info", "--json"]).succeeds().json()[0]["agent"]["project"], "my-bot");

    let settings = sandbox.read("my bot/abide.toml").replace("\n# [hooks", "\n[hooks");
    let settings = settings.replace("# events", "events").replace("# command", "command");
    sandbox.write("my bot/abide.toml", settings);
    abide(&["eval"]).succeeds();
    assert!(!sandbox.project.join("my bot/ended.jsonl").exists(), "an eval ran a hook");
    abide(&["run", "Again"]).succeeds();
    assert_contains(&sandbox.read("my bot/ended.jsonl"), "runEnded");
    sandbox.write("my bot/bot/tools/find_todos.toml", "description = 'Broken.'\ncommand = 'false'");
    abide(&["eval"]).exits(1);
}

#[test]
fn init_overwrites_and_shadows_nothing() {
    let sandbox = keyless();
    sandbox.write("abide.toml", "# mine");
    sandbox.write("Bot/Instructions.md", "Mine.");
    let output = sandbox.abide(["init"]).succeeds();
    assert_eq!(output.stdout.matches("kept").count(), 2, "{}", output.stdout);
    assert_eq!(
        [sandbox.read("abide.toml"), sandbox.read("Bot/Instructions.md")],
        ["# mine", "Mine."]
    );
    assert!(!sandbox.abide(["init"]).succeeds().stdout.contains("created"));
}

#[test]
fn validate_reports_every_error_at_once_and_writes_nothing() {
    let sandbox = keyless();
    sandbox.write("abide.toml", "model = 'script/s.toml'\nleese = '2s'");
    sandbox.write("s.toml", "[[conversation]]\nreplly = []");
    sandbox.write("bot/subagents/a.md", "---\nmodel: script/gone.toml\n---\nA");
    sandbox.write("bot/permission.json", "{}");
    sandbox.define_tool("t", "true", "input.properties.a.type = 'strng'");
    sandbox.write(
        "bot/mcp.json",
        r#"{"mcpServers": {"m": {"command": "x", "env": {"K": "${KEY}"}}}}"#,
    );
    sandbox.write("evals/unchecked.eval.toml", "message = 'Hello'");
    let before = files_under(&sandbox.root);

    let problems = sandbox.abide(["validate", "--json"]).exits(2).json();
    let place =
        |it: &Value| format!("{}:{} {}", text(it, "file"), it["line"], text(it, "severity"));
    assert_eq!(
        problems.iter().map(place).collect::<Vec<_>>(),
        [
            "abide.toml:2 error",
            "bot/mcp.json:1 warning",
            "bot/permission.json:null warning",
            "bot/subagents/a.md:2 error",
            "bot/tools/t.toml:3 error",
            "evals/unchecked.eval.toml:1 error",
            "s.toml:2 error",
        ]
    );
    assert_eq!(files_under(&sandbox.root), before);
    for command in ["serve", "worker", "dev"] {
        sandbox.abide([command]).is_refused("did you mean `lease`?");
    }
}

#[test]
fn info_is_the_same_in_any_folder_and_with_any_variables() {
    let sandbox = keyless();
    sandbox.abide(["init"]).succeeds();
    let servers = json!({"mcpServers": {
        "db": {"command": "${workspaceFolder}/db", "args": ["${userHome}/x", "${KEY}"], "env": {"K": "literal"}},
        "web": {"url": "http://me:literal@127.0.0.1:9/@team/mcp?key=literal", "headers": {"A": "${KEY}"}},
    }});
    sandbox.write("bot/mcp.json", servers.to_string());
    sandbox.sh("cp -R . ../copy").succeeds();
    let here = sandbox.abide(["info"]).succeeds().stdout;
    let there = sandbox.abide(["info", "--dir=../copy"]).env("KEY", "the-value-of-the-key");
    let there = there.env("ABIDE_MODEL", "openai/other").env("HOME", sandbox.root.join("marks"));
    assert_eq!(here, there.succeeds().stdout);
    assert_contains(&here, "url: http://127.0.0.1:9/@team/mcp\n");
    assert!(!here.contains("literal") && !here.contains(sandbox.root.to_str().unwrap()), "{here}");
}

#[test]
fn info_shows_each_tools_callers_and_gate() {
    let sandbox = keyless();
    sandbox.define_mcp_server();
    sandbox.define_tool("deploy", "true", "needs_approval = true");
    sandbox.write("abide.toml", "auto_review = true\ntools.except = ['write']");
    sandbox.write("bot/permissions.json", r#"{"toolDenylist": ["edit"]}"#);
    sandbox.write("bot/subagents/a.md", "---\ntools: read, notes__x\nreadonly: true\n---\nA");
    let tools = &sandbox.abide(["info", "--json"]).succeeds().json()[0]["tools"];
    for (tool, gate, callers) in [
        ("read", "open", json!(["(root)", "a"])),
        ("write", "review", json!([])),
        ("edit", "denied", json!(["(root)"])),
        ("deploy", "approval", json!(["(root)"])),
        ("notes__*", "review", json!(["(root)"])),
        ("notes__x", "review", json!(["(root)", "a"])),
    ] {
        assert_eq!(
            (&tools[tool]["gate"], &tools[tool]["callers"]),
            (&json!(gate), &callers),
            "{tool}"
        );
    }
}

#[test]
fn a_servers_tools_are_listed_on_request_and_can_be_called_by_hand() {
    let sandbox = keyless();
    sandbox.define_mcp_server();
    let tools = &sandbox.abide(["info", "--json", "--connect"]).succeeds().json()[0]["tools"];
    assert_eq!(tools["notes__add"]["effect"], "write");
    let call = || sandbox.abide(["tool", "call", "notes__add", "--input", "{}"]);
    assert_eq!(call().succeeds().stdout, "did add\n");
    sandbox.write("bot/permissions.json", r#"{"mcpDenylist": ["notes"]}"#);
    call().is_refused("mcpDenylist");
}

#[test]
fn a_tool_can_be_called_by_hand_unless_a_rule_denies_it() {
    let sandbox = keyless();
    sandbox.define_tool("echo", "cat", "needs_approval = true\ninput.required = ['a']");
    sandbox.write("bot/permissions.json", r#"{"terminalDenylist": ["touch"]}"#);
    sandbox.write("bot/mcp.json", r#"{"mcpServers": {"broken": {"command": "false"}}}"#);
    let call = |tool, input| sandbox.abide(["tool", "call", tool, "--input", input]);
    assert_eq!(call("echo", "-").stdin(r#"{"a": 1}"#).succeeds().stdout, "{\"a\":1}\n");
    call("echo", "{}").is_refused("\"a\"");
    call("echo", "[]").is_refused("must be a JSON object");
    call("ecko", "{}").is_refused("use one of echo, edit");
    assert_contains(&call("shell", r#"{"command": "exit 7"}"#).exits(1).stdout, "exit status 7");
    call("shell", r#"{"command": "touch made"}"#).is_refused("terminalDenylist");
    assert!(!sandbox.project.join("made").exists() && !sandbox.project.join(".abide").exists());
}
