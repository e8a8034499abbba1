//! Commits, the only way to write to a store.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::{
    AgentId, AgentRecord, BlobId, CommitId, Fence, Json, NewEvent, Revision, RunId, RunRecord, Seq,
    Timestamp, TreeId,
};

/// A set of changes that is applied atomically.
///
/// Every precondition is checked against the store as it was before the commit. A commit may change
/// each record at most once. A clone has the same id, so the store treats it as a retry.
///
/// This type is exhaustive on purpose, because a backend must handle every part of it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Commit {
    /// Changes to one tree.
    Tree(TreeCommit),
    /// Changes to entries.
    Entries(EntryCommit),
}

/// Changes to one tree.
///
/// A commit that deletes agents, runs or events must not also put agents or runs, or append events.
///
/// This type is exhaustive on purpose, because a backend must handle every part of it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TreeCommit {
    /// Lets the store distinguish a retry from a new commit.
    pub id: CommitId,
    /// The tree to change. If the tree does not exist, the commit must put its root agent.
    pub tree: TreeId,
    /// If set, the commit applies only if this is the fence of the tree's latest lease and that
    /// lease has not been released.
    pub fence: Option<Fence>,
    /// If set, the commit applies only if this is the tree's [last sequence
    /// number](crate::TreeRecord::last_seq).
    pub after: Option<Seq>,
    /// How many sequence numbers to skip before the first event. A copy uses this to preserve the
    /// gaps that deleted events left.
    pub skip: u64,
    /// The changes. Events are numbered in this order.
    pub changes: Vec<Change>,
}

/// One change to a tree.
///
/// This type is exhaustive on purpose, because a backend must handle every part of it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Change {
    /// Creates or replaces an agent. Conflicts if another tree has an agent with the same id.
    PutAgent(AgentRecord, Expect),
    /// Creates or replaces a run. Conflicts if another tree has a run with the same id.
    PutRun(RunRecord, Expect),
    /// Appends an event. Conflicts if the run already has an event with the same key.
    Append(NewEvent),
    /// Creates or replaces a blob. Blobs have no versions, so [`Expect::Version`] is invalid here.
    PutBlob(BlobId, Bytes, Expect),
    /// Sets [`TreeRecord::queue`](crate::TreeRecord::queue).
    SetQueue(Option<String>),
    /// Sets [`TreeRecord::due_at`](crate::TreeRecord::due_at).
    SetDue(Option<Timestamp>),
    /// Deletes an agent other than the root, with its runs and their events. The agent's subagents
    /// are not deleted.
    DeleteAgent(AgentId, Expect),
    /// Deletes a run and its events.
    DeleteRun(RunId, Expect),
    /// Deletes a run's events, if the run is in this tree. The run's next event gets index 1.
    DeleteEvents(RunId),
    /// Deletes a blob, if it exists.
    DeleteBlob(BlobId),
    /// Deletes the tree and everything in it, and ends its lease. This must be the commit's only
    /// change. If the tree does not exist, the commit succeeds regardless of its preconditions.
    DeleteTree,
}

/// A precondition on the record that a change applies to.
///
/// This type is exhaustive on purpose, because a backend must handle every part of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Expect {
    /// There is no precondition.
    Any,
    /// The record must not exist.
    Absent,
    /// The record must exist.
    Present,
    /// The record must exist and have this version.
    Version(Revision),
}

impl TreeCommit {
    /// Creates an empty commit to `tree`, with a new id and no preconditions.
    pub fn new(tree: TreeId) -> Self {
        Self { id: CommitId::random(), tree, fence: None, after: None, skip: 0, changes: vec![] }
    }

    /// Makes the commit conditional on a lease. See [`fence`](Self::fence).
    #[must_use]
    pub fn fenced(mut self, fence: Fence) -> Self {
        self.fence = Some(fence);
        self
    }

    /// Makes the commit conditional on the tree's last event. See [`after`](field@Self::after).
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

    /// Returns the events that the commit appends, in order.
    pub fn events(&self) -> impl Iterator<Item = &NewEvent> {
        self.changes.iter().filter_map(|change| match change {
            Change::Append(event) => Some(event),
            _ => None,
        })
    }

    /// Returns whether the commit deletes the whole tree.
    pub fn deletes_tree(&self) -> bool {
        matches!(self.changes[..], [Change::DeleteTree])
    }

    /// Returns whether the commit's own preconditions prevent it from applying twice.
    ///
    /// This is true of a commit that has a fence, sets `after` and appends an event. A store has to
    /// remember only the latest such commit of each tree. Most of a runner's commits are of this
    /// kind, so the store avoids saving a receipt for each of them.
    pub fn guards_itself(&self) -> bool {
        self.fence.is_some() && self.after.is_some() && self.events().next().is_some()
    }
}

/// Changes to entries, in any namespaces.
///
/// This type is exhaustive on purpose, because a backend must handle every part of it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EntryCommit {
    /// Lets the store distinguish a retry from a new commit.
    pub id: CommitId,
    /// The changes.
    pub changes: Vec<EntryChange>,
}

/// One change to an entry.
///
/// This type is exhaustive on purpose, because a backend must handle every part of it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EntryChange {
    /// The entry's namespace.
    pub namespace: String,
    /// The entry's key.
    pub key: String,
    /// The new value, or `None` to delete the entry.
    pub value: Option<Json>,
    /// The precondition on the existing entry.
    pub expect: Expect,
}

impl EntryCommit {
    /// Creates a commit of `changes`, with a new id.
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

/// The counters of a tree, or of the entries, just after a commit.
///
/// Both fields are zero if the commit deleted the tree.
///
/// This type is exhaustive on purpose, because backends construct it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Receipt {
    /// The commit's revision, which becomes the version of every record that the commit put.
    pub revision: Revision,
    /// The tree's last sequence number. Zero for entries.
    pub last_seq: Seq,
}
