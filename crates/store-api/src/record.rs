//! The records in a store. Each record has a few indexed fields and an opaque JSON value.

use serde::{Deserialize, Serialize};

use crate::{AgentId, BlobId, Holder, Json, Revision, RunId, Seq, Timestamp, TreeId};

/// A tree's counters, schedule and owner. The commit that puts the root agent creates the tree.
///
/// This type is exhaustive on purpose, because backends construct it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TreeRecord {
    /// The tree.
    pub id: TreeId,
    /// The number of commits made to the tree.
    pub revision: Revision,
    /// The last sequence number used, even if that event has since been deleted.
    pub last_seq: Seq,
    /// The project whose workers may claim the tree, or `None` if the tree is in no queue.
    pub queue: Option<String>,
    /// The time from which the tree is runnable, or `None` while it has no work to do.
    pub due_at: Option<Timestamp>,
    /// The tree's owner. An owner that has died, or whose lease has expired, is not reported.
    pub holder: Option<Holder>,
}

/// An agent, which is one conversation.
///
/// This type is exhaustive on purpose, because a backend must store and return every field.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct AgentRecord {
    /// The agent's id.
    pub id: AgentId,
    /// The agent that started this one. This is `None` for the root of a tree, and only for the
    /// root.
    pub parent: Option<AgentId>,
    /// The kind of program that wrote the agent, and that can therefore read its body and events.
    pub origin: String,
    /// A label by which the writer groups its agents.
    pub project: String,
    /// The agent's state. The writer defines the possible values.
    pub status: String,
    /// When the agent last changed, according to the writer. Listings are sorted by this field.
    pub updated_at: Timestamp,
    /// All other data about the agent. The store does not interpret it.
    pub body: Json,
}

/// A run, which is one prompt to an agent and the work that leads to the answer.
///
/// This type is exhaustive on purpose, because a backend must store and return every field.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RunRecord {
    /// The run's id.
    pub id: RunId,
    /// The run's agent, which must be in the same tree.
    pub agent: AgentId,
    /// The run's position among the agent's runs. Listings are sorted by this field.
    pub turn: i64,
    /// The run's state. The writer defines the possible values.
    pub status: String,
    /// All other data about the run. The store does not interpret it.
    pub body: Json,
}

/// A record that was read from a store, with its tree and version.
///
/// This type is exhaustive on purpose, because backends construct it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stored<T> {
    /// The tree that contains the record.
    pub tree: TreeId,
    /// The revision of the tree that last wrote the record.
    pub version: Revision,
    /// The record.
    pub record: T,
}

/// An event to append.
///
/// This type is exhaustive on purpose, because a backend must store and return every field.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NewEvent {
    /// The event's run, which must be in the commit's tree.
    pub run: RunId,
    /// The kind of event. The writer defines the possible values, and stores do not interpret them.
    pub kind: String,
    /// When the event happened, according to the writer.
    pub at: Timestamp,
    /// An optional name by which the event can be looked up. Keys are unique within a run.
    pub key: Option<String>,
    /// The event's data.
    pub payload: Json,
}

impl NewEvent {
    /// Creates an event with the current time and no key.
    pub fn new(run: RunId, kind: impl Into<String>, payload: Json) -> Self {
        Self { run, kind: kind.into(), at: Timestamp::now(), key: None, payload }
    }

    /// Converts the event to a stored [`Event`] with the given sequence number and index.
    pub fn placed(self, seq: Seq, index: u64) -> Event {
        let Self { run, kind, at, key, payload } = self;
        Event { seq, index, run, kind, at, key, payload }
    }
}

/// A stored [`NewEvent`].
///
/// This type is exhaustive on purpose, because a backend must store and return every field.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Event {
    /// The event's position in the tree.
    pub seq: Seq,
    /// The event's position in the run, starting at 1 and without gaps.
    pub index: u64,
    /// See [`NewEvent::run`].
    pub run: RunId,
    /// See [`NewEvent::kind`].
    pub kind: String,
    /// See [`NewEvent::at`].
    pub at: Timestamp,
    /// See [`NewEvent::key`].
    pub key: Option<String>,
    /// See [`NewEvent::payload`].
    pub payload: Json,
}

impl From<Event> for NewEvent {
    fn from(Event { run, kind, at, key, payload, .. }: Event) -> Self {
        Self { run, kind, at, key, payload }
    }
}

/// A blob's id and size, as returned by a listing.
///
/// This type is exhaustive on purpose, because backends construct it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct BlobInfo {
    /// The blob's id.
    pub id: BlobId,
    /// The blob's length.
    pub size_bytes: u64,
}

/// A small value that belongs to no tree.
///
/// This type is exhaustive on purpose, because a backend must store and return every field.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    /// The namespace, which separates different uses of entries.
    pub namespace: String,
    /// The entry's name within the namespace.
    pub key: String,
    /// The revision of the entries that last wrote this entry.
    pub version: Revision,
    /// The value.
    pub value: Json,
}
