//! How many trees a worker has in hand.

use std::{num::NonZeroUsize, sync::Arc};

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// How many trees it may have beyond its slots, which are those that wait for their turn in a folder.
const MAX_WAITING: usize = 128;

/// A worker's concurrency.
pub(super) struct Slots {
    free: Arc<Semaphore>,
    max_stays: usize,
}

/// The right to work on one tree.
pub(super) struct Slot {
    free: Arc<Semaphore>,
    permit: Option<OwnedSemaphorePermit>,
}

impl Slots {
    pub(super) fn new(concurrency: NonZeroUsize) -> Self {
        let count = concurrency.get().min(Semaphore::MAX_PERMITS);
        Self { free: Arc::new(Semaphore::new(count)), max_stays: count + MAX_WAITING }
    }

    /// Whether a worker with this many stays may have another, once a slot is free.
    pub(super) fn admit(&self, stays: usize) -> bool {
        stays < self.max_stays
    }

    /// Waits until one is free, and leaves it so: an idle worker must not keep it from a tree whose
    /// turn has come.
    pub(super) async fn vacancy(&self) {
        drop(self.free.acquire().await);
    }

    pub(super) fn try_take(&self) -> Option<Slot> {
        let permit = self.free.clone().try_acquire_owned().ok()?;
        Some(Slot { free: self.free.clone(), permit: Some(permit) })
    }
}

impl Slot {
    /// Lets another tree have it.
    pub(super) fn give_up(&mut self) {
        self.permit = None;
    }

    /// Waits for another, if it has been given up.
    pub(super) async fn regain(&mut self) {
        if self.permit.is_none() {
            self.permit = self.free.clone().acquire_owned().await.ok();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn up_to_128_trees_may_wait_beyond_the_slots() {
        let slots = Slots::new(NonZeroUsize::MIN);
        assert!(slots.admit(128) && !slots.admit(1 + 128));
    }
}
