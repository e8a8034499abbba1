//! Tests of the stores and tools in this crate, through its public API.

mod composed;
mod copy;
mod kit;
mod memory;
mod support;
