//! The `abide` binary, used as a person would use it.

mod approvals;
mod asking;
mod checkouts;
mod ci;
mod clones;
mod commands;
mod crashes;
mod cursor;
mod fleets;
mod handover;
mod jsonl;
mod long_runs;
mod mcp;
mod outages;
mod owners;
mod postgres;
mod random_kills;
mod remote;
mod requests;
mod secrets;
mod service;
mod soak;
mod stops;
mod support;
mod travel;
mod upkeep;
