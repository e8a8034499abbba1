//! The responses that a test can make the provider send.

use std::sync::{Arc, Condvar, Mutex};

use serde_json::Value;

/// How the provider responds to one request. A [`Reply`] can be converted into an `Action`.
#[derive(Clone, Debug)]
pub enum Action {
    /// Streams a complete reply.
    Reply(Reply),
    /// Responds with an error in the API's own format.
    Error {
        /// The HTTP status.
        status: u16,
        /// The error's message.
        message: String,
        /// The value of the `Retry-After` header.
        retry_after: Option<String>,
    },
    /// Streams a reply's content, followed by an overload error.
    ErrorMidStream(Reply),
    /// Streams a reply's content, and then ends the HTTP body normally without the final events.
    Cut(Reply),
    /// Streams a reply's content, and then drops the connection.
    Disconnect(Reply),
    /// Streams a reply's content, and then sends nothing until the client disconnects.
    Stall(Reply),
    /// Streams a reply's content, and then sends only keep-alives until the client disconnects.
    KeepAlive(Reply),
    /// Sends nothing, not even a status line, until the client disconnects.
    Silence,
    /// Sends nothing until the gate opens, and then performs the action.
    Held(Gate, Box<Action>),
    /// Sends exactly this response.
    Raw {
        /// The HTTP status.
        status: u16,
        /// The headers, in addition to `Content-Length`.
        headers: Vec<(String, String)>,
        /// The body.
        body: Vec<u8>,
    },
}

impl Action {
    /// Returns an action that responds with an HTTP error.
    pub fn error(status: u16, message: impl Into<String>) -> Self {
        Self::Error { status, message: message.into(), retry_after: None }
    }

    /// Returns an action that responds with status 429 and this `Retry-After` value.
    pub fn rate_limit(retry_after: impl Into<String>) -> Self {
        let message = "Rate limit reached".to_owned();
        Self::Error { status: 429, message, retry_after: Some(retry_after.into()) }
    }

    /// Returns an action that responds with the 400 error for exceeding the model's context length.
    pub fn too_long() -> Self {
        Self::error(400, "prompt is too long: it exceeds the model's maximum context length")
    }

    /// Returns an action that responds with the 400 error for content that breaks a policy.
    pub fn blocked(reason: &str) -> Self {
        Self::error(400, format!("Output blocked by content filtering policy: {reason}"))
    }

    /// Returns an action that sends a [`Raw`](Self::Raw) response.
    pub fn raw(status: u16, headers: &[(&str, &str)], body: impl Into<Vec<u8>>) -> Self {
        let headers = headers.iter().map(|&(name, value)| (name.into(), value.into())).collect();
        Self::Raw { status, headers, body: body.into() }
    }
}

impl From<Reply> for Action {
    fn from(reply: Reply) -> Self {
        Self::Reply(reply)
    }
}

/// Delays responses until the test opens the gate. Clones share the same state.
#[derive(Clone, Debug, Default)]
pub struct Gate(Arc<(Mutex<bool>, Condvar)>);

impl Gate {
    /// Creates a closed gate.
    pub fn new() -> Self {
        Self::default()
    }

    /// Returns an action that waits for the gate to open and then performs `action`.
    pub fn hold(&self, action: impl Into<Action>) -> Action {
        Action::Held(self.clone(), Box::new(action.into()))
    }

    /// Opens the gate permanently, which releases all current and future responses.
    pub fn open(&self) {
        let (is_open, opened) = &*self.0;
        *is_open.lock().unwrap() = true;
        opened.notify_all();
    }

    pub(crate) fn wait(&self) {
        let (is_open, opened) = &*self.0;
        drop(opened.wait_while(is_open.lock().unwrap(), |is_open| !*is_open).unwrap());
    }
}

/// A builder for a model's reply.
#[derive(Clone, Debug, Default)]
pub struct Reply {
    pub(crate) parts: Vec<Part>,
    pub(crate) stop: Stop,
    pub(crate) usage: Usage,
    pub(crate) quirks: Vec<Quirk>,
}

#[derive(Clone, Debug)]
pub(crate) enum Part {
    Text(String),
    /// The reasoning text, or `None` if it is redacted.
    Thinking(Option<String>),
    Call(Call),
}

