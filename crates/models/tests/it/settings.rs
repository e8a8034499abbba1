//! Tests of model names, API keys and base URLs.

use std::{env, process::Command};

use abide_core::Models;
use abide_models::{Provider, Providers};
use abide_test_provider::{Action, Api, Reply, TestProvider};

use crate::support::{Dialogue, providers, serve};

#[track_caller]
fn refusal(providers: &Providers, name: &str) -> String {
    let Err(abide_core::ModelError::Settings(message)) = providers.resolve(name) else {
        panic!("{name:?} should be a settings error")
    };
    assert_eq!(message.lines().count(), 1, "{message}");
    message
}

#[test]
fn a_bad_name_lists_the_forms() {
    for name in ["", "gpt-5", "openai/", "gemini/pro", "a\nb/c"] {
        assert!(refusal(&Providers::new(), name).contains("anthropic/NAME"), "{name}");
    }
}

#[test]
fn a_key_is_needed_only_for_the_providers_own_url() {
    let blank = Providers::new().with_key(Provider::Anthropic, " \n");
    assert!(refusal(&blank, "anthropic/m").starts_with("ANTHROPIC_API_KEY is not set"));
    let spelled_out = blank.with_base_url(Provider::OpenAi, "https://API.openai.com/v1/");
    assert!(refusal(&spelled_out, "openai-responses/m").starts_with("OPENAI_API_KEY is not set"));
    let local = spelled_out.with_base_url(Provider::OpenAi, "localhost:8080");
    assert!(local.resolve("openai/org/m").is_ok());
}

#[test]
fn a_bad_setting_is_named_and_not_quoted() {
    for url in ["sk-secret", "secret.example/v1", "ftp://secret", "http://", "http://secret:port"] {
        let message = refusal(&Providers::new().with_base_url(Provider::OpenAi, url), "openai/m");
        assert!(message.starts_with("OPENAI_BASE_URL") && !message.contains("secret"), "{message}");
    }
    let message = refusal(&Providers::new().with_key(Provider::OpenAi, "secret\nkey"), "openai/m");
    assert!(message.starts_with("OPENAI_API_KEY") && !message.contains("secret"), "{message}");
}

#[tokio::test]
async fn base_urls_work_as_people_write_them() {
    let server = serve(Reply::new());
    let cases = [
        (Api::Anthropic, "", "/v1/messages"),
        (Api::Anthropic, "/v1/ ", "/v1/messages"),
        (Api::Anthropic, "/v1/messages", "/v1/messages"),
        (Api::Anthropic, "/gateway/", "/gateway/v1/messages"),
        (Api::Chat, "/", "/v1/chat/completions"),
        (Api::Chat, "/v1", "/v1/chat/completions"),
        (Api::Chat, "/v1beta/openai/", "/v1beta/openai/chat/completions"),
        (Api::Chat, "/openai/v1?api-version=1", "/openai/v1/chat/completions?api-version=1"),
        (Api::Responses, "/v1/chat/completions", "/v1/responses"),
    ];
    for (api, path, target) in cases {
        let url = server.url() + path;
        let providers = Providers::new()
            .with_base_url(Provider::Anthropic, &url)
            .with_base_url(Provider::OpenAi, url.trim_start_matches("http://"));
        let outcome = Dialogue::with(&providers, api).ask().await;
        if target.contains("/v1/") {
            let request = server.requests().pop().unwrap();
            assert_eq!((outcome.is_ok(), request.target.as_str()), (true, target));
            assert!(!request.headers.keys().any(|it| it == "authorization" || it == "x-api-key"));
        } else {
            assert_eq!(server.refusals().pop().unwrap(), format!("no API is at {target}"));
        }
    }
}

#[tokio::test]
async fn extra_headers_are_sent_replace_the_defaults_and_are_never_quoted() {
    let text = "\u{feff}# The gateway\r\nAuthorization: Bearer gateway-token\r\n\r\n\
        anthropic-version:2024-01-01\r\nX-Config: {\"a\":\"b:c\"}\r\n";
    for api in Api::ALL {
        let server = serve(Action::error(401, "gateway-token has expired"));
        let providers = (Provider::ALL.iter()).fold(providers(&server), |providers, &provider| {
            providers.with_headers(provider, text)
        });
        let error = Dialogue::with(&providers, api).ask().await.unwrap_err();
        assert!(!format!("{error} {providers:?}").contains("gateway-token"), "{error}");
        let sent = ["authorization", "anthropic-version", "x-config"]
            .map(|name| server.wait_for(1).headers[name].clone());
        assert_eq!(sent, ["Bearer gateway-token", "2024-01-01", r#"{"a":"b:c"}"#]);
        let secrets = Vec::from_iter(providers.header_secrets(Provider::OpenAi));
        assert_eq!(secrets, ["gateway-token", r#"{"a":"b:c"}"#]);
    }
}

#[test]
fn a_header_can_replace_the_key_and_a_bad_one_is_named_by_its_line() {
    let with = |text: &str| Providers::new().with_headers(Provider::Anthropic, text);
    assert!(with("'Authorization: Bearer token'").resolve("anthropic/m").is_ok());
    for line in ["secret", "a secret: b", ": secret", "a: secret\0", "Content-Length: 1"] {
        let message = refusal(&with(&format!("a: b\n{line}")), "anthropic/m");
        assert!(message.starts_with("ANTHROPIC_CUSTOM_HEADERS"), "{message}");
        assert!(message.contains("line 2") && !message.contains("secret"), "{message}");
    }
}

/// This test runs itself in a child process, because it cannot safely change its own environment.
#[tokio::test]
async fn the_environment_reaches_loopback_with_no_certificates_and_past_a_proxy() {
    const CHILD: &str = "ABIDE_TEST_IS_CHILD";
    if env::var_os(CHILD).is_some() {
        for api in Api::ALL {
            Dialogue::with(&Providers::from_env(), api).ask().await.unwrap();
        }
        return;
    }

    let (server, proxy) = (serve(Reply::new()), serve(Reply::new()));
    let no_certificates = tempfile::tempdir().unwrap();
    let output = Command::new(env::current_exe().unwrap())
        .arg("the_environment_reaches_loopback")
        .env(CHILD, "1")
        .envs(server.env().map(|(name, value)| (name, format!(" {value}\r\n"))))
        .envs(["http_proxy", "HTTP_PROXY", "ALL_PROXY"].map(|name| (name, proxy.url())))
        .envs([("no_proxy", ""), ("NO_PROXY", "")])
        .env("SSL_CERT_DIR", no_certificates.path())
        .env("SSL_CERT_FILE", no_certificates.path().join("none.pem"))
        .output()
        .unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stdout));
    assert_eq!((server.requests().len(), proxy.connections()), (3, 0));
    assert_eq!(server.wait_for(1).headers["x-api-key"], TestProvider::KEY);
    assert_eq!(
        server.wait_for(2).headers["authorization"],
        format!("Bearer {}", TestProvider::KEY)
    );
}
