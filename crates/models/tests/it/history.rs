//! Tests that every conversation that `Message` can represent produces a valid request.

use std::sync::Arc;

use abide_core::{Block, Message, ToolCall, ToolResult};
use abide_test_provider::{Api, Reply};
use fastrand::Rng;
use serde_json::{Value, json};

use crate::support::{Dialogue, serve};

const BREAKPOINT: &str = r#","cache_control":{"type":"ephemeral"}"#;

fn pick<'a>(rng: &mut Rng, choices: &[&'a str]) -> &'a str {
    choices[rng.usize(..choices.len())]
}

fn text(rng: &mut Rng) -> String {
    pick(rng, &["", " \n", "\u{a0}", "\0", "words", "trailing ", "\u{2028}😀"]).to_owned()
}

fn block(rng: &mut Rng) -> Block {
    let long = "a".repeat(200);
    let ids = ["", "a", "call_1", "call_2", "functions.read:0", "é ü", &long[..50], &long];
    match rng.u8(..4) {
        0 => Block::text(text(rng)),
        1 => Block::Reasoning { text: text(rng), native: None },
        _ => {
            let name = pick(rng, &["read", "", "a.b c", "漢", &long]);
            let mut call = ToolCall::parse(name, pick(rng, &["", "{", r#"{"a":1}"#]));
            call.id = pick(rng, &["call_1", "call_ab", &format!("call_{long}")]).into();
            call.provider_id = rng.bool().then(|| pick(rng, &ids).to_owned());
            Block::Call(call)
        }
    }
}

/// Returns the messages that one random journal event would add.
fn event(rng: &mut Rng) -> Vec<Message> {
    if rng.u8(..3) == 0 {
        return vec![Message::User(text(rng).into())];
    }
    let blocks: Vec<_> = (0..rng.u8(..4)).map(|_| block(rng)).collect();
    let results: Vec<_> = (blocks.iter().filter_map(Block::as_call))
        .map(|call| {
            let result = if rng.bool() { ToolResult::error } else { ToolResult::ok };
            result(call.id.clone(), text(rng))
        })
        .collect();
    let results = (!results.is_empty()).then_some(Message::Results(results));
    [Message::Assistant(blocks)].into_iter().chain(results).collect()
}

#[tokio::test]
async fn any_conversation_is_accepted_and_extends_the_one_before() {
    for api in Api::ALL {
        let server = serve(Reply::new().thinking("Hm.").call("read", json!({})));
        for seed in 0..40 {
            let rng = &mut Rng::with_seed(seed);
            let mut dialogue = Dialogue::on(&server, api);
            dialogue.request.system = text(rng).into();
            dialogue.request.messages = Arc::new(vec![Message::User(text(rng).into())]);
            if rng.u8(..4) == 0 {
                dialogue.request.tools = [].into();
            }

            let mut prefix = String::new();
            for _ in 0..6 {
                event(rng).into_iter().for_each(|message| dialogue.push(message));
                let outcome = dialogue.ask().await;
                assert!(outcome.is_ok(), "{api:?}, seed {seed}: {outcome:?}");
                let body = server.requests().pop().unwrap().body.clone();
                let body = String::from_utf8(body).unwrap().replace(BREAKPOINT, "");
                assert!(body.starts_with(&prefix), "{api:?}, seed {seed}:\n{prefix}\n{body}");

                // After a final reply, the client adds a placeholder user message. A real message
                // replaces it in the next request, so this body is not a prefix of that one.
                if !matches!(dialogue.request.messages.last(), Some(Message::Assistant(_))) {
                    prefix = body.strip_suffix("]}").unwrap().to_owned();
                }
                // Add signed reasoning. Any later change to earlier turns invalidates its
                // signature.
                if rng.bool() {
                    dialogue.step().await;
                }
            }
        }
    }
}

#[tokio::test]
async fn cache_breakpoints_mark_where_this_request_and_the_last_one_end() {
    let server = serve((0..30).fold(Reply::new(), |reply, _| reply.call("read", json!({}))));
    let mut dialogue = Dialogue::on(&server, Api::Anthropic);
    for _ in 0..4 {
        dialogue.step().await;
    }

    let request = server.wait_for(4);
    let body = request.json();
    for block in ["/tools/0", "/system/0", "/messages/4/content/29", "/messages/6/content/29"] {
        let marker = body.pointer(&format!("{block}/cache_control/type"));
        assert_eq!(marker.and_then(Value::as_str), Some("ephemeral"), "{block}");
    }
    assert_eq!(String::from_utf8_lossy(&request.body).matches(BREAKPOINT).count(), 4);
}

#[tokio::test]
async fn results_still_reach_a_model_that_has_no_tools() {
    for api in Api::ALL {
        let server = serve(Reply::new().call("read", json!({ "path": "notes.md" })));
        let mut dialogue = Dialogue::on(&server, api);
        dialogue.request.tools = [].into();
        dialogue.step().await;
        dialogue.ask().await.unwrap();
        let body = String::from_utf8(server.wait_for(2).body.clone()).unwrap();
        assert!(body.contains("notes.md") && body.contains("ran read"), "{body}");
    }
}
