//! Tests of the stores and tools in this crate, through its public API.

mod composed;
mod copy;
mod helpers;
mod memory;
mod support;
