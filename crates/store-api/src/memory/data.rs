//! The records, with indexes so that an operation's cost depends only on the data that it touches.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use bytes::Bytes;

use super::receipts::Receipts;
use crate::{
    AgentId, AgentRecord, BlobId, Entry, Event, Revision, RunId, RunRecord, Seq, Stored, Timestamp,
    TreeId,
    backend::{Head, LeaseState, PresenceId},
};

/// An index of agents, in the reverse of the order in which they are listed.
pub(super) type AgentOrder = BTreeSet<(Timestamp, AgentId)>;

/// An index of runs, in the order in which they are listed.
pub(super) type RunOrder = BTreeSet<(i64, RunId)>;

#[derive(Default)]
pub(super) struct Data {
    pub trees: BTreeMap<TreeId, Tree>,
    pub agents: BTreeMap<AgentId, Stored<AgentRecord>>,
    pub agent_order: AgentOrder,
    pub runs: HashMap<RunId, Stored<RunRecord>>,
    pub run_order: RunOrder,
    /// The trees that have both a queue and a due time, in the order in which they are claimed.
    pub queued: BTreeSet<(String, Timestamp, TreeId)>,
    pub entries: BTreeMap<(String, String), Entry>,
    pub entries_revision: Revision,
    pub entry_receipts: Receipts,
    /// The handles that have not been dropped.
    pub handles: HashSet<PresenceId>,
}

#[derive(Default)]
pub(super) struct Tree {
    pub revision: Revision,
    pub last_seq: Seq,
    pub queue: Option<String>,
    pub due_at: Option<Timestamp>,
    /// The latest lease, unless it was released.
    pub lease: Option<LeaseState>,
    pub agent_order: AgentOrder,
    pub run_order: RunOrder,
    pub runs_by_agent: HashMap<AgentId, RunOrder>,
    pub events: BTreeMap<Seq, Event>,
    pub journals: HashMap<RunId, Journal>,
    pub blobs: BTreeMap<BlobId, Bytes>,
    pub receipts: Receipts,
}

/// An index of one run's events, by their sequence numbers in the tree.
#[derive(Default)]
pub(super) struct Journal {
    pub seqs: Vec<Seq>,
    pub keys: HashMap<String, Seq>,
}

impl Tree {
    pub(super) fn head(&self) -> Head {
        let fence = self.lease.as_ref().map(|lease| lease.fence);
        Head { revision: self.revision, last_seq: self.last_seq, fence }
    }

    /// Returns the tree's key in [`Data::queued`], if it has both a queue and a due time.
    pub(super) fn place_in_queue(&self, id: &TreeId) -> Option<(String, Timestamp, TreeId)> {
        Some((self.queue.clone()?, self.due_at?, id.clone()))
    }
}

impl Data {
    pub(super) fn forget_receipts_before(&mut self, cutoff: Timestamp) {
        self.entry_receipts.forget_before(cutoff);
        for tree in self.trees.values_mut() {
            tree.receipts.forget_before(cutoff);
        }
    }

    pub(super) fn size_bytes(&self) -> usize {
        let events = self.trees.values().flat_map(|tree| tree.events.values());
        let json = (events.map(|event| &event.payload))
            .chain(self.agents.values().map(|agent| &agent.record.body))
            .chain(self.runs.values().map(|run| &run.record.body))
            .chain(self.entries.values().map(|entry| &entry.value));
        let blobs = self.trees.values().flat_map(|tree| tree.blobs.values());
        json.map(|json| json.as_str().len()).chain(blobs.map(Bytes::len)).sum()
    }
}
