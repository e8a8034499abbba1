//! What a store holds. Each record is a few indexed fields around opaque JSON.

use serde::{Deserialize, Serialize};

use crate::{AgentId, BlobId, Holder, Json, Revision, RunId, Seq, Timestamp, TreeId};

/// Where a tree stands. It exists from the commit that puts its root agent.
///
/// Closed on purpose: backends build it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TreeRecord {
    /// The tree.
    pub id: TreeId,
    /// How many commits it has had.
    pub revision: Revision,
    /// The last sequence number used, even if that event has since been deleted.
    pub last_seq: Seq,
    /// The project whose workers may claim it, if any may.
    pub queue: Option<String>,
    /// The time from which it is runnable, or `None` while it has nothing to do.
    pub due_at: Option<Timestamp>,
    /// Its owner. An owner that has died, or whose lease has run out, is not reported.
    pub holder: Option<Holder>,
}

/// One conversation.
///
/// Closed on purpose: a backend must keep every field, and give it back.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct AgentRecord {
    /// The agent.
    pub id: AgentId,
    /// The agent that started it: `None` for the root of a tree, and only for the root.
    pub parent: Option<AgentId>,
    /// The kind of program that wrote it, and so can read its body and events.
    pub origin: String,
    /// What the writer groups its agents by.
    pub project: String,
    /// The writer's word for its state.
    pub status: String,
    /// When it last changed, by the writer's account. Agents are listed by this.
    pub updated_at: Timestamp,
    /// Everything else.
    pub body: Json,
}

/// One prompt to an agent and the work up to its answer.
///
/// Closed on purpose: a backend must keep every field, and give it back.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RunRecord {
    /// The run.
    pub id: RunId,
    /// Its agent, which must be in the same tree.
    pub agent: AgentId,
    /// Its place among the agent's runs. Runs are listed by this.
    pub turn: i64,
    /// The writer's word for its state.
    pub status: String,
    /// Everything else.
    pub body: Json,
}

/// A record as it was read, with what the store knows about it.
///
/// Closed on purpose: backends build it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stored<T> {
    /// The tree that holds it.
    pub tree: TreeId,
    /// The revision of that tree which last wrote it.
    pub version: Revision,
    /// The record.
    pub record: T,
}

/// An event to append.
///
/// Closed on purpose: a backend must keep every field, and give it back.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NewEvent {
    /// Its run, which must be in the commit's tree.
    pub run: RunId,
    /// The writer's word for what happened. Stores attach no meaning to it.
    pub kind: String,
    /// When it happened, by the writer's account.
    pub at: Timestamp,
    /// A name that no other event of the run may have, and by which it can be found.
    pub key: Option<String>,
    /// What happened.
    pub payload: Json,
}

impl NewEvent {
    /// An event that happens now and has no key.
    pub fn new(run: RunId, kind: impl Into<String>, payload: Json) -> Self {
        Self { run, kind: kind.into(), at: Timestamp::now(), key: None, payload }
    }

    /// The event as it reads once a store has given it its places.
    pub fn placed(self, seq: Seq, index: u64) -> Event {
        let Self { run, kind, at, key, payload } = self;
        Event { seq, index, run, kind, at, key, payload }
    }
}

/// A stored [`NewEvent`].
///
/// Closed on purpose: a backend must keep every field, and give it back.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Event {
    /// Its place in the tree.
    pub seq: Seq,
    /// Its place in the run, from 1 and without gaps.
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

/// A blob as it is listed.
///
/// Closed on purpose: backends build it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct BlobInfo {
    /// The blob.
    pub id: BlobId,
    /// Its length.
    pub size_bytes: u64,
}

/// A small value that belongs to no tree.
///
/// Closed on purpose: a backend must keep every field, and give it back.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    /// Keeps different uses of entries apart.
    pub namespace: String,
    /// Its name in the namespace.
    pub key: String,
    /// The revision of the entries which last wrote it.
    pub version: Revision,
    /// The value.
    pub value: Json,
}
