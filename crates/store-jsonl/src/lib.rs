//! A [`LocalAgentStore`](abide_store_api::LocalAgentStore) in files that people can read, commit to
//! git and merge.
//!
//! Each tree is a directory that contains its blobs and an append-only log, with one line of JSON
//! per commit. These files are the only source of truth. Locks, leases and indexes are stored
//! separately, in git's directory if the store is in a repository. `docs/reference/jsonl.md`
//! describes the format.
//!
//! # Examples
//!
//! ```no_run
//! # async fn open() -> abide_store_api::Result<()> {
//! let store = abide_store_jsonl::JsonlLocalAgentStore::open("history").await?;
//! # Ok(()) }
//! ```

// Lock order: the id lock, then the catalog, then one tree at a time.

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
mod maintenance;
mod read;
mod store;
mod tree;
mod watch;
mod write;

pub use store::JsonlLocalAgentStore;
