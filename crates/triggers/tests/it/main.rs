//! Tests of triggers, using real plugins and git with an in-memory store.

#![expect(clippy::disallowed_methods, reason = "test support starts its own processes")]

mod plugins;
mod prompts;
mod schedules;
mod support;
