//! What a test tells the provider to do.

use std::sync::{Arc, Condvar, Mutex};

use serde_json::Value;

/// How to answer one request. A [`Reply`] converts into it.
#[derive(Clone, Debug)]
pub enum Action {
    /// Streams a reply to its end.
    Reply(Reply),
    /// Answers with an error, in the API's own shape.
    Error {
        /// The HTTP status.
        status: u16,
        /// The error's message.
        message: String,
        /// The value of the `Retry-After` header.
        retry_after: Option<String>,
    },
    /// Streams a reply's content, and then an overload error.
    ErrorMidStream(Reply),
    /// Streams a reply's content, and then ends the body in good order.
    Cut(Reply),
    /// Streams a reply's content, and then drops the connection.
    Disconnect(Reply),
    /// Streams a reply's content, and then says nothing until the client hangs up.
    Stall(Reply),
    /// Says nothing, not even a status, until the client hangs up.
    Silence,
    /// Says nothing until the gate opens, and then acts.
    Held(Gate, Box<Action>),
    /// Sends exactly this.
    Raw {
        /// The HTTP status.
        status: u16,
        /// Headers, besides those that frame the body.
        headers: Vec<(String, String)>,
        /// The body.
        body: Vec<u8>,
    },
}

impl Action {
    /// An HTTP error.
    pub fn error(status: u16, message: impl Into<String>) -> Self {
        Self::Error { status, message: message.into(), retry_after: None }
    }

    /// A 429 with this `Retry-After`.
    pub fn rate_limit(retry_after: impl Into<String>) -> Self {
        let message = "Rate limit reached".to_owned();
        Self::Error { status: 429, message, retry_after: Some(retry_after.into()) }
    }

    /// The 400 for a request that is longer than the model takes.
    pub fn too_long() -> Self {
        Self::error(400, "prompt is too long: it exceeds the model's maximum context length")
    }

    /// A [`Raw`](Self::Raw) response.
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

/// Holds answers back until the test opens it. Clones are the same gate.
#[derive(Clone, Debug, Default)]
pub struct Gate(Arc<(Mutex<bool>, Condvar)>);

impl Gate {
    /// A closed gate.
    pub fn new() -> Self {
        Self::default()
    }

    /// The action, once the gate is open.
    pub fn hold(&self, action: impl Into<Action>) -> Action {
        Action::Held(self.clone(), Box::new(action.into()))
    }

    /// Lets every held answer go, now and from now on.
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

/// A model's reply, built part by part.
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
    /// `None` if it is redacted.
    Thinking(Option<String>),
    Call(Call),
}

impl Reply {
    /// An empty reply.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds text.
    #[must_use]
    pub fn text(self, text: impl Into<String>) -> Self {
        self.with(Part::Text(text.into()))
    }

    /// Adds reasoning, which may be empty: a signed thinking block, `reasoning_content`, or a
    /// reasoning item with a summary and encrypted content.
    #[must_use]
    pub fn thinking(self, text: impl Into<String>) -> Self {
        self.with(Part::Thinking(Some(text.into())))
    }

    /// Adds reasoning that cannot be read: a redacted block, an encrypted entry in
    /// `reasoning_details`, or a reasoning item with no summary.
    #[must_use]
    pub fn redacted_thinking(self) -> Self {
        self.with(Part::Thinking(None))
    }

    /// Adds a call. Its id comes from its place in the conversation, so a retry gets the same one.
    #[must_use]
    pub fn call(self, name: impl Into<String>, input: Value) -> Self {
        self.raw_call(Call::new(name, input.to_string()))
    }

    /// Adds a call with chosen arguments and id.
    #[must_use]
    pub fn raw_call(self, call: Call) -> Self {
        self.with(Part::Call(call))
    }

    /// Sets why it ends.
    #[must_use]
    pub fn stop(self, stop: Stop) -> Self {
        Self { stop, ..self }
    }

    /// Sets what it costs.
    #[must_use]
    pub fn usage(self, usage: Usage) -> Self {
        Self { usage, ..self }
    }

    /// Streams it as some compatible servers would.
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

/// A tool call, as it goes on the wire.
#[derive(Clone, Debug)]
pub struct Call {
    pub(crate) id: Option<String>,
    pub(crate) name: String,
    pub(crate) arguments: String,
}

impl Call {
    /// A call with these arguments, which need not be JSON.
    pub fn new(name: impl Into<String>, arguments: impl Into<String>) -> Self {
        Self { id: None, name: name.into(), arguments: arguments.into() }
    }

    /// The same call with this id.
    #[must_use]
    pub fn with_id(self, id: impl Into<String>) -> Self {
        Self { id: Some(id.into()), ..self }
    }
}

/// Why a reply ends.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Stop {
    /// The model is done.
    #[default]
    Complete,
    /// It reached the limit on output.
    Length,
    /// The provider's filter stopped it.
    Refusal,
}

/// Tokens, with none counted in two of the first four fields. The default is 10 in and 5 out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Usage {
    /// Input that the cache had no part in.
    pub input_tokens: u64,
    /// Output, reasoning included.
    pub output_tokens: u64,
    /// Input read from the cache.
    pub cache_read_tokens: u64,
    /// Input written to the cache.
    pub cache_write_tokens: u64,
    /// The part of the output that was reasoning.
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

/// A way in which real servers' streams differ from the documented ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Quirk {
    /// Calls, blocks and items have no index.
    NoIndex,
    /// They all have index 0.
    ZeroIndex,
    /// Calls have no id.
    NoCallIds,
    /// Every fragment of a Chat Completions call repeats its id and name.
    RepeatCallNames,
    /// Text is written as `\u` escapes, and every surrogate pair is cut between two events.
    SplitSurrogates,
    /// Every byte of the body is an HTTP chunk of its own.
    ByteByByte,
}
