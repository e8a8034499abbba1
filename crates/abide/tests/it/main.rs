//! The `abide` binary, used as a person would use it.

#![expect(clippy::disallowed_methods, reason = "test support starts its own processes")]

mod approvals;
mod authorship;
mod automations;
mod channels;
mod checkouts;
mod ci;
mod clones;
mod commands;
mod crashes;
mod cursor;
mod env_files;
mod evals;
mod fleets;
mod formats;
mod growth;
mod handover;
mod hooks;
mod hosting;
mod identity;
mod jsonl;
mod jsonl_git;
mod limits;
mod long_runs;
mod maintenance;
mod manual;
mod mcp;
mod outages;
mod owners;
mod postgres;
mod projects;
mod prompts;
mod random_kills;
mod released;
mod remote;
mod requests;
mod safeguards;
mod secrets;
mod service;
mod skills;
mod soak;
mod stops;
mod support;
mod travel;
mod unreadable_trees;
