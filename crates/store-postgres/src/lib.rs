//! A [`LocalAgentStore`](abide_store_api::LocalAgentStore) in its own PostgreSQL schema.
//!
//! Every write is one call to a stored procedure in `sql/`, which commits before it responds. A
//! write therefore takes one round trip, works through a transaction pooler, and never holds a lock
//! while waiting for a client. Every request is safe to send twice, and is retried when a
//! connection fails.
//!
//! # Examples
//!
//! ```no_run
//! # async fn open() -> abide_store_api::Result<()> {
//! use abide_store_postgres::PostgresLocalAgentStore;
//!
//! let store = PostgresLocalAgentStore::connect("postgres://app@db.example.com/app").await?;
//! # Ok(()) }
//! ```

mod append;
mod commit;
mod connect;
mod database;
mod failure;
mod handles;
mod lease;
mod loan;
mod maintenance;
mod read;
mod replication;
mod request;
mod schema;
mod shareable;
mod store;
mod traffic;
mod value;
mod watch;

pub use connect::{display_url, local_paths, password};
pub use deadpool_postgres;
pub use shareable::without_password;
pub use store::{PoolOptions, PostgresLocalAgentStore};
