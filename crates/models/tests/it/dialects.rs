//! Tests of responses that only one API, or only some servers, send.

use abide_core::{Message, StopReason};
use abide_test_provider::{Action, Api, Call, Reply, Usage};
use serde_json::{Value, json};

use crate::support::{Dialogue, attempt, invocations, raw_stream, serve, stream};

/// Returns the body of the request that follows `answer`, even if the test provider rejects it.
async fn sent_back(api: Api, answer: Action) -> Value {
    let server = serve(answer);
    let mut dialogue = Dialogue::on(&server, api);
    dialogue.step().await;
    dialogue.push(Message::User("Next.".into()));
    _ = dialogue.ask().await;
    server.wait_for(2).json()
}

/// Builds a Messages stream. Each of `blocks` is an array of the block's start and then its deltas.
fn messages(blocks: Value, stop_reason: &str) -> Action {
    let mut events = Vec::new();
    for (index, block) in blocks.as_array().unwrap().iter().enumerate() {
        events.push(
            json!({ "type": "content_block_start", "index": index, "content_block": block[0] }),
        );
        let deltas = block.as_array().unwrap()[1..].iter();
        events.extend(
            deltas.map(|it| json!({ "type": "content_block_delta", "index": index, "delta": it })),
        );
    }
    events.push(json!({ "type": "message_delta", "delta": { "stop_reason": stop_reason } }));
    stream(&events)
}

fn chat(deltas: impl IntoIterator<Item = Value>) -> Action {
    let chunks = deltas.into_iter().map(|delta| json!({ "choices": [{ "delta": delta }] }));
    let end = json!({ "choices": [{ "finish_reason": "stop" }] });
    stream(&chunks.chain([end]).collect::<Vec<_>>())
}

fn responses(items: &Value) -> Action {
    let items = items.as_array().unwrap().iter();
    let done = items.map(|item| json!({ "type": "response.output_item.done", "item": item }));
    let end = json!({ "type": "response.completed", "response": { "output": [] } });
    stream(&done.chain([end]).collect::<Vec<_>>())
}

#[tokio::test]
async fn unknown_blocks_and_fields_go_back_to_anthropic() {
    let blocks = json!([
        [{ "type": "novel", "note": "a" }, { "type": "novel_delta", "note": "b" }],
        [
            { "type": "server_tool_use" },
            { "type": "input_json_delta", "partial_json": "{\"q\":1}" },
        ],
        [{ "type": "text", "text": "Hi" }, { "type": "citations_delta", "citation": { "n": 1 } }],
        [{ "type": "tool_use", "id": "t", "name": "read", "caller": { "type": "direct" } }],
    ]);
    let body = sent_back(Api::Anthropic, messages(blocks, "tool_use")).await;
    let expected = json!([
        { "type": "novel", "note": "ab" },
        { "type": "server_tool_use", "input": { "q": 1 } },
        { "type": "text", "text": "Hi", "citations": [{ "n": 1 }] },
        {
            "type": "tool_use",
            "id": "t",
            "name": "read",
            "input": {},
            "caller": { "type": "direct" },
        },
    ]);
    assert_eq!(body["messages"][1]["content"], expected);
}

#[tokio::test]
async fn a_paused_turn_goes_back_with_no_message_after_it() {
    let block = json!({ "type": "server_tool_use", "id": "s", "name": "web_search", "input": {} });
    let server = serve(messages(json!([[block]]), "pause_turn"));
    let mut dialogue = Dialogue::on(&server, Api::Anthropic);
    assert_eq!(dialogue.step().await.stop, StopReason::Paused);
    _ = dialogue.ask().await;
    let sent = server.wait_for(2).json()["messages"].take();
    assert_eq!((&sent[1]["content"][0]["id"], sent.get(2)), (&block["id"], None));
}

#[tokio::test]
async fn thinking_cut_off_before_its_signature_is_not_sent_back() {
    let blocks = json!([[{ "type": "thinking", "thinking": "So", "signature": "" }]]);
    let body = sent_back(Api::Anthropic, messages(blocks, "max_tokens")).await;
    assert_eq!(body["messages"][1]["content"], json!([{ "type": "text", "text": "(no reply)" }]));
}

