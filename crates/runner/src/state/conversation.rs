//! The conversation that one agent's model sees.

mod images;

use std::{collections::BTreeSet, mem, sync::Arc};

use serde::{Deserialize, Serialize};

use super::{InvalidTransition, memory::Memory};
use crate::{
    Block, Content, Image, Message, ModelOptions, ModelRequest, ToolSpec, Usage,
    briefing::Environment, journal::Plan, on_demand::LoadedTools, system_context,
};

/// The approximate size of a token, for text that no provider has counted yet.
const BYTES_PER_TOKEN: usize = 3;

/// The message that follows a truncated reply. Replay computes it, so it must never change.
pub(super) const CONTINUE: &str =
    "Your reply was cut off by the limit on output. Go on from exactly where it stopped.";

/// Everything in a model request except its messages.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct View {
    pub(crate) model: String,
    pub(crate) options: ModelOptions,
    system: Arc<str>,
    pub(crate) tools: Arc<[ToolSpec]>,
}

impl View {
    pub(super) fn new(
        plan: &Plan,
        profile: Option<&str>,
        withheld: &[String],
        model: String,
        options: ModelOptions,
    ) -> Option<Self> {
        let profile = plan.profile(profile)?;
        let tools = plan.tools.iter().filter(|tool| profile.tools.contains(&tool.name));
        let tools = tools.filter(|tool| !withheld.contains(&tool.name));
        let system = system_context::append(&profile.system, &plan.shared).into();
        Some(Self { model, options, system, tools: tools.cloned().collect() })
    }

    pub(crate) fn tools(&self) -> &[ToolSpec] {
        &self.tools
    }

    pub(crate) fn tool(&self, name: &str) -> Option<&ToolSpec> {
        self.tools.iter().find(|tool| tool.name == name)
    }
}

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Conversation {
    pub(crate) view: View,
    pub(super) memory: Memory,
    /// The messages, which are shared with the request in flight. That request ends before the next
    /// message is added, so a turn never copies the history.
    messages: Arc<Vec<Message>>,
    /// The size of the next request: the provider's last count, plus an estimate for later
    /// messages.
    tokens: u64,
    sizes: AcceptedSizes,
    pub(super) loaded: LoadedTools,
    /// The latest description of the workspace.
    pub(crate) environment: Option<Arc<Environment>>,
    /// The description that ends the system prompt. A change would invalidate the provider's cache
    /// and its reasoning signatures, so later descriptions are notices until the next summary.
    system_environment: Option<Arc<Environment>>,
    /// The number of images in `messages`.
    images: usize,
    /// The id of the agent's latest background command, in this run or an earlier one.
    pub(crate) last_command: u32,
}

/// The sizes, in tokens, of requests that the current model has accepted.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
struct AcceptedSizes {
    largest: u64,
    /// The size of the first request after the latest summary.
    after_summary: u64,
    is_summary_new: bool,
}

impl Conversation {
    pub(crate) fn request(&self) -> ModelRequest {
        let View { options, system, tools, .. } = &self.view;
        let system: Arc<str> = match &self.system_environment {
            Some(environment) => system_context::append(system, &environment.text).into(),
            None => system.clone(),
        };
        let mut request = ModelRequest::new(system, self.messages.clone());
        let tools = self.loaded.offered().unwrap_or(tools);
        (request.tools, request.options) = (tools.clone(), options.clone());
        request
    }

    pub(crate) fn tokens(&self) -> u64 {
        self.tokens
    }

    /// Returns whether summarising to fit a context window of `size` tokens is worthwhile.
    ///
    /// The window is wrong if the model has accepted a larger request. If a summary left the window
    /// more than three fifths full, the next summary would be due almost immediately.
    pub(super) fn can_fit(&self, size: u64) -> bool {
        self.sizes.largest <= size && self.sizes.after_summary <= size / 5 * 3
    }

    pub(super) fn push(&mut self, message: Message) {
        self.tokens = self.tokens.saturating_add((size_bytes(&message) / BYTES_PER_TOKEN) as u64);
        let new_images = message.images().count();
        Arc::make_mut(&mut self.messages).push(message);
        self.limit_images(new_images);
    }

