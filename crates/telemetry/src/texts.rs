//! Turns a span's texts into attributes that are redacted and bounded.

use abide_runner::{
    Block, Content, Message, Secrets,
    trace::{Operation, Texts},
};
use serde_json::{Value, json};

use crate::attributes::Attributes;

const MAX_ATTRIBUTE_BYTES: usize = 32 << 10;
const MAX_REASON_BYTES: usize = 1 << 10;
/// The lengths to which the strings in a JSON attribute are cut, in turn, until the whole fits.
const STRING_LIMITS: [usize; 4] = [30 << 10, 8 << 10, 1 << 10, 128];
const CUT_MARK: &str = " [truncated]";
/// OpenInference's keys. Without them, Phoenix shows no input or output for an agent, and no input
/// for a tool.
const INPUT: &str = "input.value";
const OUTPUT: &str = "output.value";

pub(crate) fn add(texts: &Texts, operation: &Operation, attributes: &mut Attributes) {
    let secrets = &*texts.secrets;
    let mut add_json = |key: &str, value: Value| attributes.text(key, encode(value, secrets));
    if let Some(system) = texts.system.as_deref().filter(|it| !it.is_empty()) {
        add_json("gen_ai.system_instructions", json!([text_part(system)]));
    }
    if !texts.input.is_empty() {
        add_json("gen_ai.input.messages", texts.input.iter().flat_map(messages).collect());
    }
    if !texts.output.is_empty() {
        let reason = match operation {
            Operation::Request { finish_reason: Some(reason), .. } => *reason,
            _ => "stop",
        };
        let parts: Value = texts.output.iter().filter_map(part).collect();
        let message = json!({"role": "assistant", "parts": parts, "finish_reason": reason});
        add_json("gen_ai.output.messages", json!([message]));
    }
    if let Some(arguments) = &texts.arguments {
        let arguments = encode(Value::Object(arguments.clone()), secrets);
        attributes.text("gen_ai.tool.call.arguments", arguments.as_str());
        attributes.text(INPUT, arguments);
    }
    let mut add_text = |key: &str, text: &str| {
        attributes.text(key, cut(secrets.redact(text).into_owned(), MAX_ATTRIBUTE_BYTES));
    };
    if let Some(result) = &texts.result {
        add_text("gen_ai.tool.call.result", result);
    }
    if matches!(operation, Operation::Run { .. }) {
        if let [Message::User(Content::Text(prompt))] = &texts.input[..] {
            add_text(INPUT, prompt);
        }
        if let [Block::Text { text, .. }] = &texts.output[..] {
            add_text(OUTPUT, text);
        }
    }
}

/// Returns the description for the status of a span that failed.
pub(crate) fn reason(texts: &Texts) -> Option<String> {
    Some(cut(texts.secrets.redact(texts.reason.as_ref()?).into_owned(), MAX_REASON_BYTES))
}

/// Returns a message in the conventions' form, where each result is a message of its own.
fn messages(message: &Message) -> Vec<Value> {
    let one = |role: &str, part: Value| json!({"role": role, "parts": [part]});
    match message {
        Message::User(Content::Text(text)) => vec![one("user", text_part(text))],
        Message::User(Content::Images(images)) => {
            vec![one("user", text_part(&format!("[images: {}]", images.len())))]
        }
        Message::Results(results) => results
            .iter()
            .map(|it| json!({"type": "tool_call_response", "id": it.call, "response": it.output}))
            .map(|part| one("tool", part))
            .collect(),
        _ => Vec::new(),
    }
}

fn part(block: &Block) -> Option<Value> {
    match block {
        Block::Text { text, .. } => Some(text_part(text)),
        Block::Reasoning { text, .. } if !text.is_empty() => {
            Some(json!({"type": "reasoning", "content": text}))
        }
        Block::Call(call) => Some(
            json!({"type": "tool_call", "id": call.id, "name": call.name, "arguments": call.input}),
        ),
        _ => None,
    }
}

fn text_part(text: &str) -> Value {
    json!({"type": "text", "content": text})
}

/// Returns `value` as JSON text. It stays valid unless it has too many strings to fit at all.
fn encode(mut value: Value, secrets: &Secrets) -> String {
    // Part of a secret does not match, so redact before cutting.
    change_strings(&mut value, &|text| secrets.redact(&text).into_owned());
    let mut encoded = String::new();
    for limit in STRING_LIMITS {
        change_strings(&mut value, &|text| cut(text, limit));
        // This finds secrets in keys and numbers, and those that are known only by their key.
        encoded = secrets.redact(&value.to_string()).into_owned();
        if encoded.len() <= MAX_ATTRIBUTE_BYTES {
            break;
        }
    }
    cut(encoded, MAX_ATTRIBUTE_BYTES)
}

fn change_strings(value: &mut Value, change: &dyn Fn(String) -> String) {
    match value {
        Value::String(text) => *text = change(std::mem::take(text)),
        Value::Array(items) => items.iter_mut().for_each(|it| change_strings(it, change)),
        Value::Object(fields) => fields.values_mut().for_each(|it| change_strings(it, change)),
        _ => {}
    }
}

fn cut(text: String, max_bytes: usize) -> String {
    if text.len() <= max_bytes {
        return text;
    }
    // A copy frees the memory of the long text.
    [&text[..text.floor_char_boundary(max_bytes - CUT_MARK.len())], CUT_MARK].concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_strings_are_cut_and_the_json_stays_valid() {
        let encoded = encode(json!(vec!["é\"".repeat(20_000); 9]), &Secrets::default());
        assert!(encoded.len() <= MAX_ATTRIBUTE_BYTES);
        let strings: Vec<String> = serde_json::from_str(&encoded).unwrap();
        assert_eq!(strings.iter().filter(|it| it.ends_with(CUT_MARK)).count(), 9);
    }

    #[test]
    fn no_part_of_a_secret_survives_a_cut() {
        let secret = "kestrel-7-walnut-42-harbour";
        let secrets = Secrets::default().with("KEY", secret);
        let long = format!("{}{secret}{}", " ".repeat(STRING_LIMITS[0] - 24), " ".repeat(99));
        let encoded = encode(json!({"text": long, secret: 1}), &secrets);
        assert!(!encoded.contains("kestrel"));
    }
}
