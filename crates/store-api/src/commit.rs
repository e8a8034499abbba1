//! Writes.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::{
    AgentId, AgentRecord, BlobId, CommitId, Fence, Json, NewEvent, Revision, RunId, RunRecord, Seq,
    Timestamp, TreeId,
};

/// Changes that take effect together or not at all.
///
/// Every precondition is judged against the store as it was before the commit, and a commit names
/// each record at most once. A clone has the same id, so sending it is a retry.
///
/// Closed on purpose: a backend must handle all of it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Commit {
    /// Changes to one tree.
    Tree(TreeCommit),
    /// Changes to entries.
    Entries(EntryCommit),
}

/// Changes to one tree.
///
/// One that deletes agents, runs or events may not also put or append any.
///
/// Closed on purpose: a backend must handle all of it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TreeCommit {
    /// Tells a retry from a new commit.
    pub id: CommitId,
    /// The tree. If it does not exist, the commit must put its root agent.
    pub tree: TreeId,
    /// If set, it must be the fence of the tree's latest lease, and that lease not released.
    pub fence: Option<Fence>,
    /// If set, it must be the tree's [last sequence number](crate::TreeRecord::last_seq).
    pub after: Option<Seq>,
    /// Sequence numbers to pass over before the first event, so that a copy keeps the gaps that
    /// deleted events left.
    pub skip: u64,
    /// The changes. Events are numbered in this order.
    pub changes: Vec<Change>,
}

/// One change to a tree.
///
/// Closed on purpose: a backend must handle all of it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Change {
    /// Creates or replaces an agent. An id that another tree holds is a conflict.
    PutAgent(AgentRecord, Expect),
    /// Creates or replaces a run. An id that another tree holds is a conflict.
    PutRun(RunRecord, Expect),
    /// Appends an event. A key that its run already has is a conflict.
    Append(NewEvent),
    /// Creates or replaces a blob. Blobs have no versions to expect.
    PutBlob(BlobId, Bytes, Expect),
    /// Sets [`TreeRecord::queue`](crate::TreeRecord::queue).
    SetQueue(Option<String>),
    /// Sets [`TreeRecord::due_at`](crate::TreeRecord::due_at).
    SetDue(Option<Timestamp>),
    /// Deletes an agent other than the root, with its runs and their events. Its subagents stay.
    DeleteAgent(AgentId, Expect),
    /// Deletes a run and its events.
    DeleteRun(RunId, Expect),
    /// Deletes a run's events, if the tree has such a run. Its next event has index 1.
    DeleteEvents(RunId),
    /// Deletes a blob, if there is one.
    DeleteBlob(BlobId),
    /// Deletes the tree with all that it holds, and ends its lease. It must be the only change. If
    /// there is no such tree the commit succeeds, whatever its preconditions.
    DeleteTree,
}

/// What must be true of a record for a change to it to apply.
///
/// Closed on purpose: a backend must handle all of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Expect {
    /// Nothing.
    Any,
    /// It does not exist.
    Absent,
    /// It exists.
    Present,
    /// It exists, with this version.
    Version(Revision),
}

impl TreeCommit {
    /// An empty commit to `tree`, with a fresh id and no preconditions.
    pub fn new(tree: TreeId) -> Self {
        Self { id: CommitId::random(), tree, fence: None, after: None, skip: 0, changes: vec![] }
    }

    /// Makes it an owner's commit. See [`fence`](Self::fence).
    #[must_use]
    pub fn fenced(mut self, fence: Fence) -> Self {
        self.fence = Some(fence);
        self
    }

    /// Makes it conditional on the last event. See [`after`](field@Self::after).
    #[must_use]
    pub fn after(mut self, last_seq: Seq) -> Self {
        self.after = Some(last_seq);
        self
    }

    /// Adds a change.
    #[must_use]
    pub fn with(mut self, change: Change) -> Self {
        self.changes.push(change);
        self
    }

    /// The events that it appends, in order.
    pub fn events(&self) -> impl Iterator<Item = &NewEvent> {
        self.changes.iter().filter_map(|change| match change {
            Change::Append(event) => Some(event),
            _ => None,
        })
    }

    /// Whether it deletes the whole tree.
    pub fn deletes_tree(&self) -> bool {
        matches!(self.changes[..], [Change::DeleteTree])
    }

    /// Whether it is an owner's conditional append, which its own preconditions keep from applying
    /// twice.
    ///
    /// Of such commits a store need remember only the tree's latest. This keeps a runner's steady
    /// stream of them from leaving a receipt each.
    pub fn guards_itself(&self) -> bool {
        self.fence.is_some() && self.after.is_some() && self.events().next().is_some()
    }
}

/// Changes to entries, in any namespaces.
///
/// Closed on purpose: a backend must handle all of it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EntryCommit {
    /// Tells a retry from a new commit.
    pub id: CommitId,
    /// The changes.
    pub changes: Vec<EntryChange>,
}

/// One change to an entry.
///
/// Closed on purpose: a backend must handle all of it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EntryChange {
    /// The entry's namespace.
    pub namespace: String,
    /// Its key.
    pub key: String,
    /// Its new value, or `None` to delete it.
    pub value: Option<Json>,
    /// What must be true of it.
    pub expect: Expect,
}

impl EntryCommit {
    /// A commit of `changes`, with a fresh id.
    pub fn new(changes: impl IntoIterator<Item = EntryChange>) -> Self {
        Self { id: CommitId::random(), changes: changes.into_iter().collect() }
    }
}

impl From<TreeCommit> for Commit {
    fn from(commit: TreeCommit) -> Self {
        Self::Tree(commit)
    }
}

impl From<EntryCommit> for Commit {
    fn from(commit: EntryCommit) -> Self {
        Self::Entries(commit)
    }
}

/// Where a commit left its tree, or the entries. Both fields are zero once a tree is deleted.
///
/// Closed on purpose: backends build it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Receipt {
    /// The commit's revision, which is now the version of each record that it put.
    pub revision: Revision,
    /// The tree's last sequence number. Zero for entries.
    pub last_seq: Seq,
}
