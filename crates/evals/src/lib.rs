//! Runs a project's evals, and checks what its agent did.
//!
//! A [`Suite`] runs the cases that [`abide_project::evals`] loads, and returns a [`CaseReport`] for
//! each. Every model reply is saved in the store, so an interrupted suite resumes like any other
//! run. A [`Recording`] creates a case from a stored run.
//!
//! ```no_run
//! use abide_evals::{Suite, SuiteOptions};
//! use abide_project::{Project, evals::Evals};
//! use futures_util::StreamExt;
//! use tokio_util::sync::CancellationToken;
//!
//! # async fn run(agent: abide_runner::AgentOptions) -> Result<(), Box<dyn std::error::Error>> {
//! let env = |name: &str| std::env::var(name).ok();
//! let options = SuiteOptions::new(Project::load(".", &env)?, agent, "scratch");
//! let suite = Suite::new(Evals::load(".", &env)?.cases, options).await?;
//! for report in suite.run(&CancellationToken::new()).collect::<Vec<_>>().await {
//!     println!("{}: {:?}", report.id, report.status);
//! }
//! # Ok(()) }
//! ```

mod attempt;
mod case_runner;
mod checks;
mod error;
mod fingerprint;
mod judge;
mod junit;
mod matching;
mod record;
mod report;
mod stand_ins;
mod suite;
mod transcript;

use abide_process::unblock;
pub use error::{Error, Result};
pub use junit::junit;
pub use record::{RecordOptions, Recording};
pub use report::{CaseReport, CheckReport, Verdict};
pub use suite::{Suite, SuiteOptions};
