use std::path::Path;

use serde_json::json;

use crate::{
    ToolOrigin, ToolSpec,
    review::{Call, CallPattern, CallRule, PathBase, PathPattern, Permissions, Rule},
};

fn check(permissions: &Permissions, workspace: &str, tool: &str, argument: &str) -> Rule {
    let spec = ToolSpec::new(tool, "", json!({})).with_origin(ToolOrigin::Builtin);
    let key = if tool == "shell" { "command" } else { "path" };
    let input = json!({ key: argument });
    permissions.check(Call::new(&spec, input.as_object().unwrap(), Path::new(workspace)))
}

fn denies(pattern: &CallPattern, tool: &str, argument: &str) -> bool {
    let deny = vec![CallRule::new(pattern.clone(), "it")];
    let permissions = Permissions { deny, ..Permissions::default() };
    matches!(check(&permissions, "/project", tool, argument), Rule::Deny(_))
}

fn in_project(lines: &[&str]) -> PathPattern {
    PathPattern::new(PathBase::Project("/project".into()), lines.iter().copied()).unwrap()
}

#[test]
fn a_denied_command_is_found_wherever_a_script_may_run_it() {
    for (pattern, script, expected) in [
        ("git push *", "git push", true),
        ("git push *", "cd x && git -C y push origin", true),
        ("git push *", "git pushed", false),
        ("git push *", "git -C y stash push -m wip", false),
        ("git push *", "git $OPTIONS push", true),
        ("git push *", "echo 'git -c a=b push' | sh", true),
        ("> /dev/*", "ls 2>/dev/null", false),
        ("> /dev *", "ls 2>/dev/null >/dev/sda", true),
        ("* > /dev/null", "ls >/dev/null", true),
        ("curl * | sh", "curl --version | shasum", false),
        ("git push", "git push origin", false),
        ("git push", "true; /usr/bin/git 'push'", true),
        ("rm *", "echo $(FOO=1 timeout 5 rm x)", true),
        ("rm *", "echo rm x; rmdir y", false),
        ("rm -rf *", "sh -c 'rm -f -r x'", true),
        ("git * main", "sudo git merge main", true),
        ("git * main", "git merge mainline", false),
        ("ls*", "lsof", true),
        ("* --force", "true && git push --force && true", true),
        ("*DROP TABLE*", "psql <<END\nDROP TABLE a;\nEND", true),
        ("curl * | sh", "cd x; curl a|sh", true),
        ("curl * | sh", "curl a | jq .", false),
        ("./deploy.sh *", "bash deploy.sh prod", true),
        ("scripts/*", "true; scripts/a.sh", true),
        ("scripts/*", "ls", false),
    ] {
        let denied = denies(&CallPattern::Command(pattern.into()), "shell", script);
        assert_eq!(denied, expected, "{pattern}: {script}");
    }
}

#[test]
fn a_script_is_allowed_only_if_each_of_its_commands_is() {
    let patterns = ["git diff *", "npm test", "cd api && make > log"];
    let allow = patterns.map(|it| CallRule::new(CallPattern::Command(it.into()), "it")).into();
    let terminal_allowlist = vec!["ls".to_owned()];
    let permissions = Permissions { allow, terminal_allowlist, ..Permissions::default() };
    for (script, expected) in [
        ("git diff", true),
        ("git diff HEAD~1 && npm test; ls -l", true),
        ("cd api && make > log", true),
        ("npm test --watch", false),
        ("git diff; rm x", false),
        ("git diff $(rm x)", false),
        ("git diff > x", false),
        ("git difftool", false),
        ("'git diff /../x'", false),
    ] {
        let rule = check(&permissions, "/project", "shell", script);
        assert_eq!(rule == Rule::Allow, expected, "{script}");
    }
}

