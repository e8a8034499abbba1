//! Starts agents from events: trigger plugins, schedules and channels.
//!
//! Every [`Event`] goes through [`Intake`], and becomes a keyed run that carries its
//! [origin](abide_runner::origin). Any worker of the project can then take it up: it asks today's
//! [`Sources`] where the run is to work, and has them make its errands.

mod intake;
mod source;

pub use intake::{Event, Intake};
pub use source::{Placement, Revision, Source, Sources, UnknownOrigin};
