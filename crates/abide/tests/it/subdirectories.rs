//! A command in a subdirectory finds its project, and keeps the rules of every directory above it.

use crate::support::*;

const DENY_RM: &str = r#"{"terminalDenylist": ["rm"]}"#;

/// Returns a sandbox whose model runs its prompt as a command, and reports the result.
fn obeying() -> Sandbox {
    Sandbox::new(Store::Default, |request| match request.turns {
        0 => shell(request.prompt()),
        _ => report(request),
    })
}

fn claude_hook(command: &str) -> String {
    let hooks = json!([{"matcher": "Bash", "hooks": [{"type": "command", "command": command}]}]);
    json!({"hooks": {"PreToolUse": hooks}}).to_string()
}

#[test]
fn the_rules_of_every_directory_on_the_way_hold_whichever_is_the_project() {
    let claude = r#"{"permissions": {"deny": ["Bash(rm:*)"]}}"#;
    for files in [
        [(".cursor/permissions.json", DENY_RM), ("web/AGENTS.md", "Be brief.")],
        [("abide.toml", ""), ("web/.cursor/permissions.json", DENY_RM)],
        [(".claude/settings.json", claude), ("web/abide.toml", "")],
        [("bot/permissions.json", DENY_RM), ("web/bot/tools/weather.py", "")],
    ] {
        let sandbox = obeying();
        files.iter().for_each(|(path, text)| sandbox.write(path, text));
        sandbox.write("web/notes.txt", "mine");
        sandbox.git_init();
        let run = sandbox.abide(["run", "rm notes.txt"]).in_dir(sandbox.project.join("web"));
        assert_contains(&run.succeeds().stdout, "forbids it");
    }
}

#[test]
fn a_command_that_is_suggested_in_a_subdirectory_works_at_the_top() {
    let sandbox = obeying();
    sandbox.write("abide.toml", "");
    sandbox.write("web/notes.txt", "");
    let run = sandbox.abide(["run", "ls", "--max-steps", "1"]).in_dir(sandbox.project.join("web"));
    let stderr = run.exits(75).stderr;
    let (_, suggested) = stderr.rsplit_once("or: abide ").unwrap();
    assert_contains(&sandbox.sh(&format!("$ABIDE {suggested}")).succeeds().stdout, "notes.txt");
}

