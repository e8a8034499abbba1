//! Makes writers acquire SQLite's write lock fairly.
//!
//! SQLite grants its lock to whichever connection asks while it is free, and a busy process asks
//! again immediately after releasing it. That can starve other writers. Each writer therefore holds
//! a second lock, the *turnstile*, while it waits for SQLite's lock. The busy process cannot ask
//! again until the waiting writer has acquired SQLite's lock. Only fairness depends on the
//! turnstile, not correctness.

use std::{
    fs::{File, TryLockError},
    thread,
    time::Duration,
};

use abide_store_api::Result;

use crate::location::{Location, create_folder};

const PAUSE: Duration = Duration::from_millis(1);

/// After this many attempts a writer bypasses the turnstile, because its holder may be a suspended
/// process.
const MAX_TRIES: usize = 1_000;

#[derive(Debug)]
pub(crate) struct Turnstile(File);

impl Turnstile {
    pub(crate) fn open(location: &Location) -> Result<Self> {
        let locks = location.locks();
        create_folder(&locks)
            .and_then(|()| File::create(locks.join("turnstile")))
            .map(Self)
            .map_err(|error| location.io_error(error))
    }

    /// Waits for the turnstile, and holds it while `enter` acquires the write lock.
    pub(crate) fn pass<T>(&self, enter: impl FnOnce() -> T) -> T {
        for _ in 0..MAX_TRIES {
            match self.0.try_lock() {
                Err(TryLockError::WouldBlock) => thread::sleep(PAUSE),
                Ok(()) | Err(TryLockError::Error(_)) => break,
            }
        }
        let entered = enter();
        self.0.unlock().ok();
        entered
    }
}
