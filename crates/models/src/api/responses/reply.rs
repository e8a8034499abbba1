//! Assembles a reply from the events or body that the Responses API returns.

use std::ops::ControlFlow;

use abide_core::{Block, Delta, OnDelta, Reply, StopReason};
use serde_json::Value;

use crate::{
    api::{Assembler, emit_delta, native, openai_usage, read_call, stop::Stop},
    http::Failure,
    json::ValueExt,
};

/// A reply that is being assembled from finished output items.
///
/// Deltas are passed to the caller but not stored. Only a finished item contains all of its
/// encrypted content, and some servers do not identify the item that a delta belongs to.
pub(super) struct ReplyBuilder {
    max_output_tokens: Option<u32>,
    /// The `response.output_item.done` events.
    finished: Vec<Value>,
    /// The final response object.
    response: Option<Value>,
}

impl ReplyBuilder {
    pub(super) fn new(max_output_tokens: Option<u32>) -> Self {
        Self { max_output_tokens, finished: Vec::new(), response: None }
    }
}

impl Assembler for ReplyBuilder {
    fn accept(&mut self, event: Value, on_delta: &OnDelta<'_>) -> Result<ControlFlow<()>, Failure> {
        match event["type"].text() {
            "response.output_text.delta" | "response.refusal.delta" => {
                emit_delta(on_delta, Delta::Text, &event["delta"]);
            }
            "response.reasoning_summary_text.delta" | "response.reasoning_text.delta" => {
                emit_delta(on_delta, Delta::Reasoning, &event["delta"]);
            }
            "response.output_item.done" => self.finished.push(event),
            "response.completed" | "response.incomplete" => {
                self.response = Some(event["response"].clone());
                return Ok(ControlFlow::Break(()));
            }
            "response.failed" => return Err(Failure::reported(&event["response"]["error"])),
            _ => {}
        }
        Ok(ControlFlow::Continue(()))
    }

    fn accept_whole(&mut self, reply: Value, on_delta: &OnDelta<'_>) -> Result<(), Failure> {
        let items = reply["output"].as_array().ok_or(Failure::NotAReply)?;
        for part in items.iter().filter(|it| it["type"] == "message").flat_map(content) {
            emit_delta(on_delta, Delta::Text, &part["text"]);
        }
        self.response = Some(reply);
        Ok(())
    }

    fn finish(mut self) -> Result<Reply, Failure> {
        let response = self.response.ok_or(Failure::Unfinished)?;
        self.finished.sort_by_key(|event| event["output_index"].as_u64().unwrap_or(u64::MAX));
        let mut items: Vec<_> = self.finished.iter().map(|event| &event["item"]).collect();
        if items.len() < response["output"].items().len() {
            items = response["output"].items().iter().collect();
        }

        let usage = openai_usage(&response["usage"], "input_tokens", "output_tokens");
        // Some servers report the status `completed` for a reply that reached the output limit.
        let is_at_limit = self.max_output_tokens.is_some_and(|it| usage.output_tokens >= it.into());
        let is_refusal = items.iter().copied().flat_map(content).any(|it| it["type"] == "refusal");
        let reason = response["incomplete_details"]["reason"].text();
        let stop = match response["status"].text() {
            "failed" | "cancelled" | "in_progress" | "queued" => return Err(Failure::Unfinished),
            _ if is_refusal => Stop::new(StopReason::Refusal),
            _ if !reason.is_empty() => Stop::read(reason),
            "incomplete" => Stop::new(StopReason::Length),
            _ if is_at_limit => Stop::new(StopReason::Length),
            "" => Stop::default(),
            status => Stop::read(status),
        };
        Ok(stop.apply_to(Reply::new(items.into_iter().map(block)).with_usage(usage)))
    }
}

fn block(item: &Value) -> Block {
    match item["type"].text() {
        "message" => {
            let pieces = content(item).iter().flat_map(|part| [&part["text"], &part["refusal"]]);
            // Plain content is rebuilt from the text when it is sent back, so do not store it
            // twice.
            let is_plain = matches!(content(item), [part]
                if part["type"] == "output_text" && part["annotations"].items().is_empty());
            let rest = item.without(if is_plain { &["content"] } else { &[] });
            Block::Text { text: pieces.map(Value::text).collect(), native: native(rest) }
        }
        "function_call" => {
            let rest = item.without(&["type", "call_id", "name", "arguments"]);
            Block::Call(read_call(
                item["call_id"].text(),
                item["name"].text(),
                &item["arguments"],
                rest,
            ))
        }
        _ => {
            let parts =
                if content(item).is_empty() { item["summary"].items() } else { content(item) };
            let paragraphs: Vec<_> =
                parts.iter().filter_map(|part| part["text"].as_str()).collect();
            Block::Reasoning { text: paragraphs.join("\n\n"), native: native(item.without(&[])) }
        }
    }
}

fn content(item: &Value) -> &[Value] {
    item["content"].items()
}
