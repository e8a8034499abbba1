//! Shuts down a driver's toolsets and releases its lease.

use std::time::Duration;

use abide_store_api::StoreError;
use tokio::time::timeout;

use super::{Driver, JournalWriter, LeaseGuard, RunResources, put_off};
use crate::{Error, Outcome, Result, Status, SuspendCause, Suspension, journal::Event};

/// After a stop, toolsets may shut down until this much time has passed.
const CLOSE_LIMIT: Duration = Duration::from_millis(3_800);
/// How long a driver tries to record that the store is unavailable.
const RECORD_LIMIT: Duration = Duration::from_secs(3);

impl Driver {
    pub(super) async fn finish(
        &self,
        guard: LeaseGuard,
        mut resources: Option<RunResources>,
        outcome: &Result<Outcome>,
        is_assigned: bool,
    ) -> Result<()> {
        // A process that has lost the lease stops its tools immediately.
        resources.take_if(|_| matches!(outcome, Err(Error::Store(StoreError::LeaseLost(_)))));
        let closing = async {
            let Some(resources) = resources else { return };
            tokio::select! {
                biased;
                () = resources.close() => {}
                () = self.stop.requested_for(CLOSE_LIMIT) => {}
            }
        };
        // The lease does not wait for the toolsets, because the next owner waits for their
        // processes.
        tokio::join!(biased; closing, self.release(guard, outcome, is_assigned)).1
    }

    async fn release(
        &self,
        guard: LeaseGuard,
        outcome: &Result<Outcome>,
        is_assigned: bool,
    ) -> Result<()> {
        let store = &self.options.store;
        match outcome {
            Err(Error::Store(StoreError::LeaseLost(_))) => guard.release().await,
            Err(error @ Error::Store(StoreError::Unavailable { .. })) => {
                let recording = Box::pin(self.record_outage(&guard, error.to_string()));
                if !matches!(timeout(RECORD_LIMIT, recording).await, Ok(Ok(()))) {
                    tracing::debug!(tree = %self.tree, "the suspension could not be recorded");
                }
                guard.release().await;
            }
            Err(error) if is_assigned => put_off(store, guard, error.to_string()).await?,
            // Suspend the run, or its status would suggest that a process is about to start it.
            Err(error @ Error::Settings(_)) if self.target.status == Status::Queued => {
                put_off(store, guard, error.to_string()).await?;
            }
            _ => guard.release().await,
        }
        Ok(())
    }

    /// Suspends a running tree as it was last committed. This needs no upload, so it can succeed
    /// while a separate store for blobs is unavailable.
    async fn record_outage(&self, guard: &LeaseGuard, reason: String) -> Result<()> {
        let (store, lease) = (self.options.store.clone(), guard.lease.clone());
        let mut writer = JournalWriter::open(store, lease, self.updates.clone()).await?;
        let running = writer.tree.head().filter(|run| run.claim.is_some());
        let Some(head) = running.map(|run| run.id.clone()) else { return Ok(()) };
        let reason = self.options.secrets.redact(&reason).into_owned();
        writer.stage(&head, Event::Suspended(Suspension::new(SuspendCause::Store, reason)));
        writer.sync().await.map(drop)
    }
}
