//! Tests the Postgres store against real servers.

mod conformance;
mod costs;
mod faults;
mod maintenance;
mod owners;
mod schema;
mod servers;
mod settings;
mod support;
mod tls;
mod watch;
