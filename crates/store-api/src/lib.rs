//! The contract between abide's runner and the stores that persist agents.
//!
//! A [`LocalAgentStore`] contains *trees*. A tree is a root agent and its descendants, with their
//! runs, events and blobs. A store also contains small versioned [entries](Entry) that belong to no
//! tree. Every write is one atomic [`Commit`], and a [`Lease`] ensures that a tree has one owner at
//! a time.
//!
//! ```
//! use abide_store_api::*;
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let store = MemoryLocalAgentStore::new();
//! let tree = TreeId::from("reviewer");
//! let root = AgentRecord {
//!     id: tree.root(),
//!     parent: None,
//!     origin: "example".into(),
//!     project: "default".into(),
//!     status: "idle".into(),
//!     updated_at: Timestamp::now(),
//!     body: Json::parse(r#"{"name":"Reviewer"}"#)?,
//! };
//! let create = TreeCommit::new(tree.clone()).with(Change::PutAgent(root, Expect::Absent));
//! let receipt = store.commit(create.clone().into()).await?;
//!
//! // Sending a commit again is safe: it applies once.
//! assert_eq!(store.commit(create.into()).await?, receipt);
//!
//! // An owner's commits carry its fence, and are refused once its lease has ended.
//! let ttl = std::time::Duration::from_secs(15);
//! let claim = Claim::new(ClaimTarget::Tree(tree.clone()), "this process", ttl);
//! let Claimed::Granted(lease) = store.claim(claim).await? else { panic!("the tree is free") };
//! store.release(&lease).await?;
//! let late = TreeCommit::new(tree).fenced(lease.fence).with(Change::SetDue(None));
//! assert!(matches!(store.commit(late.into()).await, Err(StoreError::LeaseLost(_))));
//! # Ok(())
//! # }
//! ```
//!
//! The types for records, commits and queries are exhaustive (not `#[non_exhaustive]`), so that a
//! backend cannot miss a field or a variant by accident. New kinds of data go in a record's body,
//! an event's payload or an entry.
//!
//! | To | See |
//! |---|---|
//! | store blobs separately from records | [`ComposedLocalAgentStore`] and [`blob_store`] |
//! | copy trees between stores | [`copy`] |
//! | make many calls to a distant store | [`overlap`] |
//! | write a backend | [`backend`], and the test suite behind the `conformance` feature |

pub mod backend;
pub mod blob_store;
mod changes;
mod commit;
mod composed;
#[cfg(feature = "conformance")]
pub mod conformance;
pub mod copy;
mod error;
mod ext;
mod id;
mod json;
mod lease;
pub mod limits;
mod maintenance;
mod memory;
pub mod overlap;
mod query;
mod record;
mod store;
mod time;

pub use async_trait::async_trait;
pub use bytes::Bytes;

pub use changes::{ChangeQuery, Changes, NumberedRun, StampedTree};
pub use commit::{Change, Commit, EntryChange, EntryCommit, Expect, Receipt, TreeCommit};
pub use composed::{BLOB_TREE_ORIGIN, ComposedLocalAgentStore, has_blob_pointers, is_blob_pointer};
pub use error::{Cause, Conflict, Result, StoreError, Subject};
pub use ext::StoreExt;
pub use id::{AgentId, BlobId, CommitId, Fence, Revision, RunId, Seq, TreeId};
pub use json::{Json, assert_reads_back};
pub use lease::{Claim, ClaimTarget, Claimed, Holder, Lease, Tenure};
pub use maintenance::{Damage, Maintenance, Repair};
pub use memory::MemoryLocalAgentStore;
pub use query::{
    AgentQuery, BlobQuery, EntryQuery, EventQuery, EventRange, Page, RunQuery, TreeQuery, Watch,
};
pub use record::{AgentRecord, BlobInfo, Entry, Event, NewEvent, RunRecord, Stored, TreeRecord};
pub use store::LocalAgentStore;
pub use time::Timestamp;
