//! Tests that requests fit the rules of particular services.

use abide_core::{
    Block, Message, ModelError, ModelOptions, Models, ToolCall, ToolResult, ToolSpec,
};
use abide_test_provider::{Api, Reply, TestProvider};
use serde_json::{Value, json};

use crate::support::{Dialogue, invocations, providers, serve};

fn dialogue(server: &TestProvider, model: &str) -> Dialogue {
    Dialogue::new(providers(server).resolve(model).unwrap())
}

/// Adapts the options as the runner does until a request is accepted, and returns that request.
async fn adapted(server: &TestProvider, dialogue: &mut Dialogue, refusals: usize) -> Value {
    for _ in 0..refusals {
        let error = dialogue.ask().await.unwrap_err();
        let ModelError::Incompatible { options, .. } = error else { panic!("{error:?}") };
        dialogue.request.options = *options;
    }
    dialogue.ask().await.unwrap();
    server.requests().pop().unwrap().json()
}

#[tokio::test]
async fn openai_behind_a_gateway_moves_to_responses_unless_chat_was_asked_for() {
    let server = serve(Reply::new().text("Hi"));
    adapted(&server, &mut dialogue(&server, "openai/gpt-6"), 1).await;
    assert_eq!(server.wait_for(2).api, Api::Responses);

    let error = dialogue(&server, "openai-chat/gpt-6").ask().await.unwrap_err();
    assert!(matches!(error, ModelError::Unexplained(_)), "{error:?}");
}

#[tokio::test]
async fn the_output_limit_has_the_name_and_the_default_that_the_server_takes() {
    let server = serve(Reply::new().text("Hi"));
    let mut openai = dialogue(&server, "openai/gpt-6");
    (openai.request.tools, openai.request.options.max_output_tokens) = ([].into(), Some(99));
    assert_eq!(adapted(&server, &mut openai, 1).await["max_completion_tokens"], 99);

    for (model, refusals, limit) in [
        ("claude-opus-5", 0, 64_000),
        ("other", 0, 32_000),
        ("small", 1, 8_192),
        ("small-claude", 2, 8_192),
    ] {
        let mut dialogue = dialogue(&server, &format!("anthropic/{model}"));
        assert_eq!(adapted(&server, &mut dialogue, refusals).await["max_tokens"], limit, "{model}");
    }
}

#[tokio::test]
async fn calls_that_another_model_made_get_the_provider_s_placeholder() {
    for model in ["openai/deepseek", "openai/gemini"] {
        let server = serve(Reply::new().thinking("Hm.").call("read", json!({})));
        let mut dialogue = dialogue(&server, model);
        let call = ToolCall::new("read", json!({}));
        dialogue.push(Message::Assistant(vec![Block::Call(call.clone())]));
        dialogue.push(Message::Results(vec![ToolResult::ok(call.id, "ok")]));
        adapted(&server, &mut dialogue, 1).await;

        dialogue.step().await;
        let own = adapted(&server, &mut dialogue, 0).await["messages"][4].to_string();
        assert!(own.contains("Hm.") && !own.contains("skip_thought"), "{own}");
    }
}

#[tokio::test]
async fn combinators_at_the_root_of_a_schema_are_folded_into_one_object() {
    let (text, number) = (json!({ "type": "string" }), json!({ "type": "number" }));
    let to = json!({ "$ref": "#/anyOf/0/properties/to" });
    let schema = json!({
        "allOf": [{ "$ref": "#/$defs/base" }],
        "anyOf": [
            { "properties": { "id": text, "to": text }, "required": ["id", "to"] },
            { "properties": { "id": number, "as": to }, "required": ["id"] },
        ],
        "$defs": { "base": { "properties": { "page": number }, "required": ["page"] } },
    });
    let places = ["/tools/0", "/tools/0/function", "/tools/0"];
    for (api, place) in Api::ALL.into_iter().zip(places) {
        let server = serve(Reply::new().text("Hi"));
        let mut dialogue = Dialogue::on(&server, api);
        dialogue.request.tools = [ToolSpec::new("move", "Moves.", schema.clone())].into();
        let body = adapted(&server, &mut dialogue, 0).await;

        let tool = body.pointer(place).unwrap();
        let sent = tool.get("parameters").unwrap_or(&tool["input_schema"]);
        let moved = json!({ "$ref": "#/$defs/anyOf_0/properties/to" });
        let expected =
            json!({ "page": number, "id": { "anyOf": [text, number] }, "to": text, "as": moved });
        assert_eq!((&sent["properties"], &sent["required"]), (&expected, &json!(["id", "page"])));
        assert_eq!(sent.pointer("/$defs/anyOf_0/properties/to"), Some(&text));
        assert!(tool["description"].as_str().unwrap().contains(&schema["anyOf"].to_string()));

        // A run with no dialect sends the schema as it is, until the provider refuses it.
        dialogue.request.options = ModelOptions::default();
        adapted(&server, &mut dialogue, 1).await;
    }
}

#[tokio::test]
async fn a_schema_that_refers_to_itself_is_folded_too() {
    let server = serve(Reply::new().text("Hi"));
    let mut dialogue = Dialogue::on(&server, Api::Anthropic);
    let schema = json!({ "anyOf": [{ "$ref": "#" }, { "$ref": "#" }, { "$ref": "#/none" }, 7] });
    dialogue.request.tools = [ToolSpec::new("t", "", schema)].into();
    dialogue.ask().await.unwrap();
}

#[tokio::test]
async fn tools_beyond_the_limit_are_called_through_one_tool() {
    let packed = json!({ "tool": "t199", "arguments": { "a": 1 } });
    let server = serve(Reply::new().call("t0", json!({})).call("call_more_tools", packed.clone()));
    let mut dialogue = Dialogue::on(&server, Api::Chat);
    let tool = |number| ToolSpec::new(format!("t{number}"), format!("Tool {number}."), json!({}));
    dialogue.request.tools = (0..200).map(tool).collect();

    let body = adapted(&server, &mut dialogue, 1).await.to_string();
    assert!((0..200).all(|number| body.contains(&format!("Tool {number}."))));
    assert_eq!(invocations(&dialogue.step().await), json!([["t0", {}], ["t199", { "a": 1 }]]));

    dialogue.ask().await.unwrap();
    let request = server.requests().pop().unwrap();
    let sent_back = &request.results[1];
    assert_eq!((&*sent_back.name, &sent_back.input), ("call_more_tools", &packed));
}

#[test]
fn a_known_window_applies_only_to_a_run_that_has_a_dialect() {
    let dialogue = dialogue(&serve(Reply::new()), "anthropic/claude-haiku-4-5");
    assert_eq!(dialogue.model.context_tokens(&dialogue.request.options), Some(200_000));
    assert_eq!(dialogue.model.context_tokens(&ModelOptions::default()), None);
}
