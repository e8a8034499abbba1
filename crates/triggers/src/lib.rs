//! Starts agents from events, which come from trigger plugins, schedules and channels.
//!
//! [`Intake`] turns each [`Event`] into a keyed run that records its
//! [origin](abide_runner::origin). Any of the project's workers can then claim the run. The worker
//! looks up the origin in the current [`Sources`], which choose where the run works and perform its
//! errands.
//!
//! ```no_run
//! use abide_runner::origin::Origin;
//! use abide_triggers::{Event, Intake};
//!
//! # async fn accept(options: abide_runner::AgentOptions) -> abide_runner::Result<()> {
//! let origin = Origin::new("tracker", "bugs", serde_json::json!({"ticket": 7}));
//! // The event is queued once, however often it arrives.
//! let event = Event::new(origin, "ticket-7", "opened", "Triage ticket 7.");
//! println!("queued as {}", Intake::new(options).accept(event).await?.run_id());
//! # Ok(()) }
//! ```

mod automation;
pub mod channels;
mod context;
mod intake;
mod plugin;
mod repository;
mod schedule;
mod source;
pub mod template;
mod turn;

pub use automation::{AutomationError, Automations, Found, Mode, Round};
pub use intake::{Event, Intake};
pub use plugin::{Fault, Listed, ListedTrigger, Manifest, PluginError, list as list_plugins};
pub use repository::{Repositories, RepositoryError};
pub use source::{Placement, Revision, Source, Sources, UnknownOrigin};
pub use template::TemplateError;
pub use turn::{Turn, TurnError};
