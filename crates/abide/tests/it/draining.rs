//! The exit code of `worker --drain`.

use abide::store::{Change, LocalAgentStore, Timestamp, TreeCommit};

use crate::support::*;

#[test]
fn the_exit_code_tells_how_the_trees_ended() {
    let sandbox = Sandbox::new(Store::Sqlite, |request| match request.prompt() {
        "Fail" => call("nothing", json!({})),
        "Wait" => call("ship", json!({})),
        _ => say("done"),
    });
    sandbox.define_tool("ship", "true", "needs_approval = true");
    for (prompt, code) in [("Fail", 1), ("Finish", 0), ("Wait", 3), ("Finish", 3)] {
        sandbox.abide(["submit", prompt]).succeeds();
        sandbox.abide(["worker", "--drain"]).exits(code);
    }
}

#[test]
fn a_postponed_tree_shows_until_when_and_a_resume_retries_it_now() {
    let sandbox = Sandbox::new(Store::Sqlite, |request| match request.number {
        1 => Action::error(401, "the key has expired"),
        _ => say("done"),
    });
    let id = sandbox.abide(["submit", "Go"]).succeeds().stdout.trim_end().to_owned();
    let drain = || sandbox.abide(["worker", "--drain"]);
    assert_contains(&drain().exits(75).stderr, "the key has expired");

    // Lengthen the delay, so that it cannot pass during the test.
    let later = Timestamp(4_102_444_800_000);
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let store = abide::sqlite::SqliteLocalAgentStore::open(sandbox.root.join("store.db")).await;
        let commit = TreeCommit::new(id.as_str().into()).with(Change::SetDue(Some(later)));
        store.unwrap().commit(commit.into()).await.unwrap();
    });
    assert_eq!(sandbox.agents()[0]["retryAt"], later.0);
    assert_contains(&sandbox.abide(["ls"]).succeeds().stdout, "suspended (retry in ");
    assert_contains(&sandbox.abide(["show", &id]).succeeds().stdout, "at 2100-01-01T00:00:00Z");
    assert_contains(&drain().exits(75).stderr, "at 2100-01-01T00:00:00Z");

    sandbox.abide(["submit", "--resume", &id]).succeeds();
    drain().succeeds();
    assert_eq!(sandbox.agents()[0]["status"], "finished");
}
