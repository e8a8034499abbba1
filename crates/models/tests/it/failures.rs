//! Tests that each failure is classified by what the runner should do about it.

use std::time::Duration;

use abide_core::ModelError;
use abide_models::Provider;
use abide_test_provider::{Action, Api, Gate, Reply, TestProvider};
use serde_json::json;

use crate::support::{Dialogue, attempt, providers, raw_stream, serve, stream};

fn kind(error: &ModelError) -> &'static str {
    match error {
        ModelError::Transient { .. } => "transient",
        ModelError::Settings(_) => "settings",
        ModelError::TooLong(_) => "too long",
        ModelError::Rejected(_) => "rejected",
        _ => unreachable!(),
    }
}

async fn assert_fails(action: Action, expected: &str) {
    for api in Api::ALL {
        let server = serve(action.clone());
        let error = Dialogue::on(&server, api).ask().await.unwrap_err();
        assert_eq!(kind(&error), expected, "{api:?} {action:?}: {error}");
        assert_eq!(server.requests().len(), 1, "only the runner retries");
    }
}

fn partial() -> Reply {
    Reply::new().text("Half of").call("read", json!({}))
}

#[tokio::test]
async fn an_error_is_classified_by_its_status() {
    let kinds: [(&[u16], _); 4] = [
        (&[408, 409, 429, 500, 502, 503, 504, 529], "transient"),
        (&[401, 402, 403, 404, 405], "settings"),
        (&[413], "too long"),
        (&[400, 422], "rejected"),
    ];
    for (statuses, kind) in kinds {
        for &status in statuses {
            assert_fails(Action::error(status, "No."), kind).await;
            assert_fails(Action::raw(status, &[], "<html>No.</html>"), kind).await;
        }
    }
}

#[tokio::test]
async fn a_cause_in_the_body_overrides_a_vague_status() {
    let cases = [
        (400, json!({ "message": "prompt is too long: 210000 tokens > 200000" }), "too long"),
        (400, json!({ "code": "context_length_exceeded" }), "too long"),
        (400, json!({ "code": 400, "type": "exceed_context_size_error" }), "too long"),
        (429, json!({ "message": "Request too large for gpt on tokens per min" }), "too long"),
        (429, json!({ "code": "insufficient_quota" }), "settings"),
        (400, json!({ "message": "Your credit balance is too low" }), "settings"),
        (400, json!("API key not valid"), "settings"),
        (400, json!({ "code": "model_not_found" }), "settings"),
    ];
    for (status, error, kind) in cases {
        assert_fails(Action::raw(status, &[], json!({ "error": error }).to_string()), kind).await;
    }
    assert_fails(Action::too_long(), "too long").await;
}

#[tokio::test]
async fn an_error_inside_a_success_is_classified_like_any_other() {
    assert_fails(Action::ErrorMidStream(partial()), "transient").await;
    assert_fails(raw_stream("event: error\ndata: upstream died\n\n"), "transient").await;
    let cases = [
        (json!({ "type": "error", "code": "context_length_exceeded" }), "too long"),
        (json!({ "error": { "code": 402, "message": "Pay." } }), "settings"),
        (json!({ "error": { "type": "invalid_request_error" } }), "rejected"),
        (json!({ "error": "Busy." }), "transient"),
    ];
    for (event, kind) in cases {
        assert_fails(Action::raw(200, &[], event.to_string()), kind).await;
        assert_fails(stream(&[event]), kind).await;
    }
}

#[tokio::test]
async fn a_stream_that_stops_early_is_never_a_reply() {
    assert_fails(Action::Cut(partial()), "transient").await;
    assert_fails(Action::Disconnect(partial()), "transient").await;
    for body in ["", ": ping\n\n", "data: [DONE]\n\n", "data: {\"type\":\"mess", "data: 1\n\n"] {
        assert_fails(raw_stream(body), "transient").await;
    }
}

