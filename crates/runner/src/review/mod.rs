//! Decides which calls may run unasked.
//!
//! [`Permissions::rule`] settles the calls that a rule names. Under auto-review, the rest go to the
//! [`classifier`]. Nothing here does I/O.

pub mod classifier;
mod pattern;
mod permissions;
mod shell;

pub use classifier::Verdict;
pub use permissions::{Permissions, Rule};
