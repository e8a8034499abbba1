//! Tests the remote store over real HTTP on loopback.

#![expect(clippy::disallowed_methods, reason = "test support starts its own processes")]

mod conformance;
mod connecting;
mod faults;
mod kills;
mod limits;
mod sharing;
mod slow_links;
mod support;
mod wire;
