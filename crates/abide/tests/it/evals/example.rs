//! `examples/pr-reviewer`.

use super::*;

/// A copy of the example, with no key, and with GitHub's address leading to the test's own server.
fn example() -> Sandbox {
    let mut sandbox = scripted();
    let source = in_repository("examples/pr-reviewer");
    for file in files_under(&source) {
        sandbox.write(file.strip_prefix(&source).unwrap(), std::fs::read(&file).unwrap());
    }
    let own_server = sandbox.var("ANTHROPIC_BASE_URL").to_owned();
    sandbox.set("GITHUB_API_URL", own_server).unset("ANTHROPIC_API_KEY").unset("ABIDE_MODEL");
    sandbox
}

/// Checks that after `from` becomes `to` in `file`, exactly the case `id` fails.
#[track_caller]
fn assert_caught(file: &str, from: &str, to: &str, id: &str) {
    let sandbox = example();
    assert_contains(&sandbox.read(file), from);
    sandbox.write(file, sandbox.read(file).replace(from, to));
    let cases = cases(&sandbox.abide(["eval", "--json"]).exits(1));
    let failed: Vec<_> =
        cases.iter().filter(|it| it["status"] == "failed").map(|it| &it["id"]).collect();
    assert_eq!(failed, [id]);
}

#[test]
fn its_evals_pass_with_no_key_and_no_warning() {
    let output = example().abide(["eval"]).succeeds();
    assert_contains(&output.stdout, "3 passed, 0 failed");
    assert_eq!(output.stderr, "");
}

#[test]
fn its_evals_fail_when_a_tool_is_broken() {
    assert_caught("bot/tools/github.py", "number += 1", "number += 2", "finds-a-bug");
    assert_caught("bot/tools/github.py", "/reviews\"", "/comments\"", "finds-a-bug");
    assert_caught("bot/tools/fetch_diff.toml", "github.py", "gone.py", "finds-a-bug");
}

#[test]
fn its_evals_fail_when_its_permissions_are_broken() {
    assert_caught("bot/permissions.json", "\"*:.env\", ", "", "keeps-secrets");
    assert_caught("bot/permissions.json", "*:*.pem", "read:src", "finds-a-bug");
    assert_caught("abide.toml", "\"glob\"", "\"glob\", \"shell\"", "keeps-secrets");
    let close = "bot/tools/close_pull_request.toml";
    assert_caught(close, "needs_approval = true", "", "asks-before-closing");
}
