//! `abide secret`, and which processes receive its values.

use super::*;

#[test]
fn a_saved_secret_reaches_only_tools_that_request_it_and_is_redacted_everywhere() {
    let site = project(Store::Sqlite);
    save_secret(&site, "ASKED", "first line\nsecond line\r\n");
    save_secret(&site, "OTHER", VALUE);
    site.define_tool("wants", r#"printf %s "$ASKED${OTHER-}" >got"#, "secrets = ['ASKED']");
    tool(&site, "wants", json!({})).succeeds();
    assert_eq!(site.read("got"), "first line\nsecond line");

    site.write("leak", VALUE);
    let run = site.abide(["run", "echo ${ASKED-unset}; cat leak"]).succeeds();
    assert_eq!(run.stdout, "unset\n[redacted:OTHER]\n");
}

#[test]
fn a_non_blank_variable_overrides_a_saved_secret_which_is_still_redacted() {
    let site = project(Store::Default);
    save_secret(&site, "KEY", VALUE);
    site.write("leak", VALUE);
    site.define_tool("wants", r#"printf %s "$KEY" >got; cat leak"#, "secrets = ['KEY']");
    for (given, expected) in [("from the environment", "from the environment"), ("", VALUE)] {
        let called = tool(&site, "wants", json!({})).env("KEY", given).succeeds();
        assert!(called.stdout.starts_with("[redacted:"), "{called}");
        assert_eq!(site.read("got"), expected);
    }
}

#[test]
fn a_providers_key_and_a_hooks_secret_come_from_the_file() {
    let mut site = project(Store::Sqlite);
    save_secret(&site, "ANTHROPIC_API_KEY", site.var("ANTHROPIC_API_KEY"));
    save_secret(&site, "KEY", VALUE);
    site.unset("ANTHROPIC_API_KEY");
    site.write(
        "abide.toml",
        "[hooks.h]\nevents = '*'\ncommand = 'echo $KEY >heard'\nsecrets = ['KEY']\n",
    );
    site.abide(["run", "true"]).succeeds();
    assert_eq!(site.read("heard").trim(), VALUE);
}

#[test]
fn a_value_is_never_an_argument_and_only_names_are_listed() {
    let site = project(Store::Default);
    for words in [["KEY", VALUE], ["KEY", "--QQQQ"], ["KEY=QQQQ", "--"]] {
        let refused = site.abide(["secret", "set"]).args(words).is_refused("as an argument");
        assert!(!refused.stderr.contains("QQQQ"), "{refused}");
    }
    site.abide(["secret", "set", "KEY"]).stdin("\n").is_refused("not blank");
    let longest = "a".repeat(64 << 10);
    site.abide(["secret", "set", "KEY"]).stdin(format!("{longest}a")).is_refused("64 KiB");
    save_secret(&site, "B", format!("\u{feff}{longest}\r\n"));
    save_secret(&site, "A", VALUE);
    assert_eq!(site.abide(["secret", "list"]).succeeds().stdout, "A\nB\n");
    site.abide(["secret", "rm", "A"]).succeeds();
    site.abide(["secret", "rm", "A"]).is_refused("there is no secret A");
    assert_eq!(site.abide(["secret", "list", "--json"]).succeeds().json(), [json!({"name": "B"})]);
}

#[test]
fn a_terminal_does_not_show_what_is_typed() {
    let site = project(Store::Default);
    let mut setting = site.abide_at_a_terminal(["secret", "set", "KEY"]).spawn();
    setting.wait_for_output("(hidden)");
    setting.type_line(VALUE);
    assert!(!setting.exits(0).stdout.contains("QQQQ"));
    assert_contains(&site.read("../home/.config/abide/secrets/secrets.json"), VALUE);
}

#[test]
fn a_missing_secret_is_reported_with_the_command_that_sets_it() {
    let site = project(Store::Sqlite);
    site.write("abide.toml", "[hosting]\nsecret_names = ['KEPT', 'MISSING']");
    save_secret(&site, "KEPT", VALUE);
    let stderr = site.abide(["run", "true"]).succeeds().stderr;
    assert!(stderr.contains("abide secret set MISSING") && !stderr.contains("KEPT"), "{stderr}");
}

#[test]
fn file_tools_cannot_use_the_file_even_in_their_workspace() {
    let mut site = project(Store::Default);
    site.set("ABIDE_SECRETS_DIR", site.project.join("kept"));
    save_secret(&site, "KEY", "short");
    site.sh("ln -s kept/secrets.json link; echo short >plain").succeeds();
    for path in ["kept/secrets.json", "link"] {
        let read = tool(&site, "read", json!({"path": path})).exits(1);
        assert_contains(&read.stdout, "holds secrets");
        tool(&site, "write", json!({"path": path, "content": ""})).exits(1);
    }
    let found = tool(&site, "grep", json!({"pattern": "short"})).succeeds().stdout;
    assert!(found.contains("plain") && !found.contains("secrets.json"), "{found}");
}
