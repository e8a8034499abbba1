//! Builds the body of a Chat Completions request.

use abide_core::ModelRequest;
use serde_json::{Value, json};

use super::reply::TEXT_FIELD;
use crate::{
    api::{
        declare,
        history::{self, NO_REPLY, Part, Turn, is_blank},
        restore,
    },
    http::Failure,
    json::ValueExt,
};

pub(super) fn body(model: &str, request: &ModelRequest) -> Result<Value, Failure> {
    let mut body =
        json!({ "model": model, "stream": true, "stream_options": { "include_usage": true } });
    if let Some(limit) = request.options.max_output_tokens {
        body["max_completion_tokens"] = limit.into();
    }
    if let Some(effort) = &request.options.effort {
        body["reasoning_effort"] = effort.as_str().into();
    }
    if !request.tools.is_empty() {
        let declare = |tool| json!({ "type": "function", "function": declare(tool, "parameters") });
        body["tools"] = request.tools.iter().map(declare).collect();
    }

    let mut messages = Vec::new();
    if !is_blank(&request.system) {
        messages.push(json!({ "role": "system", "content": request.system }));
    }
    for turn in history::turns(&request.messages, is_valid_id)? {
        match turn {
            Turn::User(text) => messages.push(json!({ "role": "user", "content": text })),
            Turn::Assistant(parts) => messages.push(assistant(&parts)),
            Turn::Results(outcomes) => messages.extend(outcomes.iter().map(|outcome| {
                let (id, content) = (&outcome.call_id, outcome.labelled());
                json!({ "role": "tool", "tool_call_id": id, "content": content })
            })),
        }
    }
    body["messages"] = messages.into();
    Ok(body)
}

/// Returns whether `id` can be sent as a call id.
///
/// OpenAI limits only the length, and some models rely on ids such as `functions.read:0`.
fn is_valid_id(id: &str) -> bool {
    (1..=40).contains(&id.len()) && id.bytes().all(|byte| byte.is_ascii_graphic())
}

fn assistant(parts: &[Part<'_>]) -> Value {
    let mut message = json!({ "role": "assistant" }).into_object();
    let mut content = String::new();
    let mut calls = Vec::new();
    for part in parts {
        match part {
            Part::Text { text, .. } => content.push_str(text),
            Part::Reasoning { text, native } => {
                if let Some(field) = native[TEXT_FIELD].as_str() {
                    message.insert(field.to_owned(), (*text).into());
                }
                message.extend(native.without(&[TEXT_FIELD]));
            }
            Part::Call(call) => {
                let function = json!({ "name": call.name, "arguments": call.arguments() });
                let fields = json!({ "id": call.id, "type": "function", "function": function });
                calls.push(restore(call.source.native.as_ref(), fields));
            }
        }
    }

    let mut message = Value::Object(message);
    message["content"] = match (is_blank(&content), calls.is_empty()) {
        (false, _) => content.into(),
        (true, false) => Value::Null,
        (true, true) => NO_REPLY.into(),
    };
    if !calls.is_empty() {
        message["tool_calls"] = calls.into();
    }
    message
}
