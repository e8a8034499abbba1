//! Starts agents from events: trigger plugins, schedules and channels.
//!
//! Every [`Event`] goes through [`Intake`], and becomes a keyed run that carries its
//! [origin](abide_runner::origin). Any worker of the project can then take it up: it asks today's
//! [`Sources`] where the run is to work, and has them make its errands.

mod automation;
pub mod channels;
mod host;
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
pub use turn::{Turn, TurnError};
