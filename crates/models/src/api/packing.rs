//! Offers more tools than an API accepts, by declaring the excess as one dispatching tool.
//!
//! Only the provider sees the dispatcher. The runner and the journal see calls to the real tools,
//! so permissions, reviews and hooks apply as usual.

use std::{collections::HashSet, sync::Arc};

use abide_core::{Block, Message, ModelRequest, Reply, ToolCall, ToolOrigin, ToolSpec};
use serde_json::{Value, json};

use crate::{
    dialect::Variation,
    json::{Object, ValueExt},
};

/// The most tools that OpenAI's Chat Completions API accepts.
pub(crate) const MAX_TOOLS: usize = 128;

/// A request that has at most [`MAX_TOOLS`] tools.
pub(crate) struct Packed {
    pub(crate) request: ModelRequest,
    dispatcher: String,
}

impl Packed {
    /// Returns the packed form of `request`, or `None` if the request can be sent as it is.
    pub(crate) fn of(request: &ModelRequest) -> Option<Self> {
        if request.tools.len() <= MAX_TOOLS || !Variation::PackedTools.is_in(&request.options) {
            return None;
        }
        let mut dispatcher = "call_more_tools".to_owned();
        while request.tools.iter().any(|tool| tool.name == dispatcher) {
            dispatcher.push('_');
        }
        // The built-in tools are used the most, so they are the last to be packed.
        let mut tools = request.tools.to_vec();
        tools.sort_by_key(|tool| !matches!(tool.origin, ToolOrigin::Builtin));
        let excess = tools.split_off(MAX_TOOLS - 1);
        tools.push(declare_dispatcher(&dispatcher, &excess));

        let names: HashSet<_> = excess.iter().map(|tool| tool.name.as_str()).collect();
        let mut request = request.clone();
        request.tools = tools.into();
        for message in Arc::make_mut(&mut request.messages) {
            let Message::Assistant(blocks) = message else { continue };
            for call in calls(blocks).filter(|call| names.contains(call.name.as_str())) {
                call.input = json!({ "tool": call.name, "arguments": call.input }).into_object();
                call.name.clone_from(&dispatcher);
            }
        }
        Some(Self { request, dispatcher })
    }

    /// Turns each call to the dispatcher into a call to the tool that it names.
    pub(crate) fn unpack(&self, reply: &mut Reply) {
        for call in calls(&mut reply.blocks).filter(|call| call.name == self.dispatcher) {
            let Some(name) = call.input.get("tool").and_then(Value::as_str) else { continue };
            let inner = match call.input.get("arguments") {
                Some(Value::String(text)) => ToolCall::parse(name, text),
                arguments => ToolCall::new(name, arguments.cloned().unwrap_or_default()),
            };
            (call.name, call.input, call.malformed) = (inner.name, inner.input, inner.malformed);
        }
    }
}

fn calls(blocks: &mut [Block]) -> impl Iterator<Item = &mut ToolCall> {
    blocks.iter_mut().filter_map(|block| match block {
        Block::Call(call) => Some(call),
        _ => None,
    })
}

fn declare_dispatcher(name: &str, tools: &[ToolSpec]) -> ToolSpec {
    let describe = |tool: &ToolSpec| {
        let entry = json!({ "description": tool.description, "arguments": tool.input_schema });
        (tool.name.clone(), entry)
    };
    let list = Value::Object(tools.iter().map(describe).collect::<Object>());
    let schema = json!({
        "type": "object",
        "properties": {
            "tool": { "type": "string", "description": "The name of the tool to call." },
            "arguments": { "type": "object", "description": "The arguments for that tool." },
        },
        "required": ["tool", "arguments"],
    });
    ToolSpec::new(name, format!("Call one of these further tools: {list}"), schema)
}
