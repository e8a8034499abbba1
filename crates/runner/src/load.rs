//! Rebuilds a tree's state from its store, reading only the events that the state depends on.

use std::mem;

use abide_store_api::{
    self as store, AgentId, EventRange, LocalAgentStore, RunId, RunQuery, Seq, StoreError,
    StoreExt, TreeId, TreeRecord,
};
use futures_util::TryStreamExt;

use crate::{
    Error, Result,
    journal::{Event, codec, format},
    records::AgentRow,
    state::{Run, Tree},
};

/// A consistent snapshot of a tree.
pub(crate) struct Loaded {
    pub(crate) record: TreeRecord,
    pub(crate) root: AgentRow,
    pub(crate) tree: Tree,
}

/// Replays the root's runs, and the runs of subagents whose parents are still waiting for them.
///
/// Other processes may commit meanwhile. Events after the first read are ignored, so the state is
/// consistent.
pub(crate) async fn load(store: &dyn LocalAgentStore, id: &TreeId) -> Result<Loaded> {
    let record = store.tree(id).await?.ok_or_else(|| no_agent(&id.root()))?;
    let root = agent(store, &id.root()).await?.1;
    let mut loader = Loader { store, id, last_seq: record.last_seq, tree: Tree::new(id.root()) };

    let mut runs = store.all_runs(RunQuery { agent: Some(id.root()), ..RunQuery::default() });
    while let Some(run) = runs.try_next().await? {
        let has_events = loader.replay(run.record.id.clone()).await?;
        if !has_events && run.version <= record.revision {
            return Err(no_events(id, &run.record.id));
        }
    }
    let mut parents: Vec<_> = loader.tree.head().map(|run| run.id.clone()).into_iter().collect();
    while !parents.is_empty() {
        let parents_now = mem::take(&mut parents);
        let calls = parents_now.iter().filter_map(|id| loader.tree.run(id)).flat_map(Run::calls);
        parents.extend(calls.filter_map(|call| call.child.clone()));
        for child in &parents {
            loader.replay(child.clone()).await?;
            if !loader.tree.run(child).is_some_and(Run::has_started) {
                return Err(no_events(id, child));
            }
        }
    }
    Ok(Loaded { tree: loader.tree, record, root })
}

struct Loader<'a> {
    store: &'a dyn LocalAgentStore,
    id: &'a TreeId,
    last_seq: Seq,
    tree: Tree,
}

impl Loader<'_> {
    /// Applies the events of `run`, and returns whether it has any.
    async fn replay(&mut self, run: RunId) -> Result<bool> {
        let mut has_events = false;
        let mut events = self.store.all_events(self.id.clone(), EventRange::Run(run, 0));
        while let Some(stored) = events.try_next().await?.filter(|it| it.seq <= self.last_seq) {
            let event = codec::decode(self.store, self.id, &stored).await?;
            apply(&mut self.tree, &stored, event)?;
            has_events = true;
        }
        Ok(has_events)
    }
}

fn no_events(tree: &TreeId, run: &RunId) -> Error {
    StoreError::corrupt(format_args!("run {run} of agent {tree}"), "its events are missing").into()
}

/// Applies a stored event. An invalid transition is reported as corruption of that event.
pub(crate) fn apply(tree: &mut Tree, stored: &store::Event, event: Event) -> Result<()> {
    tree.apply(&stored.run, stored.at, event).map_err(|invalid| {
        let place = format!("event {} ({}) of agent {}", stored.seq, stored.kind, tree.root);
        StoreError::corrupt(place, invalid).into()
    })
}

/// Reads an agent that must exist and be readable by this release, and returns it with its tree.
pub(crate) async fn agent(store: &dyn LocalAgentStore, id: &AgentId) -> Result<(TreeId, AgentRow)> {
    let stored = store.agent(id).await?.ok_or_else(|| no_agent(id))?;
    if stored.record.parent.is_some() {
        format::check(store, &stored.tree).await?;
    }
    Ok((stored.tree, AgentRow::read(&stored.record)?))
}

/// Returns `None`, with a warning, if `read` failed because of what is stored in `tree`.
///
/// Every listing reads each tree through this, so that one damaged, half-copied or newer tree does
/// not hide the others. A failure of the store as a whole is still an error.
pub(crate) fn skip_unreadable<T>(tree: &TreeId, read: Result<T>) -> Result<Option<T>> {
    match read {
        // The tree was deleted after it was listed.
        Err(Error::NotFound(_)) => Ok(None),
        Err(
            error @ (Error::Refused(_)
            | Error::Store(StoreError::Corrupt { .. } | StoreError::NewerFormat { .. })),
        ) => {
            tracing::warn!("skipping agent {tree}: {error}");
            Ok(None)
        }
        read => read.map(Some),
    }
}

/// Reads a tree's record for a listing. A tree that the store cannot read is skipped.
pub(crate) async fn readable_tree(
    store: &dyn LocalAgentStore,
    id: &TreeId,
) -> Result<Option<TreeRecord>> {
    Ok(skip_unreadable(id, store.tree(id).await.map_err(Error::from))?.flatten())
}

pub(crate) fn no_agent(id: &AgentId) -> Error {
    Error::NotFound(format!("there is no agent {id} in this store"))
}
