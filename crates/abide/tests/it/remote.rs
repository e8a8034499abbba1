//! A store behind `abide serve`.

use crate::support::*;

#[test]
fn a_token_that_is_missing_wrong_or_in_the_url_is_refused_and_not_shown() {
    let sandbox = Sandbox::new(Store::Remote, |_| say("hello"));
    let (url, token) = (sandbox.var("ABIDE_STORE"), sandbox.var("ABIDE_TOKEN"));
    for (name, value, why) in [
        ("ABIDE_TOKEN", String::new(), "set ABIDE_TOKEN"),
        ("ABIDE_TOKEN", format!("{token}-of-yesterday"), "refused the token"),
        ("ABIDE_STORE", format!("{url}#token={token}"), "put its token in ABIDE_TOKEN"),
    ] {
        let output = sandbox.abide(["run", "Greet me"]).env(name, value).is_refused(why);
        assert!(!output.stderr.contains(token), "{output}");
    }
    assert!(sandbox.requests().is_empty());
}

#[test]
fn a_server_on_this_machine_bypasses_the_proxy() {
    let sandbox = Sandbox::new(Store::Remote, |_| say("hello"));
    // The provider rejects anything that is not a model request.
    let proxy = sandbox.var("ANTHROPIC_BASE_URL");
    sandbox.abide(["ls"]).env("HTTP_PROXY", proxy).env("ALL_PROXY", proxy).succeeds();
}

#[test]
fn a_tree_is_copied_to_a_server_and_back_intact() {
    let sandbox = Sandbox::new(Store::Remote, |_| say("hello"));
    let [here, back] = ["here", "back"].map(|name| sandbox.store_url(Store::Jsonl, name));
    let run = |store: &str| sandbox.abide(["run", "Greet me", "--key", "k", "--store", store]);
    run(&here).succeeds();
    let server = sandbox.var("ABIDE_STORE");
    sandbox.abide(["store", "copy", &here, server]).succeeds();
    let copied = sandbox.abide(["store", "copy", server, &back]).succeeds();
    assert_contains(&copied.stderr, "not checked for damage");

    let id = sandbox.root_id();
    let logs = |store: &str| sandbox.abide(["logs", &id, "--json", "--store", store]).succeeds();
    for store in [server, &back] {
        assert_eq!(logs(store).json(), logs(&here).json());
        assert_eq!(run(store).succeeds().stdout, "hello\n");
    }
    assert_eq!(sandbox.requests().len(), 1);
}

#[test]
fn maintenance_over_http_is_refused_and_changes_nothing() {
    let sandbox = Sandbox::new(Store::Remote, |_| say("hello"));
    sandbox.abide(["run", "Greet me"]).succeeds();
    for command in ["check", "repair", "stats", "migrate", "prune --older-than 1ms"] {
        sandbox.abide(["store"]).args(command.split(' ')).is_refused("on the server");
    }
    assert_eq!(sandbox.agents().len(), 1);
}
