//! Shuts down a driver's toolsets and releases its lease.

use std::time::Duration;

use abide_store_api::StoreError;

use super::{Driver, LeaseGuard, RunResources, put_off};
use crate::{Error, Outcome, Result, Status};

/// After a stop, toolsets may shut down until this much time has passed.
const CLOSE_LIMIT: Duration = Duration::from_millis(3_800);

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
            Err(Error::Store(StoreError::LeaseLost(_) | StoreError::Unavailable { .. })) => {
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
}
