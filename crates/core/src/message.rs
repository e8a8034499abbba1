//! A conversation, in a form that belongs to no provider.

use std::{fmt, sync::Arc};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::{Usage, storable};

/// Names a tool call, uniquely in the store and alike on every attempt at it.
///
/// The runner mints it, because providers reuse their ids. It matches `call_[0-9a-f]+`.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct CallId(Arc<str>);

impl CallId {
    /// The id as text.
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
/// An `Assistant` message with calls is always followed by `Results`, with one result for each
/// call, in the same order. Otherwise any message may follow any other, and the first is `User`.
///
/// A [`Model`](crate::Model) that meets a message, content or a block of a kind that it does not
/// know should [reject](crate::ModelError::Rejected) the request, and not leave that part out.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Message {
    /// What the user, or the parent agent, said.
    User(Content),
    /// What the model replied. It can be empty.
    Assistant(Vec<Block>),
    /// What came of the calls in the message before.
    Results(Vec<ToolResult>),
}

/// What a [`Message::User`] holds.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Content {
    /// Words alone.
    Text(String),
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
/// `native` is what the provider's client needs in order to send the block back as it came. Only
/// the model that made it is ever given it: when the model, its system prompt or its tools change,
/// the runner drops reasoning blocks and every `native`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "camelCase")]
#[non_exhaustive]
pub enum Block {
    /// Words for the reader.
    Text {
        /// The words.
        text: String,
        /// See [`Block`].
        #[serde(default, skip_serializing_if = "Option::is_none")]
        native: Option<Value>,
    },
    /// Thinking, or any other block that matters only to the provider.
    Reasoning {
        /// What a person can read of it, which may be nothing.
        text: String,
        /// See [`Block`]. It need not repeat `text`.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        native: Option<Value>,
    },
    /// A request to run a tool.
    Call(ToolCall),
}

impl Block {
    /// A plain text block.
    pub fn text(text: impl Into<String>) -> Self {
        Self::Text { text: text.into(), native: None }
    }

    /// The call, if it is one.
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
    /// Set by the runner when it records the reply.
    pub id: CallId,
    /// The tool's name as the model gave it, which may be no tool's.
    pub name: String,
    /// The arguments. Empty if they were [`malformed`](Self::malformed).
    pub input: Map<String, Value>,
    /// Why the arguments could not be read. Such a call never runs, and the model is told this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub malformed: Option<String>,
    /// The provider's id for the call, if it gave one. It need not be unique.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub provider_id: Option<String>,
    /// See [`Block`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub native: Option<Value>,
}

impl ToolCall {
    /// A call with arguments as a provider streams them. Blank text and `null` mean `{}`.
    pub fn parse(name: impl Into<String>, arguments: &str) -> Self {
        let arguments = if arguments.trim().is_empty() { "null" } else { arguments };
        match serde_json::from_str(arguments) {
            Ok(input) => Self::new(name, input),
            Err(error) => {
                Self::build(name.into(), Err(format!("they are not valid JSON: {error}")))
            }
        }
    }

    /// A call with these arguments, which should be an object. `null` means `{}`.
    pub fn new(name: impl Into<String>, input: Value) -> Self {
        let input = match (storable::check(&input), input) {
            (Err(fault), _) => Err(format!("they are {fault}")),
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
        Self { id: CallId::default(), name, input, malformed, provider_id: None, native: None }
    }
}

/// What came of a [`ToolCall`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ToolResult {
    /// The call.
    pub call: CallId,
    /// What the model is told. It can be empty.
    pub output: String,
    /// Whether the call failed.
    pub is_error: bool,
}

impl ToolResult {
    /// The result of a `call` that succeeded.
    pub fn ok(call: CallId, output: impl Into<String>) -> Self {
        Self { call, output: output.into(), is_error: false }
    }

    /// The result of a `call` that failed.
    pub fn error(call: CallId, output: impl Into<String>) -> Self {
        Self { call, output: output.into(), is_error: true }
    }
}

/// A model's whole reply to one request.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Reply {
    /// Its parts, in the order in which they came.
    pub blocks: Vec<Block>,
    /// Why it ended.
    #[serde(default, skip_serializing_if = "StopReason::is_complete")]
    pub stop: StopReason,
    /// What it cost.
    pub usage: Usage,
}

impl Reply {
    /// A complete reply that reports no usage.
    pub fn new(blocks: impl IntoIterator<Item = Block>) -> Self {
        Self { blocks: blocks.into_iter().collect(), ..Self::default() }
    }

    /// The same reply, ended for another reason.
    #[must_use]
    pub fn with_stop(self, stop: StopReason) -> Self {
        Self { stop, ..self }
    }

    /// The same reply, with what it cost.
    #[must_use]
    pub fn with_usage(self, usage: Usage) -> Self {
        Self { usage, ..self }
    }

    /// Its text blocks, joined.
    pub fn text(&self) -> String {
        let texts = self.blocks.iter().filter_map(|block| match block {
            Block::Text { text, .. } => Some(text.as_str()),
            _ => None,
        });
        texts.collect()
    }

    /// Its calls, in order.
    pub fn calls(&self) -> impl Iterator<Item = &ToolCall> {
        self.blocks.iter().filter_map(Block::as_call)
    }
}

/// Why a reply ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub enum StopReason {
    /// The model had answered, or made its calls.
    #[default]
    Complete,
    /// The limit on output cut it short. A call that ends such a reply never runs.
    Length,
    /// The model, or the provider's filter, declined to go on. Nor does a call that ends this.
    Refusal,
}

impl StopReason {
    fn is_complete(&self) -> bool {
        *self == Self::Complete
    }
}
