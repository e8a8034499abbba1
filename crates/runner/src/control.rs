//! Acting on agents from any process, with no models or tools at hand.

use std::{sync::Arc, time::Duration};

use abide_store_api::{
    AgentId, Change, Expect, LocalAgentStore, RunId, RunRecord, StoreExt, Stored, Timestamp,
    TreeCommit, TreeId, Watch, copy::COPYING,
};
use tokio::time::timeout;

use crate::{
    Error, Result, Status,
    driver::{self, LeaseGuard, read_run},
    enqueue::unfinished,
    hooks::outbox,
    journal::{Event, EventBatch, Root, format},
    load,
    options::DEFAULT_LEASE,
    records::{AgentRow, RunRow},
    retry,
    update::Updates,
};
pub use crate::{fork::fork, prune::prune};

/// How often [`cancel`] checks that the owner it is waiting for still lives.
const OWNER_CHECK: Duration = Duration::from_millis(250);

/// Cancels all of an agent's unfinished runs, and all below them. Returns how many it had.
///
/// It returns once they have ended: a live owner ends them, or else this call does. The request is
/// stored first, and stands if the wait is given up. A subagent's parent gets an error result.
/// A run that has [errands](crate::origin) for its end stays unfinished until a worker makes them,
/// which this does not wait for.
pub async fn cancel(store: &Arc<dyn LocalAgentStore>, agent: &AgentId, by: &str) -> Result<usize> {
    let (tree, _) = load::agent(&**store, agent).await?;
    let runs: Vec<_> = unfinished(&**store, agent).await?.into_iter().map(|run| run.id).collect();
    cancel_runs(store, &tree, &runs, by).await?;
    Ok(runs.len())
}

pub(crate) async fn cancel_runs(
    store: &Arc<dyn LocalAgentStore>,
    tree: &TreeId,
    runs: &[RunId],
    by: &str,
) -> Result<()> {
    // The root says whether this release may write to the tree.
    load::agent(&**store, &tree.root()).await?;
    let request = Event::CancelRequested { by: by.to_owned() };
    loop {
        let left = still_unfinished(&**store, runs).await?;
        if left.is_empty() {
            return Ok(());
        }
        if append_without_lease(&**store, tree, left, &request).await? {
            break;
        }
    }
    loop {
        let record = store.tree(tree).await?.ok_or_else(|| load::no_agent(&tree.root()))?;
        if still_unfinished(&**store, runs).await?.is_empty() {
            return Ok(());
        }
        if record.holder.is_some() {
            let changed = store.watch(Watch::Tree(tree.clone(), record.revision));
            timeout(OWNER_CHECK, changed).await.unwrap_or(Ok(()))?;
            continue;
        }
        match LeaseGuard::acquire(store, tree, DEFAULT_LEASE, &Updates::default()).await {
            Err(Error::Owned { .. }) => {}
            taken => return driver::settle(store, taken?).await,
        }
    }
}

async fn still_unfinished(
    store: &dyn LocalAgentStore,
    runs: &[RunId],
) -> Result<Vec<Stored<RunRecord>>> {
    let mut left = Vec::new();
    for run in runs {
        if let Some(stored) = store.run(run).await?
            && let RunRow { status, body, .. } = RunRow::read(&stored.record)?
            && status.is_unfinished()
            && !body.is_concluded
        {
            left.push(stored);
        }
    }
    Ok(left)
}

/// Adds an event that needs no lease to each of `runs`, and makes the tree runnable.
///
/// Returns false, and does neither, if one of them has changed since it was read. It may have
/// ended, and a tree with no work left must not stay due.
pub(crate) async fn append_without_lease(
    store: &dyn LocalAgentStore,
    tree: &TreeId,
    runs: Vec<Stored<RunRecord>>,
    event: &Event,
) -> Result<bool> {
    let root = store.agent(&tree.root()).await?.ok_or_else(|| load::no_agent(&tree.root()))?;
    let (row, expect) = (&mut AgentRow::read(&root.record)?, Expect::Version(root.version));
    let now = Timestamp::now();
    let mut commit = TreeCommit::new(tree.clone()).with(Change::SetDue(Some(now)));
    let mut events = EventBatch::default();
    for Stored { record, version, .. } in runs {
        events.push(&record.id, now, event);
        commit.changes.push(Change::PutRun(record, Expect::Version(version)));
    }
    events.add_to(&mut commit, Root { row, expect, is_changed: false });
    Ok(retry::commit_unless_conflict(store, commit).await?)
}

