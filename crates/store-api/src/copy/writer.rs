//! Gathers a copy's changes into commits.
//!
//! Both trees are confirmed before each commit, so all that is written was in the source at one
//! moment, and nothing is written over another writer's work.

use super::{BATCH_BYTES, BATCH_CHANGES, COPYING, Progress, Seen, Side, Stop};
use crate::{
    AgentRecord, Change, Claim, Claimed, Expect, Lease, LocalAgentStore, Receipt, Seq, StoreError,
    StoreExt, TreeCommit, TreeId, is_blob_pointer, limits::MAX_SKIP,
};

const MOVED: Stop = Stop::Moved(Side::Destination);

/// Adds up what has been written, across attempts.
pub(super) struct Meter<'a> {
    pub total: Progress,
    pub report: &'a mut (dyn FnMut(Progress) + Send),
}

pub(super) struct Writer<'a, 'm> {
    source: &'a Seen<'a>,
    to: &'a dyn LocalAgentStore,
    meter: &'a mut Meter<'m>,
    /// Taken once the destination's tree exists.
    lease: Option<Lease>,
    /// Where the destination's tree should be.
    at: Receipt,
    /// What the destination's root should be.
    root: Expect,
    is_marked: bool,
    batch: TreeCommit,
    batch_size: Progress,
}

impl<'a, 'm> Writer<'a, 'm> {
    pub(super) async fn open(
        source: &'a Seen<'a>,
        to: &'a dyn LocalAgentStore,
        found: Option<&Seen<'_>>,
        meter: &'a mut Meter<'m>,
    ) -> Result<Self, Stop> {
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

    pub(super) async fn push(&mut self, change: Change) -> Result<(), Stop> {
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

    /// Passes over the sequence numbers up to `last_seq` that no event has taken.
    pub(super) async fn skip_to(&mut self, last_seq: Seq) -> Result<(), Stop> {
        loop {
            let reached = self.at.last_seq.0 + self.batch.skip + self.batch_size.events;
            let gap = last_seq.0.saturating_sub(reached);
            if gap == 0 {
                return Ok(());
            }
            // A commit skips only before its first event.
            if self.batch_size.events > 0 || self.batch.skip > 0 {
                self.flush().await?;
            }
            self.batch.skip = gap.min(MAX_SKIP);
        }
    }

    /// Commits what is left, with the root and the schedule that make the tree usable.
    pub(super) async fn finish(mut self) -> Result<(), Stop> {
        let Seen { head, root, .. } = self.source;
        self.skip_to(head.last_seq).await?;
        self.make_room(root.record.body.as_str().len()).await?;
        self.batch.changes.extend([
            Change::PutAgent(root.record.clone(), self.root),
            Change::SetQueue(head.queue.clone()),
            Change::SetDue(head.due_at),
        ]);
        self.send_batch().await?;
        if let Some(lease) = &self.lease {
            // The copy is whole either way, and this lease keeps nobody out.
            self.to.release(lease).await.ok();
        }
        Ok(())
    }

    async fn make_room(&mut self, size_bytes: usize) -> Result<(), Stop> {
        let changes = self.batch.changes.len();
        let overflows = self.batch_size.bytes + size_bytes as u64 > BATCH_BYTES as u64;
        if changes >= BATCH_CHANGES || (changes > 0 && overflows) {
            self.flush().await?;
        }
        self.batch_size.bytes += size_bytes as u64;
        Ok(())
    }

    /// Commits a batch that is not the last, and so first marks the tree as unfinished.
    async fn flush(&mut self) -> Result<(), Stop> {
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

    async fn send_batch(&mut self) -> Result<(), Stop> {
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

    async fn send(&mut self, commit: TreeCommit) -> Result<(), Stop> {
        self.source.confirm().await?;
        let revision = self.to.tree(&commit.tree).await?.map(|head| head.revision);
        if revision.unwrap_or_default() != self.at.revision {
            return Err(MOVED);
        }
        let fence = self.lease.as_ref().map(|lease| lease.fence);
        let commit = TreeCommit { fence, ..commit.after(self.at.last_seq) };
        self.at = self.to.commit(commit.into()).await.map_err(raced)?;
        Ok(())
    }
}

/// Deletes part of a copy that cannot be finished.
pub(super) async fn discard(found: &Seen<'_>) -> Result<(), Stop> {
    let lease = claim(found.store, &found.head.id).await?;
    found.confirm().await?;
    let delete = TreeCommit::new(lease.tree).fenced(lease.fence).after(found.head.last_seq);
    found.store.commit(delete.with(Change::DeleteTree).into()).await.map(drop).map_err(raced)
}

async fn claim(store: &dyn LocalAgentStore, tree: &TreeId) -> Result<Lease, Stop> {
    match store.claim(Claim::yielding(tree.clone(), "a copy")).await.map_err(raced)? {
        Claimed::Granted(lease) => Ok(lease),
        Claimed::Held(_) | Claimed::Nothing => Err(MOVED),
    }
}

/// Every precondition was read beforehand, so one that fails means that another writer got in.
fn raced(error: StoreError) -> Stop {
    match error {
        StoreError::Conflict(_) | StoreError::LeaseLost(_) | StoreError::NotFound(_) => MOVED,
        error => Stop::Failed(error),
    }
}