#[test]
fn a_rule_about_a_path_holds_from_inside_that_path_and_on_a_worker() {
    for (file, rule) in [
        ("bot/permissions.json", r#"{"toolDenylist": ["read:web/keys"]}"#),
        (".claude/settings.json", r#"{"permissions": {"deny": ["Read(/web/keys/**)"]}}"#),
    ] {
        let sandbox = obeying();
        sandbox.write(file, rule);
        sandbox.write("web/keys/a.txt", "private");
        sandbox.git_init();
        let in_web = |args: &[&str]| sandbox.abide(args).in_dir(sandbox.project.join("web"));
        assert_contains(&in_web(&["run", "cat keys/a.txt"]).succeeds().stdout, "forbids it");

        in_web(&["submit", "head keys/a.txt"]).succeeds();
        in_web(&["worker", "--drain"]).succeeds();
        assert_contains(outputs(&sandbox.last_request())[0], "forbids it");
    }
}

#[test]
fn a_hook_at_the_top_guards_a_project_below_it_and_cannot_be_edited() {
    let sandbox = obeying();
    sandbox.write(".claude/settings.json", claude_hook("sh $CLAUDE_PROJECT_DIR/check.sh"));
    sandbox.write("check.sh", "! grep -q deploy || { echo 'Not today' >&2; exit 2; }");
    sandbox.write("agent/abide.toml", "");
    sandbox.git_init();
    let run = |prompt| sandbox.abide(["run", prompt, "--dir", "agent"]).succeeds().stdout;
    assert_contains(&run("echo deploy"), "Not today");
    assert_contains(&run("echo > check.sh"), "is protected");
    assert_contains(&run("echo > .claude/settings.json"), "is protected");
    assert_contains(&run("echo > .claude/settings.local.json"), "is protected");
}

#[test]
fn info_names_the_files_above_a_project_by_relative_paths() {
    let sandbox = obeying();
    sandbox.write(".claude/settings.json", claude_hook("sh check.sh"));
    let local = r#"{"model": "opus", "permissions": {"deny": ["Bash(rm:*)"]}}"#;
    sandbox.write(".claude/settings.local.json", local);
    sandbox.write("check.sh", "");
    sandbox.write("agent/abide.toml", "");
    sandbox.git_init();

    let info = sandbox.abide(["info", "--json", "--dir", "agent"]).succeeds().json().remove(0);

    let (shared, local) = ("../.claude/settings.json", "../.claude/settings.local.json");
    assert_eq!(info["permissions"]["files"], json!([shared, local, "../check.sh"]));
    assert_eq!(info["permissions"]["deny"], json!([format!("`Bash(rm:*)` in {local}")]));
    assert_eq!(info["guards"][0]["file"], shared);
    assert_eq!(info["unused"], json!({local: ["model"]}));
}

#[test]
fn the_allow_rules_of_a_surrounding_directory_have_no_effect() {
    let sandbox = obeying();
    sandbox.write(".claude/settings.json", r#"{"permissions": {"allow": ["Bash(touch:*)"]}}"#);
    sandbox.write(".cursor/permissions.json", r#"{"terminalAllowlist": ["touch"]}"#);
    sandbox.write("agent/abide.toml", "");
    let own = r#"{"permissions": {"defaultMode": "dontAsk", "allow": ["Bash(echo:*)"]}}"#;
    sandbox.write("agent/.claude/settings.json", own);
    sandbox.git_init();
    let run = |prompt| sandbox.abide(["run", prompt, "--dir", "agent"]).succeeds().stdout;
    assert_contains(&run("touch made"), "only the calls that a rule allows");
    assert!(!run("echo hi 2>&1").contains("only the calls"));
}

#[test]
fn another_checkouts_settings_restrict_but_run_nothing() {
    let sandbox = obeying();
    sandbox.write("../bot/abide.toml", "");
    sandbox.write(".claude/settings.json", claude_hook("touch $MARKS/ran"));
    sandbox.git_init();

    let paused = sandbox.abide(["run", "touch made", "--dir", "../bot"]).exits(3);
    assert_contains(&paused.stderr, "outside the project's checkout");
    assert!(!sandbox.root.join("marks/ran").exists());

    sandbox.write(".claude/settings.json", "{");
    sandbox.abide(["run", "true", "--dir", "../bot"]).is_refused("project/.claude/settings.json");
    assert_contains(&sandbox.abide(["validate", "--dir", "../bot"]).exits(2).printed(), "JSON");
}

#[test]
fn a_subdirectory_has_its_projects_settings_and_rules() {
    for is_in_git in [true, false] {
        let sandbox = Sandbox::new(Store::Default, |request| match request.turns {
            0 => shell("rm notes.txt"),
            _ => report(request),
        });
        sandbox.write("abide.toml", "name = 'shop'");
        sandbox.write("bot/permissions.json", r#"{"terminalDenylist": ["rm"]}"#);
        // Neither of these makes the subdirectory a project.
        sandbox.write("src/bot/mod.rs", "");
        sandbox.write("src/AGENTS.md", "Be brief.");
        sandbox.write("src/notes.txt", "mine");
        if is_in_git {
            sandbox.git_init();
        }
        let run = sandbox.abide(["run", "Go"]).in_dir(sandbox.project.join("src")).succeeds();
        assert_contains(&run.stdout, "terminalDenylist");
        assert_eq!(sandbox.agents()[0]["project"], "shop");
    }
}

#[test]
fn the_search_for_a_project_ends_at_the_checkout_the_home_and_a_public_directory() {
    let sandbox = Sandbox::new(Store::Sqlite, |_| say("Done"));
    for folder in ["home", "public", "outer"] {
        sandbox.write(format!("../{folder}/abide.toml"), "not valid");
        sandbox.write(format!("../{folder}/inner/notes.txt"), "");
    }
    let validate = |folder| sandbox.abide(["validate"]).in_dir(sandbox.root.join(folder));
    validate("outer/inner").exits(2);

    sandbox.sh("chmod 777 ../public; git init -q ../outer/inner").succeeds();
    for folder in ["home/inner", "public/inner", "outer/inner"] {
        validate(folder).succeeds();
    }
}
