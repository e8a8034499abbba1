//! Lenient JSON parsing, which tolerates the malformed text that providers sometimes send.

use std::{borrow::Cow, ops::Range};

use serde_json::{Map, Value};

pub(crate) type Object = Map<String, Value>;

const ESCAPE_BYTES: usize = r"\ud83d".len();
const HIGH_SURROGATES: Range<u16> = 0xd800..0xdc00;
const LOW_SURROGATES: Range<u16> = 0xdc00..0xe000;

/// Lenient accessors for values that may be absent, null or of an unexpected type.
pub(crate) trait ValueExt {
    /// Returns the string, or `""` if the value is not a string.
    fn text(&self) -> &str;
    /// Returns the number, or 0 if the value is not an unsigned integer.
    fn count(&self) -> u64;
    /// Returns the array's items, or an empty slice if the value is not an array.
    fn items(&self) -> &[Value];
    /// Returns the object's fields, or an empty map if the value is not an object.
    fn into_object(self) -> Object;
    /// Returns the object's fields in order, except for those in `keys`.
    fn without(&self, keys: &[&str]) -> Object;
}

impl ValueExt for Value {
    fn text(&self) -> &str {
        self.as_str().unwrap_or_default()
    }

    fn count(&self) -> u64 {
        self.as_u64().unwrap_or_default()
    }

    fn items(&self) -> &[Value] {
        self.as_array().map_or(&[], Vec::as_slice)
    }

    fn into_object(self) -> Object {
        match self {
            Self::Object(fields) => fields,
            _ => Object::new(),
        }
    }

    fn without(&self, keys: &[&str]) -> Object {
        let fields = self.as_object().into_iter().flatten();
        let kept = fields.filter(|(key, _)| !keys.contains(&key.as_str()));
        kept.map(|(key, value)| (key.clone(), value.clone())).collect()
    }
}

/// Adds a streamed piece to a field.
///
/// A string is appended to an existing string, null is ignored, and any other value replaces the
/// field.
pub(crate) fn append(object: &mut Object, key: &str, piece: &Value) {
    match (object.get_mut(key), piece) {
        (Some(Value::String(text)), Value::String(more)) => text.push_str(more),
        (_, Value::Null) => {}
        _ => drop(object.insert(key.to_owned(), piece.clone())),
    }
}

/// Parses a whole document. Invalid UTF-8 and unpaired surrogate escapes become U+FFFD.
pub(crate) fn parse(bytes: &[u8]) -> serde_json::Result<Value> {
    let text = String::from_utf8_lossy(bytes);
    serde_json::from_str(&replace_lone_surrogates(text.trim_start_matches('\u{feff}')))
}

/// Replaces every unpaired surrogate escape in JSON text with the escape for U+FFFD.
pub(crate) fn replace_lone_surrogates(json: &str) -> Cow<'_, str> {
    repair_surrogates(json, |_| r"\ufffd".to_owned())
}

/// Parses the events of a stream, and rejoins surrogate pairs that are split between two events.
#[derive(Default)]
pub(crate) struct EventParser {
    /// The high surrogate escape that ended an earlier string. It is dropped if no low surrogate
    /// follows.
    first_half: Option<String>,
}

impl EventParser {
    pub(crate) fn parse(&mut self, bytes: &[u8]) -> serde_json::Result<Value> {
        let json = String::from_utf8_lossy(bytes);
        let repaired = repair_surrogates(&json, |half| {
            let escape = &json[half.clone()];
            let is_first = unit_at(&json, half.start).is_some_and(|u| HIGH_SURROGATES.contains(&u));
            if is_first && json[half.end..].starts_with('"') {
                self.first_half = Some(escape.to_owned());
                return String::new();
            }
            let is_continuation = !is_first && json[..half.start].ends_with('"');
            match self.first_half.take_if(|_| is_continuation) {
                Some(first_half) => first_half + escape,
                None => r"\ufffd".to_owned(),
            }
        });
        serde_json::from_str(&repaired)
    }
}

/// Replaces each unpaired surrogate escape with the text that `replace` returns for its byte range.
fn repair_surrogates(json: &str, mut replace: impl FnMut(Range<usize>) -> String) -> Cow<'_, str> {
    let is = |kind: Range<u16>, at| unit_at(json, at).is_some_and(|unit| kind.contains(&unit));
    let mut repaired = String::new();
    let (mut copied, mut next) = (0, 0);
    for (at, _) in json.match_indices('\\') {
        if at < next {
            continue;
        }
        if is(HIGH_SURROGATES, at) && is(LOW_SURROGATES, at + ESCAPE_BYTES) {
            next = at + 2 * ESCAPE_BYTES;
        } else if is(HIGH_SURROGATES, at) || is(LOW_SURROGATES, at) {
            next = at + ESCAPE_BYTES;
            repaired.push_str(&json[copied..at]);
            repaired.push_str(&replace(at..next));
            copied = next;
        } else {
            next = at + 2;
        }
    }
    if copied == 0 { json.into() } else { (repaired + &json[copied..]).into() }
}

fn unit_at(json: &str, at: usize) -> Option<u16> {
    u16::from_str_radix(json.get(at..at + ESCAPE_BYTES)?.strip_prefix(r"\u")?, 16).ok()
}
