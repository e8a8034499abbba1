//! Tests of the stores and tools in this crate, through its public API.

mod memory;
