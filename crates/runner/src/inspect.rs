//! Reading agents from any process. Nothing here takes a lease or writes.

mod log;

use std::{
    collections::{BTreeSet, HashMap},
    future::ready,
    sync::Arc,
};

use abide_store_api::{
    AgentId, AgentQuery, EventRange, LocalAgentStore, RunId, RunQuery, Seq, StoreExt, Stored,
    Timestamp, TreeId,
};
use futures_util::{Stream, TryStreamExt};
use serde::Serialize;

pub use self::log::Log;
use crate::{
    Error, Outcome, Release, Result, Status, Tally,
    checkpoint::History,
    driver::read_run,
    journal::{ErrandResult, Event, codec},
    load::{self, load},
    records::{AgentRow, ORIGIN, RunRow},
    state::Tree,
};

/// An agent, as it is listed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct AgentSummary {
    /// The agent.
    pub agent_id: AgentId,
    /// The agent that started it.
    pub parent_id: Option<AgentId>,
    /// A subagent's kind; for a root, what the user named it or how its first prompt begins.
    pub name: String,
    /// Where it stands.
    pub status: Status,
    /// Its project.
    pub project: String,
    /// When it was created.
    pub created_at: Timestamp,
    /// When its status last changed.
    pub updated_at: Timestamp,
    /// The live process that owns its tree.
    pub holder: Option<String>,
    /// The run that its status is taken from.
    pub run_id: Option<RunId>,
}

impl AgentSummary {
    fn new(row: AgentRow, holder: Option<String>) -> Self {
        let is_orphan = row.status == Status::Running && holder.is_none();
        Self {
            agent_id: row.id,
            parent_id: row.parent,
            name: row.body.name,
            status: if is_orphan { Status::Interrupted } else { row.status },
            project: row.project,
            created_at: row.body.created_at,
            updated_at: row.updated_at,
            holder,
            run_id: row.body.run_id,
        }
    }
}

/// Which root agents to list.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Filter {
    /// Only those of this project.
    pub project: Option<String>,
    /// Only those with one of these statuses, unless it is empty.
    pub statuses: Vec<Status>,
    /// Only those whose name or id holds this, in any letter case.
    pub text: String,
    /// Go on after the agent with this `updated_at` and id.
    pub after: Option<(Timestamp, AgentId)>,
}

impl Filter {
    /// Those of one project, or with `None` of all.
    pub fn of_project(project: Option<String>) -> Self {
        Self { project, ..Self::default() }
    }

    /// Of those, the ones with one of these statuses.
    #[must_use]
    pub fn with_statuses(self, statuses: impl Into<Vec<Status>>) -> Self {
        Self { statuses: statuses.into(), ..self }
    }
}

/// Root agents, most recently changed first.
///
/// An agent that is damaged, half copied or in a newer format is skipped with a warning.
pub fn roots(
    store: &dyn LocalAgentStore,
    filter: Filter,
) -> impl Stream<Item = Result<AgentSummary>> + Send + Unpin {
    let Filter { project, statuses, text, after } = filter;
    let as_stored = |status| if status == Status::Interrupted { Status::Running } else { status };
    let agents = store.all_agents(AgentQuery {
        roots_only: true,
        origin: Some(ORIGIN.to_owned()),
        project,
        statuses: statuses.iter().map(|status| as_stored(*status).to_string()).collect(),
        after,
        limit: Some(100),
        ..AgentQuery::default()
    });
    let text: Arc<str> = text.to_lowercase().into();
    let summaries = agents.err_into().try_filter_map(move |Stored { tree, record, .. }| {
        let text = text.clone();
        async move {
            let read = async {
                let row = AgentRow::read(&record)?;
                if !row.body.name.to_lowercase().contains(&*text)
                    && !row.id.as_str().contains(&*text)
                {
                    return Ok(None);
                }
                summarise(store, &tree, row).await.map(Some)
            };
            Ok::<_, Error>(load::skip_unreadable(&tree, read.await)?.flatten())
        }
    });
    Box::pin(
        summaries.try_filter(move |it| ready(statuses.is_empty() || statuses.contains(&it.status))),
    )
}

/// One agent.
pub async fn agent(store: &dyn LocalAgentStore, id: &AgentId) -> Result<AgentSummary> {
    let (tree, row) = load::agent(store, id).await?;
    summarise(store, &tree, row).await
}

async fn summarise(
    store: &dyn LocalAgentStore,
    tree: &TreeId,
    mut row: AgentRow,
) -> Result<AgentSummary> {
    let mut holder = None;
    if row.status.is_unfinished() {
        holder = store.tree(tree).await?.and_then(|tree| tree.holder);
        if holder.is_none() {
            // Its owner may have finished it, and gone, since it was read.
            row = load::agent(store, &row.id).await?.1;
        }
    }
    Ok(AgentSummary::new(row, holder.map(|holder| holder.name)))
}

/// The answer of an agent's current run, which is empty unless that has finished.
pub async fn answer(store: &dyn LocalAgentStore, id: &AgentId) -> Result<String> {
    let (tree, row) = load::agent(store, id).await?;
    let Some(run) = row.body.run_id else { return Ok(String::new()) };
    Ok(Outcome::stored(store, &tree, read_run(store, &run).await?).await?.text)
}

/// What came of the [errands](crate::origin) of an agent's current run, oldest first.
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

