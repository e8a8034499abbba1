//! What the runner needs of a language model.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use serde::{Deserialize, Serialize};

use crate::{Message, Reply, ToolSpec};

/// A language model.
#[async_trait]
pub trait Model: Send + Sync + 'static {
    /// Makes one attempt at a reply. The runner retries, and drops the future to give up.
    ///
    /// What is sent to a provider must depend on `request` alone, byte for byte, so that a resumed
    /// request is the same request.
    async fn reply(
        &self,
        request: &ModelRequest,
        on_delta: &OnDelta<'_>,
    ) -> Result<Reply, ModelError>;
}

/// Finds models by the names that agents give them.
///
/// A journal holds a model's name and nothing else about it, so endpoints and keys are today's.
pub trait Models: Send + Sync + 'static {
    /// The model called `name`. A name or a setting that is wrong is [`ModelError::Settings`].
    ///
    /// It is asked about each name whenever a run starts or resumes, before anything is written.
    /// Any error stops the run from starting or resuming.
    fn resolve(&self, name: &str) -> Result<Arc<dyn Model>, ModelError>;
}

impl<F> Models for F
where
    F: Fn(&str) -> Result<Arc<dyn Model>, ModelError> + Send + Sync + 'static,
{
    fn resolve(&self, name: &str) -> Result<Arc<dyn Model>, ModelError> {
        self(name)
    }
}

/// All that a model sees. Cloning is cheap.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ModelRequest {
    /// The system prompt, which can be empty.
    pub system: Arc<str>,
    /// The tools that the model may call.
    pub tools: Arc<[ToolSpec]>,
    /// The conversation so far.
    pub messages: Arc<Vec<Message>>,
    /// How to reply.
    pub options: ModelOptions,
}

impl ModelRequest {
    /// Creates a request with no tools and the default options.
    pub fn new(system: impl Into<Arc<str>>, messages: impl Into<Arc<Vec<Message>>>) -> Self {
        Self { system: system.into(), messages: messages.into(), ..Self::default() }
    }
}

/// Settings that are part of a request, and so are pinned when a run starts.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct ModelOptions {
    /// The longest reply. If unset, the client's or the provider's default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_output_tokens: Option<u32>,
    /// How hard to think, in the provider's own word, such as `low` or `high`. If unset, reasoning
    /// is not asked for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub effort: Option<String>,
}

/// Receives a reply's pieces as they arrive. They are shown and never stored.
pub type OnDelta<'a> = dyn Fn(Delta<'_>) + Send + Sync + 'a;

/// A piece of a reply that is still arriving.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Delta<'a> {
    /// More of its text.
    Text(&'a str),
    /// More of its reasoning.
    Reasoning(&'a str),
}

/// Why there is no reply, by what the runner does about it. Messages are one line, with no key.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ModelError {
    /// An outage, a rate limit, silence or a broken stream. It is retried with backoff, and if it
    /// lasts the tree is suspended.
    #[error("{message}")]
    Transient {
        /// What happened.
        message: String,
        /// How long the provider asked us to wait.
        retry_after: Option<Duration>,
    },
    /// Something that a person must mend: a bad key, no credit, an unknown model, a wrong address.
    /// The tree is suspended at once, and no agent fails for it.
    #[error("{0}")]
    Settings(String),
    /// The request is longer than the model takes.
    #[error("{0}")]
    TooLong(String),
    /// The provider will never accept this request. The agent's run fails.
    #[error("{0}")]
    Rejected(String),
}

impl ModelError {
    /// A [`Transient`](Self::Transient) error that names no delay.
    pub fn transient(message: impl Into<String>) -> Self {
        Self::Transient { message: message.into(), retry_after: None }
    }

    /// Returns the message, so that the caller can redact or shorten it.
    pub fn message_mut(&mut self) -> &mut String {
        let (Self::Transient { message, .. }
        | Self::Settings(message)
        | Self::TooLong(message)
        | Self::Rejected(message)) = self;
        message
    }
}
