use std::{future, time::Duration};

use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use crate::{SuspendCause, Suspension};

/// Tells a driver to suspend its run: on request, or when its time is up.
pub(crate) struct Stop {
    request: CancellationToken,
    timeout: Option<Duration>,
    deadline: Option<Instant>,
}

impl Stop {
    pub(crate) fn new(request: CancellationToken, timeout: Option<Duration>) -> Self {
        let deadline = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
        Self { request, timeout, deadline }
    }

    /// Why to stop, once it is time.
    pub(super) fn reason(&self) -> Option<Suspension> {
        if self.request.is_cancelled() {
            return Some(Suspension::new(SuspendCause::Stopped, "it was told to stop"));
        }
        let timeout =
            self.timeout.filter(|_| self.deadline.is_some_and(|at| Instant::now() >= at))?;
        Some(Suspension::new(SuspendCause::Limit, format!("its time limit of {timeout:?} is up")))
    }

    pub(super) async fn requested(&self) -> Suspension {
        loop {
            if let Some(suspension) = self.reason() {
                return suspension;
            }
            self.request.run_until_cancelled(until(self.deadline)).await;
        }
    }
}

/// Sleeps until `deadline`, or for ever if there is none.
pub(super) async fn until(deadline: Option<Instant>) {
    match deadline {
        Some(deadline) => sleep_until(deadline).await,
        None => future::pending().await,
    }
}
