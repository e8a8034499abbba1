//! What each format's hooks receive, and what their answers do.

use super::*;

/// A command that appends its input to the mark `inputs`.
const RECORD: &str = "cat >> $MARKS/inputs";

fn inputs(site: &Sandbox) -> Vec<Value> {
    site.marks("inputs").iter().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn claude_hook(site: &Sandbox, event: &str, matcher: &str, hook: &Value) {
    let settings = json!({"hooks": {event: [{"matcher": matcher, "hooks": [hook]}]}});
    site.write(SETTINGS, settings.to_string());
}

fn prints(answer: &Value) -> String {
    format!("echo '{answer}'")
}

fn tool_call(site: &Sandbox, tool: &str, input: &Value) -> Invocation {
    site.abide(["tool", "call", tool, "--input", &input.to_string()])
}

#[test]
fn a_claude_hook_gets_claudes_names_and_can_change_the_arguments() {
    let site = project();
    let updated = json!({"file_path": site.project.join("b"), "content": "x"});
    let answer = json!({"hookSpecificOutput": {"updatedInput": updated}});
    let hook = json!({"command": format!("{RECORD}; {}", prints(&answer))});
    claude_hook(&site, "PreToolUse", "Edit|Write", &hook);

    results(run(&site, &json!([["write", {"path": "d/../a", "content": "x"}], sh("true")])));

    let [input] = inputs(&site).try_into().unwrap();
    assert_eq!([&input["hook_event_name"], &input["tool_name"]], ["PreToolUse", "Write"]);
    assert_eq!(input["tool_input"], json!({"file_path": site.project.join("a"), "content": "x"}));
    assert_eq!(input["cwd"], json!(site.project));
    assert_eq!((site.read("b"), site.project.join("a").exists()), ("x".to_owned(), false));
}

#[test]
fn a_deny_rule_applies_to_the_arguments_that_a_hook_returns() {
    let site = project();
    let output = json!({"permissionDecision": "allow", "updatedInput": {"command": "rm README"}});
    let hook = json!({"command": prints(&json!({"hookSpecificOutput": output}))});
    claude_hook(&site, "PreToolUse", "*", &hook);
    site.write(".claude/settings.local.json", r#"{"permissions": {"deny": ["Bash(rm *)"]}}"#);
    assert_contains(&results(run(&site, &json!([sh("true")])))[0], "`Bash(rm *)`");
}

#[test]
fn no_way_of_denying_or_failing_lets_a_call_through() {
    let site = project();
    let decides = |it| prints(&json!({"hookSpecificOutput": {"permissionDecision": it}}));
    for (command, reason) in [
        (decides("deny"), "denied it"),
        (format!("echo Checking; {}; exit 1", decides("deny")), "denied it"),
        (format!("{}; echo No >&2; exit 2", decides("allow")), "denied it: No"),
        (prints(&json!({"decision": "block", "reason": "Old"})), "denied it: Old"),
        (prints(&json!({"continue": false})), "stopped the run"),
        (decides("denied"), "failed: \"denied\" is not a decision"),
        ("echo '{\"decision\":'".to_owned(), "failed: its output is not valid JSON"),
        ("echo Oops >&2; exit 1".to_owned(), "failed: [exit status 1] Oops"),
        ("./missing.sh".to_owned(), "failed: [exit status 127]"),
        ("kill -9 $$".to_owned(), "failed: [killed by signal 9]"),
    ] {
        claude_hook(&site, "PreToolUse", "Bash", &json!({"command": command}));
        tool_call(&site, "shell", &json!({"command": "touch made"})).is_refused(reason);
    }
    for (hook, cause) in [
        (json!({"command": until_marked("never"), "timeout": 0.2}), "hookFailed"),
        (json!({"type": "prompt", "prompt": "Is this safe?"}), "hookAsked"),
    ] {
        claude_hook(&site, "PreToolUse", "Bash", &hook);
        let result = run(&site, &json!([sh(&format!("touch made # {cause}"))])).exits(3).result();
        assert_eq!(result["approvals"][0]["cause"], cause);
    }
    assert!(!site.project.join("made").exists());
}

#[test]
fn a_claude_hook_can_keep_a_prompt_from_the_model() {
    let site = project();
    let hook = json!({"command": "grep -q password && echo No passwords >&2 && exit 2; exit 0"});
    claude_hook(&site, "UserPromptSubmit", "", &hook);
    assert_contains(&run(&site, &json!([sh("echo password")])).exits(1).printed(), "No passwords");
    assert!(site.requests().is_empty());
    assert_eq!(results(run(&site, &json!([sh("echo hi")]))), ["hi"]);
}

#[test]
fn cursors_hooks_get_cursors_input_and_can_deny() {
    let site = project();
    site.define_mcp_server();
    site.write("a", "text");
    let denial = prints(&json!({"permission": "deny", "agent_message": "Not here"}));
    site.write(".cursor/hooks/deny.sh", format!("{RECORD}; {denial}"));
    let hook = json!({"command": "sh hooks/deny.sh"});
    let hooks = json!({
        "beforeShellExecution": [{"command": "sh .cursor/hooks/deny.sh", "matcher": "curl|wget"}],
        "beforeReadFile": [hook],
        "beforeMCPExecution": [hook],
        "subagentStart": [hook],
        "preToolUse": [{"command": "sh hooks/deny.sh", "matcher": "Write"}],
    });
    site.write(".cursor/hooks.json", json!({"version": 1, "hooks": hooks}).to_string());
    let calls = json!([
        sh("echo curl"),
        ["read", {"path": "a"}],
        ["notes__add", {"n": 1}],
        task("general", &json!([])),
        ["edit", {"path": "a", "old_string": "text", "new_string": "x"}],
        sh("echo fine"),
    ]);

    let results = results(run(&site, &calls));

    results[..5].iter().for_each(|result| assert_contains(result, "denied it: Not here"));
    assert_eq!(results[5], "fine");
    let [shell, read, mcp, task, edit] = inputs(&site).try_into().unwrap();
    assert_eq!([&shell["command"], &read["content"]], ["echo curl", "text"]);
    assert_eq!([&mcp["tool_name"], &mcp["tool_input"]], ["add", r#"{"n":1}"#]);
    assert_eq!([&task["subagent_type"], &edit["tool_name"]], ["generalPurpose", "Write"]);
}

#[test]
fn a_kill_during_an_after_hook_repeats_neither_the_verdict_nor_the_call() {
    let site = project();
    let after = format!(
        "{RECORD}; {}; echo formatted > $ABIDE_WORKSPACE/a; echo Looks good",
        until_marked("go")
    );
    site.write(
        "abide.toml",
        format!(
            "[hooks.check]\nbefore = ['shell']\ncommand = '{RECORD}'\n\
             [hooks.format]\nafter = '*'\ntimeout = '5m'\ncommand = '{after}'"
        ),
    );
    site.git_init();
    let calls = json!([sh("echo once >> $MARKS/ran; echo raw | tee a")]);
    let mut first = run(&site, &calls).spawn();
    first.runs_until(|_| site.marks("inputs").len() == 2);
    first.kill();
    site.mark("go");

    let result = results(run(&site, &calls)).remove(0);

    assert_eq!(result, "raw\n\n\n<hook-note>Looks good</hook-note>");
    assert_eq!(site.marks("ran"), ["once"]);
    let stages = inputs(&site).into_iter().map(|input| text(&input, "stage"));
    assert_eq!(Vec::from_iter(stages), ["before", "after", "after"]);
    assert_contains(
        &site.abide(["show", &site.root_id(), "--diff"]).succeeds().stdout,
        "+formatted",
    );
}

#[test]
fn a_formatters_changes_after_a_write_are_saved_as_the_agents() {
    let site = project();
    let hook = json!({"command": "echo formatted > a; echo Reformatted >&2; exit 2"});
    claude_hook(&site, "PostToolUse", "Write", &hook);
    site.git_init();
    let result =
        results(run(&site, &json!([["write", {"path": "a", "content": "raw"}]]))).remove(0);
    assert_contains(&result, "reported a problem: Reformatted");
    assert_contains(
        &site.abide(["show", &site.root_id(), "--diff"]).succeeds().stdout,
        "+formatted",
    );
}

#[test]
fn a_hook_in_another_workspace_runs_the_projects_script() {
    let site = project();
    site.write("ci/check.sh", "echo \"In $(basename $PWD).\" >&2; exit 2");
    site.write("../checkout/ci/check.sh", "exit 0");
    for (command, place) in [
        ("sh -eu ci/check.sh", "In project."),
        ("cd ci && sh check.sh", "In ci."),
        ("sh $CLAUDE_PROJECT_DIR/ci/check.sh", "In checkout."),
    ] {
        claude_hook(&site, "PreToolUse", "Bash", &json!({"command": command}));
        let call = tool_call(&site, "shell", &json!({"command": "true"}));
        call.args(["--workspace", "../checkout"]).is_refused(place);
    }
}

#[test]
fn a_hook_denies_the_same_calls_from_a_subdirectory() {
    let site = project();
    site.write("db/seed.sql", "");
    site.write("deny.sh", "test ! -f db/seed.sql || exit 2");
    for command in [
        "if grep -qE '(CONTROL|db/seed.sql)'; then exit 2; fi",
        "[ ! -f deny.sh ] || sh deny.sh",
        "sh $CLAUDE_PROJECT_DIR/deny.sh",
    ] {
        claude_hook(&site, "PreToolUse", "Bash", &json!({"command": command}));
        let call = tool_call(&site, "shell", &json!({"command": "cat ../db/seed.sql"}));
        call.in_dir(site.project.join("db")).is_refused("denied it");
    }
}

#[cfg(target_os = "linux")]
#[test]
fn a_hook_that_the_sandbox_breaks_says_how_to_expose_its_files() {
    let site = project();
    site.write("../elsewhere/check.sh", "");
    claude_hook(&site, "PreToolUse", "Bash", &json!({"command": "cat ../elsewhere/check.sh"}));
    site.write(".claude/settings.local.json", r#"{"sandbox": {"enabled": true}}"#);
    tool_call(&site, "shell", &json!({"command": "true"})).is_refused("pass --sandbox-read");
}

#[test]
fn a_tool_in_another_workspace_runs_its_own_script_from_the_project() {
    let site = project();
    site.write(
        "bot/tools/own.toml",
        "description = 'A tool.'\ncommand = ['sh', 'bot/tools/own.sh']",
    );
    site.define_tool("build", "sh build.sh", "");
    for (tool, script, expected) in
        [("own", "bot/tools/own.sh", "project\n"), ("build", "build.sh", "checkout\n")]
    {
        site.write(script, "echo project");
        site.write(format!("../checkout/{script}"), "echo checkout");
        let call = tool_call(&site, tool, &json!({})).args(["--workspace", "../checkout"]);
        assert_eq!(call.succeeds().stdout, expected);
    }
}
