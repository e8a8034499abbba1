//! Tests of the SQLite store through its public API.

#![expect(clippy::disallowed_methods, reason = "test support starts its own processes")]

mod child;
mod conformance;
mod displaced;
mod files;
mod journal;
mod maintenance;
mod processes;
mod support;
