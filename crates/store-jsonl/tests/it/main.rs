//! Tests the JSONL store with the conformance suite, real git, real processes and real kills.

#![expect(clippy::disallowed_methods, reason = "test support starts its own processes")]
#![cfg(unix)]

mod child;
mod contract;
mod damage;
mod format;
mod git;
mod limits;
mod merging;
mod owner;
mod processes;
mod support;
