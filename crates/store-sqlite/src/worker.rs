//! Threads that end with their owner.

use std::thread::{self, JoinHandle};

use abide_store_api::{Result, StoreError};
use tokio::task::JoinError;

use crate::location::Location;

/// A thread that is waited for when this is dropped. Declare it after whatever tells it to stop.
#[derive(Debug)]
pub(crate) struct Worker(Option<JoinHandle<()>>);

impl Worker {
    pub(crate) fn spawn(
        name: &str,
        location: &Location,
        work: impl FnOnce() + Send + 'static,
    ) -> Result<Self> {
        let thread = thread::Builder::new().name(name.to_owned()).spawn(work);
        Ok(Self(Some(thread.map_err(|error| location.unavailable(error))?)))
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        if let Some(thread) = self.0.take() {
            // A panic was reported when it happened.
            thread.join().ok();
        }
    }
}

/// Runs `work` on Tokio's pool for blocking calls.
pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(cut_short)?
}

pub(crate) fn cut_short(error: JoinError) -> StoreError {
    StoreError::unavailable("a call to the SQLite store was cut short", error)
}