/// Replays all of a tree's journal, and reads every blob that it names, to find the first thing
/// that is wrong. A tree that another kind of program wrote is passed over.
pub async fn verify(store: &Arc<dyn LocalAgentStore>, root: &AgentId) -> Result<()> {
    if store.agent(root).await?.is_none_or(|stored| stored.record.origin != ORIGIN) {
        return Ok(());
    }
    let (id, _) = load::agent(&**store, root).await?;
    let (mut state, mut blobs) = (Tree::new(root.clone()), BTreeSet::new());
    let mut events = store.all_events(id.clone(), EventRange::After(Seq::ZERO));
    while let Some(stored) = events.try_next().await? {
        let event = codec::decode(&**store, &id, &stored).await?;
        blobs.extend(event.blobs().iter().cloned());
        load::apply(&mut state, &stored, event)?;
    }
    for blob in &blobs {
        codec::get_blob(&**store, &id, blob).await?;
    }
    tree(&**store, root).await.map(drop)
}

/// The agent whose id is `prefix`, or else the only one whose id starts so, and its tree's root.
pub async fn find(store: &dyn LocalAgentStore, prefix: &str) -> Result<Found> {
    let mut matches = Vec::from_iter(store.agent(&prefix.into()).await?);
    if matches.is_empty() && !prefix.is_empty() {
        let (id_prefix, limit) = (Some(prefix.to_owned()), Some(2));
        matches =
            store.agents(AgentQuery { id_prefix, limit, ..AgentQuery::default() }).await?.items;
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

/// The root agent that `key` started in `project`.
pub async fn find_keyed(store: &dyn LocalAgentStore, project: &str, key: &str) -> Result<Found> {
    let root = crate::ids::keyed_agent(project, key);
    match store.agent(&root).await? {
        Some(_) => Ok(Found { agent: root.clone(), root }),
        None => {
            Err(Error::NotFound(format!("project {project:?} has no agent for the key {key:?}")))
        }
    }
}

/// What [`find`] found.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Found {
    /// The agent.
    pub agent: AgentId,
    /// The root of its tree, which may be itself.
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
    /// How far below the top of the listing it is.
    pub depth: u32,
    /// The model of its latest run to have started.
    pub model: Option<String>,
    /// Why its current run has no answer, if that has ended or is suspended.
    pub reason: Option<String>,
    /// The request id of its current run.
    pub request_id: Option<String>,
    /// What asked for its current run, in words, if an event did.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub origin: Option<String>,
    /// For a root, the deployed commit that its current run was started on.
    pub release: Option<Release>,
    /// What it has done itself, in all its runs.
    #[serde(flatten)]
    pub own: Tally,
}

/// An agent and all below it: each before its subagents, and those in the order they were started.
pub async fn tree(store: &dyn LocalAgentStore, top: &AgentId) -> Result<Vec<Node>> {
    let (id, _) = load::agent(store, top).await?;
    let holder = store.tree(&id).await?.and_then(|tree| tree.holder).map(|holder| holder.name);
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
    let mut runs = runs_by_agent(store, &id, root_status.is_unfinished()).await?;

    let mut nodes = Vec::new();
    let mut pending: Vec<_> =
        children.remove(&None).into_iter().flatten().map(|it| (it, 0)).collect();
    while let Some((mut row, depth)) = pending.pop() {
        let mut below = children.remove(&Some(row.id.clone())).unwrap_or_default();
        below.sort_by_key(|child| (child.body.created_at, child.body.position));
        pending.extend(below.into_iter().rev().map(|child| (child, depth + 1)));

        // A suspension is recorded on the root alone.
        if row.status == Status::Running && holder.is_none() && root_status.is_unfinished() {
            row.status = root_status;
        }
        let runs = runs.remove(&row.id).unwrap_or_default();
        let current = runs.iter().find(|run| Some(&run.id) == row.body.run_id.as_ref());
        nodes.push(Node {
            depth,
            model: runs.iter().rev().find_map(|run| run.body.model.clone()),
            reason: current.and_then(|run| run.body.reason.clone()),
            request_id: current.map(|run| run.body.request_id.clone()),
            origin: current.and_then(|run| run.body.origin.clone()),
            release: current.and_then(|run| run.body.release.clone()),
            own: runs.iter().map(|run| run.body.own).sum(),
            agent: AgentSummary::new(row, holder.clone()),
        });
    }
    Ok(nodes)
}

/// A tree's runs. The records of live ones are behind, so those are computed from the journal.
async fn runs_by_agent(
    store: &dyn LocalAgentStore,
    id: &TreeId,
    has_live_runs: bool,
) -> Result<HashMap<AgentId, Vec<RunRow>>> {
    let state = if has_live_runs { Some(load(store, id).await?.tree) } else { None };
    let mut by_agent: HashMap<_, Vec<_>> = HashMap::new();
    let mut runs = store.all_runs(RunQuery { tree: Some(id.clone()), ..RunQuery::default() });
    while let Some(stored) = runs.try_next().await? {
        let mut row = RunRow::read(&stored.record)?;
        if let Some(run) =
            state.as_ref().and_then(|it| it.run(&row.id)).filter(|_| row.status.is_unfinished())
        {
            row = RunRow::of(run);
        }
        by_agent.entry(row.agent.clone()).or_default().push(row);
    }
    Ok(by_agent)
}

/// The checkpoints of `root`'s tree.
pub async fn checkpoints(store: &Arc<dyn LocalAgentStore>, root: &AgentId) -> Result<History> {
    let checkpoints = load(&**store, &root.as_tree()).await?.tree.checkpoints;
    Ok(History::new(store.clone(), root.as_tree(), checkpoints))
}
