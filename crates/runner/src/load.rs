//! Rebuilds a tree's state from its store, reading only the events that the state depends on.

pub(crate) mod root;
mod subagents;

use abide_store_api::{
    self as store, AgentId, LocalAgentStore, Receipt, RunId, StoreError, StoreExt, TreeId,
    TreeRecord,
};

use self::root::{Hints, Replayed};
pub(crate) use self::subagents::{recall, recall_all};
use crate::{
    Error, Result,
    journal::{Event, codec, format},
    records::AgentRow,
    state::Tree,
};

/// A tree as it was at one moment.
pub(crate) struct Loaded {
    pub(crate) record: TreeRecord,
    pub(crate) root: AgentRow,
    pub(crate) tree: Tree,
    pub(crate) hints: Hints,
    /// See [`Replayed::tail_bytes`].
    pub(crate) tail_bytes: usize,
}

/// Replays the root's runs, and the runs of subagents whose results their parents do not have.
///
/// Other processes may commit meanwhile. Events after the first read are ignored, so the state is
/// consistent.
pub(crate) async fn load(store: &dyn LocalAgentStore, id: &TreeId) -> Result<Loaded> {
    let root_id = id.root();
    let (record, earlier_root) = tokio::join!(store.tree(id), agent(store, &root_id));
    let record = record?.ok_or_else(|| no_agent(&root_id))?;
    let hints = Hints::of(store, &earlier_root?.1);
    let at = Receipt { revision: record.revision, last_seq: record.last_seq };
    // An owner writes the root's record back, so that must not be older than the tree's.
    let (root, replayed) = tokio::join!(agent(store, &root_id), state_at(store, id, at, &hints));
    let (root, Replayed { tree, tail_bytes, .. }) = (root?.1, replayed?);
    Ok(Loaded { record, root, tree, hints, tail_bytes })
}

/// Returns the state that a tree had at the position `at`.
pub(crate) async fn state_at(
    store: &dyn LocalAgentStore,
    id: &TreeId,
    at: Receipt,
    hints: &Hints,
) -> Result<Replayed> {
    let mut replayed = root::replay(store, id, at, hints).await?;
    subagents::replay_open(store, &mut replayed.tree, at.last_seq).await?;
    Ok(replayed)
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
