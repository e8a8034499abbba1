//! The parts of a [`Filter`](super::Filter) that a store's query cannot express.

use std::future::ready;

use abide_store_api::{
    self as store, AgentQuery, AgentRecord, EventRange, LocalAgentStore, RunQuery, Seq, StoreExt,
    Stored, Timestamp, TreeId, overlap,
};
use futures_util::{StreamExt, TryStreamExt, stream::BoxStream};

use crate::{
    Result, Status, load,
    records::{AgentRow, RunRow},
    sender,
};

/// Lists the roots that `query` selects, without those that have been idle since before `since`.
pub(super) fn active_since(
    store: &dyn LocalAgentStore,
    query: AgentQuery,
    since: Option<Timestamp>,
) -> BoxStream<'_, Result<Stored<AgentRecord>>> {
    let all = store.all_agents(query.clone()).err_into::<crate::Error>();
    let Some(since) = since else { return all.boxed() };
    let changed = all.try_take_while(move |it| ready(Ok(it.record.updated_at >= since)));
    let running = Status::Running.to_string();
    if !query.statuses.is_empty() && !query.statuses.contains(&running) {
        return changed.boxed();
    }
    // A record keeps its time for as long as its run is running, so it can be older than the work.
    let running = store.all_agents(AgentQuery { statuses: vec![running], ..query });
    let worked = overlap::each(
        running.err_into::<crate::Error>(),
        |_| 1,
        move |root| async move {
            if root.record.updated_at >= since {
                return Ok(None);
            }
            let has_worked = has_worked_since(store, &root.tree, since).await.map_err(Into::into);
            Ok(load::skip_unreadable(&root.tree, has_worked)?.unwrap_or_default().then_some(root))
        },
    );
    changed.chain(worked.try_filter_map(|root| ready(Ok(root)))).boxed()
}

async fn has_worked_since(
    store: &dyn LocalAgentStore,
    id: &TreeId,
    since: Timestamp,
) -> store::Result<bool> {
    let Some(tree) = store.tree(id).await? else { return Ok(false) };
    let last = store.event(id, EventRange::After(Seq(tree.last_seq.0.saturating_sub(1)))).await?;
    Ok(tree.holder.is_some() || last.is_some_and(|event| event.at >= since))
}

/// Returns whether a sender whose name matches `wanted` started any of `root`'s runs.
pub(super) async fn was_started_by(
    store: &dyn LocalAgentStore,
    root: &AgentRow,
    wanted: &str,
) -> Result<bool> {
    let is_wanted = |name: Option<&str>| name.is_some_and(|name| sender::matches(name, wanted));
    if is_wanted(root.body.started_by.as_deref()) {
        return Ok(true);
    }
    if root.body.started_by.is_some() && root.body.turns == 1 {
        return Ok(false);
    }
    let mut runs = store.all_runs(RunQuery { agent: Some(root.id.clone()), ..RunQuery::default() });
    while let Some(run) = runs.try_next().await? {
        if is_wanted(RunRow::read(&run.record)?.started_by()) {
            return Ok(true);
        }
    }
    Ok(false)
}
