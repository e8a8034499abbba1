//! Tests the Postgres store against real servers.

#![expect(clippy::disallowed_methods, reason = "test support starts its own processes")]

mod conformance;
mod costs;
mod failover;
mod faults;
mod maintenance;
mod owners;
mod replication;
mod restrictions;
mod schema;
mod servers;
mod settings;
mod slow_links;
mod support;
mod tls;
mod watch;
