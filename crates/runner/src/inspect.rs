//! Reads agents from any process. Nothing in this module acquires a lease or writes.

mod attachments;
mod current;
mod lineage;
mod log;
mod names;
mod recent;
mod roots;
mod selection;
mod verify;

use std::{collections::HashMap, sync::Arc};

use abide_store_api::{
    AgentId, AgentQuery, EventRange, LocalAgentStore, RunId, RunQuery, StoreExt, Timestamp, TreeId,
    TreeRecord,
};
use futures_util::TryStreamExt;
use serde::Serialize;

pub(crate) use self::roots::unfinished_roots;
pub use self::{
    attachments::attachments,
    current::current,
    lineage::{Ancestor, lineage},
    log::Log,
    names::SubagentNames,
    recent::recent,
    roots::{Filter, roots, unfinished_ids},
    verify::verify,
};
use crate::{
    Activity, Error, Outcome, Release, Result, Status, Tally, Usd,
    checkpoint::History,
    driver::{read_run, retries::owner_name},
    journal::{ErrandResult, Event, codec},
    load::{self, load},
    queue::due,
    records::{AgentRow, RunRow},
    safeguards::Safeguards,
    state::Tree,
    todo::Todo,
};

/// An agent's entry in a listing.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct AgentSummary {
    /// The agent's id.
    pub agent_id: AgentId,
    /// The parent of a subagent.
    pub parent_id: Option<AgentId>,
    /// The origin of the agent's [framework](crate::foreign), or `None` for abide's own agents.
    pub framework: Option<String>,
    /// For another framework's root, the id that the framework uses, such as a session's id.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub framework_id: Option<String>,
    /// A subagent's kind, or the name that the user gave a root, or the start of its first prompt.
    pub name: String,
    /// The agent's status.
    pub status: Status,
    /// The agent's project.
    pub project: String,
    /// When the agent was created.
    pub created_at: Timestamp,
    /// When the status last changed.
    pub updated_at: Timestamp,
    /// The live process that owns the agent's tree.
    pub holder: Option<String>,
    /// The run that determines the status.
    pub run_id: Option<RunId>,
    /// For a root, who started that run: a user, a token or a trigger's sender.
    pub started_by: Option<String>,
    /// When workers will try the agent's tree again, if one has postponed it.
    pub retry_at: Option<Timestamp>,
    /// The cost of all the agent's runs and their subagents, or `None` if any part is unknown.
    /// While the agent runs or is interrupted, only [`current()`], [`recent()`] and [`tree`]
    /// know it.
    #[serde(rename = "costUsd", serialize_with = "current::in_dollars")]
    pub cost: Option<Usd>,
    /// Like `cost`, without the subagents.
    #[serde(rename = "ownCostUsd", serialize_with = "current::in_dollars")]
    pub own_cost: Option<Usd>,
    /// What an unfinished agent waits for. While its tree has an owner, only [`current()`],
    /// [`recent()`] and [`tree`] set this.
    pub activity: Option<Activity>,
    /// The number of follow-ups that are queued behind the current run.
    pub queued_runs: u64,
}

impl AgentSummary {
    fn new(row: AgentRow, tree: Option<&TreeRecord>) -> Self {
        let holder = tree.and_then(|tree| tree.holder.as_ref().map(owner_name));
        let is_orphan = row.status == Status::Running && holder.is_none();
        // A record is not rewritten at every step, so a running agent's cost is stale.
        let is_current = row.status != Status::Running;
        Self {
            cost: row.body.cost.filter(|_| is_current),
            own_cost: row.body.own_cost.filter(|_| is_current),
            activity: tree.and_then(|tree| current::without_owner(&row, tree)),
            queued_runs: row.body.queued_runs.unwrap_or_default(),
            agent_id: row.id,
            parent_id: row.parent,
            framework: None,
            framework_id: None,
            name: row.body.name,
            status: if is_orphan { Status::Interrupted } else { row.status },
            project: row.project,
            created_at: row.body.created_at,
            updated_at: row.updated_at,
            holder,
            run_id: row.body.run_id,
            started_by: row.body.started_by,
            retry_at: tree.filter(|_| row.status.is_unfinished()).and_then(due::retry_at),
        }
    }
}

/// Returns the summary of one agent.
///
/// # Errors
///
/// Returns [`Error::NotFound`] if the agent does not exist, and [`Error::Refused`] if it is half
/// copied or another program wrote it. Returns [`Error::Store`] if the store fails, or the tree is
/// damaged or needs a newer release.
pub async fn agent(store: &dyn LocalAgentStore, id: &AgentId) -> Result<AgentSummary> {
    let (tree, row) = load::agent(store, id).await?;
    summarise(store, &tree, row).await
}

