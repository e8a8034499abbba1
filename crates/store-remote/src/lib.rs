//! A [`LocalAgentStore`](abide_store_api::LocalAgentStore) over HTTP.
//!
//! This crate contains both ends of the protocol. [`RemoteLocalAgentStore`] is the client, and
//! `router`, which needs the `server` feature, serves any store to that client.
//!
//! # Examples
//!
//! ```no_run
//! use abide_store_api::{LocalAgentStore, TreeQuery};
//! use abide_store_remote::RemoteLocalAgentStore;
//!
//! # async fn example(token: &str) -> abide_store_api::Result<()> {
//! let store = RemoteLocalAgentStore::connect("https://agents.example.com", token).await?;
//! for tree in store.trees(TreeQuery::default()).await?.items {
//!     println!("{} has {} events", tree.id, tree.last_seq);
//! }
//! # Ok(())
//! # }
//! ```

mod client;
#[cfg(feature = "server")]
mod server;
mod wire;

pub use client::{RemoteLocalAgentStore, RemoteOptions};
#[cfg(feature = "server")]
pub use server::router;
