//! Tests that the provider refuses what the real services refuse. Other tests rely on this.

use std::{
    io::{Read, Write},
    net::{Shutdown, TcpStream},
};

use abide_test_provider::{Reply, TestProvider};
use serde_json::{Value, json};

fn post(provider: &TestProvider, path: &str, body: &Value) -> String {
    let mut stream = TcpStream::connect(provider.url().trim_start_matches("http://")).unwrap();
    let body = body.to_string();
    let headers = format!("anthropic-version: 2023-06-01\r\ncontent-length: {}", body.len());
    write!(stream, "POST /v1/{path} HTTP/1.1\r\n{headers}\r\n\r\n{body}").unwrap();
    stream.shutdown(Shutdown::Write).unwrap();
    let mut response = String::new();
    stream.read_to_string(&mut response).unwrap();
    response
}

/// Asserts that `valid` is accepted, and that each change to it is refused for the given reason.
fn assert_strict(
    provider: &TestProvider,
    path: &str,
    valid: &Value,
    changes: &[(&str, Value, &str)],
) {
    assert!(post(provider, path, valid).starts_with("HTTP/1.1 200"), "{:?}", provider.refusals());
    for (pointer, value, reason) in changes {
        let mut body = valid.clone();
        *body.pointer_mut(pointer).unwrap() = value.clone();
        assert!(post(provider, path, &body).starts_with("HTTP/1.1 400"), "{pointer} = {value}");
        let refusal = provider.refusals().pop().unwrap();
        assert!(refusal.contains(reason), "{pointer} = {value}: {refusal}");
    }
    assert_eq!(provider.refusals().len(), changes.len());
}

fn reasoning_provider() -> TestProvider {
    TestProvider::start(|_| Reply::new().thinking("Hm."))
}

