use std::sync::Arc;

use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    task::{JoinError, JoinSet, spawn_blocking},
};

/// A bound on how many operations run at once.
///
/// A semaphore gives its permits to waiters in turn, even to futures that their callers have set
/// aside, such as the watches of a `select!` whose other branch is now reading. That read would then
/// wait for ever. So here a task does the waiting, and an operation needs no polling to end.
#[derive(Debug)]
pub struct Slots(Arc<Semaphore>);

impl Slots {
    /// Lets `count` run at once.
    pub fn new(count: usize) -> Self {
        Self(Arc::new(Semaphore::new(count)))
    }

    /// Runs blocking `work` in a slot, off the async threads.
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

    /// Gives `start` a slot once one is free, unless the future is dropped first.
    pub async fn take<T: Send + 'static>(
        &self,
        start: impl FnOnce(OwnedSemaphorePermit) -> T + Send + 'static,
    ) -> Result<T, JoinError> {
        if let Ok(slot) = self.0.clone().try_acquire_owned() {
            return Ok(start(slot));
        }
        let (slot, mut waiter) = (self.0.clone().acquire_owned(), JoinSet::new());
        waiter.spawn(async { start(slot.await.expect("it is never closed")) });
        waiter.join_next().await.expect("it has one task")
    }
}

#[cfg(test)]
mod tests {
    use std::{pin::pin, time::Duration};

    use futures_util::FutureExt;
    use tokio::time::timeout;

    use super::*;

    #[tokio::test]
    async fn a_waiter_that_is_set_aside_holds_up_no_other() {
        let slots = Slots::new(1);
        let only = slots.take(|slot| slot).await.unwrap();
        let mut aside = pin!(slots.run(|| "first"));
        assert!(aside.as_mut().now_or_never().is_none());
        drop(only);
        let next = timeout(Duration::from_secs(60), slots.run(|| "second")).await;
        assert_eq!((next.unwrap().unwrap(), aside.await.unwrap()), ("second", "first"));
    }
}
