//! Tests of the SQLite store through its public API.

mod child;
mod conformance;
mod files;
mod journal;
mod maintenance;
mod processes;
mod support;
