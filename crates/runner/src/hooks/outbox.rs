//! Records each hook's progress through one tree's events.
//!
//! An outbox is stored as a small separate tree. It therefore has its own lease, can be listed by
//! project, never conflicts with the owner of the agent's tree, and leaves nothing in the store
//! when it is deleted.

use std::collections::BTreeMap;

use abide_store_api::{
    AgentId, AgentQuery, AgentRecord, Change, EventRange, Expect, Lease, LocalAgentStore, NewEvent,
    RunRecord, Seq, StoreError, StoreExt, Timestamp, TreeCommit, TreeId,
    copy::{COPYING, Copied, copy_tree},
};
use futures_util::{Stream, TryStreamExt};
use serde::{Deserialize, Serialize};

use crate::{
    Error, Purpose, Result, ids,
    journal::{Event, codec},
    records::AgentRow,
    records::{ORIGIN as RUNNER, versioned},
    runs::unfinished,
};

const ORIGIN: &str = "abide.hooks";
const ID_PREFIX: &str = "hooks-";
const FORMAT: u32 = 1;

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Outbox {
    /// The root of the tree whose events are delivered.
    pub(super) root: AgentId,
    /// The position that a hook without a cursor starts after.
    from: Seq,
    /// The cursors, by hook name. Cursors of hooks that this process lacks are preserved for other
    /// processes.
    cursors: BTreeMap<String, Cursor>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Cursor {
    /// The last event that has been delivered or skipped.
    pub(super) after: Seq,
    /// How many times the hook has failed on the next event that it wants.
    pub(super) failures: u32,
}

impl Cursor {
    pub(super) fn after(after: Seq) -> Self {
        Self { after, failures: 0 }
    }
}

pub(super) fn id(root: &AgentId) -> TreeId {
    format!("{ID_PREFIX}{}", ids::digest(&["outbox", root.as_str()])).into()
}

impl Outbox {
    pub(super) async fn read(store: &dyn LocalAgentStore, root: &AgentId) -> Result<Option<Self>> {
        store.agent(&id(root).root()).await?.map(|it| Self::decode(&it.record)).transpose()
    }

    /// Lists the project's outboxes, and deletes any copy that repairing the store has split off.
    pub(super) fn all(
        store: &dyn LocalAgentStore,
        project: &str,
    ) -> impl Stream<Item = Result<Self>> + Send + Unpin {
        let (origin, project) = (Some(ORIGIN.to_owned()), Some(project.to_owned()));
        let query = AgentQuery { roots_only: true, origin, project, ..AgentQuery::default() };
        let outboxes =
            store.all_agents(query).map_err(Error::from).try_filter_map(move |stored| async move {
                let outbox = Self::decode(&stored.record)?;
                if stored.tree == id(&outbox.root) {
                    return Ok(Some(outbox));
                }
                store.commit(TreeCommit::new(stored.tree).with(Change::DeleteTree).into()).await?;
                Ok(None)
            });
        Box::pin(outboxes)
    }

    fn decode(record: &AgentRecord) -> Result<Self> {
        Ok(record.body.decode_versioned(FORMAT, format_args!("outbox {}", record.id))?)
    }

    pub(super) fn cursor(&self, hook: &str) -> Cursor {
        self.cursors.get(hook).copied().unwrap_or(Cursor::after(self.from))
    }

    pub(super) fn set_cursor(&mut self, hook: &str, cursor: Cursor) {
        self.cursors.insert(hook.to_owned(), cursor);
    }

    /// Returns the commit that stores the outbox under `lease`.
    pub(super) fn save(&self, project: &str, lease: &Lease) -> TreeCommit {
        let put = Change::PutAgent(self.record(project), Expect::Present);
        TreeCommit::new(lease.tree.clone()).fenced(lease.fence).with(put)
    }

    fn record(&self, project: &str) -> AgentRecord {
        AgentRecord {
            id: id(&self.root).root(),
            parent: None,
            origin: ORIGIN.to_owned(),
            project: project.to_owned(),
            status: "outbox".to_owned(),
            updated_at: Timestamp::now(),
            body: versioned(self, FORMAT),
        }
    }
}

/// Ensures that `root`'s tree, if it has work left, has an outbox until its events are delivered.
///
/// An existing outbox gets a new event, which fails any deletion that was decided earlier.
pub(super) async fn retain(
    store: &dyn LocalAgentStore,
    project: &str,
    root: &AgentId,
) -> Result<()> {
    let id = id(root);
    if store.tree(&id).await?.is_some() {
        let kept = NewEvent::new(id.as_str().into(), "kept", codec::json(&()));
        match store.commit(TreeCommit::new(id).with(Change::Append(kept)).into()).await {
            Err(StoreError::NotFound(_)) => {}
            result => return Ok(result.map(drop)?),
        }
    }
    open(store, project, root).await
}

/// Creates `root`'s outbox, if it needs one.
pub(super) async fn open(store: &dyn LocalAgentStore, project: &str, root: &AgentId) -> Result<()> {
    let Some(from) = before_work_left(store, project, root).await? else { return Ok(()) };
    let outbox = Outbox { root: root.clone(), from, cursors: BTreeMap::new() };
    let (id, agent) = (id(root), outbox.record(project));
    let run = RunRecord {
        id: id.as_str().into(),
        agent: agent.id.clone(),
        turn: 1,
        status: agent.status.clone(),
        body: codec::json(&()),
    };
    let commit = TreeCommit::new(id)
        .with(Change::PutAgent(agent, Expect::Absent))
        .with(Change::PutRun(run, Expect::Any));
    match store.commit(commit.into()).await {
        // Another process created the outbox first.
        Err(StoreError::Conflict(_)) => Ok(()),
        result => Ok(result.map(drop)?),
    }
}

/// Returns the position just before the tree's first unfinished run. Returns `None` if there is no
/// such run, the tree is not in `project`, or the run is an eval.
async fn before_work_left(
    store: &dyn LocalAgentStore,
    project: &str,
    root: &AgentId,
) -> Result<Option<Seq>> {
    let is_ours = |record: &AgentRecord| {
        record.origin == RUNNER && record.project == project && record.status != COPYING
    };
    let Some(stored) = store.agent(root).await?.filter(|stored| is_ours(&stored.record)) else {
        return Ok(None);
    };
    let row = AgentRow::read(&stored.record)?;
    let Some(run) = unfinished(store, &row).await?.into_iter().next() else { return Ok(None) };
    let tree = root.as_tree();
    let Some(first) = store.event(&tree, EventRange::Run(run.id, 0)).await? else {
        return Ok(None);
    };
    Ok(match codec::decode(store, &tree, &first).await? {
        Event::RunQueued(request) if request.purpose == Purpose::Eval => None,
        _ => Some(Seq(first.seq.0.saturating_sub(1))),
    })
}

/// Deletes `root`'s outbox if it has one, even if events are undelivered.
pub(crate) async fn discard(store: &dyn LocalAgentStore, root: &AgentId) -> Result<(), StoreError> {
    let id = id(root);
    if store.tree(&id).await?.is_some() {
        store.commit(TreeCommit::new(id).with(Change::DeleteTree).into()).await?;
    }
    Ok(())
}

/// Returns whether `tree` is an outbox. Copy an outbox only with [`copy_outbox`], together with the
/// tree that it belongs to.
///
/// # Errors
///
/// Returns any error from the store.
pub async fn is_outbox(store: &dyn LocalAgentStore, tree: &TreeId) -> Result<bool, StoreError> {
    Ok(tree.as_str().starts_with(ID_PREFIX)
        && store.agent(&tree.root()).await?.is_some_and(|it| it.record.origin == ORIGIN))
}

/// Copies the progress of hooks from one store to another, after `root`'s tree has been copied.
///
/// Outboxes are created and deleted as runs start and end, so an outbox that an earlier copy left
/// in `to` is deleted or replaced.
///
/// # Errors
///
/// Returns any error from either store.
pub async fn copy_outbox(
    from: &dyn LocalAgentStore,
    to: &dyn LocalAgentStore,
    root: &AgentId,
) -> Result<Copied, StoreError> {
    let id = id(root);
    match copy_tree(from, to, &id, |_| {}).await {
        Ok(Copied::Differs(_)) => {
            discard(to, root).await?;
            copy_tree(from, to, &id, |_| {}).await
        }
        Err(StoreError::NotFound(_)) => discard(to, root).await.map(|()| Copied::Unchanged),
        copied => copied,
    }
}

#[cfg(test)]
mod tests {
    use abide_store_api::assert_reads_back;

    use super::*;

    #[test]
    fn format_1_reads_back_whole() {
        assert_reads_back::<Outbox>(serde_json::json!({
            "root": "a", "from": 1, "cursors": {"audit": {"after": 2, "failures": 3}},
        }));
    }
}
