use serde_json::{Value, json};

use super::{Ending, Stream, openai_usage};
use crate::{Stop, action::Part};

pub(super) fn write(stream: &mut Stream<'_>, ending: Ending) {
    let reply = stream.reply;
    let mut response = json!({
        "id": stream.id("resp", 0),
        "object": "response",
        "model": stream.request.model,
        "status": "in_progress",
        "error": null,
        "output": [],
    });
    stream.send(json!({ "type": "response.created", "response": response }));

    let mut output = Vec::new();
    for (index, part) in reply.parts.iter().enumerate() {
        let (item, streamed_field, text) = item(stream, part, index);
        let mut opening =
            json!({ "type": item["type"], "id": item["id"], "status": "in_progress" });
        for key in ["name", "call_id"].into_iter().filter(|key| item[key].is_string()) {
            opening[key] = item[key].clone();
        }
        let mut events = vec![json!({ "type": "response.output_item.added", "item": opening })];
        events.extend(stream.pieces(text).iter().map(|piece| {
            let kind = format!("response.{streamed_field}.delta");
            json!({ "type": kind, "item_id": item["id"], "delta": piece })
        }));
        events.push(json!({ "type": "response.output_item.done", "item": item }));
        for event in events {
            stream.send(stream.indexed(event, "output_index", index));
        }
        output.push(item);
    }

    let status = match (ending, reply.stop) {
        (Ending::None, _) => return,
        (Ending::Error, _) => {
            response["error"] = json!({ "code": "server_error", "message": "Overloaded" });
            "failed"
        }
        (Ending::Complete, Stop::Complete) => "completed",
        (Ending::Complete, stop) => {
            let reason = match stop {
                Stop::Named(reason) => reason,
                Stop::Refusal => "content_filter",
                _ => "max_output_tokens",
            };
            response["incomplete_details"] = json!({ "reason": reason });
            "incomplete"
        }
    };
    response["status"] = status.into();
    response["output"] = output.into();
    response["usage"] = openai_usage(reply.usage, "input_tokens", "output_tokens");
    stream.send(json!({ "type": format!("response.{status}"), "response": response }));
}

/// Returns a finished item, the name used in its delta events, and the text of those deltas.
fn item<'p>(
    stream: &mut Stream<'_>,
    part: &'p Part,
    index: usize,
) -> (Value, &'static str, &'p str) {
    match part {
        Part::Text(text) => {
            let item = json!({
                "type": "message",
                "id": stream.id("msg", index),
                "status": "completed",
                "role": "assistant",
                "content": [{ "type": "output_text", "text": text, "annotations": [] }],
            });
            (item, "output_text", text)
        }
        Part::Thinking(text) => {
            let summary = text.iter().map(|it| json!({ "type": "summary_text", "text": it }));
            let text = text.as_deref().unwrap_or_default();
            let item = json!({
                "type": "reasoning",
                "id": stream.id("rs", index),
                "summary": summary.collect::<Value>(),
                "encrypted_content": stream.signer.sign(text),
            });
            (item, "reasoning_summary_text", text)
        }
        Part::Call(call) => {
            let item = json!({
                "type": "function_call",
                "id": stream.id("fc", index),
                "status": "completed",
                "name": call.name,
                "arguments": call.arguments,
            });
            let item = stream.with_call_id(item, "call_id", call, index);
            (item, "function_call_arguments", &call.arguments)
        }
    }
}
