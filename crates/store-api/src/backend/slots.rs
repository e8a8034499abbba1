use std::sync::Arc;

use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    task::{JoinError, JoinSet, spawn_blocking},
};

/// Limits how many operations run concurrently, without depending on callers to keep polling.
///
/// A plain semaphore hands out permits in order, even to futures that are not being polled. For
/// example, a `select!` stops polling its watches while another branch reads from the store. If
/// those watches received the permits, the read would wait for ever. `Slots` waits for the permit
/// in a spawned task instead, so an operation finishes and frees its slot even if nobody polls it.
///
/// # Examples
///
/// ```
/// use abide_store_api::backend::Slots;
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), tokio::task::JoinError> {
/// let slots = Slots::new(4);
/// let is_dir = slots.run(|| std::path::Path::new(".").is_dir()).await?;
/// assert!(is_dir);
/// # Ok(())
/// # }
/// ```
#[derive(Debug)]
pub struct Slots(Arc<Semaphore>);

impl Slots {
    /// Creates a limit of `count` concurrent operations.
    pub fn new(count: usize) -> Self {
        Self(Arc::new(Semaphore::new(count)))
    }

    /// Waits for a free slot, and then runs `work` on Tokio's blocking thread pool.
    ///
    /// # Errors
    ///
    /// Fails if `work` panics or the runtime shuts down.
    pub async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, JoinError> {
        let start = |slot| {
            spawn_blocking(move || {
                let _slot = slot;
                work()
            })
        };
        self.take(start).await?.await
    }

    /// Waits for a free slot and passes it to `start`. The slot is freed when the permit is
    /// dropped.
    ///
    /// Dropping the future before a slot is free cancels the wait.
    ///
    /// # Errors
    ///
    /// Fails if the waiting task panics in `start`, or the runtime shuts down.
    pub async fn take<T: Send + 'static>(
        &self,
        start: impl FnOnce(OwnedSemaphorePermit) -> T + Send + 'static,
    ) -> Result<T, JoinError> {
        if let Ok(slot) = self.0.clone().try_acquire_owned() {
            return Ok(start(slot));
        }
        let (slot, mut waiter) = (self.0.clone().acquire_owned(), JoinSet::new());
        waiter.spawn(async { start(slot.await.expect("the semaphore is never closed")) });
        waiter.join_next().await.expect("the set has one task")
    }
}

#[cfg(test)]
mod tests {
    use std::{pin::pin, time::Duration};

    use futures_util::FutureExt;
    use tokio::time::timeout;

    use super::*;

    #[tokio::test]
    async fn an_unpolled_waiter_does_not_block_other_waiters() {
        let slots = Slots::new(1);
        let only = slots.take(|slot| slot).await.unwrap();
        let mut unpolled = pin!(slots.run(|| "first"));
        assert!(unpolled.as_mut().now_or_never().is_none());
        drop(only);
        let next = timeout(Duration::from_secs(60), slots.run(|| "second")).await;
        assert_eq!((next.unwrap().unwrap(), unpolled.await.unwrap()), ("second", "first"));
    }
}
