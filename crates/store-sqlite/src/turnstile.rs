//! Fair turns at the write lock.
//!
//! SQLite's lock goes to whoever asks at the right moment, and a busy process asks again the moment
//! that it lets go. So a writer holds a second lock while it waits for SQLite's, and the busy one
//! cannot ask again until the waiter is through. Nothing but fairness depends on it.

use std::{
    fs::{File, TryLockError},
    thread,
    time::Duration,
};

use abide_store_api::Result;

use crate::location::{Location, create_folder};

const PAUSE: Duration = Duration::from_millis(1);

/// After this many tries a writer goes round, as the holder may be a stopped process.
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

    /// Waits for a turn, and keeps other writers back while `enter` takes the write lock.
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
