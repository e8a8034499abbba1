//! Triggers, on real plugins and git, with the store in memory.

#![expect(clippy::disallowed_methods, reason = "test support starts its own processes")]

mod plugins;
mod prompts;
mod rig;
mod schedules;
