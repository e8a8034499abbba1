//! The Postgres store, against real servers.

mod conformance;
