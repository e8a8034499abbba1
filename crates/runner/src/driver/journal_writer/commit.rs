//! Builds the commit for the staged events and the records that they change.

use abide_store_api::{Change, Expect, Seq, Timestamp, TreeCommit};

use super::{Batch, JournalWriter};
use crate::journal::Root;

impl JournalWriter {
    pub(super) fn commit(&mut self, due_at: Option<Timestamp>) -> TreeCommit {
        let mut commit =
            TreeCommit::new(self.lease.tree.clone()).fenced(self.lease.fence).after(self.seq);
        let Batch { events, rows, is_partial, .. } = &self.batch;
        let is_changed = rows.values().any(|(_, subagent)| subagent.is_none())
            || *is_partial != self.root.is_partial;
        let changes = &mut commit.changes;
        if is_changed {
            self.root.update_from(&self.tree, Timestamp::now());
            self.root.is_partial = *is_partial;
            changes.push(Change::SetDue(due_at));
        }
        for (run, agent) in rows.values() {
            changes.extend(agent.iter().map(|agent| Change::PutAgent(agent.record(), Expect::Any)));
            changes.push(Change::PutRun(run.record(), Expect::Any));
        }
        let last = Seq(self.seq.0 + events.len() as u64);
        let snapshot = self.snapshots.staged.as_ref();
        if let Some(pointer) = snapshot {
            self.root.body.snapshot = serde_json::to_value(pointer).ok();
        }
        let is_changed = is_changed || snapshot.is_some() || self.root.has_old_costs(last);
        if is_changed {
            self.root.update_costs(&self.tree, last);
        }
        // The root's record needs no version check. Another process changes that record only in a
        // commit that also appends an event, and the new event makes this commit's `after`
        // condition fail.
        events.add_to(&mut commit, Root { row: &mut self.root, expect: Expect::Any, is_changed });
        commit
    }
}
