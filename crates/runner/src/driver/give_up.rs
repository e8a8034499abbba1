//! Stops retrying a run whose workspace cannot be prepared while its sender is waiting.

use std::{sync::Arc, time::Duration};

use abide_store_api::{LocalAgentStore, RunId, Timestamp};

use super::{JournalWriter, LeaseGuard, put_off};
use crate::{Result, journal::Event, update::Updates};

/// Returns the head run, and the event that [records](crate::state::Run::preparation_failed) the
/// failure to prepare its workspace.
pub(super) fn event(
    writer: &JournalWriter,
    reason: &str,
    retry_time: Duration,
) -> Option<(RunId, Event)> {
    let run = writer.tree.head()?;
    Some((run.id.clone(), run.preparation_failed(reason, Timestamp::now(), retry_time)?))
}

/// Works like [`put_off`], but fails a run that has not started if it should not be tried again.
/// The tree is then due immediately, for the run's errands.
pub(crate) async fn put_off_or_give_up(
    store: &Arc<dyn LocalAgentStore>,
    guard: LeaseGuard,
    reason: String,
    retry_time: Duration,
) -> Result<()> {
    let recorded = async {
        let mut writer =
            JournalWriter::open(store.clone(), guard.lease.clone(), Updates::default()).await?;
        writer.settle().await?;
        let is_new = writer.tree.head().is_some_and(|run| !run.has_started());
        let failure = event(&writer, &reason, retry_time).filter(|_| is_new);
        let is_recorded = failure.map(|(run, event)| writer.stage(&run, event)).is_some();
        writer.sync().await.map(|_| is_recorded)
    };
    if recorded.await.is_ok_and(|is_recorded| is_recorded) {
        guard.release().await;
        return Ok(());
    }
    put_off(store, guard, reason).await
}
