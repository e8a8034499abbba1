//! Describes other frameworks' agents as [`inspect`] describes abide's own.

use std::{pin::Pin, task::ready};

use abide_store_api::{
    AgentId, AgentQuery, AgentRecord, LocalAgentStore, StoreExt, Stored, Timestamp, TreeId, overlap,
};
use futures_util::{
    StreamExt, TryStreamExt, future,
    stream::{self, BoxStream},
};

use super::{Description, Framework, Frameworks, require_whole, stored_status};
use crate::{
    Error, Result, Status, Tally,
    driver::retries::owner_name,
    inspect::{self, AgentSummary, Filter, Node},
    load, projects,
};

type Summaries<'s> = BoxStream<'s, Result<AgentSummary>>;

impl Frameworks {
    /// Like [`inspect::roots`], with the frameworks' agents among abide's own.
    ///
    /// The filter's `project` applies only to abide's agents: use
    /// [`of_projects`](Self::of_projects) for the others. Its `by` matches none of the others.
    pub fn roots<'s>(&self, store: &'s dyn LocalAgentStore, filter: Filter) -> Summaries<'s> {
        let mut roots = inspect::roots(store, filter.clone()).boxed();
        if filter.by.is_none() {
            for &framework in self.known {
                roots = merge(roots, self.roots_of(framework, store, filter.clone()));
            }
        }
        roots
    }

    /// Returns the origins of the frameworks that have agents in `store`, in any project.
    ///
    /// # Errors
    ///
    /// Returns [`Error::Store`] if the store fails.
    pub async fn present_in(&self, store: &dyn LocalAgentStore) -> Result<Vec<&'static str>> {
        let mut origins = Vec::new();
        for &framework in self.known {
            let query = AgentQuery { limit: Some(1), ..roots_query(framework) };
            if !store.agents(query).await?.items.is_empty() {
                origins.push(framework.origin());
            }
        }
        Ok(origins)
    }

    /// Like [`inspect::agent`].
    ///
    /// # Errors
    ///
    /// Fails like [`inspect::agent`], except for another framework's visible agent.
    pub async fn agent(&self, store: &dyn LocalAgentStore, id: &AgentId) -> Result<AgentSummary> {
        let Stored { tree, record, .. } =
            store.agent(id).await?.ok_or_else(|| load::no_agent(id))?;
        let Some(framework) = self.of(&record) else {
            return inspect::agent(store, id).await;
        };
        summarise(framework, record, holder(framework, store, &tree).await?)
    }

    /// Like [`inspect::tree`]. Another framework's subagents are listed directly below their root,
    /// in the order that they last changed, and have no totals.
    ///
    /// # Errors
    ///
    /// Fails like [`agent`](Self::agent).
    pub async fn tree(&self, store: &dyn LocalAgentStore, top: &AgentId) -> Result<Vec<Node>> {
        let Some((framework, record)) = self.find(store, top).await? else {
            return inspect::tree(store, top).await;
        };
        let mut nodes = Vec::new();
        if record.parent.is_none() {
            let query = AgentQuery { tree: Some(top.as_tree()), ..AgentQuery::default() };
            let mut agents = store.all_agents(query);
            while let Some(Stored { record, .. }) = agents.try_next().await? {
                if record.parent.is_some() {
                    nodes.push(node(summarise(framework, record, None)?, 1));
                }
            }
        }
        nodes.push(node(self.agent(store, top).await?, 0));
        nodes.reverse();
        Ok(nodes)
    }

    fn roots_of<'s>(
        &self,
        framework: &'static dyn Framework,
        store: &'s dyn LocalAgentStore,
        filter: Filter,
    ) -> Summaries<'s> {
        let Filter { statuses, text, since, after, .. } = filter;
        let (frameworks, text) = (self.clone(), text.to_lowercase());
        let is_wanted = move |agent: &AgentSummary| {
            (statuses.is_empty() || statuses.contains(&agent.status))
                && (agent.name.to_lowercase().contains(&text)
                    || agent.framework_id.iter().any(|id| id.to_lowercase().contains(&text))
                    || agent.agent_id.as_str().to_lowercase().contains(&text))
        };
        let roots = store
            .all_agents(AgentQuery { after, ..roots_query(framework) })
            .err_into::<Error>()
            .try_take_while(move |root| future::ok(Some(root.record.updated_at) >= since))
            .try_filter(move |root| future::ready(frameworks.of(&root.record).is_some()));
        overlap::each(roots, |_| 1, move |root| summarise_or_skip(framework, store, root))
            .try_filter_map(future::ok)
            .try_filter(move |agent| future::ready(is_wanted(agent)))
            .boxed()
    }
}