async fn summarise(
    store: &dyn LocalAgentStore,
    tree: &TreeId,
    mut row: AgentRow,
) -> Result<AgentSummary> {
    let mut record = None;
    if row.status.is_unfinished() {
        record = store.tree(tree).await?;
        if record.as_ref().is_none_or(|tree| tree.holder.is_none()) {
            // The owner may have finished the run and exited since the record was read.
            row = load::agent(store, &row.id).await?.1;
        }
    }
    Ok(AgentSummary::new(row, record.as_ref()))
}

/// Returns the answer of an agent's current run, which is empty unless the run has finished.
///
/// # Errors
///
/// Fails like [`agent`].
pub async fn answer(store: &dyn LocalAgentStore, id: &AgentId) -> Result<String> {
    let (tree, row) = load::agent(store, id).await?;
    let Some(run) = row.body.run_id else { return Ok(String::new()) };
    Ok(Outcome::stored(store, &tree, read_run(store, &run).await?).await?.text)
}

/// Returns the results of the [errands](crate::origin) of an agent's current run, oldest first.
///
/// # Errors
///
/// Fails like [`agent`].
pub async fn errands(store: &dyn LocalAgentStore, id: &AgentId) -> Result<Vec<ErrandResult>> {
    let (tree, row) = load::agent(store, id).await?;
    let Some(run) = row.body.run_id else { return Ok(Vec::new()) };
    let (mut events, mut results) =
        (store.all_events(tree.clone(), EventRange::Run(run, 0)), vec![]);
    while let Some(stored) = events.try_next().await? {
        if let Event::ErrandFinished(result) = codec::decode(store, &tree, &stored).await? {
            results.push(result);
        }
    }
    Ok(results)
}

/// Finds the agent whose id is `prefix`, or else the only agent whose id starts with `prefix`.
///
/// # Errors
///
/// Returns [`Error::NotFound`] if no agent matches or more than one does, and [`Error::Store`] if
/// the store fails.
pub async fn find(store: &dyn LocalAgentStore, prefix: &str) -> Result<Found> {
    let mut matches = Vec::from_iter(store.agent(&prefix.into()).await?);
    if matches.is_empty() && !prefix.is_empty() {
        let (id_prefix, limit) = (Some(prefix.to_owned()), Some(2));
        let mut agents = store.all_agents(AgentQuery { id_prefix, limit, ..AgentQuery::default() });
        while matches.len() < 2
            && let Some(agent) = agents.try_next().await?
        {
            matches.extend((!agent.tree.is_transient()).then_some(agent));
        }
    }
    match &matches[..] {
        [only] => Ok(Found { agent: only.record.id.clone(), root: only.tree.root() }),
        [] => Err(Error::NotFound(format!("no agent's id starts with {prefix:?} in this store"))),
        [a, b, ..] => {
            let (a, b) = (&a.record.id, &b.record.id);
            Err(Error::NotFound(format!("{prefix:?} could be {a} or {b}: give more of the id")))
        }
    }
}

/// Finds the root agent that `key` started in `project`.
///
/// # Errors
///
/// Returns [`Error::NotFound`] if there is none, and [`Error::Store`] if the store fails.
pub async fn find_keyed(store: &dyn LocalAgentStore, project: &str, key: &str) -> Result<Found> {
    let root = crate::ids::keyed_agent(project, key);
    match store.agent(&root).await? {
        Some(_) => Ok(Found { agent: root.clone(), root }),
        None => {
            Err(Error::NotFound(format!("project {project:?} has no agent for the key {key:?}")))
        }
    }
}

/// The result of [`find`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Found {
    /// The agent.
    pub agent: AgentId,
    /// The root of the agent's tree, which may be the agent itself.
    pub root: AgentId,
}

/// An agent in a [`tree`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Node {
    /// The agent.
    #[serde(flatten)]
    pub agent: AgentSummary,
    /// The agent's depth below the top of the listing.
    pub depth: u32,
    /// The model of the agent's most recently started run.
    pub model: Option<String>,
    /// Why the current run has no answer, if it has ended or is suspended.
    pub reason: Option<String>,
    /// The request id of the current run.
    pub request_id: Option<String>,
    /// A description of the current run's origin, if an event started the run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub origin: Option<String>,
    /// For a root, the deployed commit that the current run was started on.
    pub release: Option<Release>,
    /// For a root, one line for each change to the workspace that its checkpoints do not contain.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub left_out: Vec<String>,
    /// One line for each file that is saved as the agent's work, but that the user may have changed.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub uncertain: Vec<String>,
    /// The agent's to-do list.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub todos: Vec<Todo>,
    /// Totals for all of the agent's runs, excluding its subagents.
    #[serde(flatten)]
    pub own: Tally,
}

