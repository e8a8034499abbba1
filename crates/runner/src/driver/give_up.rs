//! Stops retrying a run whose workspace cannot be prepared while its sender is waiting.

use std::sync::Arc;

use abide_store_api::LocalAgentStore;

use super::{JournalWriter, LeaseGuard, put_off};
use crate::{Result, update::Updates};

/// Stages the event that [gives up](crate::state::Run::give_up) on the head run, and returns
/// whether there was one.
pub(super) fn stage(writer: &mut JournalWriter, reason: &str) -> bool {
    let ending = writer.tree.head().and_then(|run| Some((run.id.clone(), run.give_up(reason)?)));
    ending.map(|(run, event)| writer.stage(&run, event)).is_some()
}

/// Works like [`put_off`], but fails a run that has not started if it should not be tried again.
/// The tree is then due immediately, for the run's errands.
pub(crate) async fn put_off_or_give_up(
    store: &Arc<dyn LocalAgentStore>,
    guard: LeaseGuard,
    reason: String,
) -> Result<()> {
    let given_up = async {
        let mut writer =
            JournalWriter::open(store.clone(), guard.lease.clone(), Updates::default()).await?;
        writer.settle().await?;
        let is_new = writer.tree.head().is_some_and(|run| !run.has_started());
        let has_given_up = is_new && stage(&mut writer, &reason);
        writer.sync().await.map(|_| has_given_up)
    };
    if given_up.await.is_ok_and(|has_given_up| has_given_up) {
        guard.release().await;
        return Ok(());
    }
    put_off(store, guard, reason).await
}
