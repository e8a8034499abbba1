//! Rebuilds a tree's state from its store, reading only the events that the state depends on.

mod subagents;

use abide_store_api::{
    self as store, AgentId, EventRange, LocalAgentStore, Receipt, RunId, RunQuery, Seq, StoreError,
    StoreExt, TreeId, TreeRecord,
};
use futures_util::TryStreamExt;

pub(crate) use self::subagents::{recall, recall_all};
use crate::{
    Error, Result,
    journal::{Event, codec, format},
    records::AgentRow,
    state::Tree,
};

/// A consistent snapshot of a tree.
pub(crate) struct Loaded {
    pub(crate) record: TreeRecord,
    pub(crate) root: AgentRow,
    pub(crate) tree: Tree,
}

/// Replays the root's runs, and the runs of subagents whose results their parents do not have.
///
/// Other processes may commit meanwhile. Events after the first read are ignored, so the state is
/// consistent.
pub(crate) async fn load(store: &dyn LocalAgentStore, id: &TreeId) -> Result<Loaded> {
    let record = store.tree(id).await?.ok_or_else(|| no_agent(&id.root()))?;
    let root = agent(store, &id.root()).await?.1;
    let at = Receipt { revision: record.revision, last_seq: record.last_seq };
    Ok(Loaded { tree: state_at(store, id, at).await?, record, root })
}

/// Returns the state that a tree had at the position `at`.
pub(crate) async fn state_at(
    store: &dyn LocalAgentStore,
    id: &TreeId,
    at: Receipt,
) -> Result<Tree> {
    let mut loader = Loader { store, id, last_seq: at.last_seq, tree: Tree::new(id.root()) };

    let mut runs = store.all_runs(RunQuery { agent: Some(id.root()), ..RunQuery::default() });
    while let Some(run) = runs.try_next().await? {
        let has_events = loader.replay(run.record.id.clone()).await?;
        if !has_events && run.version <= at.revision {
            return Err(no_events(id, &run.record.id));
        }
    }
    subagents::replay_open(store, &mut loader.tree, at.last_seq).await?;
    Ok(loader.tree)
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
            replay_event(self.store, &mut self.tree, &stored).await?;
            has_events = true;
        }
        Ok(has_events)
    }
}

/// Applies a stored event. If the event continues a subagent, loads that subagent's history first.
pub(crate) async fn replay_event(
    store: &dyn LocalAgentStore,
    tree: &mut Tree,
    stored: &store::Event,
) -> Result<()> {
    let event = codec::decode(store, &tree.root.as_tree(), stored).await?;
    replay_decoded(store, tree, stored, event).await
}

/// Like [`replay_event`], for an event that the caller has decoded.
pub(crate) async fn replay_decoded(
    store: &dyn LocalAgentStore,
    tree: &mut Tree,
    stored: &store::Event,
    event: Event,
) -> Result<()> {
    if let Event::RunQueued(request) = &event
        && request.turn > 1
        && let Some(agent) = tree.run(&stored.run).map(|run| run.agent.clone())
    {
        recall(store, tree, agent, request.turn).await?;
    }
    apply(tree, stored, event)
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
/// not hide the others.
///
/// # Errors
///
/// Returns any other error of `read`, such as a failure of the store as a whole.
pub fn skip_unreadable<T>(tree: &TreeId, read: Result<T>) -> Result<Option<T>> {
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
