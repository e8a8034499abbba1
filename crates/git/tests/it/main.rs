//! Workspace checkpoints, on real repositories, clones and kills.

#![expect(clippy::disallowed_methods, reason = "test support starts its own processes")]

mod authorship;
mod between_calls;
mod cost;
mod credentials;
mod handover;
mod kills;
mod layouts;
mod left_out;
mod mismatch;
mod restoring;
mod round_trip;
mod runner;
mod saved_or_failed;
mod seeded;
mod support;
mod untrusted;
mod users_files;
mod worktree;
