//! Parts for writing a [`LocalAgentStore`](crate::LocalAgentStore).
//!
//! A backend's `commit` is five steps:
//!
//! 1. [`validate`] the commit.
//! 2. Lock the tree. If the commit's id is known, return its receipt.
//! 3. [`check_tree`] or [`check_entries`], which give the new receipt.
//! 4. Apply the changes, none of which can now be refused, and sync.
//! 5. Tell the [`Watchers`].

mod check;
mod presence;
mod slots;
mod validate;
mod watchers;

pub use check::{Head, TreeView, check_entries, check_tree};
pub use presence::{LeaseState, Presence, PresenceId};
#[doc(hidden)]
pub use slots::Slots;
pub use validate::{validate, validate_claim};
pub use watchers::{Topic, Watchers};
