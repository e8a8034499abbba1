//! `examples/pr-reviewer`.

use super::*;

/// Returns a copy of the example that has no API key, and uses the test's own server as GitHub.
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

/// Checks that only the case `id` fails after `from` is replaced with `to` in `file`.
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

#[test]
fn a_live_review_calls_github_and_its_recording_passes_offline() {
    const GITHUB: &str = r#"
import http.server, os
class GitHub(http.server.BaseHTTPRequestHandler):
    def answer(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        with open(os.environ["MARKS"] + "/github", "a") as log:
            print(self.command, self.path, self.headers["Authorization"], body, file=log)
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b'{"id": 41}' if body else b"@@ -1 +1 @@\n+new\n")
    do_GET = do_POST = answer
server = http.server.HTTPServer(("127.0.0.1", 0), GitHub)
print(f"http://127.0.0.1:{server.server_port} ready", flush=True)
server.serve_forever()"#;
    let mut sandbox = example();
    let mut github = sandbox.program("python3", ["-c", GITHUB]).spawn();
    github.wait_for_output("ready");
    sandbox.set("GITHUB_API_URL", github.printed().split(' ').next().unwrap());
    let case = sandbox.read("evals/finds-a-bug.eval.toml");
    sandbox.write("script.toml", &case[case.find("[[conversation]]").unwrap()..]);
    let run = sandbox.abide(["run", "Review 7.", "--model=script/script.toml"]);
    let run =
        run.args(["--workspace=evals/fixtures/leap-year"]).env("GITHUB_TOKEN", "a-test-token");
    assert_contains(&run.succeeds().stdout, "Posted review 41.");

    sandbox.abide(["eval", "record", &sandbox.root_id()]).succeeds();
    assert_contains(&sandbox.abide(["eval"]).succeeds().stdout, "4 passed");
    let [get, post] = &sandbox.marks("github")[..] else { panic!("{:?}", sandbox.marks("github")) };
    assert_contains(get, "GET /repos/example/almanac/pulls/7 Bearer a-test-token");
    assert_contains(post, "POST /repos/example/almanac/pulls/7/reviews Bearer a-test-token {");
    github.kill();
}
