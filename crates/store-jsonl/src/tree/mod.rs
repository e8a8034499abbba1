//! One tree, locked and up to date with its files.

pub(crate) mod blobs;
pub(crate) mod line;
pub(crate) mod log;
mod mirror;
pub(crate) mod state;

use std::time::Duration;

use abide_store_api::{Holder, Result, TreeRecord, backend::LeaseState};

use self::{blobs::Blobs, line::BlobPut, log::Log};
use crate::{
    disk::{self, FileStamp},
    engine::Session,
    lock::Lock,
};
pub(crate) use mirror::Mirror;

/// The state of a tree that a handle caches between operations.
#[derive(Debug)]
pub(crate) struct Cached {
    pub(crate) log: Log,
    /// The stamp of the blob directory when it was last known to contain all of the mirror's blobs.
    pub(crate) blobs_checked: Option<Option<FileStamp>>,
}

impl Cached {
    pub(crate) fn new(log: Log) -> Self {
        Self { log, blobs_checked: None }
    }
}

pub(crate) struct Tree<'a> {
    pub(crate) session: &'a Session<'a>,
    pub(crate) cached: &'a mut Cached,
    /// The tree's lock, whose note stores the lease.
    pub(crate) lock: Lock,
    /// The latest lease, unless it was released.
    pub(crate) lease: Option<LeaseState>,
    /// The owner, if the lease is live. While there is one, the mirror is kept equal to the log.
    pub(crate) holder: Option<Holder>,
    pub(crate) mirror: Mirror<'a>,
}

impl<'a> Tree<'a> {
    /// Locks the tree and reads its lease, but not its log.
    pub(crate) fn lock(
        session: &'a Session<'a>,
        cached: &'a mut Cached,
        timeout: Duration,
    ) -> Result<Self> {
        let name = cached.log.name.clone();
        let lock = Lock::acquire(session.local.tree_lock(&name), timeout)?;
        let lease = lock.note();
        let holder = session.holder(lease.as_ref())?;
        Ok(Self { session, cached, lock, lease, holder, mirror: Mirror::new(session, name) })
    }

    /// Restores any files that an owner has lost, and then reads the changes to the log.
    pub(crate) fn refresh(&mut self) -> Result<()> {
        let log = &mut self.cached.log;
        if self.holder.is_none() {
            if self.lease.is_some() {
                self.mirror.recover_abandoned()?;
            }
            return log.refresh(&log::stamp(&log.dir)?);
        }

        let now = log::stamp(&log.dir)?;
        // Other writers append to the mirror too. After any other change, compare the two in full.
        let is_consistent = log.only_grew(&now)
            && (log.stamp() == now || self.mirror.is_as_long_as(&now)?)
            && log.refresh(&now).is_ok();
        if !is_consistent {
            self.mirror.reconcile()?;
            let now = log::stamp(&log.dir)?;
            let read = log.refresh(&now);
            // Git may still be changing the files, and a partial result must not be used as the
            // tree.
            if log::stamp(&log.dir)? != now || !self.mirror.is_as_long_as(&now)? {
                log.forget();
                return disk::changed_while_in_use(&log.dir);
            }
            read?;
        }
        let blobs = Some(self.blobs().stamp()?);
        if self.cached.blobs_checked != blobs {
            self.mirror.restore_blobs()?;
            self.cached.blobs_checked = blobs;
        }
        Ok(())
    }

    pub(crate) fn log(&self) -> &Log {
        &self.cached.log
    }

    pub(crate) fn state(&self) -> &state::TreeState {
        &self.cached.log.state
    }

    pub(crate) fn blobs(&self) -> Blobs {
        Blobs::of(&self.cached.log.dir)
    }

    pub(crate) fn record(&self) -> Option<TreeRecord> {
        let record = self.state().record.clone()?;
        Some(TreeRecord { holder: self.holder.clone(), ..record })
    }

    /// Stores a live lease, and creates the mirror if the tree had no owner.
    pub(crate) fn set_lease(&mut self, lease: LeaseState) -> Result<()> {
        if self.holder.is_none() {
            self.mirror.create()?;
        }
        self.lock.set_note(Some(&lease))?;
        self.lease = Some(lease);
        Ok(())
    }

    pub(crate) fn end_lease(&mut self) -> Result<()> {
        self.holder = None;
        if self.lease.take().is_some() {
            self.mirror.discard()?;
            self.lock.set_note(None::<&LeaseState>)?;
        }
        Ok(())
    }

    /// Writes a blob's files. They are durable once their directory is synced.
    pub(crate) fn write_blob(&self, blob: &BlobPut, data: &[u8]) -> Result<()> {
        let blobs = self.blobs();
        blobs.create()?;
        if self.holder.is_none() {
            return blobs.write(blob, data);
        }
        // Write to the mirror first, where git cannot remove the file between the two steps.
        let mirrored = Blobs::of(&self.mirror.dir);
        mirrored.create()?;
        mirrored.write(blob, data)?;
        mirrored.share([blob], &blobs).map(drop)
    }

    /// Removes the files of blobs that the log does not refer to.
    pub(crate) fn sweep_blobs(&self) -> Result<()> {
        // Sweep the mirror first, or the files would be restored from it.
        let directories = [Blobs::of(&self.mirror.dir), self.blobs()];
        directories.iter().try_for_each(|blobs| blobs.sweep(self.state().blobs.values()))
    }
}
