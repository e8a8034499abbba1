//! A strict loopback stand-in for the Anthropic and OpenAI APIs, for tests.
//!
//! It speaks Messages, Chat Completions and Responses, and shares no code with the clients. Like
//! the real services it answers an invalid history with a 400, and it records each such
//! [refusal](TestProvider::refusals). It runs on threads of its own, so any test can use it.
//!
//! ```
//! use abide_test_provider::{Reply, TestProvider};
//! use serde_json::json;
//!
//! let provider = TestProvider::start(|request| match request.turns {
//!     0 => Reply::new().thinking("Look first.").call("read", json!({ "path": "a.md" })),
//!     _ => Reply::new().text(format!("It says: {}", request.results[0].output)),
//! });
//! let mut command = std::process::Command::new("abide");
//! command.envs(provider.env()).args(["run", "--model", "anthropic/any", "Read a.md"]);
//! // … run it …
//! provider.assert_no_refusals();
//! ```

mod action;
mod read;
mod request;
mod rules;
mod server;
mod write;

pub use action::{Action, Call, Gate, Quirk, Reply, Stop, Usage};
pub use request::{Api, Request, ToolResult};
pub use server::TestProvider;
