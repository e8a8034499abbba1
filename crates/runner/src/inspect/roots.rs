//! Lists root agents.

use std::{future::ready, sync::Arc};

use abide_store_api::{AgentId, AgentQuery, LocalAgentStore, StoreExt, Stored, Timestamp, overlap};
use futures_util::{Stream, StreamExt, TryStreamExt};

use super::{AgentSummary, selection, summarise};
use crate::{
    Error, Result, Status, load,
    records::{AgentRow, ORIGIN},
};

/// Selects the root agents to list.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Filter {
    /// Lists only the agents of this project.
    pub project: Option<String>,
    /// Lists only the agents with one of these statuses. An empty list matches every status.
    pub statuses: Vec<Status>,
    /// Lists only the agents whose name or id contains this text, ignoring case.
    pub text: String,
    /// Lists only the agents that changed status or did work at or after this time.
    pub since: Option<Timestamp>,
    /// Lists only the agents with a run whose sender's name contains these words, ignoring case.
    /// `ada` matches `ada@laptop` and `ada through github`, but not `adam`.
    pub by: Option<String>,
    /// Continues the listing after the agent with this `updated_at` and id.
    pub after: Option<(Timestamp, AgentId)>,
}

impl Filter {
    /// Selects the agents of one project, or of all projects if `project` is `None`.
    pub fn of_project(project: Option<String>) -> Self {
        Self { project, ..Self::default() }
    }

    /// Narrows the filter to the agents with one of these statuses.
    #[must_use]
    pub fn with_statuses(self, statuses: impl Into<Vec<Status>>) -> Self {
        Self { statuses: statuses.into(), ..self }
    }
}

/// Lists root agents, most recently changed first.
///
/// # Errors
///
/// The stream yields [`Error::Store`] if the store fails. An agent that is damaged, half copied or
/// in a newer format is skipped with a warning.
///
/// # Examples
///
/// ```
/// # use abide_runner::{Result, Status, inspect::{self, Filter}};
/// use futures_util::TryStreamExt;
///
/// # async fn example(store: &dyn abide_store_api::LocalAgentStore) -> Result<()> {
/// let mut roots = inspect::roots(store, Filter::default().with_statuses(Status::UNFINISHED));
/// while let Some(root) = roots.try_next().await? {
///     println!("{} is {}", root.name, root.status);
/// }
/// # Ok(())
/// # }
/// ```
pub fn roots(
    store: &dyn LocalAgentStore,
    filter: Filter,
) -> impl Stream<Item = Result<AgentSummary>> + Send + Unpin {
    let Filter { project, statuses, text, since, by, after } = filter;
    let as_stored = |status| if status == Status::Interrupted { Status::Running } else { status };
    let query = AgentQuery {
        roots_only: true,
        origin: Some(ORIGIN.to_owned()),
        project,
        statuses: statuses.iter().map(|status| as_stored(*status).to_string()).collect(),
        after,
        limit: Some(100),
        ..AgentQuery::default()
    };
    let agents = selection::active_since(store, query, since);
    let text: Arc<str> = text.to_lowercase().into();
    let summaries = overlap::each(
        agents,
        |_| 1,
        move |Stored { tree, record, .. }| {
            let (text, by) = (text.clone(), by.clone());
            async move {
                let read = async {
                    let row = AgentRow::read(&record)?;
                    if !row.body.name.to_lowercase().contains(&*text)
                        && !row.id.as_str().contains(&*text)
                    {
                        return Ok(None);
                    }
                    if let Some(by) = &by
                        && !selection::was_started_by(store, &row, by).await?
                    {
                        return Ok(None);
                    }
                    summarise(store, &tree, row).await.map(Some)
                };
                Ok::<_, Error>(load::skip_unreadable(&tree, read.await)?.flatten())
            }
        },
    );
    let is_wanted = move |it: &AgentSummary| statuses.is_empty() || statuses.contains(&it.status);
    summaries.try_filter_map(move |summary| ready(Ok(summary.filter(&is_wanted)))).boxed()
}

/// Lists the ids of a project's unfinished root agents, most recent first.
///
/// Unlike [`roots`], this does not read the agents, so it includes those that are damaged or need a
/// newer release.
pub fn unfinished_ids<'s>(
    store: &'s dyn LocalAgentStore,
    project: &str,
) -> impl Stream<Item = Result<AgentId>> + Send + Unpin + use<'s> {
    let roots = store.all_agents(unfinished_roots(project));
    roots.err_into().map_ok(|root| root.record.id)
}

pub(crate) fn unfinished_roots(project: &str) -> AgentQuery {
    AgentQuery {
        roots_only: true,
        origin: Some(ORIGIN.to_owned()),
        project: Some(project.to_owned()),
        statuses: Status::UNFINISHED.iter().map(Status::to_string).collect(),
        limit: Some(100),
        ..AgentQuery::default()
    }
}
