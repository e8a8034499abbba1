//! Decides which calls may run unasked.
//!
//! [`Permissions::rule`] settles the calls that a rule names. Under auto-review, the rest go to the
//! classifier, which is a model. Nothing here does I/O.

#[doc(hidden)]
pub mod classifier;
mod pattern;
mod permissions;
mod shell;

pub use permissions::{Permissions, Rule};
