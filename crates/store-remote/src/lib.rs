//! A [`LocalAgentStore`](abide_store_api::LocalAgentStore) over HTTP.
//!
//! Both ends of the wire are here: [`RemoteLocalAgentStore`] is the client, and `router`, behind
//! the `server` feature, serves any store to it.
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
