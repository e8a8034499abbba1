//! The `abide` binary, used as a person would use it.

// The harness offers a little more than today's tests use.
#[allow(unused)]
mod support;

mod crashes;
