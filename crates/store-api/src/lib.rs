//! The contract between abide's runner and the place where agents are kept.
//!
//! A [`LocalAgentStore`] holds *trees*: a root agent and its descendants, with their runs, events
//! and blobs. Beside the trees it holds small versioned [entries](Entry). Every write is one atomic
//! [`Commit`], and a [`Lease`] gives a tree one owner at a time.

pub mod backend;
mod commit;
#[cfg(feature = "conformance")]
pub mod conformance;
mod error;
mod ext;
mod id;
mod json;
mod lease;
pub mod limits;
mod maintenance;
mod memory;
mod query;
mod record;
mod store;
mod time;

pub use async_trait::async_trait;
pub use bytes::Bytes;

pub use commit::{Change, Commit, EntryChange, EntryCommit, Expect, Receipt, TreeCommit};
pub use error::{Cause, Conflict, Result, StoreError, Subject};
pub use ext::StoreExt;
pub use id::{AgentId, BlobId, CommitId, Fence, Revision, RunId, Seq, TreeId};
pub use json::Json;
pub use lease::{Claim, ClaimTarget, Claimed, Holder, Lease, Tenure};
pub use maintenance::{Damage, Maintenance, Repair};
pub use memory::MemoryLocalAgentStore;
pub use query::{
    AgentQuery, BlobQuery, EntryQuery, EventQuery, EventRange, Page, RunQuery, TreeQuery, Watch,
};
pub use record::{AgentRecord, BlobInfo, Entry, Event, NewEvent, RunRecord, Stored, TreeRecord};
pub use store::LocalAgentStore;
pub use time::Timestamp;
