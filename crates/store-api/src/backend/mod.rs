//! Building blocks for implementing a [`LocalAgentStore`](crate::LocalAgentStore).
//!
//! A backend's `commit` has five steps:
//!
//! 1. [`validate`] the commit.
//! 2. Lock the tree. If the commit's id has already been applied, return its receipt.
//! 3. Call [`check_tree`] or [`check_entries`], which check the preconditions and return the new
//!    receipt.
//! 4. Apply the changes and sync them to disk. No change can be rejected at this point.
//! 5. Wake the [`Watchers`].
//!
//! `examples/own_backend.rs` in this crate is a complete backend in one file.

mod check;
mod presence;
mod progress;
mod slots;
mod validate;
mod watchers;

pub use check::{Head, TreeView, check_entries, check_tree};
pub use presence::{LeaseState, Presence, PresenceId};
pub use progress::Progress;
pub use slots::Slots;
pub use validate::{validate, validate_claim};
pub use watchers::{Topic, Watchers};
