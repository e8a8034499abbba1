//! Starts agents from events: trigger plugins, schedules and channels.
//!
//! Every [`Event`] goes through [`Intake`], and becomes a keyed run that carries its
//! [origin](abide_runner::origin). Any worker of the project can then take it up: it asks today's
//! [`Sources`] where the run is to work, and has them make its errands.
//!
//! ```no_run
//! use abide_runner::origin::Origin;
//! use abide_triggers::{Event, Intake};
//!
//! # async fn accept(options: abide_runner::AgentOptions) -> abide_runner::Result<()> {
//! let origin = Origin::new("tracker", "bugs", serde_json::json!({"ticket": 7}));
//! // However often this arrives, it is queued once.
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
#[doc(hidden)]
pub mod template;
mod turn;

pub use automation::{AutomationError, Automations, Found, Mode, Round};
pub use intake::{Event, Intake};
pub use plugin::{Fault, PluginError};
#[doc(hidden)]
pub use plugin::{Listed, ListedTrigger, Manifest, list as list_plugins};
#[doc(hidden)]
pub use repository::{Repositories, RepositoryError};
pub use source::{Placement, Revision, Source, Sources, UnknownOrigin};
pub use template::TemplateError;
#[doc(hidden)]
pub use turn::{Turn, TurnError};
