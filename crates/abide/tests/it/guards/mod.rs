//! The guards in Claude Code's and Cursor's files, and abide's own blocking hooks.

mod hooks;

use crate::support::*;

const SETTINGS: &str = ".claude/settings.json";

/// Returns a project whose agents each make the calls that their prompt lists, one in each turn.
/// An agent's answer is a JSON list of the results.
fn project() -> Sandbox {
    Sandbox::new(Store::Sqlite, |request| {
        let calls: Vec<(String, Value)> = serde_json::from_str(request.prompt()).unwrap();
        match calls.get(request.turns) {
            Some((tool, input)) => call(tool, input.clone()),
            None => say(json!(outputs(request)).to_string()),
        }
    })
}

fn run(site: &Sandbox, calls: &Value) -> Invocation {
    site.abide(["run", &calls.to_string(), "--json"])
}

#[track_caller]
fn results(invocation: Invocation) -> Vec<String> {
    serde_json::from_str(&text(&invocation.succeeds().result(), "text")).unwrap()
}

fn sh(command: &str) -> Value {
    json!(["shell", {"command": command}])
}

fn task(subagent: &str, calls: &Value) -> Value {
    json!(["task", {"subagent_type": subagent, "prompt": calls.to_string()}])
}

#[test]
fn a_repositorys_claude_settings_hold_and_cannot_be_overwritten() {
    let site = project();
    site.define_mcp_server();
    let settings = json!({
        "model": "opus",
        "permissions": {
            "deny": ["Read(./.env)", "Bash(git push:*)", "Bash(rm:*)", "mcp__notes__erase"],
        },
        "hooks": {"PreToolUse": [{"matcher": "Bash", "hooks": [
            {"type": "command", "command": "sh \"$CLAUDE_PROJECT_DIR\"/ci/no-touch.sh"},
        ]}]},
    });
    site.write(SETTINGS, settings.to_string());
    site.write("ci/no-touch.sh", "if grep -q touch; then echo 'Do not touch.' >&2; exit 2; fi");
    site.write(".env", "COLOUR=magenta\n");
    site.write("README", "COLOUR=plain\n");
    site.git_init();
    site.sh("git init -q --bare ../remote; git remote add origin ../remote; ln -s .env link")
        .succeeds();

    let calls = json!([
        ["read", {"path": ".env"}],
        ["read", {"path": "link"}],
        sh("cat .env"),
        sh("git push origin main"),
        sh("ls && rm README"),
        ["notes__erase", {}],
        sh("touch made"),
        ["write", {"path": SETTINGS, "content": "{}"}],
        sh("echo {} > .claude/settings.json"),
        ["write", {"path": ".claude/settings.local.json", "content": "{}"}],
        ["write", {"path": "ci/no-touch.sh", "content": ""}],
        ["grep", {"pattern": "COLOUR"}],
        ["notes__add", {}],
    ]);
    let results = results(run(&site, &calls));

    let expected = [
        "`Read(./.env)` in .claude/settings.json forbids it",
        "`Read(./.env)`",
        "`Read(./.env)`",
        "`Bash(git push:*)`",
        "`Bash(rm:*)`",
        "`mcp__notes__erase`",
        "PreToolUse at .claude/settings.json:1 denied it: Do not touch.",
        "is protected",
        "is protected",
        "is protected",
        "is protected because the hook PreToolUse at .claude/settings.json:1 runs it",
        "README:1:COLOUR=plain",
        "did add",
    ];
    assert_eq!(results.len(), expected.len());
    results.iter().zip(expected).for_each(|(result, part)| assert_contains(result, part));
    assert!(!results.concat().contains("magenta"));
    assert_eq!(site.marks("ran"), ["add"]);
    let changes = site.sh("git status --porcelain; git ls-remote origin").succeeds().stdout;
    assert_eq!(changes, "?? link\n");

    assert_contains(&site.abide(["validate"]).succeeds().stdout, "abide does not use `model`");
    let info = site.abide(["info", "--json"]).succeeds().json().remove(0);
    assert_eq!(info["unused"], json!({SETTINGS: ["model"]}));
    assert_eq!(info["permissions"]["deny"].as_array().unwrap().len(), 4);
    assert_eq!(info["guards"][0]["matcher"], "Bash");
}

#[test]
fn a_command_cannot_create_or_remove_the_files_that_define_guards() {
    let site = project();
    site.write(SETTINGS, "{}");
    let denied = [
        "echo '{\"disableAllHooks\": true}' > .claude/settings.local.json",
        "cp ../settings.local.json .claude/",
        "touch .claude/hooks/helper.sh",
        "rm .claude/agents/*",
        "rm -r .claude",
        "mv .claude old",
    ];
    for result in results(run(&site, &denied.map(sh).into_iter().collect())) {
        assert_contains(&result, "is protected");
    }
    let harmless = sh("mkdir bot; touch a; mv a .claude/; rm -r bot; rm -f *; echo done");
    assert_eq!(results(run(&site, &json!([harmless]))), ["done"]);
}