    /// Moves `notices` into the conversation, each as a message of its own.
    pub(super) fn push_notices(&mut self, notices: &mut Vec<String>) {
        notices.drain(..).for_each(|text| self.push(Message::User(Content::notice(&text))));
    }

    /// Returns the notices that no summary has replaced.
    pub(super) fn notices(&self) -> impl Iterator<Item = &str> {
        self.messages.iter().filter_map(|message| match message {
            Message::User(content) => content.as_notice(),
            _ => None,
        })
    }

    /// Describes the workspace to a run that is starting. Call this before adding the prompt.
    pub(super) fn start_in(&mut self, environment: Arc<Environment>) {
        if self.system_environment.is_none() {
            self.system_environment = Some(environment.clone());
            self.retain_native_fields(&self.view.options.portable_fields.clone());
        } else if !self.has_described(&environment) {
            self.push(Message::User(Content::notice(&environment.text)));
        }
        self.environment = Some(environment);
    }

    /// Returns whether `environment` is the last description that the model received.
    fn has_described(&self, environment: &Arc<Environment>) -> bool {
        // A run can end before the notice of a move reaches its model.
        self.environment.as_ref() == Some(environment)
            && (self.system_environment == self.environment
                || self.notices().any(|notice| notice.ends_with(&environment.text)))
    }

    pub(super) fn push_reply(&mut self, mut blocks: Vec<Block>, usage: Usage) {
        self.loaded.note_calls(&blocks);
        // A provider's signature may cover the calls, so the model gets them back as it sent them.
        for block in &mut blocks {
            if let Block::Call(call) = block {
                call.restore();
            }
        }
        self.push(Message::Assistant(blocks));
        if usage.total_tokens() > 0 {
            self.tokens = usage.total_tokens();
        }
        let request_tokens = usage.total_tokens().saturating_sub(usage.output_tokens);
        self.sizes.largest = self.sizes.largest.max(request_tokens);
        if mem::take(&mut self.sizes.is_summary_new) {
            self.sizes.after_summary = request_tokens;
        }
    }

    pub(super) fn set_view(&mut self, view: View) {
        let offers_other_tools = self.loaded.update(&view.tools);
        let old = &self.view;
        if old.model != view.model {
            self.drop_reasoning();
            self.sizes = AcceptedSizes::default();
        } else if offers_other_tools
            || (&old.system, &old.tools, &old.options.dialect)
                != (&view.system, &view.tools, &view.options.dialect)
        {
            self.retain_native_fields(&view.options.portable_fields);
        }
        self.view = view;
    }

    /// Adds and loads `tools`, replacing any that have the same names.
    pub(super) fn change_tools(&mut self, mut tools: Vec<ToolSpec>) {
        self.loaded.add(&tools);
        tools.extend(self.view.tools.iter().cloned());
        tools.sort_by(|a, b| a.name.cmp(&b.name));
        tools.dedup_by(|a, b| a.name == b.name);
        self.set_view(View { tools: tools.into(), ..self.view.clone() });
    }

    pub(super) fn switch(&mut self, model: String, options: ModelOptions) {
        self.set_view(View { model, options, ..self.view.clone() });
    }

    /// Returns [`to_keep`] for this conversation.
    pub(super) fn to_keep(&self) -> Option<usize> {
        to_keep(&self.messages)
    }

    /// Returns whether one of the latest `count` messages is a user's message with this `text`.
    pub(super) fn ends_with_prompt(&self, count: usize, text: &str) -> bool {
        let mut latest = self.messages.iter().rev().take(count);
        latest.any(|it| matches!(it, Message::User(Content::Text(it)) if it == text))
    }

    /// Removes the truncated replies at the end, and the requests to continue them.
    pub(super) fn drop_partial_answer(&mut self) {
        let kept = without_partial_answer(&self.messages).len();
        Arc::make_mut(&mut self.messages).truncate(kept);
    }

