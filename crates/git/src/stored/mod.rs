//! The stored form of checkpoints.
//!
//! A checkpoint is a [manifest] and up to two blobs: the [changes] to the [snapshot] of the files,
//! and a git pack of new commits. A *chain* is a checkpoint that stores the whole snapshot, and the
//! checkpoints that build on it. Only the last chain is needed to restore a tree.

pub(crate) mod changes;
mod delta;
mod format_1;
pub(crate) mod load;
pub(crate) mod manifest;
pub(crate) mod snapshot;
