//! Runs trees of agents from a journal, and resumes them after any stop.
//!
//! ```
//! # use std::sync::Arc;
//! # use abide_runner::*;
//! # struct Echo;
//! # #[async_trait]
//! # impl Model for Echo {
//! #     async fn reply(&self, _: &ModelRequest, _: &OnDelta<'_>) -> Result<Reply, ModelError> {
//! #         Ok(Reply::new([Block::text("Looks good.")]))
//! #     }
//! # }
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<()> {
//! # let store = Arc::new(abide_store_api::MemoryLocalAgentStore::new());
//! # let models = |_: &str| Ok(Arc::new(Echo) as Arc<dyn Model>);
//! let options = AgentOptions::new(store, models, "echo")
//!     .instructions("You review code.")
//!     .subagent(Subagent::new("tester", "Writes tests.", "You write tests."));
//! // With these keys, running the program again resumes the run or reports its outcome.
//! let agent = Agent::keyed("review-42", options);
//! let run = agent.send(Prompt::new("Review the change.").key("review-42")).await?;
//! assert_eq!(run.wait().await?.text, "Looks good.");
//! # Ok(())
//! # }
//! ```
//!
//! An [`Agent`] runs prompts in this process, or submits them to the [`queue`] for a worker.
//! [`inspect`], [`control`] and [`approvals`] need only the store, so they work from any process.
//! The whole state of a run is computed from its [`journal`].

mod activity;
mod agent;
pub mod approvals;
pub mod arguments;
mod attachment;
pub mod briefing;
mod bulk;
mod capacity;
pub mod checkpoint;
pub mod client_calls;
pub mod control;
mod definition;
pub mod deltas;
mod driver;
mod enqueue;
mod error;
pub mod foreign;
mod fork;
pub mod guards;
mod holds;
pub mod hooks;
mod ids;
mod images;
pub mod inspect;
pub mod journal;
mod limits;
mod load;
pub mod markdown;
mod narrowing;
mod on_demand;
mod options;
pub mod origin;
mod outcome;
mod output;
mod owner;
mod plan;
mod pricing;
pub mod projects;
mod prompt;
mod prune;
mod question;
pub mod queue;
mod raise;
mod records;
mod redactor;
mod release;
mod retry;
pub mod review;
mod run;
mod runs;
pub mod safeguards;
mod schema;
mod sender;
mod snapshot;
pub mod spending;
mod state;
mod status;
mod steer;
mod tally;
mod task;
mod text;
pub mod todo;
pub mod trace;
pub mod transcript;
mod update;
pub mod workers;

pub use abide_core::*;

pub use activity::{Activity, Awaited};
pub use agent::Agent;
pub use attachment::{Attachment, MAX_ATTACHMENT_BYTES};
pub use capacity::Capacity;
pub use definition::{Subagent, ToolFilter};
pub use error::{Error, Result};
pub use images::MAX_IMAGES;
pub use limits::Limits;
pub use load::skip_unreadable;
pub use narrowing::Narrower;
pub use options::{AgentOptions, OnInterrupted};
pub use outcome::Outcome;
pub use owner::Owner;
pub use prompt::{MAX_KEY_BYTES, MAX_PROMPT_BYTES, Prompt, PromptExpander};
pub use question::AskUser;
pub use redactor::CallRedactor;
pub use release::Release;
pub use run::Run;
pub use schema::{InvalidSchema, MAX_SCHEMA_BYTES, OutputSchema, SchemaValidator};
pub use sender::local_user;
pub use status::{Status, SuspendCause, Suspension};
pub use steer::{Steer, Steered};
pub use tally::Tally;
pub use update::Update;
