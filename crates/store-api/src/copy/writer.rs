//! Batches a copy's changes into commits.
//!
//! Before each commit, the writer checks that neither tree has changed. This ensures that the copy
//! is a consistent snapshot of the source, and that it never overwrites another writer's work.

use super::{AttemptError, BATCH_BYTES, BATCH_CHANGES, COPYING, Progress, Side, TreeSnapshot};
use crate::{
    AgentRecord, Change, Claim, Claimed, Expect, Lease, LocalAgentStore, Receipt, Seq, StoreError,
    StoreExt, TreeCommit, TreeId, is_blob_pointer, limits::MAX_SKIP,
};

const DESTINATION_CHANGED: AttemptError = AttemptError::Changed(Side::Destination);

/// Accumulates and reports progress across attempts.
pub(super) struct ProgressMeter<'a> {
    pub total: Progress,
    pub report: &'a mut (dyn FnMut(Progress) + Send),
}

pub(super) struct Writer<'a, 'm> {
    source: &'a TreeSnapshot<'a>,
    to: &'a dyn LocalAgentStore,
    meter: &'a mut ProgressMeter<'m>,
    /// The lease on the destination's tree, acquired once that tree exists.
    lease: Option<Lease>,
    /// The expected revision and last sequence number of the destination's tree.
    at: Receipt,
    /// The precondition for the next write to the destination's root agent.
    root: Expect,
    is_marked: bool,
    batch: TreeCommit,
    batch_size: Progress,
}

impl<'a, 'm> Writer<'a, 'm> {
    pub(super) async fn open(
        source: &'a TreeSnapshot<'a>,
        to: &'a dyn LocalAgentStore,
        found: Option<&TreeSnapshot<'_>>,
        meter: &'a mut ProgressMeter<'m>,
    ) -> Result<Self, AttemptError> {
        let mut writer = Self {
            source,
            to,
            meter,
            lease: None,
            at: Receipt::default(),
            root: Expect::Absent,
            is_marked: false,
            batch: TreeCommit::new(source.head.id.clone()),
            batch_size: Progress::default(),
        };
        if let Some(found) = found {
            writer.lease = Some(claim(to, &found.head.id).await?);
            writer.at = Receipt { revision: found.head.revision, last_seq: found.head.last_seq };
            writer.root = Expect::Version(found.root.version);
            writer.is_marked = found.is_partial();
        }
        Ok(writer)
    }

    pub(super) async fn push(&mut self, change: Change) -> Result<(), AttemptError> {
        let size_bytes = match &change {
            Change::PutAgent(agent, _) => agent.body.as_str().len(),
            Change::PutRun(run, _) => run.body.as_str().len(),
            Change::Append(event) => event.payload.as_str().len(),
            Change::PutBlob(_, bytes, _) => bytes.len(),
            _ => 0,
        };
        self.make_room(size_bytes).await?;
        self.batch_size.events += u64::from(matches!(change, Change::Append(_)));
        if let Change::PutBlob(_, data, _) = &change {
            self.batch_size.blobs += 1;
            self.batch_size.pointers += u64::from(is_blob_pointer(data));
        }
        self.batch.changes.push(change);
        Ok(())
    }

    /// Skips the unused sequence numbers up to `last_seq`.
    pub(super) async fn skip_to(&mut self, last_seq: Seq) -> Result<(), AttemptError> {
        loop {
            let reached = self.at.last_seq.0 + self.batch.skip + self.batch_size.events;
            let gap = last_seq.0.saturating_sub(reached);
            if gap == 0 {
                return Ok(());
            }
            // A commit can skip numbers only before its first event.
            if self.batch_size.events > 0 || self.batch.skip > 0 {
                self.flush().await?;
            }
            self.batch.skip = gap.min(MAX_SKIP);
        }
    }

