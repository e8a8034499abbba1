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
//! Each store handle has one writer thread, a small pool of read connections, and one thread that
//! polls for other processes' commits while a watch is active. `docs/reference/sqlite.md` describes
//! the file format.

mod check;
mod commit;
mod db;
mod events;
mod handle;
mod lease;
mod location;
mod maintenance;
mod poller;
mod query;
mod readers;
mod receipts;
mod recovery;
mod schema;
mod select;
mod store;
#[cfg(test)]
mod tests;
mod turnstile;
mod worker;
mod writer;

pub use store::SqliteLocalAgentStore;
