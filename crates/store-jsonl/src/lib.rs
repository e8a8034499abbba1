//! A [`LocalAgentStore`](abide_store_api::LocalAgentStore) that people can read, commit and merge.
//!
//! Each tree is a folder with an append-only log, one line of JSON to a commit, and its blobs.
//! Those files are the whole truth. Locks, leases and indexes live apart from them, in git's
//! directory where there is one. `docs/reference/jsonl.md` gives the format.
//!
//! ```no_run
//! # async fn open() -> abide_store_api::Result<()> {
//! let store = abide_store_jsonl::JsonlLocalAgentStore::open("history").await?;
//! # Ok(()) }
//! ```

// Locks are taken in this order: the lock on new ids, the catalog, then one tree at a time.

mod batch;
mod disk;
mod embed;
mod engine;
mod entries;
mod index;
mod layout;
mod leases;
mod local;
mod lock;
mod log_file;
mod read;
mod store;
mod tree;
mod upkeep;
mod watch;
mod write;

pub use store::JsonlLocalAgentStore;