impl Reply {
    /// Creates an empty reply.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds text.
    #[must_use]
    pub fn text(self, text: impl Into<String>) -> Self {
        self.with(Part::Text(text.into()))
    }

    /// Adds reasoning, which may be empty.
    ///
    /// Depending on the API, it is sent as a signed thinking block, as `reasoning_content`, or as a
    /// reasoning item with a summary and encrypted content.
    #[must_use]
    pub fn thinking(self, text: impl Into<String>) -> Self {
        self.with(Part::Thinking(Some(text.into())))
    }

    /// Adds reasoning that the client cannot read.
    ///
    /// Depending on the API, it is sent as a redacted block, as an encrypted entry in
    /// `reasoning_details`, or as a reasoning item with no summary.
    #[must_use]
    pub fn redacted_thinking(self) -> Self {
        self.with(Part::Thinking(None))
    }

    /// Adds a tool call.
    ///
    /// The call's id is derived from its position in the conversation, so a retry gets the same id.
    #[must_use]
    pub fn call(self, name: impl Into<String>, input: Value) -> Self {
        self.raw_call(Call::new(name, input.to_string()))
    }

    /// Adds a tool call whose raw arguments and id the test controls.
    #[must_use]
    pub fn raw_call(self, call: Call) -> Self {
        self.with(Part::Call(call))
    }

    /// Sets the stop reason.
    #[must_use]
    pub fn stop(self, stop: Stop) -> Self {
        Self { stop, ..self }
    }

    /// Sets the token usage.
    #[must_use]
    pub fn usage(self, usage: Usage) -> Self {
        Self { usage, ..self }
    }

    /// Makes the stream deviate from the documented format, as some compatible servers do.
    #[must_use]
    pub fn quirk(mut self, quirk: Quirk) -> Self {
        self.quirks.push(quirk);
        self
    }

    fn with(mut self, part: Part) -> Self {
        self.parts.push(part);
        self
    }
}

/// A tool call in the form in which it is sent to the client.
#[derive(Clone, Debug)]
pub struct Call {
    pub(crate) id: Option<String>,
    pub(crate) name: String,
    pub(crate) arguments: String,
}

impl Call {
    /// Creates a call. `arguments` does not have to be valid JSON.
    pub fn new(name: impl Into<String>, arguments: impl Into<String>) -> Self {
        Self { id: None, name: name.into(), arguments: arguments.into() }
    }

    /// Sets the call's id.
    #[must_use]
    pub fn with_id(self, id: impl Into<String>) -> Self {
        Self { id: Some(id.into()), ..self }
    }
}

/// The reason why a reply ends.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Stop {
    /// The model finished its reply.
    #[default]
    Complete,
    /// The reply reached the output limit.
    Length,
    /// The provider's content filter stopped the reply.
    Refusal,
    /// The reply ends with exactly this reason. On Responses, its status is `incomplete`.
    Named(&'static str),
}

/// The token counts of a reply. The first four fields do not overlap.
///
/// The default is 10 input tokens and 5 output tokens.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Usage {
    /// Input tokens that were neither read from nor written to the cache.
    pub input_tokens: u64,
    /// Output tokens, including reasoning.
    pub output_tokens: u64,
    /// Input tokens that were read from the cache.
    pub cache_read_tokens: u64,
    /// Input tokens that were written to the cache.
    pub cache_write_tokens: u64,
    /// The number of output tokens that were reasoning.
    pub reasoning_tokens: u64,
}

impl Default for Usage {
    fn default() -> Self {
        Self {
            input_tokens: 10,
            output_tokens: 5,
            cache_read_tokens: 0,
            cache_write_tokens: 0,
            reasoning_tokens: 0,
        }
    }
}

/// A way in which some real servers' streams differ from the documented format.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Quirk {
    /// Calls, blocks and items have no index.
    NoIndex,
    /// Calls, blocks and items all have index 0.
    ZeroIndex,
    /// Calls have no id.
    NoCallIds,
    /// Every fragment of a Chat Completions call repeats its id and name.
    RepeatCallNames,
    /// Text is written as `\u` escapes, and every surrogate pair is split between two events.
    SplitSurrogates,
    /// Every byte of the body is sent as a separate HTTP chunk.
    ByteByByte,
}