#[tokio::test]
async fn native_fields_nest_at_most_64_deep() {
    let nest = |depth| (0..depth).fold(json!(1), |inner, _| json!([inner]));
    let blocks = json!([[{ "type": "novel", "fits": nest(63), "too_deep": nest(64) }]]);
    let body = sent_back(Api::Anthropic, messages(blocks, "end_turn")).await;
    assert_eq!(body["messages"][1]["content"], json!([{ "type": "novel", "fits": nest(63) }]));
}

#[tokio::test]
async fn a_field_whose_name_the_journal_s_parser_reserves_is_not_kept() {
    let blocks = json!([[{ "type": "text", "text": "Hi.", "$serde_json::private::RawValue": 1 }]]);
    let body = sent_back(Api::Anthropic, messages(blocks, "end_turn")).await;
    assert_eq!(body["messages"][1]["content"], json!([{ "type": "text", "text": "Hi." }]));
}

#[tokio::test]
async fn chat_reasoning_and_call_fields_go_back_where_they_came_from() {
    let detail =
        |key: &str, text: &str| json!([{ "type": "reasoning.text", "index": 0, key: text }]);
    let extra = json!({ "google": { "thought_signature": "abc" } });
    let call = json!({
        "id": "functions.read:0",
        "type": "function",
        "function": { "name": "read", "arguments": "{}" },
        "extra_content": extra,
    });
    let answer = chat([
        json!({
            "reasoning_content": "",
            "reasoning": "a",
            "reasoning_details": detail("text", "a"),
        }),
        json!({ "reasoning": "b", "reasoning_details": detail("text", "b") }),
        json!({ "reasoning_details": detail("signature", "sig") }),
        json!({ "tool_calls": [call] }),
    ]);
    let expected = json!({
        "role": "assistant",
        "reasoning": "ab",
        "reasoning_details": [
            { "type": "reasoning.text", "index": 0, "text": "ab", "signature": "sig" },
        ],
        "content": null,
        "tool_calls": [call],
    });
    assert_eq!(sent_back(Api::Chat, answer).await["messages"][2], expected);
}

#[tokio::test]
async fn chat_calls_are_assembled_from_unusual_fragments() {
    let both = json!([["a", { "x": 1 }], ["b", { "y": 2 }]]);
    let one = json!([["a", { "x": 1 }]]);
    // Each fragment is an array of an index, an id, a name and arguments.
    let cases = [
        (
            "interleaved by index",
            json!([
                [0, "1", "a", "{\"x\""],
                [1, "2", "b", "{\"y\""],
                [0, null, null, ":1}"],
                [1, null, null, ":2}"]
            ]),
            &both,
        ),
        (
            "interleaved by id",
            json!([
                [null, "1", "a", "{\"x\""],
                [null, "2", "b", "{\"y\""],
                [null, "1", null, ":1}"],
                [null, "2", null, ":2}"]
            ]),
            &both,
        ),
        ("as objects", json!([[0, "", "a", { "x": 1 }], [0, "", "b", { "y": 2 }]]), &both),
        ("named late", json!([[0, "1"], [0, null, "a"], [0, null, null, "{\"x\":1}"]]), &one),
        ("a new id for each chunk", json!([[0, "1", "a", "{\"x\""], [0, "2", "", ":1}"]]), &one),
        (
            "sent twice",
            json!([[0, "1", "a", "{\"x\":1}"], [0, "1", "a", "{\"x\":1}"], [0, "1", "a", ""]]),
            &one,
        ),
    ];
    for (case, fragments, expected) in cases {
        let deltas = fragments.as_array().unwrap().iter().map(|it| {
            let function = json!({ "name": it[2], "arguments": it[3] });
            json!({ "tool_calls": [{ "index": it[0], "id": it[1], "function": function }] })
        });
        assert_eq!(
            invocations(&attempt(Api::Chat, chat(deltas)).await.unwrap()),
            *expected,
            "{case}"
        );
    }
}

#[tokio::test]
async fn a_refusal_keeps_its_text() {
    let item = json!([{ "type": "message", "content": [{ "type": "refusal", "refusal": "No." }] }]);
    for (api, answer) in
        [(Api::Chat, chat([json!({ "refusal": "No." })])), (Api::Responses, responses(&item))]
    {
        let reply = attempt(api, answer).await.unwrap();
        assert_eq!((reply.text().as_str(), reply.stop), ("No.", StopReason::Refusal));
    }
}