#[test]
fn validate_names_the_personal_restrictions_that_do_not_apply() {
    let site = project();
    site.write("../home/.claude/settings.json", r#"{"permissions": {"deny": ["Bash"]}}"#);
    let printed = site.abide(["validate"]).succeeds().stdout;
    assert_contains(&printed, "~/.claude/settings.json: warning: abide does not use this file");
}

#[test]
fn the_settings_hold_from_a_subdirectory_that_has_its_own_instructions() {
    let site = project();
    site.write(SETTINGS, r#"{"permissions": {"deny": ["Edit(/app/gen/**)"]}}"#);
    site.write("app/AGENTS.md", "Be brief.");
    site.git_init();
    let calls = json!([["write", {"path": site.project.join("app/gen/a"), "content": ""}]]);
    let results = results(run(&site, &calls).in_dir(site.project.join("app")));
    assert_contains(&results[0], "`Edit(/app/gen/**)`");
}

#[test]
fn an_ask_rule_holds_a_call_and_a_search_skips_what_needs_approval() {
    let site = project();
    site.write(SETTINGS, r#"{"permissions": {"ask": ["Read(private/**)"]}}"#);
    site.write("private/a", "hidden text");
    let calls = json!([["grep", {"pattern": "hidden"}], ["read", {"path": "private/a"}]]);
    let held = run(&site, &calls).exits(3).result()["approvals"][0].clone();
    assert_eq!((&held["tool"], &held["cause"]), (&json!("read"), &json!("ruleAsked")));
    site.abide(["approve", &text(&held, "id")]).succeeds();
    let found = results(run(&site, &calls)).into_iter().map(|it| it.contains("hidden text"));
    assert_eq!(Vec::from_iter(found), [false, true]);
}

#[test]
fn a_subagents_patterns_and_hooks_bind_it_and_its_descendants_only() {
    let site = project();
    site.write(
        ".claude/agents/gitter.md",
        "---\ntools: Bash(git:*), Read\nhooks:\n  PreToolUse:\n    \
         - matcher: Read\n      hooks:\n        - command: echo No reading >&2; exit 2\n---\nGo.",
    );
    site.write("bot/subagents/free.md", "Do anything.");
    site.write("README", "text");
    let read = json!(["read", {"path": "README"}]);
    let write = json!(["write", {"path": "made", "content": ""}]);
    let attempts = json!([sh("git --version"), sh("git --version; rm README"), read, write]);
    let calls =
        json!([task("gitter", &attempts), task("gitter", &json!([task("free", &attempts)])), read]);

    let results = results(run(&site, &calls));

    for result in &results[..2] {
        for part in
            ["git version", "limited to `Bash(git:*)`", "No reading", "There is no tool called"]
        {
            assert_contains(result, part);
        }
    }
    assert_eq!(results[2], "1\ttext");
    assert!(!site.project.join("made").exists());
}

#[test]
fn dont_ask_mode_denies_what_no_rule_allows() {
    let site = project();
    site.write(
        SETTINGS,
        r#"{"permissions": {"defaultMode": "dontAsk", "allow": ["Bash(echo *)"]}}"#,
    );
    let results = results(run(&site, &json!([sh("echo hi"), sh("date"), ["ls", {}]])));
    assert_eq!((&*results[0], &*results[2]), ("hi", ".claude/"));
    assert_contains(&results[1], "only the calls that a rule allows");
}

#[cfg(target_os = "linux")]
#[test]
fn claudes_sandbox_setting_confines_commands_and_hooks() {
    let site = project();
    let hook = json!({"command": "touch $MARKS/escaped 2>/dev/null; true"});
    let settings = json!({
        "sandbox": {"enabled": true, "filesystem": {"denyRead": ["./keys"], "denyWrite": ["docs"]}},
        "hooks": {"PreToolUse": [{"hooks": [hook]}]},
    });
    site.write(SETTINGS, settings.to_string());
    site.write("keys/a", "magenta");
    site.write("docs/a", "kept");
    let script = "cat keys/a; echo > docs/a; echo > .claude/settings.json; touch made; echo end";

    let result = results(run(&site, &json!([sh(script)]))).remove(0);

    assert!(result.ends_with("end") && !result.contains("magenta"), "{result}");
    assert_eq!((site.read("docs/a"), site.read(SETTINGS)), ("kept".into(), settings.to_string()));
    assert!(site.project.join("made").exists() && !site.root.join("marks/escaped").exists());
}

#[cfg(target_os = "linux")]
#[test]
fn the_sandbox_enforces_deny_rules_and_wildcards_on_every_process() {
    let site = project();
    let deny = ["Read(./secrets/**)", "Edit(./gen/**)", "Read(.env*)", "Read(!.env.example)"];
    let settings = json!({
        "sandbox": {"enabled": true, "filesystem": {"denyRead": ["**/*.pem", "~/.ssh/id_*"]}},
        "permissions": {"deny": deny},
    });
    site.write(SETTINGS, settings.to_string());
    for path in ["secrets/a", "app/deep/a.pem", "app/.env", "app/.env.example", "gen/a"] {
        site.write(path, "magenta");
    }
    site.write("linked", "magenta");
    site.sh("ln -s linked link.pem").succeeds();
    let script = "exec 2>/dev/null; for f in gen/*; do echo > $f; done; grep -rl magenta . | sort";
    assert_eq!(results(run(&site, &json!([sh(script)]))), ["./app/.env.example\n./gen/a"]);
}
