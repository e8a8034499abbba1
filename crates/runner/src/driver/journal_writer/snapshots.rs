//! Decides when a commit carries a [snapshot](crate::snapshot).
//!
//! A snapshot is computed from the stored events. The writer's own state would not do, because it
//! also shows what this owner has in flight.

use abide_store_api::{Receipt, StoreError, TreeCommit};

use super::JournalWriter;
use crate::{
    Result,
    load::root::{self, Hints, Replayed},
    snapshot::{self, Pointer},
};

/// Fewer bytes of events than this are quick to replay.
const MIN_TAIL_BYTES: usize = 256 << 10;
/// A snapshot must replace events of this many times its size. That limits the total size of a
/// tree's snapshots, which are never deleted, to a fraction of its journal.
const SAVING: usize = 2;
/// A larger snapshot might not fit in a commit.
const MAX_BYTES: usize = 32 << 20;

/// A writer's progress towards its next snapshot.
pub(super) struct Snapshots {
    /// The size of the events after the latest snapshot.
    tail_bytes: usize,
    /// The `tail_bytes` at which to consider a snapshot again.
    due_bytes: usize,
    /// Whether the writer has committed. Its first request must not wait for a snapshot.
    has_committed: bool,
    /// The snapshot whose blob is in the batch.
    pub(super) staged: Option<Pointer>,
    /// See [`AgentOptions::snapshot_interval`](crate::AgentOptions::snapshot_interval).
    interval: Option<u64>,
}

impl Snapshots {
    pub(super) fn new(tail_bytes: usize) -> Self {
        let due_bytes = MIN_TAIL_BYTES;
        Self { tail_bytes, due_bytes, has_committed: false, staged: None, interval: None }
    }

    /// Returns how many bytes `commit` adds to the journal.
    pub(super) fn bytes_in(commit: &TreeCommit) -> usize {
        commit.events().map(|event| snapshot::event_bytes(&event.payload)).sum()
    }

    pub(super) fn note_commit(&mut self, bytes: usize) {
        (self.has_committed, self.staged) = (true, None);
        self.tail_bytes += bytes;
    }

    /// Returns whether a snapshot of this size is worth storing now, and postpones it otherwise.
    fn admits(&mut self, size_bytes: usize) -> bool {
        self.due_bytes = MIN_TAIL_BYTES.max(size_bytes.saturating_mul(SAVING));
        if size_bytes > MAX_BYTES {
            self.due_bytes = self.due_bytes.max(self.tail_bytes.saturating_mul(2));
        }
        self.tail_bytes >= self.due_bytes
    }
}

impl JournalWriter {
    pub(crate) fn with_snapshot_interval(mut self, interval: Option<u64>) -> Self {
        self.snapshots.interval = interval;
        self
    }

    /// Adds a snapshot of the committed events to the batch, if one is due.
    pub(super) async fn stage_snapshot_if_due(&mut self) -> Result<()> {
        let Snapshots { tail_bytes, due_bytes, has_committed, interval, .. } = self.snapshots;
        // A suspension has a time limit.
        let is_busy = self.batch.suspends.is_some() || self.snapshots.staged.is_some();
        if is_busy || !has_committed || self.store.is_editable() {
            return Ok(());
        }
        if let Some(interval) = interval {
            let latest = Hints::of(&*self.store, &self.root).snapshot.map_or(0, |it| it.seq.0);
            if self.seq.0.saturating_sub(latest) >= interval {
                Box::pin(self.stage_snapshot()).await?;
            }
        } else if tail_bytes >= due_bytes
            && self.snapshots.admits(self.tree.root_size_bytes())
            && let Err(error) = Box::pin(self.stage_snapshot()).await
        {
            tracing::debug!("cannot take a snapshot of agent {}: {error}", self.lease.tree);
            self.snapshots.due_bytes = tail_bytes.saturating_mul(2);
        }
        Ok(())
    }

    async fn stage_snapshot(&mut self) -> Result<()> {
        let at = Receipt { revision: self.committed.borrow().revision, last_seq: self.seq };
        let hints = Hints { has_one_run: false, ..Hints::of(&*self.store, &self.root) };
        let Replayed { tree, last, tail_bytes, has_bad_snapshot } =
            root::replay(&*self.store, &self.lease.tree, at, &hints).await?;
        let Some(last) = last else { return Ok(()) };
        let data = snapshot::encode(&tree, &last)
            .ok_or_else(|| StoreError::Invalid("the snapshot does not read back".to_owned()))?;
        self.snapshots.tail_bytes = tail_bytes;
        if self.snapshots.admits(data.len()) || self.snapshots.interval.is_some() {
            let (blob, seq, turn) = (self.stage_blob(data), last.seq, tree.turns);
            let staged = Some(Pointer { blob, seq, turn, is_replacement: has_bad_snapshot });
            let Snapshots { has_committed, interval, .. } = self.snapshots;
            self.snapshots = Snapshots { staged, has_committed, interval, ..Snapshots::new(0) };
        }
        Ok(())
    }
}
