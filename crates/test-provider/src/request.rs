//! What a test sees of a request.

use std::{collections::BTreeMap, fmt};

use serde_json::Value;

/// One of the APIs that the provider speaks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Api {
    /// Anthropic Messages.
    Anthropic,
    /// OpenAI Chat Completions.
    Chat,
    /// OpenAI Responses.
    Responses,
}

impl Api {
    /// All of them.
    pub const ALL: [Self; 3] = [Self::Anthropic, Self::Chat, Self::Responses];

    /// What abide calls the model `name` on this API, such as `anthropic/name`.
    pub fn model(self, name: &str) -> String {
        match self {
            Self::Anthropic => format!("anthropic/{name}"),
            Self::Chat => format!("openai/{name}"),
            Self::Responses => format!("openai-responses/{name}"),
        }
    }
}

/// A request, alike on every API. Of a refused one, only what could be read is filled in.
#[derive(Clone)]
pub struct Request {
    /// Its place among all that the provider has received, counting from 1.
    pub number: usize,
    /// The API that it was sent to.
    pub api: Api,
    /// The model's name, without abide's prefix.
    pub model: String,
    /// The system prompt, or `""`.
    pub system: String,
    /// The tools' names, in order.
    pub tools: Vec<String>,
    /// Every user text, in order.
    pub user_texts: Vec<String>,
    /// Every tool result, in order.
    pub results: Vec<ToolResult>,
    /// The text of every reasoning block that was sent back, in order. A redacted one's is `""`.
    pub reasoning: Vec<String>,
    /// How many assistant turns the conversation holds.
    pub turns: usize,
    /// How many of those follow the latest user text.
    pub turns_since_prompt: usize,
    /// The path and query.
    pub target: String,
    /// The headers, by lowercase name.
    pub headers: BTreeMap<String, String>,
    /// The body, as it came.
    pub body: Vec<u8>,
}

impl Request {
    /// The latest user text.
    pub fn prompt(&self) -> &str {
        self.user_texts.last().map_or("", String::as_str)
    }

    /// The body as JSON, or null.
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap_or_default()
    }
}

impl fmt::Debug for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "#{} {} {}", self.number, self.target, String::from_utf8_lossy(&self.body))
    }
}

/// A tool call and what came of it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ToolResult {
    /// The call's id on the wire.
    pub id: String,
    /// The tool's name.
    pub name: String,
    /// The call's arguments.
    pub input: Value,
    /// What the model is told.
    pub output: String,
    /// Whether the call failed. OpenAI's APIs have no such flag, so there it is whether the output
    /// began with `Error: `, which is then left out of [`output`](Self::output).
    pub is_error: bool,
}
