//! A [`LocalAgentStore`](abide_store_api::LocalAgentStore) in a PostgreSQL schema of its own.
//!
//! ```no_run
//! # async fn open() -> abide_store_api::Result<()> {
//! use abide_store_postgres::PostgresLocalAgentStore;
//!
//! let store = PostgresLocalAgentStore::connect("postgres://app@db.example.com/app").await?;
//! # Ok(()) }
//! ```
//!
//! Every write is one call of a procedure in `sql/`, which commits before it answers. So a write is
//! one round trip, works through a transaction pooler, and holds no lock that waits on a client.
//! Every request is safe to send twice, and is sent again when a connection fails.

mod append;
mod commit;
mod connect;
mod database;
mod failure;
mod lease;
mod maintenance;
mod read;
mod request;
mod schema;
mod store;
mod value;
mod watch;

#[doc(hidden)]
pub use connect::{display_url, local_paths, password};
pub use deadpool_postgres;
pub use store::{PoolOptions, PostgresLocalAgentStore};
