//! The runner, with models and tools in this process and the store in memory.

mod library;
mod support;
