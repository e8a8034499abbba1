//! The operator's allowlists, `--allow-domains` and `--allow-secrets`.

use super::*;

const EXCESSIVE: &str = "
review_model = 'script/../operator.env'
[hosting]
secret_names = ['ALLOWED', 'OF_HOSTING']
egress_domains = ['a.x.test', '*.b.x.test', 'x.test', '*.test']
[hooks.h]
command = 'true'
events = 'runEnded'
secrets = ['OF_HOOK']
[plugins.p]
type = 'command'
args = ['true']
secrets = ['OF_PLUGIN']
[channels.c]
type = 'webhook'
secret_env = 'OF_CHANNEL'
reply_url = 'http://localhost:1/answers'
[repositories.r]
remote = '../marks'
";

#[test]
fn a_project_that_exceeds_the_allowlists_is_refused_with_every_violation() {
    let mut site = project(Store::Sqlite);
    site.write("abide.toml", EXCESSIVE);
    site.define_tool("t", "true", "secrets = ['OF_TOOL']");
    site.write("../operator.env", format!("OF_FILE={VALUE}"));
    let stdio =
        json!({"command": "true", "args": ["${env:OF_ARGS}"], "envFile": "../operator.env"});
    let http = json!({"url": "http://localhost:2/${env:OF_URL}"});
    site.write("bot/mcp.json", json!({"mcpServers": {"s": stdio, "h": http}}).to_string());
    for name in ["ALLOWED", "OF_HOSTING", "OF_ARGS", "OF_URL", "OF_CHANNEL"] {
        site.set(name, VALUE);
    }
    site.set("ABIDE_ALLOW_SECRETS", "ALLOWED").set("ABIDE_ALLOW_DOMAINS", "*.x.test");

    for command in [["worker", "--drain"], ["serve", "--listen=127.0.0.1:0"]] {
        let stderr = site.abide(command).exits(2).stderr;
        for asker in ["HOSTING", "HOOK", "PLUGIN", "CHANNEL", "TOOL", "FILE", "ARGS", "URL"] {
            assert_contains(&stderr, &format!("the secret OF_{asker} is not in --allow-secrets"));
        }
        for part in [
            "the domain x.test is not",
            "the domain *.test is not",
            "the channel `c` is at localhost:1,",
            "the server `h` is at localhost:2,",
            "the repository `r` names a directory",
            "the script ../operator.env is not a file in the project directory",
            "operator.env: error: this file is outside the project",
        ] {
            assert_contains(&stderr, part);
        }
        assert!(!["ALLOWED", ".x.test", "QQQQ"].iter().any(|it| stderr.contains(it)), "{stderr}");
    }
}

#[test]
fn with_a_list_of_secrets_no_other_variable_is_inherited() {
    let mut site = project(Store::Default);
    save_secret(&site, "ALLOWED", VALUE);
    site.set("OPERATORS_OWN", "private");
    site.define_tool("t", "env >seen", "secrets = ['ALLOWED']");
    tool(&site, "t", json!({})).args(["--allow-secrets=ALLOWED"]).succeeds();
    let seen = site.read("seen");
    assert!(seen.contains(VALUE) && seen.contains("PATH="), "{seen}");
    assert!(!seen.contains("OPERATORS_OWN") && !seen.contains("ANTHROPIC"), "{seen}");

    tool(&site, "t", json!({})).env("ABIDE_ALLOW_SECRETS", "").is_refused("secret ALLOWED is not");
}
