//! A provider-independent representation of a conversation.

use std::{fmt, mem, sync::Arc};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::{Image, Usage, storable};

/// The id of a tool call. It is unique in the store, and the same for every attempt at the call.
///
/// The runner generates these ids, because providers reuse their own. An id matches
/// `call_[0-9a-f]+`.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct CallId(Arc<str>);

impl CallId {
    /// Returns the id as a string.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl From<&str> for CallId {
    fn from(id: &str) -> Self {
        Self(id.into())
    }
}

impl fmt::Display for CallId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// One turn of a conversation.
///
/// The first message is always `User`. An `Assistant` message with calls is always followed by
/// `Results`, with one result for each call, in the same order. Otherwise, any message may follow
/// any other.
///
/// A [`Model`](crate::Model) that receives an unknown kind of message, content or block should
/// [reject](crate::ModelError::Rejected) the request instead of omitting that part.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Message {
    /// A message from the user or the parent agent, or a [notice](Content::notice) from abide.
    User(Content),
    /// The model's reply, which can be empty.
    Assistant(Vec<Block>),
    /// The results of the calls in the previous message.
    Results(Vec<ToolResult>),
}

impl Message {
    /// Returns the images in the message, in order.
    pub fn images(&self) -> impl Iterator<Item = &Image> {
        let (attached, results) = match self {
            Self::User(Content::Images(images)) => (&images[..], &[][..]),
            Self::Results(results) => (&[][..], &results[..]),
            _ => (&[][..], &[][..]),
        };
        attached.iter().chain(results.iter().flat_map(|result| &result.images))
    }
}

/// The content of a [`Message::User`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Content {
    /// Plain text.
    Text(String),
    /// The images that are attached to the preceding prompt. Only a model that
    /// [accepts images](crate::Model::max_images) receives this content.
    Images(Vec<Image>),
}

/// The tags around a notice. Replay computes a notice's message, so they must never change.
const NOTICE_TAGS: (&str, &str) = ("<system-notice>\n", "\n</system-notice>");

impl Content {
    /// Creates a notice, which is a message that abide adds to a conversation.
    ///
    /// A notice is plain text, so every model accepts it.
    pub fn notice(text: &str) -> Self {
        let (open, close) = NOTICE_TAGS;
        Self::Text(format!("{open}{text}{close}"))
    }

    /// Returns the text of a [notice](Self::notice), or `None` for any other content.
    pub fn as_notice(&self) -> Option<&str> {
        let (Self::Text(text), (open, close)) = (self, NOTICE_TAGS) else { return None };
        text.strip_prefix(open)?.strip_suffix(close)
    }
}

impl From<String> for Content {
    fn from(text: String) -> Self {
        Self::Text(text)
    }
}

impl From<&str> for Content {
    fn from(text: &str) -> Self {
        Self::Text(text.to_owned())
    }
}

/// A part of a model's reply.
///
/// Each `native` field contains the data that the provider's client needs to send the block back
/// exactly as it was received. That data is only ever sent to the model that produced it. When the
/// model changes, the runner removes all reasoning blocks and `native` fields. When the system
/// prompt, the tools or the earlier messages change, it keeps only the
/// [portable fields](crate::ModelOptions::portable_fields).
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "camelCase")]
#[non_exhaustive]
pub enum Block {
    /// Text that is meant for the user.
    Text {
        /// The text.
        text: String,
        /// Provider-specific data, as described on [`Block`].
        #[serde(default, skip_serializing_if = "Option::is_none")]
        native: Option<Value>,
    },
    /// The model's reasoning, or any other block that only the provider uses.
    Reasoning {
        /// The human-readable part of the block, which may be empty.
        text: String,
        /// Provider-specific data, as described on [`Block`]. It need not repeat `text`.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        native: Option<Value>,
    },
    /// A request to run a tool.
    Call(ToolCall),
}

impl Block {
    /// Creates a plain text block.
    pub fn text(text: impl Into<String>) -> Self {
        Self::Text { text: text.into(), native: None }
    }

    /// Returns the tool call, if this block is one.
    pub fn as_call(&self) -> Option<&ToolCall> {
        match self {
            Self::Call(call) => Some(call),
            _ => None,
        }
    }

    /// Returns the provider's own form of the block, so that the caller can check or remove it.
    pub fn native_mut(&mut self) -> &mut Option<Value> {
        let (Self::Text { native, .. }
        | Self::Reasoning { native, .. }
        | Self::Call(ToolCall { native, .. })) = self;
        native
    }
}

/// A model's request to run a tool.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ToolCall {
    /// The call's id, which the runner sets when it records the reply.
    pub id: CallId,
    /// The name of the tool. It may not match any tool.
    pub name: String,
    /// The arguments. Empty if they were [`malformed`](Self::malformed).
    pub input: Map<String, Value>,
    /// The reason that the arguments could not be parsed. If this is set, the call never runs and
    /// the model receives the reason.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub malformed: Option<String>,
    /// The provider's id for the call, if it sent one. It need not be unique.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub provider_id: Option<String>,
    /// Provider-specific data, as described on [`Block`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub native: Option<Value>,
    /// The call as the model sent it, if the runner has normalised `name` or `input`.
    ///
    /// A [`ModelRequest`](crate::ModelRequest) always contains the call as it was sent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sent: Option<Box<SentCall>>,
}

/// The name and the arguments that a model sent for a [`ToolCall`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct SentCall {
    /// The tool name.
    pub name: String,
    /// The arguments.
    pub input: Map<String, Value>,
}

