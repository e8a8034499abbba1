//! Saves and restores agents' workspaces with git, and makes checkouts for workers.
//!
//! [`GitCheckpoints`] saves a tree's files, and restores them wherever the tree resumes. [`diff`]
//! and [`apply`] hand the work to a person. A [`Worktree`] is a checkout that belongs to one tree.
//!
//! A checkpoint contains what the agent changed, and costs what that change costs. The files that
//! differ from the base commit are kept in memory as a *snapshot*, and each checkpoint stores the
//! edits to that snapshot, plus a git pack of any new commits. File tools report the paths that
//! they write, and a watcher finds the paths that other tools change. Git scans the whole workspace
//! only when a tree arrives, when git's own state changes, and when the watcher cannot be relied
//! on.
//!
//! A restore can write a project's settings. Do not use settings that [`restored_unconfirmed`]
//! reports until the user has confirmed them.

mod checkout;
mod checkpoints;
mod error;
mod handover;
mod marker;
mod merge;
mod names;
mod overview;
mod pack;
mod repo;
mod restore;
mod save;
mod scratch;
mod stored;
mod touched;
mod trust;
mod uncommitted;
mod workspace;
mod worktree;

pub use checkout::Checkout;
pub use checkpoints::{CheckpointOptions, GitCheckpoints};
pub use error::Error;
pub use handover::{Applied, Diff, apply, base_commit, diff, head_commit, subfolder};
pub use overview::overview;
pub use touched::Touched;
pub use trust::{confirm, restored_unconfirmed};
pub use uncommitted::has_uncommitted_changes;
pub use worktree::Worktree;
