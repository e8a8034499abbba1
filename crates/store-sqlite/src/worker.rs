//! Background threads and blocking calls.

use std::thread::{self, JoinHandle};

use abide_store_api::{Result, StoreError};
use tokio::task::JoinError;

use crate::location::Location;

/// A thread that is joined on drop. In a struct, declare it after the field whose drop stops the
/// thread.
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
            // The panic hook has already reported any panic.
            thread.join().ok();
        }
    }
}

/// Runs `work` on Tokio's blocking thread pool.
pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(interrupted)?
}

pub(crate) fn interrupted(error: JoinError) -> StoreError {
    StoreError::unavailable("a call to the SQLite store was interrupted", error)
}