fn roots_query(framework: &dyn Framework) -> AgentQuery {
    AgentQuery {
        roots_only: true,
        origin: Some(framework.origin().to_owned()),
        statuses: framework.statuses().iter().map(|(stored, _)| (*stored).to_owned()).collect(),
        limit: Some(100),
        ..AgentQuery::default()
    }
}

/// Merges two listings that each have the most recently changed agent first.
fn merge<'s>(left: Summaries<'s>, right: Summaries<'s>) -> Summaries<'s> {
    /// The higher rank is yielded first, and an error has the highest.
    fn rank(item: &Result<AgentSummary>) -> (bool, Option<(Timestamp, AgentId)>) {
        (item.is_err(), item.as_ref().ok().map(|it| (it.updated_at, it.agent_id.clone())))
    }

    let (mut left, mut right) = (left.peekable(), right.peekable());
    let merged = stream::poll_fn(move |context| {
        let left_rank = ready!(Pin::new(&mut left).poll_peek(context)).map(rank);
        let right_rank = ready!(Pin::new(&mut right).poll_peek(context)).map(rank);
        let next = if left_rank >= right_rank { &mut left } else { &mut right };
        next.poll_next_unpin(context)
    });
    merged.boxed()
}

async fn summarise_or_skip(
    framework: &'static dyn Framework,
    store: &dyn LocalAgentStore,
    root: Stored<AgentRecord>,
) -> Result<Option<AgentSummary>> {
    let Stored { tree, record, .. } = root;
    let holder = holder(framework, store, &tree).await;
    load::skip_unreadable(&tree, holder.and_then(|holder| summarise(framework, record, holder)))
}

async fn holder(
    framework: &'static dyn Framework,
    store: &dyn LocalAgentStore,
    tree: &TreeId,
) -> Result<Option<String>> {
    if !framework.takes_leases() {
        return Ok(None);
    }
    Ok(store.tree(tree).await?.and_then(|tree| tree.holder).as_ref().map(owner_name))
}

fn summarise(
    framework: &dyn Framework,
    record: AgentRecord,
    holder: Option<String>,
) -> Result<AgentSummary> {
    require_whole(&record)?;
    let Description { name, framework_id, created_at } = framework.describe(&record)?;
    let is_owned = holder.is_some() && record.parent.is_none();
    Ok(AgentSummary {
        status: if is_owned { Status::Running } else { stored_status(framework, &record) },
        project: projects::split_label(&record.project).1.to_owned(),
        agent_id: record.id,
        parent_id: record.parent,
        framework: Some(record.origin),
        framework_id,
        name,
        created_at: created_at.unwrap_or(record.updated_at),
        updated_at: record.updated_at,
        holder,
        run_id: None,
        started_by: None,
        retry_at: None,
        cost: None,
        own_cost: None,
        activity: None,
        queued_runs: 0,
    })
}

fn node(agent: AgentSummary, depth: u32) -> Node {
    Node {
        agent,
        depth,
        model: None,
        reason: None,
        request_id: None,
        origin: None,
        release: None,
        left_out: Vec::new(),
        uncertain: Vec::new(),
        todos: Vec::new(),
        own: Tally::default(),
    }
}
