//! Real servers for tests: a throwaway PostgreSQL [`Cluster`], a [`PgBouncer`] in front of it, and
//! a [`Proxy`] that fails as networks do.
//!
//! All listen on loopback only, and end with the test process even if it is killed. Every call
//! blocks, and panics if it fails. `scripts/install-postgres` installs the programs.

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
