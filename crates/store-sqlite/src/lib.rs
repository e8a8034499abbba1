//! A [`LocalAgentStore`](abide_store_api::LocalAgentStore) in one SQLite file.
//!
//! ```no_run
//! use abide_store_api::{LocalAgentStore, TreeQuery};
//! use abide_store_sqlite::SqliteLocalAgentStore;
//!
//! # async fn example() -> abide_store_api::Result<()> {
//! let store = SqliteLocalAgentStore::open(".abide/state.db").await?;
//! for tree in store.trees(TreeQuery::default()).await?.items {
//!     println!("{} is at event {}", tree.id, tree.last_seq);
//! }
//! # Ok(())
//! # }
//! ```
//!
//! A handle has one thread that writes, a few connections that read, and one thread that looks for
//! other processes' commits while someone watches. `docs/reference/sqlite.md` gives the format.

mod check;
mod commit;
mod db;
mod events;
mod lease;
mod location;
mod poller;
mod query;
mod readers;
mod receipts;
mod schema;
mod select;
mod store;
#[cfg(test)]
mod tests;
mod turnstile;
mod upkeep;
mod worker;
mod writer;

pub use store::SqliteLocalAgentStore;
