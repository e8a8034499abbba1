//! Finds the commits that `default`'s trees began on, before any repository has that name.

use std::{collections::BTreeSet, sync::Arc};

use abide_runner::{checkpoint::History, inspect::Log, journal::Event, projects};
use abide_store_api::{AgentId, AgentQuery, LocalAgentStore, Seq, StoreError};
use futures_util::{StreamExt, TryStreamExt, stream};

use crate::Result;

/// How many of the most recent trees are examined.
const MAX_TREES: usize = 200;
/// How many of a tree's events are searched. A run saves a checkpoint before it starts.
const MAX_EVENTS: usize = 16;
const CONCURRENT_READS: usize = 8;

pub(super) async fn base_commits(store: &Arc<dyn LocalAgentStore>) -> Result<BTreeSet<String>> {
    let query = AgentQuery {
        roots_only: true,
        origin: Some("abide".to_owned()),
        project: Some(projects::DEFAULT.to_owned()),
        limit: Some(MAX_TREES),
        ..AgentQuery::default()
    };
    let roots = store.agents(query).await?.items;
    let reads: Vec<_> = roots.into_iter().map(|it| base_commit(store, it.record.id)).collect();
    let commits: Vec<_> = stream::iter(reads).buffered(CONCURRENT_READS).try_collect().await?;
    Ok(commits.into_iter().flatten().collect())
}

/// Returns `None` for a tree that began outside git, or that cannot be decoded.
pub(super) async fn base_commit(
    store: &Arc<dyn LocalAgentStore>,
    root: AgentId,
) -> abide_runner::Result<Option<String>> {
    let records = match Log::new(store.clone(), &root, Seq::ZERO).page(MAX_EVENTS).await {
        Ok(page) => page.items,
        Err(error @ abide_runner::Error::Store(StoreError::Unavailable { .. })) => {
            return Err(error);
        }
        Err(_) => return Ok(None),
    };
    Ok(records.into_iter().find_map(|record| match record.event {
        Event::RunQueued(request) => request.base_commit,
        Event::Checkpointed(checkpoint) => {
            let history = History::new(store.clone(), root.as_tree(), vec![checkpoint]);
            abide_git::base_commit(&history).ok().flatten()
        }
        _ => None,
    }))
}
