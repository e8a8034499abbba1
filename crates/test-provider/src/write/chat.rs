use serde_json::{Value, json};

use super::{Ending, Stream, error, openai_usage};
use crate::{Api, Call, Quirk, Stop, action::Part, services::THOUGHT_SIGNATURE};

pub(super) fn write(stream: &mut Stream<'_>, ending: Ending) {
    let reply = stream.reply;
    send_delta(stream, json!({ "role": "assistant", "content": "" }), None);
    let mut calls = 0;
    for part in &reply.parts {
        let deltas = |key: &str, text| -> Vec<_> {
            stream.pieces(text).iter().map(|piece| json!({ key: piece })).collect()
        };
        let deltas = match part {
            Part::Text(text) => deltas("content", text),
            Part::Thinking(Some(text)) if text.is_empty() => {
                vec![json!({ "reasoning_content": "" })]
            }
            Part::Thinking(Some(text)) => deltas("reasoning_content", text),
            Part::Thinking(None) => {
                let detail =
                    json!({ "type": "reasoning.encrypted", "data": stream.signer.sign("") });
                vec![json!({ "reasoning_details": [detail] })]
            }
            Part::Call(call) => {
                calls += 1;
                call_deltas(stream, call, calls - 1)
            }
        };
        deltas.into_iter().for_each(|delta| send_delta(stream, delta, None));
    }

    let finish_reason = match reply.stop {
        Stop::Complete if calls > 0 => "tool_calls",
        Stop::Complete => "stop",
        Stop::Length => "length",
        Stop::Refusal => "content_filter",
        Stop::Named(reason) => reason,
    };
    match ending {
        Ending::Complete => {
            send_delta(stream, json!({}), Some(finish_reason));
            if stream.request.json()["stream_options"]["include_usage"] == true {
                let usage = openai_usage(reply.usage, "prompt_tokens", "completion_tokens");
                stream.send(json!({ "choices": [], "usage": usage }));
            }
            stream.events.push("data: [DONE]\n\n".to_owned());
        }
        Ending::Error => stream.send(error(Api::Chat, 529, "Overloaded")),
        Ending::None => {}
    }
}

fn call_deltas(stream: &Stream<'_>, call: &Call, index: usize) -> Vec<Value> {
    let opening = json!({ "type": "function", "function": { "name": call.name, "arguments": "" } });
    let mut opening = stream.with_call_id(opening, "id", call, index);
    if index == 0 && stream.request.model.starts_with("gemini") {
        opening["extra_content"] = json!({ "google": { "thought_signature": THOUGHT_SIGNATURE } });
    }
    let continuation = if stream.has(Quirk::RepeatCallNames) { opening.clone() } else { json!({}) };
    let continuations = stream.pieces(&call.arguments).into_iter().map(|piece| {
        let mut continuation = continuation.clone();
        continuation["function"]["arguments"] = piece.into();
        continuation
    });
    let fragments = [opening].into_iter().chain(continuations);
    fragments.map(|it| json!({ "tool_calls": [stream.indexed(it, "index", index)] })).collect()
}

fn send_delta(stream: &mut Stream<'_>, delta: Value, finish_reason: Option<&str>) {
    stream.send(json!({
        "id": stream.id("chatcmpl", 0),
        "object": "chat.completion.chunk",
        "model": stream.request.model,
        "choices": [{ "index": 0, "delta": delta, "finish_reason": finish_reason }],
        "usage": null,
    }));
}
