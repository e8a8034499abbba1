//! Saves and restores agents' workspaces with git, and makes checkouts for workers.
//!
//! [`GitCheckpoints`] saves a tree's files, and restores them wherever the tree resumes. [`diff`]
//! and [`apply`] hand the work to a person. A [`Worktree`] is a checkout that belongs to one tree.
//!
//! A checkpoint consists of a git tree of the workspace's files and the commit at `HEAD`. abide
//! builds it in its own index and object store, and stores it as a thin pack of the objects that
//! the previous checkpoint lacks.
//!
//! A restore can write a project's settings. Do not use settings that [`restored_unconfirmed`]
//! reports until the user has confirmed them.

mod checkout;
mod checkpoints;
mod error;
mod files;
mod handover;
mod manifest;
mod marker;
mod names;
mod pack;
mod plan;
mod refs;
mod repo;
mod restore;
mod save;
mod scan;
mod scope;
mod scratch;
mod trust;
mod worktree;

pub use checkout::Checkout;
pub use checkpoints::{CheckpointOptions, GitCheckpoints};
pub use error::Error;
pub use handover::{Applied, Diff, apply, base_commit, diff, head_commit};
pub use trust::{confirm, restored_unconfirmed};
pub use worktree::Worktree;