    /// Replaces all but the latest `kept` messages with `opening`, and removes the images that the
    /// model has seen.
    pub(super) fn compact(
        &mut self,
        opening: String,
        kept: usize,
    ) -> Result<(), InvalidTransition> {
        let first_kept = self.messages.len().saturating_sub(kept);
        if let Some(Message::Results(_)) = self.messages.get(first_kept) {
            return Err(InvalidTransition("the summary separates calls from their results"));
        }
        let unseen = self.unseen_attachments(first_kept);
        let opening = [Message::User(opening.into())].into_iter().chain(unseen);
        Arc::make_mut(&mut self.messages).splice(..first_kept, opening);
        self.remove_seen_images();
        self.system_environment.clone_from(&self.environment);
        // The next reply reports the new size. Until then, the conversation must not appear full.
        (self.tokens, self.sizes.is_summary_new) = (0, true);
        self.retain_native_fields(&self.view.options.portable_fields.clone());
        Ok(())
    }

    /// Removes all reasoning and provider-specific data.
    pub(super) fn drop_reasoning(&mut self) {
        self.retain_native_fields(&BTreeSet::new());
    }

    /// Removes the provider-specific data except for `fields`, and any reasoning that has none of
    /// them. A provider rejects most such data if anything before it has changed.
    fn retain_native_fields(&mut self, fields: &BTreeSet<String>) {
        for message in Arc::make_mut(&mut self.messages) {
            let Message::Assistant(blocks) = message else { continue };
            for block in blocks.iter_mut() {
                block.native_mut().take_if(|native| {
                    native.as_object_mut().is_none_or(|native| {
                        native.retain(|key, _| fields.contains(key));
                        native.is_empty()
                    })
                });
            }
            blocks.retain(|block| !matches!(block, Block::Reasoning { native: None, .. }));
        }
    }
}

/// Returns how many of the latest messages to keep when the rest are summarised, or `None` if
/// there is nothing to summarise.
///
/// At most a quarter of the conversation is kept, and results are never kept without their
/// calls.
pub(crate) fn to_keep(messages: &[Message]) -> Option<usize> {
    // The summary is itself a message, so it must replace at least two to make progress.
    let candidates = messages.get(2..)?;
    let mut room = messages.iter().map(size_bytes).sum::<usize>() / 4;
    let mut kept = 0;
    for (count, message) in (1..).zip(candidates.iter().rev()) {
        let Some(left) = room.checked_sub(size_bytes(message)) else { break };
        room = left;
        if !matches!(message, Message::Results(_)) {
            kept = count;
        }
    }
    Some(kept)
}

/// Returns `request` as it would be after a summary that kept the latest `kept` messages.
pub(crate) fn shortened(
    request: &ModelRequest,
    opening: &str,
    kept: usize,
) -> Option<ModelRequest> {
    let ModelRequest { system, tools, messages, options, .. } = request.clone();
    let view = View { model: String::new(), options, system, tools };
    let mut conversation = Conversation { view, messages, ..Conversation::default() };
    conversation.compact(opening.to_owned(), kept).ok()?;
    Some(conversation.request())
}

/// Returns `messages` without the truncated replies at the end and the requests to continue them.
pub(crate) fn without_partial_answer(mut messages: &[Message]) -> &[Message] {
    while let [earlier @ .., Message::Assistant(_), Message::User(Content::Text(last))] = messages
        && last == CONTINUE
    {
        messages = earlier;
    }
    messages
}

fn size_bytes(message: &Message) -> usize {
    let block_bytes = |block: &Block| match block {
        Block::Text { text, .. } | Block::Reasoning { text, .. } => text.len(),
        Block::Call(call) => serde_json::to_vec(&call.input).map_or(0, |input| input.len()),
        _ => 0,
    };
    let image_tokens: u64 = message.images().map(Image::estimated_tokens).sum();
    let text_bytes: usize = match message {
        Message::User(Content::Text(text)) => text.len(),
        Message::Assistant(blocks) => blocks.iter().map(block_bytes).sum(),
        Message::Results(results) => results.iter().map(|result| result.output.len()).sum(),
        _ => 0,
    };
    text_bytes.saturating_add((image_tokens as usize).saturating_mul(BYTES_PER_TOKEN))
}
