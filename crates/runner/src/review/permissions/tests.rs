use serde_json::json;

use super::*;
use crate::ToolCall;

fn list(entries: &[&str]) -> Vec<String> {
    entries.iter().map(|&entry| entry.to_owned()).collect()
}

fn builtin(permissions: &Permissions, name: &str, input: Value) -> Rule {
    let spec = ToolSpec::new(name, "", json!({})).with_origin(ToolOrigin::Builtin);
    permissions.rule(&spec, &ToolCall::new(name, input).input)
}

fn allows(entries: &[&str], command: &str) -> bool {
    let permissions = Permissions { terminal_allowlist: list(entries), ..Permissions::default() };
    builtin(&permissions, "shell", json!({ "command": command })) == Rule::Allow
}

fn denies(entry: &str, command: &str) -> bool {
    let permissions = Permissions { terminal_denylist: list(&[entry]), ..Permissions::default() };
    matches!(builtin(&permissions, "shell", json!({ "command": command })), Rule::Deny(_))
}

/// Fails with all the cases for which `check` is false.
#[track_caller]
fn all(cases: &[&str], check: impl Fn(&str) -> bool) {
    let wrong: Vec<_> = cases.iter().filter(|case| !check(case)).collect();
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn plain_scripts_of_listed_commands_are_allowed() {
    let scripts = [
        "git status",
        "git status 2>&1 | wc -l >/dev/null && ls 2> /dev/null",
        "  git   status -s\n",
        "'git' \"status\" --format='%h $x' HEAD~1 übung.txt",
        "git status && ls -1 | wc -l; ls || ls\nls",
        "ls \"a; b\" '' \"\" 'two\nlines' \"two\nlines\"",
    ];
    all(&scripts, |script| allows(&["git status", "ls", "wc"], script));
}

#[test]
fn anything_more_than_the_listed_command_is_not_that_command() {
    let scripts = [
        "",
        "git",
        "gitk status",
        "Git status",
        "./git status",
        "git statuses",
        "'git status'",
        "git status; rm -rf x",
        "git status\nrm -rf x",
        "git status\n\\rm -rf x",
        "git status \\\n; rm x",
        "git status | sh",
        "git status &",
        "git status $(rm x)",
        "git status `rm x`",
        "git status \"$(rm x)\"",
        "git status \"`rm x`\"",
        "git status``x",
        "git status <(rm x)",
        "git status $HOME",
        "git status ${x:=y}",
        "git status $'\\x41'",
        "git status *",
        "git status {a,b}",
        "git status ~",
        "git status > x",
        "git status 2>&1 > x",
        "git status >/dev/null.txt",
        "git status >/dev/null x",
        "git status 2>&1; rm x",
        "git status <<< x",
        "GIT_DIR=x git status",
        "PATH=.; git status",
        "(git status)",
        "git() { rm x; }; git status",
        "git status 'unclosed",
        "git\rstatus",
        "git\u{a0}status",
        "git status\\ x",
        "git status\0; rm x",
        "git status #\nrm x",
    ];
    all(&scripts, |script| !allows(&["git status", "", " ", ":*"], script));
}

#[test]
fn an_allowlist_entry_can_give_a_pattern_for_the_arguments() {
    let entries = ["npm:install*", "cargo:test", "npm run test:unit", "git log:*", "make check-*"];
    let allowed =
        ["npm install x", "cargo test", "npm run test:unit -x", "git log", "make check-a"];
    all(&allowed, |script| allows(&entries, script));
    let unlisted = ["npm publish", "cargo test x", "npm run test unit", "git logs", "make all"];
    all(&unlisted, |script| !allows(&entries, script));
}

#[test]
fn a_deny_rule_finds_its_command_anywhere() {
    let scripts = [
        "rm x",
        "ls; rm x",
        "ls && ls | rm x &",
        "ls\n\\rm x",
        "echo $(rm x)",
        "echo \"a `rm x`\"",
        "echo `echo \\`rm x\\``",
        "echo ${y:-`rm x`}",
        "cat <(rm x)",
        "cat <<E\n`rm x`\nE",
        "cat <<-E\n\t$(rm x)\n\tE",
        "if true; then for f in a; do rm $f; done; fi",
        "f() { rm x; }",
        "A=1 >log rm x",
        "'rm' x",
        "r\"\"m x",
        "\\rm x",
        "r\\\nm x",
        "$'rm' x",
        "ls ` `\nrm x",
        "rm ``x",
        "ls # \\\nrm x",
        "''\\rm x",
        "/bin/rm x",
        "\"$BIN\"/rm x",
        "RM x",
        "{rm,x}",
        "env -i A=1 rm x",
        "env -S 'rm x'",
        "sudo -u root /bin/rm x",
        "time nice -n 1 timeout 5 rm x",
        "ls | xargs -0 rm",
        "find . -name x -exec rm {} \\;",
        "sh -c 'ls; rm x'",
        "bash -lc \"ls\nrm x\"",
        "sudo bash -c \"sh -c \\\"rm $x\\\"\"",
        "eval rm x",
        "trap 'rm x' EXIT",
        "echo 'rm x' | sh",
        "bash <<'E'\nrm x\nE",
        "bash <<< 'rm x'",
        "c=rm; $c x",
        "c=rm; sudo $c x",
        "$(which rm) x",
        "rm x; fi (",
    ];
    all(&scripts, |script| denies("rm", script));
}

#[test]
fn a_deny_rule_ignores_a_command_that_is_only_mentioned() {
    let scripts = [
        "rmdir x",
        "echo rm",
        "git commit -m 'rm x'",
        "timeout 9 git commit -m 'rm x'",
        "ls # rm x",
        "echo \\\n  rm",
        "find . -name rm",
        "command -v rm",
        "bash -c 'echo rm'",
        "$PYTHON x.py",
        "cat > x.sh <<'E'\nrm $(ls)\nE",
    ];
    all(&scripts, |script| !denies("rm", script));
}

#[test]
fn a_deny_rule_finds_its_arguments_however_they_are_ordered() {
    all(&["rm -fr x", "rm -r -f x", "rm x -vrf", "sudo rm -rf x"], |s| denies("rm -rf", s));
    all(&["rm -r x", "rm --force x", "rm x; ls -rf"], |s| !denies("rm -rf", s));
    let pushes = ["git -C x push o --force", "git push --force=1", "git >log push --force"];
    all(&pushes, |script| denies("git push --force", script));
    all(&["git push", "git pull --force"], |script| !denies("git push --force", script));
    all(&["npm:publish*", "npm publish:*", "npm publish *"], |entry| denies(entry, "npm publish"));
    assert!(denies("export", "export A=1") && !denies("", "ls"));
}

#[test]
fn deep_nesting_and_great_length_neither_crash_nor_hide_a_command() {
    let scripts = [
        format!("{}rm x{}", "echo $(".repeat(20_000), ")".repeat(20_000)),
        format!("{}rm x", "(".repeat(50_000)),
        format!("{}rm x", "ls && ".repeat(20_000)),
        format!("{}rm x", "env ".repeat(20_000)),
        format!("{}rm x", "ls;".repeat(100_000)),
        (0..12).fold("rm x".to_owned(), |script, _| format!("sh -c {script:?}")),
    ];
    for (i, script) in scripts.iter().enumerate() {
        assert!(denies("rm", script) && !allows(&["ls", "echo"], script), "script {i}");
    }
}

#[test]
fn a_deny_rule_beats_an_allowlist_and_is_named() {
    let permissions = Permissions {
        terminal_allowlist: list(&["git"]),
        terminal_denylist: list(&["git push"]),
        ..Permissions::default()
    };
    assert_eq!(
        builtin(&permissions, "shell", json!({ "command": "git push" })),
        Rule::Deny("the rule `git push` in terminalDenylist forbids it".into())
    );
}

#[test]
fn mcp_rules_name_a_server_and_a_tool_in_any_case() {
    let permissions = Permissions {
        mcp_allowlist: list(&["GitHub:*", "linear", "custom-user-tools:shell"]),
        mcp_denylist: list(&["*:delete_*", "prod"]),
        terminal_denylist: list(&["rm"]),
        ..Permissions::default()
    };
    let rule = |server: &str, tool: &str| {
        let origin = ToolOrigin::Mcp { server: server.into(), tool: tool.into() };
        let spec = ToolSpec::new(tool, "", json!({})).with_origin(origin);
        permissions.rule(&spec, &ToolCall::new(tool, json!({ "command": "rm x" })).input)
    };
    assert_eq!(rule("github", "get_issue"), Rule::Allow);
    assert_eq!(rule(ToolOrigin::CUSTOM, "shell"), Rule::Allow);
    assert_eq!(rule("linear", "get_issue"), Rule::Unlisted);
    assert!(matches!(rule("github", "Delete_repo"), Rule::Deny(_)));
    assert!(matches!(rule("prod", "query"), Rule::Deny(_)));
}

#[test]
fn built_in_tools_are_denied_by_name_or_by_any_spelling_of_a_path() {
    let tool_denylist = list(&["shell", "*:.env", "write:.github/workflows/", "edit:*.lock"]);
    let permissions = Permissions { tool_denylist, ..Permissions::default() };
    let denied = |call: &str| {
        let (tool, path) = call.split_once(' ').unwrap();
        matches!(builtin(&permissions, tool, json!({ "path": path })), Rule::Deny(_))
    };
    let calls = [
        "shell x",
        "read .env",
        "read ./a/../.ENV",
        "grep /home/me/app/.env",
        "write .github//x/../workflows/ci.yml",
        "edit a/b/Cargo.lock",
    ];
    all(&calls, denied);
    all(&["read .envrc", "read .github/workflows/ci.yml", "edit lock"], |call| !denied(call));
}

#[test]
fn built_in_tools_are_allowed_only_under_the_path_as_written() {
    let tool_allowlist = list(&["edit:src", "edit:docs/**/*.md", "edit:"]);
    let permissions = Permissions { tool_allowlist, ..Permissions::default() };
    let allowed =
        |path: &str| builtin(&permissions, "edit", json!({ "path": path })) == Rule::Allow;
    all(&["src/a.rs", "./src/a/b.rs", "docs/a.md", "docs/a/b/c.md"], allowed);
    all(&["src/../x", "../src/a", "/src/a", "x/src/a", "srcs/a", "docs/a.sh"], |p| !allowed(p));
}

/// Runs random scripts in bash, because the grammar can differ from what a real shell does.
#[cfg(unix)]
#[test]
fn the_rules_agree_with_a_real_shell() {
    const PIECES: &[&str] = &[
        "good", "good ", "good ", "bad", " bad", "bad ", " ", " ", "\t", "\n", "\n", "\r", ";",
        "&&", "||", "|", "'", "\"", "''", "\"\"", "\\", "\\\n", "#", "`", "$(", ")", "$", "$x",
        "x=", "=", "==", "-", "1", "é", "!", "{ ", "}", ">&2", "eval ", "<<E\n", "\nE\n",
    ];
    // The scripts' redirections create files.
    let scratch = tempfile::tempdir().unwrap();
    let mut rng = fastrand::Rng::with_seed(2);
    let (mut allowed, mut caught, mut wrong) = (0, 0, Vec::new());
    for _ in 0..4_000 {
        let start = ["", "good ", "good "][rng.usize(..3)];
        let pieces = (0..rng.usize(1..7)).map(|_| PIECES[rng.usize(..PIECES.len())]);
        let script: String = std::iter::once(start).chain(pieces).collect();
        if !script.contains("bad") {
            continue;
        }
        let program =
            format!("PATH=/none; exec 3>&1; good() {{ :; }}; bad() {{ echo RAN >&3; }}\n{script}");
        #[expect(clippy::disallowed_methods, reason = "the test compares the parser with bash")]
        let mut bash = std::process::Command::new("bash");
        let output = bash.current_dir(&scratch).args(["-c", &program]).output().unwrap();
        let ran = String::from_utf8_lossy(&output.stdout).contains("RAN");
        let is_allowed = allows(&["good"], &script);
        allowed += usize::from(is_allowed);
        caught += usize::from(ran);
        // A deny rule cannot match a name that is built from a variable, as in `$1bad`.
        let has_variable = script.replace("$(", "").contains('$');
        if ran && (is_allowed || !has_variable && !denies("bad", &script)) {
            wrong.push((script, is_allowed));
        }
    }
    assert!(wrong.is_empty(), "{wrong:?}");
    assert!(allowed > 10 && caught > 10, "{allowed} allowed, {caught} caught");
}
