//! Works out what agents are waiting for, and what they have cost so far.

use abide_store_api::{LocalAgentStore, StoreError, TreeRecord};
use serde::Serializer;

use super::{AgentSummary, Node};
use crate::{
    Activity, Awaited, Error, Result, Status, Tally, Usd,
    driver::retries,
    load::{self, Loaded},
    queue::due,
    records::AgentRow,
    state::Run,
};

/// Adds to a summary what only the journal has: the [activity](AgentSummary::activity) and the
/// latest cost of an agent that is running or was interrupted.
///
/// Any other summary is complete, and is returned without reading the store.
///
/// # Errors
///
/// Returns [`Error::Store`] if the store is unavailable. If the tree cannot be read for another
/// reason, the summary is returned unchanged.
pub async fn current(store: &dyn LocalAgentStore, agent: AgentSummary) -> Result<AgentSummary> {
    if agent.framework.is_some() || agent.holder.is_none() && agent.status != Status::Interrupted {
        return Ok(agent);
    }
    match replay(store, agent.clone()).await {
        Err(error @ Error::Store(StoreError::Unavailable { .. })) => Err(error),
        replayed => Ok(replayed.unwrap_or(agent)),
    }
}

async fn replay(store: &dyn LocalAgentStore, mut agent: AgentSummary) -> Result<AgentSummary> {
    if agent.parent_id.is_some() {
        let nodes = super::tree(store, &agent.agent_id).await?;
        return Ok(nodes.into_iter().next().map_or(agent, |node| node.agent));
    }
    let loaded = load::load(store, &agent.agent_id.as_tree()).await?;
    (agent.own_cost, agent.cost) = loaded.tree.costs();
    add_activity(&mut agent, &loaded);
    Ok(agent)
}

/// Returns what an agent waits for if its tree has no owner, according to the records alone.
pub(super) fn without_owner(row: &AgentRow, tree: &TreeRecord) -> Option<Activity> {
    let waits_for = match row.status {
        status if tree.holder.is_some() || !status.is_unfinished() => return None,
        Status::Running => Awaited::NewOwner,
        _ if tree.queue.is_some() && tree.due_at.is_some() => Awaited::Worker,
        _ if row.body.is_with_client => Awaited::Client,
        _ => Awaited::Person,
    };
    let next_attempt_at = due::retry_at(tree);
    Some(Activity { next_attempt_at, ..Activity::new(waits_for, row.updated_at) })
}

/// Sets the activity of `agent` from the state of its tree.
pub(super) fn add_activity(agent: &mut AgentSummary, loaded: &Loaded) {
    let run = agent.run_id.as_ref().and_then(|id| loaded.tree.run(id));
    if let Some(run) = run.filter(|run| !run.has_ended()) {
        agent.activity = Some(activity(run, loaded));
    }
}

fn activity(run: &Run, Loaded { record, root, tree, .. }: &Loaded) -> Activity {
    let own = tree.activity(run);
    if let Some(holder) = &record.holder {
        return match retries::published(holder, &run.agent, own.since) {
            // During a call, the request that is being retried is the reviewer's.
            Some(retry) if own.waits_for == Awaited::Call => retry.named("the reviewer"),
            Some(retry) if own.waits_for == Awaited::Request => {
                Activity { name: own.name, ..retry }
            }
            _ => own,
        };
    }
    let Some(mut shared) = without_owner(root, record) else { return own };
    let is_held = matches!(own.waits_for, Awaited::Person | Awaited::Client);
    let is_delegating = own.waits_for == Awaited::Subagents && root.status == Status::Waiting;
    if is_held || is_delegating && shared.waits_for != Awaited::Worker {
        return own;
    }
    if shared.waits_for == Awaited::NewOwner {
        // The time of the owner's death is not recorded, so use that of the run's last progress.
        shared.since = shared.since.max(own.since);
    }
    shared.reason = tree.head().and_then(Run::reason).map(str::to_owned);
    shared
}

/// Sets the costs of `nodes`, in which each agent directly precedes its descendants.
pub(super) fn add_costs(nodes: &mut [Node]) {
    // The totals of the subtrees whose parent has not been reached yet, with their depths.
    let mut below: Vec<(u32, Tally)> = Vec::new();
    for node in nodes.iter_mut().rev() {
        let mut total = node.own;
        while let Some((_, subtree)) = below.pop_if(|(depth, _)| *depth > node.depth) {
            total += subtree;
        }
        (node.agent.own_cost, node.agent.cost) = (node.own.cost(), total.cost());
        below.push((node.depth, total));
    }
}

pub(super) fn in_dollars<S: Serializer>(cost: &Option<Usd>, to: S) -> Result<S::Ok, S::Error> {
    serde::Serialize::serialize(&cost.map(Usd::dollars), to)
}
