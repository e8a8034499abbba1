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
        ModelError::MaybeTooLong(_) => "maybe too long",
        ModelError::Unexplained(_) => "unexplained",
        ModelError::InvalidReasoning(_) => "invalid reasoning",
        _ => unreachable!("{error:?}"),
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
        (&[400, 418, 422], "unexplained"),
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
        (
            429,
            json!({ "message": "Request too large for gpt on tokens per min" }),
            "maybe too long",
        ),
        (413, json!({ "code": "rate_limit_exceeded" }), "maybe too long"),
        (400, json!({ "code": "string_above_max_length", "param": "input[0]" }), "too long"),
        (400, json!({ "code": "string_above_max_length", "param": "tools[0].name" }), "settings"),
        (429, json!({ "code": "insufficient_quota" }), "settings"),
        (400, json!({ "message": "Your credit balance is too low" }), "settings"),
        (400, json!("API key not valid"), "settings"),
        (400, json!({ "code": "model_not_found" }), "settings"),
        (400, json!({ "message": "API key expired. Please renew the API key." }), "settings"),
        (400, json!({ "details": { "error_code": "organization_on_hold" } }), "settings"),
        (400, json!({ "message": "This model requires 30-day data retention" }), "settings"),
        (400, json!({ "message": "anthropic-workspace-id is required" }), "settings"),
        (400, json!({ "code": "content_filter" }), "rejected"),
        (403, json!({ "message": "Your input was flagged for harassment" }), "rejected"),
        (400, json!({ "code": "invalid_encrypted_content" }), "invalid reasoning"),
        (500, json!({ "message": "Context size has been exceeded." }), "maybe too long"),
    ];
    for (status, error, kind) in cases {
        assert_fails(Action::raw(status, &[], json!({ "error": error }).to_string()), kind).await;
    }
    assert_fails(Action::too_long(), "too long").await;
}

#[tokio::test]
async fn every_service_s_overflow_is_recognised_even_behind_openrouter() {
    for message in [
        "Range of input length should be [1, 129024]",
        "Invalid request: Your request exceeded model token limit: 262144",
        "Prompt exceeds max length",
        "Input validation error: `inputs` must have less than 4096 tokens. Given: 5000",
        "Please reduce the length of the messages or completion.",
    ] {
        assert_fails(Action::error(400, message), "too long").await;
        let raw = json!({ "error": { "message": message } }).to_string();
        let wrapped = json!({ "message": "Provider returned error", "metadata": { "raw": raw } });
        let action = Action::raw(400, &[], json!({ "error": wrapped }).to_string());
        let error = attempt(Api::Chat, action).await.unwrap_err();
        assert!(matches!(&error, ModelError::TooLong(it) if it.ends_with(message)), "{error:?}");
    }
}

#[tokio::test]
async fn a_refused_setting_or_tool_is_named() {
    for (message, advice) in [
        ("tools.0.custom.input_schema: JSON schema is invalid", "the tool read"),
        ("Invalid 'tools[0].function.description': string too long", "the tool read"),
        ("adaptive thinking is not supported on this model", "effort, which is \"high\""),
        ("max_tokens: 9000 > 8192, which is the maximum allowed", "max_output_tokens"),
        ("The maximum context length is 8192, and you requested 9000 more", "max_output_tokens"),
        ("anthropic-workspace-id is required", "ANTHROPIC_CUSTOM_HEADERS"),
    ] {
        let server = serve(Action::error(400, message));
        let mut dialogue = Dialogue::on(&server, Api::Anthropic);
        dialogue.request.options.effort = Some("high".into());
        dialogue.request.options.max_output_tokens = Some(9000);
        let error = dialogue.ask().await.unwrap_err();
        let is_right = |it: &str| it.contains(message) && it.contains(advice);
        assert!(matches!(&error, ModelError::Settings(it) if is_right(it)), "{error:?}");
    }
}

#[tokio::test]
async fn a_delay_is_read_from_the_body_and_a_rate_limit_always_has_one() {
    let google = json!([{ "error": { "code": 429, "details": [{}, { "retryDelay": "40.5s" }] } }]);
    for (body, expected_ms) in [(google.to_string(), 40_500), (String::new(), 10_000)] {
        let error = attempt(Api::Chat, Action::raw(429, &[], body)).await.unwrap_err();
        let ModelError::Transient { retry_after, .. } = error else { panic!("{error:?}") };
        assert_eq!(retry_after, Some(Duration::from_millis(expected_ms)));
    }
}

#[tokio::test]
async fn a_stream_of_nothing_but_keep_alives_ends() {
    let ask = async |api| {
        let server = serve(Action::KeepAlive(partial()));
        let providers = providers(&server).with_idle_timeout(Duration::from_secs(1));
        let error = Dialogue::with(&providers, api).ask().await.unwrap_err();
        assert_eq!(kind(&error), "transient");
        assert!(error.to_string().ends_with("nothing but keep-alives for 6s"), "{error}");
    };
    tokio::join!(ask(Api::Anthropic), ask(Api::Chat), ask(Api::Responses));
}

#[tokio::test]
async fn an_error_inside_a_success_is_classified_like_any_other() {
    assert_fails(Action::ErrorMidStream(partial()), "transient").await;
    assert_fails(raw_stream("event: error\ndata: upstream died\n\n"), "transient").await;
    let cases = [
        (json!({ "type": "error", "code": "context_length_exceeded" }), "too long"),
        (json!({ "error": { "code": 402, "message": "Pay." } }), "settings"),
        (json!({ "error": { "type": "invalid_request_error" } }), "unexplained"),
        (json!({ "type": "error", "code": "bio_policy" }), "rejected"),
        (
            json!({ "error": { "code": 500, "message": "Context size has been exceeded." } }),
            "maybe too long",
        ),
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
        let error = attempt(Api::Chat, Action::raw(503, headers, "")).await.unwrap_err();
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
