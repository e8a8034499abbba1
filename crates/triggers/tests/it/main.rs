//! Triggers, on real plugins and git, with the store in memory.

mod plugins;
mod prompts;
mod rig;
mod schedules;
