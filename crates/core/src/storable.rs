//! Checks that JSON from a model or a tool can be written to a journal and read back.

use serde_json::Value;

/// The deepest nesting that is accepted. JSON parsers have a depth limit of their own, and a
/// journaled value must stay below it.
const MAX_DEPTH: usize = 64;
/// `serde_json` does not read an object that begins with this key as an object.
const RESERVED_KEY: &str = "$serde_json::private::RawValue";

/// The reason that a value cannot be journaled. The message completes the words "it is".
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Unstorable {
    /// The value is nested too deeply.
    #[error("nested more than {MAX_DEPTH} levels deep")]
    TooDeep,
    /// An object in the value has a key that `serde_json` reserves.
    #[error("written with the reserved key {RESERVED_KEY:?}")]
    ReservedKey,
}

/// Checks that `value` can be journaled.
///
/// # Errors
///
/// Returns the reason if the value could not be read back.
pub fn check(value: &Value) -> Result<(), Unstorable> {
    check_within(value, MAX_DEPTH)
}

/// Returns whether an object that has this field can be journaled.
pub fn is_storable_field(key: &str, value: &Value) -> bool {
    key != RESERVED_KEY && check_within(value, MAX_DEPTH - 1).is_ok()
}

fn check_within(value: &Value, levels: usize) -> Result<(), Unstorable> {
    let check_inner = |inner| check_within(inner, levels - 1);
    match value {
        Value::Array(_) | Value::Object(_) if levels == 0 => Err(Unstorable::TooDeep),
        Value::Array(items) => items.iter().try_for_each(check_inner),
        Value::Object(it) if it.contains_key(RESERVED_KEY) => Err(Unstorable::ReservedKey),
        Value::Object(fields) => fields.values().try_for_each(check_inner),
        _ => Ok(()),
    }
}
