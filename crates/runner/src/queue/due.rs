//! Decides how a process other than the owner changes a tree's due time.
//!
//! Workers claim trees in the order of their due times, so the due time is both a tree's place in
//! the queue and the end of any delay before a retry.

use abide_store_api::{
    Change, LocalAgentStore, StoreExt, Timestamp, TreeCommit, TreeId, TreeRecord,
};

use crate::{Result, driver::read_run, journal::format, load, records::AgentRow, retry};

/// Returns the due time that makes a tree claimable now. A tree that is already due keeps its
/// place.
pub(crate) async fn immediately(store: &dyn LocalAgentStore, id: &TreeId) -> Result<Timestamp> {
    let now = Timestamp::now();
    Ok(queued_for(&read(store, id).await?).map_or(now, |due_at| due_at.min(now)))
}

/// Returns the change to the due time, if any, for a new prompt to the agent `root`.
///
/// A follow-up waits behind the agent's current run, so it neither moves the tree to the back of
/// the queue nor ends a delay that the run's provider caused. A run that could not even start is
/// retried now, because the new prompt may replace it.
pub(crate) async fn for_prompt(
    store: &dyn LocalAgentStore,
    root: &AgentRow,
) -> Result<Option<Change>> {
    let now = Timestamp::now();
    let current = root.body.run_id.as_ref().filter(|_| root.status.is_unfinished());
    let is_kept = match current {
        None => false,
        Some(run) => match queued_for(&read(store, &root.id.as_tree()).await?) {
            None => false,
            Some(due_at) => due_at <= now || read_run(store, run).await?.body.model.is_some(),
        },
    };
    Ok((!is_kept).then_some(Change::SetDue(Some(now))))
}

/// Returns the time at which workers will retry `tree`, if they are waiting for one.
pub(crate) fn retry_at(tree: &TreeRecord) -> Option<Timestamp> {
    queued_for(tree).filter(|due_at| tree.holder.is_none() && *due_at > Timestamp::now())
}

/// Returns the due time of a tree that is in a queue.
fn queued_for(tree: &TreeRecord) -> Option<Timestamp> {
    tree.due_at.filter(|_| tree.queue.is_some())
}

async fn read(store: &dyn LocalAgentStore, id: &TreeId) -> Result<TreeRecord> {
    store.tree(id).await?.ok_or_else(|| load::no_agent(&id.root()))
}

/// What to do with a tree that workers are waiting to retry.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Delay {
    Keep,
    End,
}

/// Puts a tree that has work left in `project`'s queue, and makes it due if it was parked.
pub(crate) async fn offer(
    store: &dyn LocalAgentStore,
    id: &TreeId,
    project: &str,
    delay: Delay,
) -> Result<()> {
    format::check(store, id).await?;
    let (tree, now) = (read(store, id).await?, Timestamp::now());
    let mut commit = TreeCommit::new(id.clone());
    if tree.queue.as_deref() != Some(project) {
        commit.changes.push(Change::SetQueue(Some(project.to_owned())));
    }
    if queued_for(&tree).is_none_or(|due_at| delay == Delay::End && due_at > now) {
        commit.changes.push(Change::SetDue(Some(now)));
    } else if delay == Delay::End && tree.holder.is_some() {
        // The owner may be waiting for a provider. This commit changes nothing, but wakes it.
        commit.changes.push(Change::SetQueue(Some(project.to_owned())));
    }
    if !commit.changes.is_empty() {
        retry::commit(store, commit).await?;
    }
    Ok(())
}
