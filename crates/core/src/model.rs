//! The traits that model providers implement, with their request and error types.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use serde::{Deserialize, Serialize};

use crate::{Message, Reply, ToolSpec};

/// A language model. The [crate documentation](crate) has an example implementation.
#[async_trait]
pub trait Model: Send + Sync + 'static {
    /// Makes one attempt to get a reply.
    ///
    /// The runner handles retries, and cancels an attempt by dropping its future. The bytes that
    /// are sent to a provider must depend only on `request`, so that a resumed request is identical
    /// to the original.
    ///
    /// # Errors
    ///
    /// The [`ModelError`] variant determines whether the runner retries the request, suspends the
    /// tree or fails the run.
    async fn reply(
        &self,
        request: &ModelRequest,
        on_delta: &OnDelta<'_>,
    ) -> Result<Reply, ModelError>;
}

/// Resolves the model names that agents use.
///
/// A journal stores only a model's name, so a resumed run uses the current endpoints and keys.
pub trait Models: Send + Sync + 'static {
    /// Returns the model called `name`.
    ///
    /// The runner resolves each name whenever a run starts or resumes, before it writes anything.
    ///
    /// # Errors
    ///
    /// Return [`ModelError::Settings`] for an unknown name or an invalid setting. Any error
    /// prevents the run from starting or resuming.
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

/// Everything that is sent to a model in one request. Cloning is cheap.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ModelRequest {
    /// The system prompt, which can be empty.
    pub system: Arc<str>,
    /// The tools that the model may call.
    pub tools: Arc<[ToolSpec]>,
    /// The conversation so far.
    pub messages: Arc<Vec<Message>>,
    /// Settings for generating the reply.
    pub options: ModelOptions,
}

impl ModelRequest {
    /// Creates a request with no tools and the default options.
    pub fn new(system: impl Into<Arc<str>>, messages: impl Into<Arc<Vec<Message>>>) -> Self {
        Self { system: system.into(), messages: messages.into(), ..Self::default() }
    }
}

/// Model settings that are part of a request, and are therefore pinned when a run starts.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct ModelOptions {
    /// The maximum length of a reply. If unset, the client's or the provider's default applies.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_output_tokens: Option<u32>,
    /// The reasoning effort, in the provider's own terms, such as `low` or `high`. If unset,
    /// reasoning is not requested.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub effort: Option<String>,
}

/// A callback that receives the pieces of a reply as they stream in. The pieces are only displayed,
/// never stored.
pub type OnDelta<'a> = dyn Fn(Delta<'_>) + Send + Sync + 'a;

/// A piece of a reply that is still streaming.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Delta<'a> {
    /// The next piece of the reply's text.
    Text(&'a str),
    /// The next piece of the model's reasoning.
    Reasoning(&'a str),
}

/// The reason that a model did not reply, classified by how the runner handles it.
///
/// A message must be a single line, and must not contain an API key.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ModelError {
    /// A temporary failure, such as an outage, a rate limit, a timeout or a broken stream. The
    /// runner retries with backoff, and suspends the tree if the failure persists.
    #[error("{message}")]
    Transient {
        /// A description of the failure.
        message: String,
        /// The delay that the provider requested before the next attempt.
        retry_after: Option<Duration>,
    },
    /// A problem that a person must fix, such as an invalid key, no credit, an unknown model or a
    /// wrong URL. The tree is suspended immediately, and no run fails.
    #[error("{0}")]
    Settings(String),
    /// The request exceeds the model's context window.
    #[error("{0}")]
    TooLong(String),
    /// The provider will never accept this request. The agent's run fails.
    #[error("{0}")]
    Rejected(String),
}

impl ModelError {
    /// Creates a [`Transient`](Self::Transient) error with no requested delay.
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
