//! Assembles a reply from a Chat Completions response.

use std::ops::ControlFlow;

use abide_core::{Block, Delta, OnDelta, Reply, StopReason, Usage};
use serde_json::{Value, json};

use super::calls::Calls;
use crate::{
    api::{Assembler, emit_delta, native, openai_usage, stop::Stop},
    http::Failure,
    json::{Object, ValueExt, append},
};

/// The key, in a reasoning block's `native` object, that records which message field contained the
/// reasoning text. The object's other keys are fields of the message itself.
pub(super) const TEXT_FIELD: &str = "textField";

const REASONING_FIELDS: [&str; 2] = ["reasoning_content", "reasoning"];

#[derive(Default)]
pub(super) struct ReplyBuilder {
    text: String,
    reasoning: String,
    reasoning_field: Option<&'static str>,
    reasoning_details: Vec<Object>,
    extra_content: Option<Value>,
    calls: Calls,
    is_refusal: bool,
    stop: Option<Stop>,
    usage: Usage,
}

impl Assembler for ReplyBuilder {
    fn accept(&mut self, event: Value, on_delta: &OnDelta<'_>) -> Result<ControlFlow<()>, Failure> {
        let delta = &event["choices"][0]["delta"];
        self.add_content(delta, on_delta);
        delta["tool_calls"].items().iter().for_each(|call| self.calls.add_fragment(call));
        self.record_stop_and_usage(&event)?;
        // Usage arrives after the finish reason, so keep reading until the stream ends.
        Ok(ControlFlow::Continue(()))
    }

    fn accept_whole(&mut self, reply: Value, on_delta: &OnDelta<'_>) -> Result<(), Failure> {
        let message = reply["choices"][0].get("message").ok_or(Failure::NotAReply)?;
        self.add_content(message, on_delta);
        message["tool_calls"].items().iter().for_each(|call| self.calls.add_whole(call));
        self.record_stop_and_usage(&reply)?;
        self.stop.get_or_insert_default();
        Ok(())
    }

    fn finish(self) -> Result<Reply, Failure> {
        let stop = self.stop.ok_or(Failure::Unfinished)?;
        let stop = if self.is_refusal { Stop::new(StopReason::Refusal) } else { stop };
        let details = Some(self.reasoning_details).filter(|details| !details.is_empty());
        let mut fields = json!({
            TEXT_FIELD: self.reasoning_field,
            "reasoning_details": details,
            "extra_content": self.extra_content,
        })
        .into_object();
        fields.retain(|_, value| !value.is_null());

        let reasoning =
            native(fields).map(|it| Block::Reasoning { text: self.reasoning, native: Some(it) });
        let text = (!self.text.is_empty()).then(|| Block::text(self.text));
        let blocks = reasoning.into_iter().chain(text).chain(self.calls.finish().map(Block::Call));
        Ok(stop.apply_to(Reply::new(blocks).with_usage(self.usage)))
    }
}

impl ReplyBuilder {
    fn add_content(&mut self, delta: &Value, on_delta: &OnDelta<'_>) {
        // A server that sends both fields puts the same text in each. An empty field is still
        // recorded, because a server that sends the field may require it in later requests.
        let sent = || REASONING_FIELDS.into_iter().filter(|field| delta[field].is_string());
        if let Some(field) = sent().find(|field| delta[field] != "").or_else(|| sent().next()) {
            if self.reasoning.is_empty() {
                self.reasoning_field = Some(field);
            }
            self.reasoning.push_str(delta[field].text());
            emit_delta(on_delta, Delta::Reasoning, &delta[field]);
        }
        delta["reasoning_details"].items().iter().for_each(|detail| self.add_detail(detail));
        if delta["extra_content"].is_object() {
            self.extra_content = Some(delta["extra_content"].clone());
        }

        let parts = delta["content"].items().iter().map(|part| &part["text"]);
        for piece in parts.chain([&delta["content"], &delta["refusal"]]) {
            self.text.push_str(piece.text());
            emit_delta(on_delta, Delta::Text, piece);
        }
        self.is_refusal |= !delta["refusal"].text().is_empty();
    }

    /// Adds a reasoning detail, merging it into the previous one if both are parts of one block.
    ///
    /// Gateways stream a signed block as many details, but expect it to be sent back as one.
    fn add_detail(&mut self, detail: &Value) {
        let is_open = |last: &&mut Object| {
            detail["type"] != "reasoning.encrypted"
                && ["type", "index"].iter().all(|key| last.get(*key) == detail.get(key))
                && last.get("signature").is_none_or(|signature| signature.text().is_empty())
        };
        let Some(last) = self.reasoning_details.last_mut().filter(is_open) else {
            return self.reasoning_details.push(detail.clone().into_object());
        };
        for (key, piece) in detail.clone().into_object() {
            if matches!(key.as_str(), "text" | "summary" | "signature") {
                append(last, &key, &piece);
            } else {
                last.entry(key).or_insert(piece);
            }
        }
    }

    fn record_stop_and_usage(&mut self, chunk: &Value) -> Result<(), Failure> {
        if chunk["usage"].is_object() {
            self.usage = openai_usage(&chunk["usage"], "prompt_tokens", "completion_tokens");
        }
        let choice = &chunk["choices"][0];
        match choice["finish_reason"].text() {
            // Some servers send the string `"null"` until the reply ends.
            "" | "null" => {}
            reason @ ("error" | "abort" | "insufficient_system_resource" | "network_error") => {
                return Err(Failure::reported(choice.get("error").unwrap_or(&reason.into())));
            }
            // Some servers end every stream with `stop`, which must not hide an earlier reason.
            spelling => match Stop::read(spelling) {
                stop if stop.reason == StopReason::Complete => _ = self.stop.get_or_insert(stop),
                stop => self.stop = Some(stop),
            },
        }
        Ok(())
    }
}