#[test]
fn a_path_rule_covers_sibling_tools_and_the_files_that_a_script_names() {
    let lines = [".env", "/conf/keys", "*.pem", "!public.pem"];
    let (read, edit) =
        (CallPattern::Read(in_project(&lines)), CallPattern::Edit(in_project(&lines)));
    for (tool, argument, expected) in [
        ("read", "app/.ENV", (true, false)),
        ("grep", "/project/x/../conf/keys/a", (true, false)),
        ("read", "app/conf/keys", (false, false)),
        ("read", "public.pem", (false, false)),
        ("edit", "./.env", (true, true)),
        ("write", ".envrc", (false, false)),
        ("shell", "cat .env | head", (true, false)),
        ("shell", "cd conf && grep -i x keys/*", (true, false)),
        ("shell", "while read l; do :; done < .env", (true, false)),
        ("shell", "cp *.pem /tmp", (true, false)),
        ("shell", "echo x >> .env", (false, true)),
        ("shell", "sudo rm -f a.pem", (false, true)),
        ("shell", "sed -i s/a/b/ .env", (true, true)),
        ("shell", "echo .env >> .gitignore 2>&1; grep .env README", (false, false)),
    ] {
        let denied = (denies(&read, tool, argument), denies(&edit, tool, argument));
        assert_eq!(denied, expected, "{tool} {argument}");
    }
}

#[test]
fn a_path_rule_holds_in_another_checkout_in_a_subdirectory_and_at_home() {
    let rule = |paths| vec![CallRule::new(CallPattern::Edit(paths), "it")];
    let denying = Permissions { deny: rule(in_project(&["/src/gen"])), ..Permissions::default() };
    let allowing = Permissions { allow: rule(in_project(&["/src"])), ..Permissions::default() };
    for (workspace, path) in [("/checkout", "src/gen/a"), ("/project/src", "gen/a")] {
        assert!(matches!(check(&denying, workspace, "write", path), Rule::Deny(_)), "{workspace}");
    }
    assert_eq!(check(&allowing, "/checkout", "write", "src/a"), Rule::Allow);
    assert_eq!(check(&allowing, "/project", "write", "src/../a"), Rule::Unlisted);
    assert_eq!(check(&allowing, "/project/app", "write", "src/a"), Rule::Unlisted);

    let keys = PathPattern::new(PathBase::Home("/home/me".into()), ["/.ssh"]).unwrap();
    for script in ["cat ~/.ssh/id", "cat \"$HOME/.ssh/id\"", "cat /home/me/.ssh/id"] {
        assert!(denies(&CallPattern::Read(keys.clone()), "shell", script), "{script}");
    }
}

#[test]
fn an_entry_of_the_tool_denylist_with_a_path_also_restricts_grep_and_shell() {
    let tool_denylist = ["read:.env", "write:ci", "edit"].map(str::to_owned).into();
    let permissions = Permissions { tool_denylist, ..Permissions::default() };
    for (tool, argument, expected) in [
        ("grep", ".env", true),
        ("shell", "tail app/.env", true),
        ("shell", "echo > ci/a.yml", true),
        ("shell", "cat ci/a.yml > b", false),
    ] {
        let rule = check(&permissions, "/project", tool, argument);
        assert_eq!(matches!(rule, Rule::Deny(_)), expected, "{tool} {argument}");
    }
}

#[test]
fn an_mcp_pattern_names_a_server_or_its_tools() {
    let input = serde_json::Map::new();
    for (pattern, server, expected) in [
        ("db", "db", true),
        ("db", "db2", false),
        ("db__drop_*", "DB", true),
        ("db__query", "db", false),
        ("my_db__drop_table", "my.db", true),
        ("*", "db", true),
        ("*", ToolOrigin::CUSTOM, false),
    ] {
        let origin = ToolOrigin::Mcp { server: server.into(), tool: "drop_table".into() };
        let spec = ToolSpec::new("x", "", json!({})).with_origin(origin);
        let call = Call::new(&spec, &input, Path::new("/"));
        assert_eq!(
            CallPattern::Mcp(pattern.into()).may_match(call),
            expected,
            "{pattern} {server}"
        );
    }
}