impl ToolCall {
    /// Replaces the name and the arguments, and saves the model's own in [`sent`](Self::sent).
    pub fn rewrite(&mut self, name: String, input: Map<String, Value>) {
        let (name, input) =
            (mem::replace(&mut self.name, name), mem::replace(&mut self.input, input));
        self.sent.get_or_insert_with(|| Box::new(SentCall { name, input }));
    }

    /// Undoes any [`rewrite`](Self::rewrite).
    pub fn restore(&mut self) {
        if let Some(sent) = self.sent.take() {
            let SentCall { name, input } = *sent;
            (self.name, self.input) = (name, input);
        }
    }

    /// Creates a call from the JSON text that a provider streams.
    ///
    /// Blank text and `null` are treated as `{}`. Invalid JSON produces a
    /// [`malformed`](Self::malformed) call.
    pub fn parse(name: impl Into<String>, arguments: &str) -> Self {
        let arguments = if arguments.trim().is_empty() { "null" } else { arguments };
        match serde_json::from_str(arguments) {
            Ok(input) => Self::new(name, input),
            Err(error) => {
                Self::build(name.into(), Err(format!("they are not valid JSON: {error}")))
            }
        }
    }

    /// Creates a call from parsed arguments.
    ///
    /// `null` is treated as `{}`. The call is [`malformed`](Self::malformed) if `input` is any
    /// other non-object value, or cannot be journaled.
    pub fn new(name: impl Into<String>, input: Value) -> Self {
        let input = match (storable::check(&input), input) {
            (Err(reason), _) => Err(format!("they are {reason}")),
            (_, Value::Object(input)) => Ok(input),
            (_, Value::Null) => Ok(Map::new()),
            _ => Err("they are not a JSON object".to_owned()),
        };
        Self::build(name.into(), input)
    }

    fn build(name: String, input: Result<Map<String, Value>, String>) -> Self {
        let (input, malformed) = match input {
            Ok(input) => (input, None),
            Err(problem) => (Map::new(), Some(problem)),
        };
        let (id, provider_id, native, sent) = Default::default();
        Self { id, name, input, malformed, provider_id, native, sent }
    }
}

/// The result of a [`ToolCall`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ToolResult {
    /// The id of the call.
    pub call: CallId,
    /// The text that the model receives, which can be empty.
    pub output: String,
    /// Whether the call failed.
    pub is_error: bool,
    /// The images that the tool returned, each of which has its label in `output`. This is empty
    /// for a call that failed, and for a model that [accepts none](crate::Model::max_images).
    pub images: Vec<Image>,
}

impl ToolResult {
    /// Creates the result of a call that succeeded.
    pub fn ok(call: CallId, output: impl Into<String>) -> Self {
        Self { call, output: output.into(), is_error: false, images: Vec::new() }
    }

    /// Creates the result of a call that failed.
    pub fn error(call: CallId, output: impl Into<String>) -> Self {
        Self { call, output: output.into(), is_error: true, images: Vec::new() }
    }
}

/// A model's complete reply to one request.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Reply {
    /// The reply's blocks, in the order in which they arrived.
    pub blocks: Vec<Block>,
    /// The reason that the reply ended.
    #[serde(default, skip_serializing_if = "StopReason::is_complete")]
    pub stop: StopReason,
    /// The provider's explanation of why the reply is not complete, if it gave one.
    #[serde(default, rename = "stopDetail", skip_serializing_if = "Option::is_none")]
    pub stop_detail: Option<String>,
    /// The tokens that the request and the reply used.
    pub usage: Usage,
}

impl Reply {
    /// Creates a complete reply with no token usage.
    pub fn new(blocks: impl IntoIterator<Item = Block>) -> Self {
        Self { blocks: blocks.into_iter().collect(), ..Self::default() }
    }

    /// Sets the reason that the reply ended.
    #[must_use]
    pub fn with_stop(self, stop: StopReason) -> Self {
        Self { stop, ..self }
    }

    /// Sets the token usage.
    #[must_use]
    pub fn with_usage(self, usage: Usage) -> Self {
        Self { usage, ..self }
    }

    /// Returns the concatenated text of the reply's text blocks.
    pub fn text(&self) -> String {
        let texts = self.blocks.iter().filter_map(|block| match block {
            Block::Text { text, .. } => Some(text.as_str()),
            _ => None,
        });
        texts.collect()
    }

    /// Returns the reply's tool calls, in order.
    pub fn calls(&self) -> impl Iterator<Item = &ToolCall> {
        self.blocks.iter().filter_map(Block::as_call)
    }

    /// Returns whether the reply is the start of an answer that the next reply continues.
    pub fn is_partial_answer(&self) -> bool {
        matches!(self.stop, StopReason::Length | StopReason::Paused)
            && self.calls().next().is_none()
    }
}

/// The reason that a reply ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub enum StopReason {
    /// The model finished its answer or its tool calls.
    #[default]
    Complete,
    /// The reply was truncated at the output limit. If its last block is a call, that call never
    /// runs.
    Length,
    /// The model or the provider's filter refused to continue. The runner discards the reply and
    /// asks again.
    Refusal,
    /// The provider paused a long turn. The runner sends the reply back, so that the turn resumes.
    Paused,
    /// The reply filled the context window. The runner discards it and summarises older messages.
    ContextFull,
    /// The reply ended for any other reason, such as a call that the provider could not parse. The
    /// runner discards the reply and asks again.
    Abnormal,
}

impl StopReason {
    fn is_complete(&self) -> bool {
        *self == Self::Complete
    }
}