    /// Commits the remaining changes, together with the root and schedule that make the tree
    /// usable.
    pub(super) async fn finish(mut self) -> Result<(), AttemptError> {
        let TreeSnapshot { head, root, .. } = self.source;
        self.skip_to(head.last_seq).await?;
        self.make_room(root.record.body.as_str().len()).await?;
        self.batch.changes.extend([
            Change::PutAgent(root.record.clone(), self.root),
            Change::SetQueue(head.queue.clone()),
            Change::SetDue(head.due_at),
        ]);
        self.send_batch().await?;
        if let Some(lease) = &self.lease {
            // The copy is complete even if this fails, and the lease blocks no other claimant.
            self.to.release(lease).await.ok();
        }
        Ok(())
    }

    async fn make_room(&mut self, size_bytes: usize) -> Result<(), AttemptError> {
        let changes = self.batch.changes.len();
        let overflows = self.batch_size.bytes + size_bytes as u64 > BATCH_BYTES as u64;
        if changes >= BATCH_CHANGES || (changes > 0 && overflows) {
            self.flush().await?;
        }
        self.batch_size.bytes += size_bytes as u64;
        Ok(())
    }

    /// Commits a batch other than the last, after marking the tree as an unfinished copy.
    async fn flush(&mut self) -> Result<(), AttemptError> {
        if !self.is_marked {
            let tree = &self.source.head.id;
            let root = AgentRecord { status: COPYING.into(), ..self.source.root.record.clone() };
            let mark = TreeCommit::new(tree.clone())
                .with(Change::PutAgent(root, self.root))
                .with(Change::SetQueue(None))
                .with(Change::SetDue(None));
            self.send(mark).await?;
            self.root = Expect::Version(self.at.revision);
            self.is_marked = true;
            if self.lease.is_none() {
                self.lease = Some(claim(self.to, tree).await?);
            }
        }
        self.send_batch().await
    }

    async fn send_batch(&mut self) -> Result<(), AttemptError> {
        let empty = TreeCommit::new(self.batch.tree.clone());
        let batch = std::mem::replace(&mut self.batch, empty);
        self.send(batch).await?;
        let (sent, total) = (std::mem::take(&mut self.batch_size), &mut self.meter.total);
        total.events += sent.events;
        total.blobs += sent.blobs;
        total.pointers += sent.pointers;
        total.bytes += sent.bytes;
        (self.meter.report)(*total);
        Ok(())
    }

    async fn send(&mut self, commit: TreeCommit) -> Result<(), AttemptError> {
        self.source.confirm().await?;
        let revision = self.to.tree(&commit.tree).await?.map(|head| head.revision);
        if revision.unwrap_or_default() != self.at.revision {
            return Err(DESTINATION_CHANGED);
        }
        let fence = self.lease.as_ref().map(|lease| lease.fence);
        let commit = TreeCommit { fence, ..commit.after(self.at.last_seq) };
        self.at = self.to.commit(commit.into()).await.map_err(classify_error)?;
        Ok(())
    }
}

/// Deletes a partial copy that cannot be finished.
pub(super) async fn discard(found: &TreeSnapshot<'_>) -> Result<(), AttemptError> {
    let lease = claim(found.store, &found.head.id).await?;
    found.confirm().await?;
    let delete = TreeCommit::new(lease.tree).fenced(lease.fence).after(found.head.last_seq);
    found
        .store
        .commit(delete.with(Change::DeleteTree).into())
        .await
        .map(drop)
        .map_err(classify_error)
}

async fn claim(store: &dyn LocalAgentStore, tree: &TreeId) -> Result<Lease, AttemptError> {
    match store.claim(Claim::non_blocking(tree.clone(), "a copy")).await.map_err(classify_error)? {
        Claimed::Granted(lease) => Ok(lease),
        Claimed::Held(_) | Claimed::Nothing => Err(DESTINATION_CHANGED),
    }
}

/// Classifies a store error. Every precondition was read just before the commit, so a failed
/// precondition means that another writer changed the tree.
fn classify_error(error: StoreError) -> AttemptError {
    match error {
        StoreError::Conflict(_) | StoreError::LeaseLost(_) | StoreError::NotFound(_) => {
            DESTINATION_CHANGED
        }
        error => AttemptError::Failed(error),
    }
}