#[tokio::test]
async fn another_services_page_is_a_wrong_address() {
    assert_fails(Action::raw(200, &[("content-type", "text/html")], "<html>"), "settings").await;
    assert_fails(Action::raw(200, &[], r#"{"status":"ok"}"#), "settings").await;
}

#[tokio::test]
async fn retry_after_is_read_in_every_form() {
    const NOW: (&str, &str) = ("date", "Sun, 06 Nov 1994 08:49:00 GMT");
    let cases: [(&[_], _); 10] = [
        (&[("retry-after", "7")], Some(7000)),
        (&[("retry-after", "1.5")], Some(1500)),
        (&[("retry-after", "7"), ("retry-after-ms", "250")], Some(250)),
        (&[NOW, ("retry-after", "Sun, 06 Nov 1994 08:49:30 GMT")], Some(30_000)),
        (&[NOW, ("retry-after", "Sunday, 06-Nov-94 08:49:30 GMT")], Some(30_000)),
        (&[NOW, ("retry-after", "Sun Nov  6 08:49:30 1994")], Some(30_000)),
        (&[("retry-after", "Sun, 06 Nov 1994 08:49:30 GMT")], Some(0)),
        (&[("retry-after", "-1")], None),
        (&[("retry-after", "1e999")], None),
        (&[("retry-after", "soon")], None),
    ];
    for (headers, expected_ms) in cases {
        let error = attempt(Api::Chat, Action::raw(429, headers, "")).await.unwrap_err();
        let ModelError::Transient { retry_after, .. } = error else { panic!("{error:?}") };
        assert_eq!(retry_after, expected_ms.map(Duration::from_millis), "{headers:?}");
    }
}

#[tokio::test]
async fn silence_times_out_before_the_headers_and_after_them() {
    for action in [Action::Silence, Action::Stall(partial())] {
        let server = serve(action);
        let providers = providers(&server).with_idle_timeout(Duration::from_millis(200));
        let error = Dialogue::with(&providers, Api::Anthropic).ask().await.unwrap_err();
        assert_eq!(kind(&error), "transient");
        assert!(error.to_string().ends_with("sent nothing for 200ms"), "{error}");
    }
}

#[tokio::test]
async fn a_delayed_reply_arrives_once_the_gate_opens() {
    let gate = Gate::new();
    let server = serve(gate.hold(Reply::new().text("At last.")));
    let dialogue = Dialogue::on(&server, Api::Chat);
    let releaser = std::thread::spawn(move || {
        server.wait_for(1);
        gate.open();
    });
    assert_eq!(dialogue.ask().await.unwrap().text(), "At last.");
    releaser.join().unwrap();
}

#[tokio::test]
async fn a_reply_may_reach_its_limit_and_is_rejected_past_it() {
    let last = json!({"choices": [{"delta": {"content": "Hi"}, "finish_reason": "stop"}]});
    let end = format!("\n\ndata: {last}\n\n");
    let padded = |size: usize| serve(raw_stream(":".repeat(size - end.len()) + &end));
    let ask = async |server: TestProvider| {
        Dialogue::with(&providers(&server).with_max_reply_bytes(9000), Api::Chat).ask().await
    };
    assert_eq!(ask(padded(9000)).await.unwrap().text(), "Hi");
    let error = ask(padded(9001)).await.unwrap_err();
    assert!(matches!(&error, ModelError::Rejected(it) if it.contains("9000 bytes")), "{error:?}");
}

#[tokio::test]
async fn the_limit_on_a_reply_is_128_mib_by_default() {
    let server = serve(raw_stream(vec![b':'; (128 << 20) + 1]));
    let error = Dialogue::on(&server, Api::Chat).ask().await.unwrap_err();
    let limit = format!("{} bytes", 128 << 20);
    assert!(matches!(&error, ModelError::Rejected(it) if it.contains(&limit)), "{error:?}");
}

#[tokio::test]
async fn a_redirect_is_not_followed() {
    let elsewhere = serve(Reply::new());
    let location = format!("{}/v1/messages", elsewhere.url());
    assert_fails(Action::raw(307, &[("location", &location)], ""), "settings").await;
    assert_eq!(elsewhere.connections(), 0);
}

#[tokio::test]
async fn https_to_a_plain_server_is_a_wrong_address() {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("https://{}", listener.local_addr().unwrap());
    let server = std::thread::spawn(move || {
        let mut stream = listener.accept().unwrap().0;
        std::io::Write::write_all(&mut stream, b"HTTP/1.1 400 Bad Request\r\n\r\n").unwrap();
        _ = std::io::copy(&mut stream, &mut std::io::sink());
    });
    let providers = abide_models::Providers::new().with_base_url(Provider::OpenAi, url);
    let error = Dialogue::with(&providers, Api::Chat).ask().await.unwrap_err();
    assert!(
        matches!(&error, ModelError::Settings(it) if it.contains("OPENAI_BASE_URL")),
        "{error:?}"
    );
    drop(server);
}

#[tokio::test]
async fn a_message_is_one_short_line_with_no_secret() {
    let echo = format!("\x1b[2Jbad {} query-secret\n", TestProvider::KEY).repeat(500);
    let server = serve(Action::error(401, echo));
    let url = server.url().replace("//", "//me:url-password@") + "/v1?token=query-secret";
    let providers = providers(&server).with_base_url(Provider::OpenAi, url);
    let message = Dialogue::with(&providers, Api::Chat).ask().await.unwrap_err().to_string();
    assert!(message.ends_with("check OPENAI_API_KEY") && message.len() < 800, "{message}");
    assert!(!message.contains(char::is_control), "{message:?}");
    for secret in ["sk-", "url-password", "query-secret"] {
        assert!(!format!("{message} {providers:?}").contains(secret), "{message}");
    }
}