/// Sends only the first message in `body[list]`, and returns the signature at `key` in the reply.
fn signature(provider: &TestProvider, path: &str, body: &Value, list: &str, key: &str) -> Value {
    let mut opening = body.clone();
    opening[list] = json!([body[list][0]]);
    let response = post(provider, path, &opening);
    let (_, rest) = response.rsplit_once(&format!(r#""{key}":""#)).unwrap();
    rest.split('"').next().unwrap().into()
}

#[test]
fn messages_refuses_an_invalid_history() {
    let provider = reasoning_provider();
    let call = |id| json!({ "type": "tool_use", "id": id, "name": "read", "input": {} });
    let result = |id| json!({ "type": "tool_result", "tool_use_id": id, "content": "ok" });
    let text = json!({ "type": "text", "text": "Hi" });
    let thinking = json!({ "type": "thinking", "thinking": "Hm." });
    let mut body = json!({
        "model": "m", "stream": true, "max_tokens": 9, "system": "s",
        "tools": [{ "name": "read", "description": "d", "input_schema": { "type": "object" } }],
        "messages": [
            { "role": "user", "content": [text] },
            { "role": "assistant", "content": [thinking, call("a"), call("b")] },
            { "role": "user", "content": [result("a"), result("b"), text] },
        ],
    });
    body["messages"][1]["content"][0]["signature"] =
        signature(&provider, "messages", &body, "messages", "signature");
    assert_strict(
        &provider,
        "messages",
        &body,
        &[
            ("/model", json!("other"), "signature"),
            ("/system", json!("other"), "signature"),
            ("/tools/0/description", json!("other"), "signature"),
            ("/messages/0/content/0/text", json!("other"), "signature"),
            ("/messages/1/content/0/thinking", json!("other"), "signature"),
            ("/messages/1/content/2", call("a"), "used twice"),
            ("/messages/1/content/2", call("a.b"), "malformed"),
            ("/messages/2/content", json!([result("a")]), "must come first"),
            ("/messages/2/content", json!([text, result("a"), result("b")]), "must come first"),
            ("/messages/2/content/2", result("a"), "no open call"),
            ("/messages/2/content/2/text", json!(" "), "blank"),
            ("/messages/2/content", json!([]), "must have content"),
            ("/messages/2/role", json!("assistant"), "must come last"),
            ("/tools", Value::Null, "need tools"),
        ],
    );
}

#[test]
fn chat_refuses_an_invalid_history() {
    let call =
        json!({ "id": "a", "type": "function", "function": { "name": "read", "arguments": "{}" } });
    let body = json!({ "model": "m", "stream": true, "messages": [
        { "role": "user", "content": "Hi" },
        { "role": "assistant", "content": null, "tool_calls": [call] },
        { "role": "tool", "tool_call_id": "a", "content": "ok" },
    ]});
    assert_strict(
        &reasoning_provider(),
        "chat/completions",
        &body,
        &[
            ("/messages/1/tool_calls", Value::Null, "blank"),
            ("/messages/1/tool_calls/0/id", json!("a".repeat(41)), "malformed"),
            ("/messages/1/tool_calls/0/function/name", json!("a b"), "malformed"),
            ("/messages/1/tool_calls/0/function/arguments", json!("{"), "not an object"),
            ("/messages/2/tool_call_id", json!("b"), "no open call"),
            ("/messages/2/role", json!("user"), "must come first"),
        ],
    );
}

#[test]
fn responses_refuses_an_invalid_history() {
    let provider = reasoning_provider();
    let user = json!({ "role": "user", "content": "Hi" });
    let mut body = json!({ "model": "m", "stream": true, "store": false, "input": [
        user,
        { "type": "reasoning", "id": "rs", "summary": [{ "type": "summary_text", "text": "Hm." }] },
        { "type": "function_call", "id": "fc", "call_id": "a", "name": "read", "arguments": "{}" },
        { "type": "function_call_output", "call_id": "a", "output": "ok" },
    ]});
    body["instructions"] = "s".into();
    body["input"][1]["encrypted_content"] =
        signature(&provider, "responses", &body, "input", "encrypted_content");
    assert_strict(
        &provider,
        "responses",
        &body,
        &[
            ("/instructions", json!("other"), "encrypted content"),
            ("/input/1/encrypted_content", Value::Null, "encrypted content"),
            ("/input/2", user.clone(), "following item"),
            ("/input/2/id", json!("rs"), "twice"),
            ("/input/3", user, "must come first"),
        ],
    );
}

#[test]
fn each_service_refuses_what_its_documentation_forbids() {
    let signed = json!({ "google": { "thought_signature": "skip_thought_signature_validator" } });
    let function = json!({ "name": "read", "arguments": "{}" });
    let call =
        json!({ "id": "a", "type": "function", "function": function, "extra_content": signed });
    let tool = |number: usize| {
        let function = json!({ "name": format!("t{number}"), "parameters": { "type": "object" } });
        json!({ "type": "function", "function": function })
    };
    let body = |model: &str| {
        json!({
            "model": model, "stream": true, "max_tokens": null, "reasoning_effort": "none",
            "tools": Vec::from_iter((0..128).map(tool)),
            "messages": [
                { "role": "user", "content": "Hi" },
                { "role": "assistant", "reasoning_content": " ", "tool_calls": [call] },
                { "role": "tool", "tool_call_id": "a", "content": "ok" },
            ],
        })
    };
    let either = json!({ "type": "object", "anyOf": [{}] });
    for (model, change) in [
        ("any", ("/tools", (0..129).map(tool).collect(), "maximum length 128")),
        ("any", ("/tools/0/function/parameters", either, "top level")),
        ("gpt-6", ("/reasoning_effort", Value::Null, "/v1/responses")),
        ("gpt-6", ("/max_tokens", json!(9), "max_completion_tokens")),
        ("deepseek", ("/messages/1/reasoning_content", Value::Null, "passed back")),
        ("gemini", ("/messages/1/tool_calls/0/extra_content", Value::Null, "thought_signature")),
    ] {
        assert_strict(&reasoning_provider(), "chat/completions", &body(model), &[change]);
    }
}

#[test]
fn a_panic_in_the_tests_closure_is_recorded() {
    let provider = TestProvider::start(|request| Reply::new().text(&request.results[0].output));
    let body =
        json!({ "model": "m", "stream": true, "messages": [{ "role": "user", "content": "Hi" }] });
    assert!(post(&provider, "chat/completions", &body).starts_with("HTTP/1.1 400"));
    assert_eq!(provider.refusals(), ["request 1 to Chat: the test's closure panicked"]);
}
