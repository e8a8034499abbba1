//! The providers' wire formats. Nothing here does I/O.

mod anthropic;
mod chat;
mod history;
mod responses;

use std::ops::ControlFlow;

use abide_core::{
    Delta, ModelOptions, ModelRequest, OnDelta, Reply, ToolCall, ToolSpec, Usage,
    storable::is_storable_field,
};
use serde_json::{Value, json};

use crate::{
    Provider,
    http::Failure,
    json::{Object, ValueExt, replace_lone_surrogates},
};
pub(crate) use anthropic::Anthropic;
pub(crate) use chat::Chat;
pub(crate) use responses::Responses;

pub(crate) trait Api: 'static {
    const PROVIDER: Provider;
    /// What follows `/v1`.
    const PATH: &str;

    /// The request's body. The conversation comes last, so that a later body extends an earlier.
    fn body(model: &str, request: &ModelRequest) -> Result<Value, Failure>;

    fn assembler(options: &ModelOptions) -> impl Assembler;
}

/// Builds a reply from what a provider sends.
pub(crate) trait Assembler: Send {
    /// Takes the stream's next event, and breaks if it is the last.
    fn accept(&mut self, event: Value, on_delta: &OnDelta<'_>) -> Result<ControlFlow<()>, Failure>;

    /// Takes the answer of a server that does not stream.
    fn accept_whole(&mut self, reply: Value, on_delta: &OnDelta<'_>) -> Result<(), Failure>;

    /// The reply, provided that the server said it was over.
    fn finish(self) -> Result<Reply, Failure>;
}

/// Passes on a piece of text, if there is one.
fn show<'a>(on_delta: &OnDelta<'_>, kind: fn(&'a str) -> Delta<'a>, piece: &'a Value) {
    if !piece.text().is_empty() {
        on_delta(kind(piece.text()));
    }
}

/// A tool as the APIs describe one, with its schema under `schema_key`.
fn declare(tool: &ToolSpec, schema_key: &str) -> Object {
    // Both providers refuse a schema that leaves these out, though JSON Schema allows it.
    let mut schema = tool.input_schema.clone().into_object();
    schema.insert("type".into(), "object".into());
    schema.entry("properties").or_insert_with(|| json!({}));
    json!({ "name": tool.name, "description": tool.description, schema_key: schema }).into_object()
}

/// A call whose arguments are JSON text or, from some servers, the object itself.
fn read_call(id: &str, name: &str, arguments: &Value, other_fields: Object) -> ToolCall {
    let mut call = match arguments {
        Value::String(text) => ToolCall::parse(name, &replace_lone_surrogates(text)),
        input => ToolCall::new(name, input.clone()),
    };
    call.provider_id = (!id.is_empty()).then(|| id.to_owned());
    call.native = native(other_fields);
    call
}

/// The fields to send back with a block, less any that a journal could not keep.
fn native(mut fields: Object) -> Option<Value> {
    fields.retain(|key, value| is_storable_field(key, value));
    (!fields.is_empty()).then_some(Value::Object(fields))
}

/// A block as it came: its native fields, and those that the neutral form holds.
fn restore(native: Option<&Value>, fields: Value) -> Value {
    let mut block = native.cloned().unwrap_or_default().into_object();
    block.extend(fields.into_object());
    Value::Object(block)
}

/// Usage as OpenAI reports it, where the input includes what the cache read and wrote.
fn openai_usage(usage: &Value, input_key: &str, output_key: &str) -> Usage {
    let detail = |key, name| usage[format!("{key}_details")][name].count();
    let cache_read_tokens =
        detail(input_key, "cached_tokens").max(usage["prompt_cache_hit_tokens"].count());
    let uncached = usage[input_key].count().saturating_sub(cache_read_tokens);
    let cache_write_tokens = detail(input_key, "cache_write_tokens").min(uncached);
    // Some compatible servers count reasoning in the total alone.
    let beyond_input = usage["total_tokens"].count().saturating_sub(usage[input_key].count());
    let mut counted =
        Usage::new(uncached - cache_write_tokens, usage[output_key].count().max(beyond_input));
    counted.cache_read_tokens = cache_read_tokens;
    counted.cache_write_tokens = cache_write_tokens;
    counted.reasoning_tokens = detail(output_key, "reasoning_tokens");
    counted
}