/// Puts away a root agent that has no work left. Its history stays, and it takes no prompts.
pub async fn archive(store: &Arc<dyn LocalAgentStore>, agent: &AgentId) -> Result<()> {
    with_tree(store, agent, async |root, commit| {
        if root.status.is_unfinished() {
            return Err(Error::Refused(format!("agent {agent} is unfinished: cancel it first")));
        }
        set_status(&**store, root, Status::Archived, commit).await
    })
    .await
}

/// Undoes [`archive`].
pub async fn unarchive(store: &Arc<dyn LocalAgentStore>, agent: &AgentId) -> Result<()> {
    with_tree(store, agent, async |root, commit| {
        let status = match &root.body.run_id {
            Some(run) => read_run(&**store, run).await?.status,
            None => Status::Idle,
        };
        set_status(&**store, root, status, commit).await
    })
    .await
}

async fn set_status(
    store: &dyn LocalAgentStore,
    root: AgentRow,
    status: Status,
    commit: TreeCommit,
) -> Result<()> {
    let root = AgentRow { status, updated_at: Timestamp::now(), ..root };
    store.commit(commit.with(Change::PutAgent(root.record(), Expect::Any)).into()).await?;
    Ok(())
}

/// Deletes a root agent's tree, finished or not, unless a live process owns it. Its key is free to
/// run again.
pub async fn remove(store: &Arc<dyn LocalAgentStore>, agent: &AgentId) -> Result<()> {
    let tree = match store.agent(agent).await? {
        // The runner reads nothing else of such a tree.
        Some(root) if root.record.status == COPYING => root.tree,
        _ => root_tree(&**store, agent).await?,
    };
    owning(store, tree, async |commit: TreeCommit| {
        outbox::discard(&**store, agent).await?;
        store.commit(commit.with(Change::DeleteTree).into()).await?;
        Ok(())
    })
    .await
}

/// Owns a root agent's tree while `act` runs. It is given the root, and an empty commit that fails
/// if a prompt has arrived since that was read.
pub(crate) async fn with_tree<T>(
    store: &Arc<dyn LocalAgentStore>,
    agent: &AgentId,
    act: impl AsyncFnOnce(AgentRow, TreeCommit) -> Result<T>,
) -> Result<T> {
    let tree = root_tree(&**store, agent).await?;
    owning(store, tree, async |commit| act(load::agent(&**store, agent).await?.1, commit).await)
        .await
}

async fn owning<T>(
    store: &Arc<dyn LocalAgentStore>,
    tree: TreeId,
    act: impl AsyncFnOnce(TreeCommit) -> Result<T>,
) -> Result<T> {
    let guard = LeaseGuard::acquire(store, &tree, DEFAULT_LEASE, &Updates::default()).await?;
    let result = async {
        let record = store.tree(&tree).await?.ok_or_else(|| load::no_agent(&tree.root()))?;
        format::check(&**store, &tree).await?;
        act(TreeCommit::new(tree).fenced(guard.lease.fence).after(record.last_seq)).await
    };
    let result = result.await;
    guard.release().await;
    result
}

/// The tree of an agent that must be its root.
pub(crate) async fn root_tree(store: &dyn LocalAgentStore, agent: &AgentId) -> Result<TreeId> {
    match load::agent(store, agent).await? {
        (tree, AgentRow { parent: None, .. }) => Ok(tree),
        (tree, _) => Err(Error::Refused(format!("{agent} is a subagent: name its root, {tree}"))),
    }
}
