//! Workspace checkpoints, on real repositories, clones and kills.

#![expect(clippy::disallowed_methods, reason = "test support starts its own processes")]

mod handover;
mod kills;
mod layouts;
mod left_out;
mod mismatch;
mod runner;
mod support;
mod travel;
mod untrusted;
mod worktree;
