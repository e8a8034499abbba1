//! Decides which calls may run without approval.
//!
//! [`Permissions::rule`] decides the calls that match a rule. Under auto-review, a model decides
//! the rest, through the [`classifier`]. This module does no I/O.

pub mod classifier;
mod pattern;
mod permissions;
mod shell;

pub use permissions::{Permissions, Rule};