/// Returns an agent and all its descendants. Each agent precedes its subagents, which are in the
/// order that they were started.
///
/// # Errors
///
/// Fails like [`agent`].
pub async fn tree(store: &dyn LocalAgentStore, top: &AgentId) -> Result<Vec<Node>> {
    let (id, _) = load::agent(store, top).await?;
    let record = store.tree(&id).await?;
    let is_owned = record.as_ref().is_some_and(|tree| tree.holder.is_some());
    let mut children: HashMap<Option<AgentId>, Vec<AgentRow>> = HashMap::new();
    let mut agents = store.all_agents(AgentQuery { tree: Some(id.clone()), ..Default::default() });
    let mut root_status = Status::Idle;
    while let Some(stored) = agents.try_next().await? {
        let row = AgentRow::read(&stored.record)?;
        if row.parent.is_none() {
            root_status = row.status;
        }
        let parent = row.parent.clone().filter(|_| row.id != *top);
        if parent.is_some() || row.id == *top {
            children.entry(parent).or_default().push(row);
        }
    }
    let loaded = if root_status.is_unfinished() { Some(load(store, &id).await?) } else { None };
    let mut runs = runs_by_agent(store, &id, loaded.as_ref().map(|it| &it.tree)).await?;

    let mut nodes = Vec::new();
    let mut pending: Vec<_> =
        children.remove(&None).into_iter().flatten().map(|it| (it, 0)).collect();
    while let Some((mut row, depth)) = pending.pop() {
        let mut below = children.remove(&Some(row.id.clone())).unwrap_or_default();
        below.sort_by_key(|child| (child.body.created_at, child.body.position));
        pending.extend(below.into_iter().rev().map(|child| (child, depth + 1)));

        // A suspension is recorded only on the root.
        if row.status == Status::Running && !is_owned && root_status.is_unfinished() {
            row.status = root_status;
        }
        let runs = runs.remove(&row.id).unwrap_or_default();
        let current = runs.iter().find(|run| Some(&run.id) == row.body.run_id.as_ref());
        let last_started = runs.iter().rfind(|run| run.body.model.is_some());
        nodes.push(Node {
            depth,
            todos: last_started.map(|run| run.body.todos.clone()).unwrap_or_default(),
            model: last_started.and_then(|run| run.body.model.clone()),
            reason: current.and_then(|run| run.body.reason.clone()),
            request_id: current.map(|run| run.body.request_id.clone()),
            origin: current.and_then(|run| run.body.origin.clone()),
            release: current.and_then(|run| run.body.release.clone()),
            left_out: current.map(|run| run.body.left_out.clone()).unwrap_or_default(),
            uncertain: current.map(|run| run.body.uncertain.clone()).unwrap_or_default(),
            own: runs.iter().map(|run| run.body.own).sum(),
            agent: AgentSummary::new(row, record.as_ref()),
        });
    }
    current::add_costs(&mut nodes);
    if let Some(loaded) = &loaded {
        nodes.iter_mut().for_each(|node| current::add_activity(&mut node.agent, loaded));
    }
    Ok(nodes)
}

/// Returns a tree's runs. The records of unfinished runs lag behind the journal, so those runs are
/// taken from `state`.
async fn runs_by_agent(
    store: &dyn LocalAgentStore,
    id: &TreeId,
    state: Option<&Tree>,
) -> Result<HashMap<AgentId, Vec<RunRow>>> {
    let mut by_agent: HashMap<_, Vec<_>> = HashMap::new();
    let mut runs = store.all_runs(RunQuery { tree: Some(id.clone()), ..RunQuery::default() });
    while let Some(stored) = runs.try_next().await? {
        let mut row = RunRow::read(&stored.record)?;
        if let Some(run) =
            state.and_then(|it| it.run(&row.id)).filter(|_| row.status.is_unfinished())
        {
            row = RunRow::of(run);
        }
        by_agent.entry(row.agent.clone()).or_default().push(row);
    }
    Ok(by_agent)
}

/// Returns the safeguards of `root`'s current run.
///
/// # Errors
///
/// Fails like [`agent`].
pub async fn safeguards(store: &dyn LocalAgentStore, root: &AgentId) -> Result<Safeguards> {
    let tree = load(store, &root.as_tree()).await?.tree;
    Ok(tree.current().map(|run| Safeguards::clone(&run.safeguards)).unwrap_or_default())
}

/// Returns whether an event started the first run of the root agent `root`, or of the agent that it
/// was forked from. Returns `false` if there is no such agent.
///
/// # Errors
///
/// Returns [`Error::Store`] if the store fails or the run's record is damaged.
pub async fn has_origin(store: &dyn LocalAgentStore, root: &AgentId) -> Result<bool> {
    let query = RunQuery { agent: Some(root.clone()), limit: Some(1), ..RunQuery::default() };
    let Some(first) = store.all_runs(query).try_next().await? else { return Ok(false) };
    Ok(RunRow::read(&first.record)?.body.origin.is_some())
}

/// Returns the checkpoints of `root`'s tree.
///
/// # Errors
///
/// Fails like [`agent`].
pub async fn checkpoints(store: &Arc<dyn LocalAgentStore>, root: &AgentId) -> Result<History> {
    let checkpoints = load(&**store, &root.as_tree()).await?.tree.checkpoints;
    Ok(History::new(store.clone(), root.as_tree(), checkpoints))
}
