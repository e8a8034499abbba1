use serde_json::{Value, json};

use super::{Ending, Stream, error};
use crate::{Api, Stop, action::Part};

pub(super) fn write(stream: &mut Stream<'_>, ending: Ending) {
    let (reply, usage) = (stream.reply, stream.reply.usage);
    stream.send(json!({ "type": "message_start", "message": {
        "id": stream.id("msg", 0),
        "type": "message",
        "role": "assistant",
        "model": stream.request.model,
        "content": [],
        "stop_reason": null,
        "usage": {
            "input_tokens": usage.input_tokens,
            "cache_read_input_tokens": usage.cache_read_tokens,
            "cache_creation_input_tokens": usage.cache_write_tokens,
            "output_tokens": 1,
        },
    }}));
    stream.send(json!({ "type": "ping" }));
    for (index, part) in reply.parts.iter().enumerate() {
        let (block, deltas) = block(stream, part, index);
        let start = json!({ "type": "content_block_start", "content_block": block });
        let deltas = deltas.iter().map(|it| json!({ "type": "content_block_delta", "delta": it }));
        let stop = json!({ "type": "content_block_stop" });
        for event in [start].into_iter().chain(deltas).chain([stop]) {
            stream.send(stream.indexed(event, "index", index));
        }
    }

    let stop_reason = match reply.stop {
        Stop::Complete if reply.parts.iter().any(|it| matches!(it, Part::Call(_))) => "tool_use",
        Stop::Complete => "end_turn",
        Stop::Length => "max_tokens",
        Stop::Refusal => "refusal",
        Stop::Named(reason) => reason,
    };
    match ending {
        Ending::Complete => {
            let usage = json!({
                "input_tokens": null,
                "output_tokens": usage.output_tokens,
                "output_tokens_details": { "thinking_tokens": usage.reasoning_tokens },
            });
            let details = (reply.stop == Stop::Refusal).then(|| {
                let explanation = "It could do harm.";
                json!({ "type": "refusal", "category": "cyber", "explanation": explanation })
            });
            let delta = json!({ "stop_reason": stop_reason, "stop_details": details });
            stream.send(json!({ "type": "message_delta", "delta": delta, "usage": usage }));
            stream.send(json!({ "type": "message_stop" }));
        }
        Ending::Error => stream.send(error(Api::Anthropic, 529, "Overloaded")),
        Ending::None => {}
    }
}

/// Returns the initial form of a block, and its deltas.
fn block(stream: &mut Stream<'_>, part: &Part, index: usize) -> (Value, Vec<Value>) {
    let deltas = |kind: &str, key: &str, text| -> Vec<_> {
        stream.pieces(text).iter().map(|piece| json!({ "type": kind, key: piece })).collect()
    };
    match part {
        Part::Text(text) => {
            (json!({ "type": "text", "text": "" }), deltas("text_delta", "text", text))
        }
        Part::Thinking(Some(text)) => {
            let mut deltas = deltas("thinking_delta", "thinking", text);
            deltas
                .push(json!({ "type": "signature_delta", "signature": stream.signer.sign(text) }));
            (json!({ "type": "thinking", "thinking": "", "signature": "" }), deltas)
        }
        Part::Thinking(None) => {
            (json!({ "type": "redacted_thinking", "data": stream.signer.sign("") }), Vec::new())
        }
        Part::Call(call) => {
            let block = json!({ "type": "tool_use", "name": call.name, "input": {} });
            let deltas = deltas("input_json_delta", "partial_json", &call.arguments);
            (stream.with_call_id(block, "id", call, index), deltas)
        }
    }
}
