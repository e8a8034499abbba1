use abide_project::{ChannelEvent, ChannelKind, WebhookAuth};

use crate::{assert_refused, load};

const GITHUB: &str = "[channels.github]
secret_env = 'HOOK_SECRET'
token_env = 'FORGE_TOKEN'
repositories = ['acme/app']
";

#[test]
fn a_channel_is_strict_by_default_and_its_variables_are_secrets() {
    let settings = load(&[("abide.toml", GITHUB)]).settings;
    let [channel] = &settings.channels[..] else { panic!("{settings:?}") };
    assert_eq!(channel.kind, ChannelKind::GitHub);
    assert_eq!(channel.url.as_deref(), Some("https://api.github.com"));
    assert!(channel.require_mention && !channel.allow_outsiders);
    assert!(!channel.events.contains(&ChannelEvent::CiSuccess));
    assert_eq!(settings.secret_names, ["FORGE_TOKEN", "HOOK_SECRET"]);
}

#[test]
fn a_github_app_needs_an_id_and_a_key_and_no_token() {
    let file = GITHUB.replace("token_env = 'FORGE_TOKEN'", "private_key_env = 'APP_KEY'");
    assert_refused(&[("abide.toml", &file)], &["abide.toml:1: error: `app_id` is missing"]);
    let file = file + "app_id = 'Iv1.a'\n";
    assert_eq!(load(&[("abide.toml", &file)]).settings.secret_names, ["APP_KEY", "HOOK_SECRET"]);
    let both = file + "token_env = 'FORGE_TOKEN'";
    assert_refused(&[("abide.toml", &both)], &["abide.toml:6: error: an app creates its own"]);
}

#[test]
fn listing_slack_channels_turns_direct_messages_off_unless_events_names_them() {
    for (more, expected) in [
        ("", true),
        ("channels = ['C1']", false),
        ("channels = ['C1']\nevents = ['direct_message']", true),
    ] {
        let file = format!("[channels.slack]\nsecret_env = 'S'\ntoken_env = 'T'\n{more}");
        let events = load(&[("abide.toml", &file)]).settings.channels.remove(0).events;
        assert_eq!(events.contains(&ChannelEvent::DirectMessage), expected, "{more}");
    }
}

#[test]
fn a_generic_webhook_needs_only_a_secret() {
    let file = "[channels.alerts]\ntype = 'webhook'\nsecret_env = 'S'\nauth = 'Bearer'";
    let channel = load(&[("abide.toml", file)]).settings.channels.remove(0);
    assert_eq!((channel.webhook.auth, channel.url), (WebhookAuth::Bearer, None));
}

#[test]
fn a_secret_in_the_file_is_refused_and_not_shown() {
    let file = "[channels.webhook]\nsecret_env = 'hunter2hunter2'\nsecret = 'hunter2hunter2'";
    let problems = [
        "abide.toml:2: error: `secret_env` must be a variable's name in capitals, not its value",
        "abide.toml:3: error: `secret` is in the wrong place; move it into a variable",
    ];
    assert_refused(&[("abide.toml", file)], &problems);
    assert_refused(
        &[("abide.toml", "[channels.webhook]")],
        &["abide.toml:1: error: `secret_env` is missing"],
    );
}

#[test]
fn each_error_in_a_channel_is_reported() {
    let errors = [
        ("events = ['coment']", "`events` cannot be `coment`; did you mean `comment`?"),
        ("events = ['direct_message']", "`events` cannot be `direct_message`"),
        ("authors = []", "`authors` must be a list with at least one item"),
        ("api_url = 'example.com'", "`api_url` must be a URL that begins"),
        ("api_url = 'https://me:pw@example.com'", "`api_url` must be a URL with no user"),
        ("alow_outsiders = true", "unknown key `alow_outsiders`; did you mean"),
        ("type = 'githib'", "`type` cannot be `githib`; did you mean `github`?"),
    ];
    for (line, problem) in errors {
        let file = format!("{GITHUB}{line}");
        assert_refused(&[("abide.toml", &file)], &[&format!("abide.toml:5: error: {problem}")]);
    }
    let file = GITHUB.replace("acme/app", "https://example.com/acme/app");
    assert_refused(&[("abide.toml", &file)], &["abide.toml:4: error: `repositories` must be"]);
}
