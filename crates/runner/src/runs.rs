//! Finds an agent's latest runs without listing all of its earlier ones.

use std::future::ready;

use abide_store_api::{
    self as store, AgentId, LocalAgentStore, RunId, RunQuery, RunRecord, StoreExt, Stored,
};
use futures_util::{StreamExt, TryStreamExt, stream::BoxStream};

use crate::{
    Result,
    records::{AgentRow, RunRow},
};

/// Lists the runs of `agent` from number `turn` on.
pub(crate) fn from_turn(
    store: &dyn LocalAgentStore,
    agent: AgentId,
    turn: i64,
) -> BoxStream<'_, store::Result<Stored<RunRecord>>> {
    let after = (turn > 1).then(|| (turn - 1, RunId::from(agent.as_str())));
    let runs = store.all_runs(RunQuery { agent: Some(agent), after, ..RunQuery::default() });
    runs.try_filter(move |run| ready(run.record.turn >= turn)).boxed()
}

/// Returns the turn of an agent's current run. Every earlier run has ended.
pub(crate) async fn current_turn(store: &dyn LocalAgentStore, agent: &AgentRow) -> Result<i64> {
    let Some(id) = &agent.body.run_id else { return Ok(1) };
    Ok(store.run(id).await?.map_or(1, |run| run.record.turn))
}

/// Returns an agent's unfinished runs, oldest first.
pub(crate) async fn unfinished(
    store: &dyn LocalAgentStore,
    agent: &AgentRow,
) -> Result<Vec<RunRow>> {
    let mut unfinished = Vec::new();
    if !agent.status.is_unfinished() {
        return Ok(unfinished);
    }
    let turn = if agent.body.turns > 1 { current_turn(store, agent).await? } else { 1 };
    let mut runs = from_turn(store, agent.id.clone(), turn);
    while let Some(stored) = runs.try_next().await? {
        let run = RunRow::read(&stored.record)?;
        unfinished.extend(run.status.is_unfinished().then_some(run));
    }
    Ok(unfinished)
}
