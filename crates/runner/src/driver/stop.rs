use std::{future, mem, time::Duration};

use tokio::{
    sync::watch,
    time::{Instant, sleep_until},
};
use tokio_util::sync::CancellationToken;

use crate::{
    SuspendCause, Suspension,
    state::{Run, Tree},
};

/// Tells a driver to suspend its run, on request or when its time limit expires.
pub(crate) struct Stop {
    request: CancellationToken,
    timeout: Option<Duration>,
    deadline: Option<Instant>,
    is_timeout_lifted: watch::Sender<bool>,
}

impl Stop {
    pub(crate) fn new(request: CancellationToken, timeout: Option<Duration>) -> Self {
        let deadline = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
        Self { request, timeout, deadline, is_timeout_lifted: watch::Sender::new(false) }
    }

    /// Lifts the time limit while `tree` has only errands left, and restores it otherwise.
    ///
    /// The limit is for the agent's work. If it applied to errands, a run could be suspended with
    /// an answer that it never delivers.
    pub(super) fn update_time_limit(&self, tree: &Tree) {
        let is_timeout_lifted = tree.head().is_some_and(Run::has_only_errands);
        self.is_timeout_lifted
            .send_if_modified(|was| mem::replace(was, is_timeout_lifted) != is_timeout_lifted);
    }

    fn deadline(&self) -> Option<Instant> {
        self.deadline.filter(|_| !*self.is_timeout_lifted.borrow())
    }

    /// Returns the reason to stop, or `None` if the run may continue.
    pub(super) fn reason(&self) -> Option<Suspension> {
        if self.request.is_cancelled() {
            return Some(Suspension::new(
                SuspendCause::Stopped,
                "the process that ran it was asked to stop",
            ));
        }
        let timeout =
            self.timeout.filter(|_| self.deadline().is_some_and(|at| Instant::now() >= at))?;
        Some(Suspension::new(SuspendCause::Limit, format!("its time limit of {timeout:?} is up")))
    }

    pub(super) async fn requested(&self) -> Suspension {
        let mut lifted = self.is_timeout_lifted.subscribe();
        loop {
            if let Some(suspension) = self.reason() {
                return suspension;
            }
            tokio::select! {
                biased;
                () = self.request.cancelled() => {}
                () = until(self.deadline()) => {}
                _ = lifted.changed() => {}
            }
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
