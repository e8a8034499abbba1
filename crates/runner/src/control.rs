//! Cancels, archives, forks and deletes agents from any process, without models or tools.

use std::{sync::Arc, time::Duration};

use abide_store_api::{
    AgentId, Change, Expect, LocalAgentStore, RunId, RunRecord, StoreExt, Stored, Timestamp,
    TreeCommit, TreeId, Watch, copy::COPYING,
};
use tokio::time::timeout;

use crate::{
    Error, Result, Status, bulk,
    driver::{self, LeaseGuard, read_run},
    hooks::outbox,
    journal::{Event, EventBatch, Root, format},
    load,
    options::DEFAULT_LEASE,
    queue::due,
    records::{AgentRow, RunRow},
    retry,
    runs::unfinished,
    update::Updates,
};
pub use crate::{fork::fork, prune::prune, raise::raise_limits};

/// How often [`cancel`] checks that the owner it is waiting for is still alive.
const OWNER_CHECK: Duration = Duration::from_millis(250);

/// Cancels an agent's unfinished runs and their subagents, and returns the number of those runs.
///
/// This function returns after the runs have ended. A live owner ends them, and otherwise this call
/// does. The request is stored first, so it takes effect even if you drop the future. The parent of
/// a cancelled subagent gets an error result.
///
/// A run that has [errands](crate::origin) for its end stays unfinished until a worker makes them.
/// This function does not wait for that.
///
/// # Errors
///
/// Returns [`Error::NotFound`] if the agent does not exist, and [`Error::Store`] if the store
/// fails.
pub async fn cancel(store: &Arc<dyn LocalAgentStore>, agent: &AgentId, by: &str) -> Result<usize> {
    let (tree, row) = load::agent(&**store, agent).await?;
    let runs: Vec<_> = unfinished(&**store, &row).await?.into_iter().map(|run| run.id).collect();
    cancel_runs(store, &tree, &runs, by).await?;
    Ok(runs.len())
}

pub(crate) async fn cancel_runs(
    store: &Arc<dyn LocalAgentStore>,
    tree: &TreeId,
    runs: &[RunId],
    by: &str,
) -> Result<()> {
    // Reading the root checks that this release may write to the tree.
    load::agent(&**store, &tree.root()).await?;
    let request = Event::CancelRequested { by: by.to_owned() };
    loop {
        let left = still_unfinished(&**store, tree, runs).await?;
        if left.is_empty() {
            return Ok(());
        }
        if append_without_lease(&**store, tree, left, &request).await? {
            break;
        }
    }
    loop {
        let record = store.tree(tree).await?.ok_or_else(|| load::no_agent(&tree.root()))?;
        if still_unfinished(&**store, tree, runs).await?.is_empty() {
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
    tree: &TreeId,
    runs: &[RunId],
) -> Result<Vec<Stored<RunRecord>>> {
    let (mut found, mut left) = (bulk::runs(store, tree, runs).await?, Vec::new());
    for run in runs {
        if let Some(stored) = found.remove(run)
            && let RunRow { status, body, .. } = RunRow::read(&stored.record)?
            && status.is_unfinished()
            && !body.is_concluded
        {
            left.push(stored);
        }
    }
    Ok(left)
}

/// Appends an event that needs no lease to each of `runs`, and makes the tree due.
///
/// Returns `false` and commits nothing if a record has changed since it was read. The run may have
/// ended, and a tree with no work left must not stay due.
pub(crate) async fn append_without_lease(
    store: &dyn LocalAgentStore,
    tree: &TreeId,
    runs: Vec<Stored<RunRecord>>,
    event: &Event,
) -> Result<bool> {
    append(store, TreeCommit::new(tree.clone()), runs, event).await
}

/// Does what [`append_without_lease`] does, as part of `commit`.
pub(crate) async fn append(
    store: &dyn LocalAgentStore,
    commit: TreeCommit,
    runs: Vec<Stored<RunRecord>>,
    event: &Event,
) -> Result<bool> {
    let tree = &commit.tree;
    let root = store.agent(&tree.root()).await?.ok_or_else(|| load::no_agent(&tree.root()))?;
    let (row, expect) = (&mut AgentRow::read(&root.record)?, Expect::Version(root.version));
    let (due_at, now) = (due::immediately(store, tree).await?, Timestamp::now());
    let mut commit = commit.with(Change::SetDue(Some(due_at)));
    let mut events = EventBatch::default();
    for Stored { record, version, .. } in runs {
        events.push(&record.id, now, event);
        commit.changes.push(Change::PutRun(record, Expect::Version(version)));
    }
    // Writing the root makes the commit fail if a newer release has just raised the tree's format.
    events.add_to(&mut commit, Root { row, expect, is_changed: true });
    Ok(retry::commit_unless_conflict(store, commit).await?)
}

/// Archives a root agent that has no work left. The agent keeps its history, and refuses prompts.
///
/// # Errors
///
/// Returns [`Error::NotFound`] if the agent does not exist, [`Error::Refused`] if it is unfinished
/// or a subagent, [`Error::Owned`] if a live process owns it, and [`Error::Store`] if the store
/// fails.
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
///
/// # Errors
///
/// Fails like [`archive`], except that the agent may be unfinished.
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

/// Deletes a root agent's tree, finished or not. Its keys can then run again.
///
/// # Errors
///
/// Returns [`Error::NotFound`] if the agent does not exist, [`Error::Refused`] if it is a subagent,
/// [`Error::Owned`] if a live process owns it, and [`Error::Store`] if the store fails.
pub async fn remove(store: &Arc<dyn LocalAgentStore>, agent: &AgentId) -> Result<()> {
    let tree = match store.agent(agent).await? {
        // A half-copied tree can be removed, although every other operation refuses it.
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

/// Runs `act` while this process owns a root agent's tree.
///
/// `act` receives the root, and an empty commit that fails if a prompt has arrived since the root
/// was read.
pub(crate) async fn with_tree<T>(
    store: &Arc<dyn LocalAgentStore>,
    agent: &AgentId,
    act: impl AsyncFnOnce(AgentRow, TreeCommit) -> Result<T>,
) -> Result<T> {
    let tree = root_tree(&**store, agent).await?;
    owning(store, tree, async |commit| act(load::agent(&**store, agent).await?.1, commit).await)
        .await
}

/// Runs `act` while this process owns `tree`, with a commit that fails if an event has arrived.
pub(crate) async fn owning<T>(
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

/// Returns the tree of `agent`, and fails unless the agent is its root.
pub(crate) async fn root_tree(store: &dyn LocalAgentStore, agent: &AgentId) -> Result<TreeId> {
    match load::agent(store, agent).await? {
        (tree, AgentRow { parent: None, .. }) => Ok(tree),
        (tree, _) => Err(not_a_root(agent, &tree)),
    }
}

pub(crate) fn not_a_root(agent: &AgentId, tree: &TreeId) -> Error {
    Error::Refused(format!("{agent} is a subagent: use the id of its root, {tree}"))
}
