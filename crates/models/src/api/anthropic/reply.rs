//! Assembles a reply from a Messages response.

use std::ops::ControlFlow;

use abide_core::{Block, Delta, OnDelta, Reply, StopReason, Usage};
use serde_json::Value;

use crate::{
    api::{Assembler, emit_delta, native, read_call, stop::Stop},
    http::Failure,
    json::{Object, ValueExt, append},
};

#[derive(Default)]
pub(super) struct ReplyBuilder {
    blocks: Vec<OpenBlock>,
    usage: Object,
    stop: Option<Stop>,
}

struct OpenBlock {
    index: Option<u64>,
    fields: Object,
    /// The JSON text of the block's `input`, if the input is streamed.
    input: String,
}

impl Assembler for ReplyBuilder {
    fn accept(&mut self, event: Value, on_delta: &OnDelta<'_>) -> Result<ControlFlow<()>, Failure> {
        let index = event["index"].as_u64();
        match event["type"].text() {
            "message_start" => self.update_usage(&event["message"]["usage"]),
            "content_block_start" => self.open(index, &event["content_block"], on_delta),
            "content_block_delta" => {
                // Search from the end, because some servers give every block the same index or
                // none.
                let block = self.blocks.iter_mut().rfind(|it| index.is_none() || it.index == index);
                block.ok_or(Failure::Unfinished)?.extend(&event["delta"]);
                emit_text_of(&event["delta"], on_delta);
            }
            "message_delta" => {
                self.update_usage(&event["usage"]);
                self.stop = stop_reason(&event["delta"]).or(self.stop.take());
            }
            "message_stop" => {
                self.stop.get_or_insert_default();
                return Ok(ControlFlow::Break(()));
            }
            _ => {}
        }
        Ok(ControlFlow::Continue(()))
    }

    fn accept_whole(&mut self, reply: Value, on_delta: &OnDelta<'_>) -> Result<(), Failure> {
        for block in reply["content"].as_array().ok_or(Failure::NotAReply)? {
            self.open(None, block, on_delta);
        }
        self.update_usage(&reply["usage"]);
        self.stop = Some(stop_reason(&reply).unwrap_or_default());
        Ok(())
    }

    fn finish(self) -> Result<Reply, Failure> {
        let stop = self.stop.ok_or(Failure::Unfinished)?;
        let mut blocks: Vec<_> = self.blocks.into_iter().map(OpenBlock::close).collect();
        // A thinking block that was truncated before its signature must not be sent back, because
        // the API would reject it.
        if stop.reason != StopReason::Complete
            && let Some(Block::Reasoning { native, .. }) = blocks.last_mut()
        {
            native.take_if(|it| it["type"] == "thinking" && it["signature"].text().is_empty());
        }
        let counts = Value::Object(self.usage);
        let mut usage = Usage::new(counts["input_tokens"].count(), counts["output_tokens"].count());
        usage.cache_read_tokens = counts["cache_read_input_tokens"].count();
        usage.cache_write_tokens = counts["cache_creation_input_tokens"].count();
        usage.reasoning_tokens = counts["output_tokens_details"]["thinking_tokens"].count();
        Ok(stop.apply_to(Reply::new(blocks).with_usage(usage)))
    }
}

impl ReplyBuilder {
    fn open(&mut self, index: Option<u64>, block: &Value, on_delta: &OnDelta<'_>) {
        emit_text_of(block, on_delta);
        let fields = block.clone().into_object();
        self.blocks.push(OpenBlock { index, fields, input: String::new() });
    }

    /// Merges new token counts. Each is a running total, and an omitted count keeps its last value.
    fn update_usage(&mut self, usage: &Value) {
        self.usage.extend(usage.clone().into_object().into_iter().filter(|(_, it)| !it.is_null()));
    }
}

impl OpenBlock {
    fn extend(&mut self, delta: &Value) {
        match delta["type"].text() {
            "input_json_delta" => self.input.push_str(delta["partial_json"].text()),
            "citations_delta" => {
                let citations = self.fields.entry("citations").or_insert(Value::Null);
                *citations =
                    citations.items().iter().chain([&delta["citation"]]).cloned().collect();
            }
            // Every other delta names the field that it extends, so unknown kinds are preserved
            // too.
            _ => {
                for (key, piece) in delta.without(&["type"]) {
                    append(&mut self.fields, &key, &piece);
                }
            }
        }
    }

    fn close(self) -> Block {
        let mut block = Value::Object(self.fields);
        match block["type"].text() {
            "text" => Block::Text {
                text: block["text"].text().to_owned(),
                native: native(block.without(&["type", "text"])),
            },
            "thinking" => Block::Reasoning {
                text: block["thinking"].text().to_owned(),
                native: native(block.without(&["thinking"])),
            },
            "tool_use" => {
                if !self.input.is_empty() {
                    block["input"] = self.input.into();
                }
                let rest = block.without(&["type", "id", "name", "input"]);
                Block::Call(read_call(
                    block["id"].text(),
                    block["name"].text(),
                    &block["input"],
                    rest,
                ))
            }
            _ => {
                if let Ok(input) = crate::json::parse(self.input.as_bytes()) {
                    block["input"] = input;
                }
                Block::Reasoning { text: String::new(), native: native(block.into_object()) }
            }
        }
    }
}

fn emit_text_of(block_or_delta: &Value, on_delta: &OnDelta<'_>) {
    emit_delta(on_delta, Delta::Text, &block_or_delta["text"]);
    emit_delta(on_delta, Delta::Reasoning, &block_or_delta["thinking"]);
}

fn stop_reason(message: &Value) -> Option<Stop> {
    let mut stop = Stop::read(message["stop_reason"].as_str().filter(|it| !it.is_empty())?);
    let details = ["category", "explanation"].map(|key| message["stop_details"][key].as_str());
    if details.iter().any(Option::is_some) {
        stop.detail = Vec::from_iter(details.into_iter().flatten()).join(": ");
    }
    Some(stop)
}
