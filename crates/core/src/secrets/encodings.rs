//! Lists the encoded forms in which programs may print a value.

use std::collections::BTreeSet;

use serde_json::Value;

/// The sets of punctuation that common URL encoders leave unescaped.
const URL_SAFE: [&str; 4] = ["-._~", "-._~/", "-._~!*'()", "-._*"];

/// Returns `value` itself, and its CRLF, JSON-escaped and URL-encoded forms.
pub(super) fn of(value: &str) -> BTreeSet<String> {
    let quoted = Value::from(value).to_string();
    let json = &quoted[1..quoted.len() - 1];
    let mut encodings = BTreeSet::from([
        value.to_owned(),
        value.replace("\r\n", "\n").replace('\n', "\r\n"),
        json.to_owned(),
        json.replace('/', "\\/"),
        escape_json(json, |c| !c.is_ascii()),
        escape_json(json, |c| "<>&".contains(c)),
    ]);
    for safe in URL_SAFE {
        for hex in [|byte| format!("%{byte:02X}"), |byte: u8| format!("%{byte:02x}")] {
            let encode = |byte: u8| match char::from(byte) {
                c if c.is_ascii_alphanumeric() || safe.contains(c) => c.to_string(),
                _ => hex(byte),
            };
            let encoded: String = value.bytes().map(encode).collect();
            encodings.extend([encoded.replace("%20", "+"), encoded]);
        }
    }
    encodings
}

fn escape_json(json: &str, needs_escape: impl Fn(char) -> bool) -> String {
    let mut escaped = String::new();
    for c in json.chars() {
        if needs_escape(c) {
            escaped.extend(c.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")));
        } else {
            escaped.push(c);
        }
    }
    escaped
}