#[tokio::test]
async fn response_items_go_back_whole_and_in_order() {
    let text = |text| json!({ "type": "output_text", "text": text, "annotations": [] });
    let items = json!([
        { "type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "one" },
        {
            "type": "message",
            "id": "msg_1",
            "role": "assistant",
            "phase": "commentary",
            "content": [text("a")],
        },
        { "type": "novel_call", "id": "nc_1" },
        {
            "type": "message",
            "id": "msg_2",
            "role": "assistant",
            "content": [text("b"), text("c")],
        },
        { "type": "reasoning", "id": "rs_2", "summary": [], "encrypted_content": "two" },
        {
            "type": "function_call",
            "id": "fc_1",
            "call_id": "c",
            "name": "read",
            "arguments": "{}",
        },
    ]);
    let body = sent_back(Api::Responses, responses(&items)).await;
    assert_eq!(body["input"].as_array().unwrap()[1..7], *items.as_array().unwrap());
}

#[tokio::test]
async fn reasoning_without_content_is_omitted_with_the_ids_that_depend_on_it() {
    let items = json!([
        { "type": "reasoning", "id": "rs_1", "summary": [] },
        {
            "type": "function_call",
            "id": "fc_1",
            "call_id": "c",
            "name": "read",
            "arguments": "{}",
        },
    ]);
    let expected =
        json!({ "type": "function_call", "call_id": "c", "name": "read", "arguments": "{}" });
    assert_eq!(sent_back(Api::Responses, responses(&items)).await["input"][1], expected);
}

#[tokio::test]
async fn a_response_that_reaches_the_limit_is_truncated_whatever_its_status() {
    let usage = Usage { output_tokens: 16, ..Usage::default() };
    let server = serve(Reply::new().raw_call(Call::new("read", "")).usage(usage));
    let mut dialogue = Dialogue::on(&server, Api::Responses);
    for (limit, stop) in [(16, StopReason::Length), (17, StopReason::Complete)] {
        dialogue.request.options.max_output_tokens = Some(limit);
        assert_eq!(dialogue.ask().await.unwrap().stop, stop);
    }
}

#[tokio::test]
async fn a_reply_that_is_not_streamed_is_read_whole() {
    let call = json!({ "id": "c", "function": { "name": "read", "arguments": "{\"a\":1}" } });
    let bodies = [
        json!({ "stop_reason": "tool_use", "usage": { "output_tokens": 3 }, "content": [
            { "type": "text", "text": "Hi" },
            { "type": "tool_use", "id": "c", "name": "read", "input": { "a": 1 } },
        ]}),
        json!({
            "choices": [{ "message": { "content": "Hi", "tool_calls": [call] } }],
            "usage": { "completion_tokens": 3 },
        }),
        json!({ "status": "completed", "error": null, "usage": { "output_tokens": 3 }, "output": [
            { "type": "message", "content": [{ "type": "output_text", "text": "Hi" }] },
            { "type": "function_call", "call_id": "c", "name": "read", "arguments": "{\"a\":1}" },
        ]}),
    ];
    for (api, body) in Api::ALL.into_iter().zip(bodies) {
        let server = serve(Action::raw(200, &[], format!("{body:#}")));
        let dialogue = Dialogue::on(&server, api);
        let reply = dialogue.ask().await.unwrap();
        assert_eq!((reply.text().as_str(), reply.usage.output_tokens), ("Hi", 3), "{api:?}");
        assert_eq!(invocations(&reply), json!([["read", { "a": 1 }]]));
        assert_eq!(dialogue.streamed.lock().unwrap().0, "Hi");
    }
}

#[tokio::test]
async fn invalid_text_is_replaced_and_the_reply_is_accepted() {
    let body = [
        br#"data: {"choices":[{"finish_reason":"stop","delta":{"content":"a"#.as_slice(),
        b"\xff",
        br#"b\ud83dc\ude00d\\ud83d"}}]}"#,
    ];
    let reply = attempt(Api::Chat, raw_stream(body.concat())).await.unwrap();
    assert_eq!(reply.text(), "a\u{fffd}b\u{fffd}c\u{fffd}d\\ud83d");
}
