//! Tells a slow transfer from one that has stalled.

use std::{
    pin::pin,
    sync::{Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use tokio::time::{Instant, timeout};

/// The time at which a connection last moved data.
#[derive(Debug)]
pub struct Progress(Mutex<Instant>);

impl Default for Progress {
    fn default() -> Self {
        Self(Mutex::new(Instant::now()))
    }
}

impl Progress {
    /// How much of a request may still be in the buffers of kernels and proxies after the client
    /// has written it. The client cannot observe those bytes moving.
    pub const BUFFERED_BYTES: usize = 8 << 20;

    /// Records that data has just moved.
    pub fn record(&self) {
        *self.last() = Instant::now();
    }

    /// Awaits `work`, or returns `None` once no data has moved for `limit`.
    pub async fn unless_stalled<T>(
        &self,
        limit: Duration,
        work: impl Future<Output = T>,
    ) -> Option<T> {
        let mut work = pin!(work);
        let mut left = limit;
        loop {
            if let Ok(output) = timeout(left, &mut work).await {
                return Some(output);
            }
            left = limit.checked_sub(self.last().elapsed()).filter(|left| !left.is_zero())?;
        }
    }

    fn last(&self) -> MutexGuard<'_, Instant> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
