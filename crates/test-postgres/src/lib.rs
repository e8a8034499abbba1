//! Real servers for tests: a temporary PostgreSQL [`Cluster`], a [`PgBouncer`] to put in front of
//! it, and a [`Proxy`] that injects network faults.
//!
//! The servers listen only on loopback. They stop when the test process exits, even if it is
//! killed. Every function blocks, and panics on failure. Run `scripts/install-postgres` to install
//! the required programs.

#![expect(clippy::disallowed_methods, reason = "test support starts its own processes")]

mod certificates;
mod cluster;
mod pgbouncer;
mod programs;
mod proxy;
mod server;

pub use certificates::Certificates;
pub use cluster::{Cluster, PASSWORD, USER, fresh_name, url};
pub use pgbouncer::PgBouncer;
pub use proxy::Proxy;
pub use server::wait_until;
