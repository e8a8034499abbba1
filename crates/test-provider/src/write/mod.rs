//! Encodes a reply in each API's streaming format.

mod anthropic;
mod chat;
mod responses;

use serde_json::{Value, json};

use crate::{Api, Call, Quirk, Reply, Request, Usage, rules::Signer};

/// Text is split into about this many deltas regardless of its length, so long replies stay cheap.
const PIECES: usize = 4;

// A `Value` cannot contain an unpaired surrogate. These two Unicode noncharacters are placeholders
// for the `\u` of an escape and for a point at which to split a string.
const ESCAPE: char = '\u{fdd0}';
const CUT: char = '\u{fdd1}';

/// How a stream ends after the reply's content.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Ending {
    Complete,
    Error,
    None,
}

/// Returns the server-sent events for a reply.
pub(crate) fn events(
    reply: &Reply,
    request: &Request,
    signer: Signer,
    ending: Ending,
) -> Vec<String> {
    let mut stream = Stream { reply, request, tag: signer.tag(), signer, events: Vec::new() };
    match request.api {
        Api::Anthropic => anthropic::write(&mut stream, ending),
        Api::Chat => chat::write(&mut stream, ending),
        Api::Responses => responses::write(&mut stream, ending),
    }
    stream.events
}

/// Returns the events that keep a stream open without adding to its reply.
pub(crate) fn keep_alive(api: Api) -> String {
    let event = match api {
        Api::Anthropic => json!({ "type": "ping" }),
        Api::Chat => json!({ "choices": [{ "delta": { "role": "assistant", "content": "" } }] }),
        Api::Responses => json!({ "type": "keepalive" }),
    };
    format!(": processing\n\ndata: {event}\n\n")
}

pub(crate) fn error(api: Api, status: u16, message: &str) -> Value {
    let (anthropic, openai) = match status {
        401 => ("authentication_error", "invalid_api_key"),
        403 => ("permission_error", "permission_denied"),
        404 => ("not_found_error", "model_not_found"),
        429 => ("rate_limit_error", "rate_limit_exceeded"),
        529 => ("overloaded_error", "server_error"),
        500.. => ("api_error", "server_error"),
        _ => ("invalid_request_error", "invalid_request_error"),
    };
    match api {
        Api::Anthropic => {
            json!({ "type": "error", "error": { "type": anthropic, "message": message } })
        }
        _ => json!({ "error": { "message": message, "type": openai, "code": openai } }),
    }
}

struct Stream<'a> {
    reply: &'a Reply,
    request: &'a Request,
    /// A hash that distinguishes this reply's ids from those of replies to other requests.
    tag: u64,
    signer: Signer,
    events: Vec<String>,
}

impl Stream<'_> {
    fn has(&self, quirk: Quirk) -> bool {
        self.reply.quirks.contains(&quirk)
    }

    /// Sends an event. If the event has a `type` field, that is also used as the event's name.
    fn send(&mut self, event: Value) {
        let name = event["type"].as_str().map(|it| format!("event: {it}\n")).unwrap_or_default();
        let data = event.to_string().replace(ESCAPE, r"\u");
        self.events.push(format!("{name}data: {data}\n\n"));
    }

    fn indexed(&self, mut value: Value, key: &str, index: usize) -> Value {
        if !self.has(Quirk::NoIndex) {
            value[key] = if self.has(Quirk::ZeroIndex) { 0 } else { index }.into();
        }
        value
    }

    /// Returns an id for the part at `index` that no other turn in the conversation uses.
    fn id(&self, prefix: &str, index: usize) -> String {
        format!("{prefix}_{:016x}_{index}", self.tag)
    }

    fn with_call_id(&self, mut value: Value, key: &str, call: &Call, index: usize) -> Value {
        if !self.has(Quirk::NoCallIds) {
            value[key] = call.id.clone().unwrap_or_else(|| self.id("tool", index)).into();
        }
        value
    }

    fn pieces(&self, text: &str) -> Vec<String> {
        if self.has(Quirk::SplitSurrogates) {
            let escape = |unit: u16| {
                let cut = (0xd800..0xdc00).contains(&unit).then_some(CUT);
                format!("{ESCAPE}{unit:04x}{}", String::from_iter(cut))
            };
            let escaped: String = text.encode_utf16().map(escape).collect();
            return escaped.split_terminator(CUT).map(str::to_owned).collect();
        }
        let chars: Vec<_> = text.chars().collect();
        chars.chunks(chars.len().div_ceil(PIECES).max(1)).map(String::from_iter).collect()
    }
}

fn openai_usage(usage: Usage, input_key: &str, output_key: &str) -> Value {
    let input = usage.input_tokens + usage.cache_read_tokens + usage.cache_write_tokens;
    json!({
        input_key: input,
        output_key: usage.output_tokens,
        "total_tokens": input + usage.output_tokens,
        format!("{input_key}_details"): {
            "cached_tokens": usage.cache_read_tokens,
            "cache_write_tokens": usage.cache_write_tokens,
        },
        format!("{output_key}_details"): { "reasoning_tokens": usage.reasoning_tokens },
    })
}
