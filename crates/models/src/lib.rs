//! Clients for the Anthropic and OpenAI APIs, and a model that replies from a script.
//!
//! [`Providers`] resolves a model's name to a [`Model`](abide_core::Model):
//!
//! | Name | Model |
//! |---|---|
//! | `anthropic/NAME` | Anthropic Messages |
//! | `openai/NAME` | Responses at OpenAI itself, and Chat Completions at any compatible server |
//! | `openai-chat/NAME` | OpenAI Chat Completions |
//! | `openai-responses/NAME` | OpenAI Responses |
//! | `script/PATH` | a [`Script`] |
//!
//! ```
//! use abide_models::{Provider, Providers};
//! use abide_core::Models;
//!
//! let providers = Providers::new().with_base_url(Provider::OpenAi, "http://localhost:8080");
//! let model = providers.resolve("openai/smollm2")?;
//! # Ok::<_, abide_core::ModelError>(())
//! ```
//!
//! A client makes one attempt at each request. If the attempt fails, the client classifies the
//! error, and the runner decides whether to retry.

mod api;
mod catalogue;
mod dialect;
mod http;
mod json;
mod providers;
mod script;

pub use providers::{Provider, Providers};
pub use script::{Script, ScriptError};
