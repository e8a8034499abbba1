//! Limits how many trees a worker runs concurrently.

use std::{num::NonZeroUsize, sync::Arc};

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// How many trees a worker may own without a slot, while they wait for a folder that another agent
/// is using.
const MAX_WAITING: usize = 128;

/// A worker's concurrency.
pub(super) struct Slots {
    free: Arc<Semaphore>,
    max_trees: usize,
}

/// The right to work on one tree.
pub(super) struct Slot {
    free: Arc<Semaphore>,
    permit: Option<OwnedSemaphorePermit>,
}

impl Slots {
    pub(super) fn new(concurrency: NonZeroUsize) -> Self {
        let count = concurrency.get().min(Semaphore::MAX_PERMITS);
        Self { free: Arc::new(Semaphore::new(count)), max_trees: count + MAX_WAITING }
    }

    /// Returns whether a worker that owns this many trees may claim another once a slot is free.
    pub(super) fn admit(&self, trees: usize) -> bool {
        trees < self.max_trees
    }

    /// Waits until a slot is free, without taking it. A waiting tree may need the slot before the
    /// worker finds anything to claim.
    pub(super) async fn vacancy(&self) {
        drop(self.free.acquire().await);
    }

    pub(super) fn try_take(&self) -> Option<Slot> {
        let permit = self.free.clone().try_acquire_owned().ok()?;
        Some(Slot { free: self.free.clone(), permit: Some(permit) })
    }
}

impl Slot {
    /// Releases the slot for another tree.
    pub(super) fn give_up(&mut self) {
        self.permit = None;
    }

    /// Waits for a slot, if this one has been released.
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
