//! Secrets reach no model, store or screen.

use std::fs;

use abide_test_postgres::{Cluster, PASSWORD};
use abide_test_provider::TestProvider;

use crate::support::*;

on_every_store!(a_secret_reaches_no_request_store_or_log_and_stays_in_its_file);

const SECRET: &str = "correct-horse-battery-staple";
/// Reasoning that only resembles an API key. It is signed, so it must not be redacted.
const REASONING: &str = "Is sk-ant-api03-Zq8LmT4xW9bRv2NcK7pYd3FhJ6sGa1UeXo5i a key?";

fn a_secret_reaches_no_request_store_or_log_and_stays_in_its_file(store: Store) {
    let mut sandbox = Sandbox::new(store, |request| {
        let edit = |old, new| json!({"path": ".env", "old_string": old, "new_string": new});
        let in_two_chunks = "head -c 16 .env; sleep 0.2; tail -c +17 .env";
        match (request.prompt(), request.turns) {
            ("child", 0) => Reply::new()
                .thinking(REASONING)
                .call("shell", json!({"command": in_two_chunks}))
                .call("shell", json!({"command": "for _ in $(seq 3); do cat .env; seq 9999; done"}))
                .call("shell", json!({"command": "echo \"[$TOKEN$ANTHROPIC_API_KEY]\"; env"}))
                .call("edit", edit("debug=0", "debug=1"))
                .call("write", json!({"path": ".env", "content": "TOKEN=[redacted:TOKEN]\n"}))
                .into(),
            (_, 0) => delegate(["child"]),
            _ => say("done"),
        }
    });
    sandbox.set("TOKEN", SECRET).write("abide.toml", "secret_names = ['TOKEN']");
    sandbox.write(".env", format!("TOKEN={SECRET}\ndebug=0\n"));

    let run = sandbox.abide(["run", &format!("Use {SECRET}"), "--json"]).succeeds();

    let child = &sandbox.requests()[2];
    assert_eq!(child.reasoning, [REASONING]);
    assert_eq!(outputs(child)[0], "TOKEN=[redacted:TOKEN]\ndebug=0");
    assert!(outputs(child)[2].starts_with("[]\n") && child.results[4].is_error);
    assert_eq!(sandbox.read(".env"), format!("TOKEN={SECRET}\ndebug=1\n"));

    // Copying to JSONL exposes the contents of any store as plain files.
    let copy = sandbox.store_url(Store::Jsonl, "copy");
    sandbox.abide(["store", "copy", sandbox.var("ABIDE_STORE"), &copy]).succeeds();
    let files = files_under(&sandbox.root).into_iter().filter(|file| !file.ends_with(".env"));
    let logs = sandbox.abide(["logs", &sandbox.root_id(), "--full"]).succeeds();
    let everything = (files.map(|file| fs::read(file).unwrap()))
        .chain(sandbox.requests().iter().map(|request| request.body.clone()))
        .chain([run.printed().into_bytes(), logs.printed().into_bytes()])
        .map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
        .collect::<String>();
    for secret in [SECRET, TestProvider::KEY, PASSWORD] {
        assert!(!everything.contains(secret), "{secret} got out");
    }
}

#[test]
fn a_password_in_a_providers_url_is_a_secret() {
    let mut sandbox = Sandbox::new(Store::Sqlite, |request| match request.turns {
        0 => shell("echo \"[$OPENAI_BASE_URL]\"; cat notes.txt"),
        _ => report(request),
    });
    let url = sandbox.var("OPENAI_BASE_URL").replace("://", &format!("://me:{SECRET}@"));
    sandbox.set("OPENAI_BASE_URL", url).write("notes.txt", SECRET);

    assert_eq!(
        sandbox.abide(["run", "Look"]).succeeds().stdout,
        "[]\n[redacted:OPENAI_BASE_URL]\n"
    );
}

#[test]
fn no_command_prints_a_stores_password() {
    let sandbox = Sandbox::new(Store::Default, |_| call("deploy", json!({})));
    sandbox.define_tool("deploy", "true", "needs_approval = true");
    let url = Cluster::shared().fresh_url();
    let wrong = url.replace(PASSWORD, &format!("{PASSWORD}x"));
    let misspelt = url.replace("postgres://", "postgress://");
    let copy = sandbox.store_url(Store::Sqlite, "copy");

    for (args, code) in [
        (&["ls", "--store", &url][..], 0),
        (&["run", "Deploy", "--store", &url], 3),
        (&["store", "migrate", "--store", &url], 0),
        (&["store", "check", "--store", &url], 0),
        (&["store", "stats", "--store", &url], 0),
        (&["store", "stats", "--json", "--store", &url], 0),
        (&["store", "copy", &url, &copy], 0),
        (&["store", "copy", &url, &url], 2),
        (&["ls", "--store", &wrong], 2),
        (&["ls", "--store", &misspelt], 2),
        (&["ls", "--store", &format!("{url}&sslmode=maybe")], 2),
        (&["ls", &url], 2),
        (&["run", "--help"], 0),
    ] {
        let output =
            sandbox.abide(args).env("ABIDE_BLOBS", "").env("ABIDE_STORE", &wrong).exits(code);
        assert!(!output.printed().contains(PASSWORD), "{output}");
    }
}
