//! The workers that are serving a project.
//!
//! A worker registers by creating a [transient](TreeId::is_transient) tree with one record and no
//! events, and keeping a lease on it. The lease shows that the worker is alive, so nothing is
//! committed while the worker runs.

use std::time::Duration;

use abide_store_api::{
    AgentId, AgentQuery, AgentRecord, Change, Expect, LocalAgentStore, StoreExt, Stored, Timestamp,
    TreeCommit, TreeId, overlap,
};
use futures_util::TryStreamExt;
use serde::{Deserialize, Serialize};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::{
    AgentOptions, Result, Status,
    driver::LeaseGuard,
    ids,
    inspect::{self, Filter},
    journal::codec::json,
    load,
    update::Updates,
};

const ORIGIN: &str = "abide.worker";
/// The delay before each attempt to register. A worker that exits sooner writes nothing.
const DELAY: Duration = Duration::from_millis(500);
const REMOVAL_TIMEOUT: Duration = Duration::from_millis(400);
/// A younger registration with no owner may belong to a worker that is about to claim it.
const MIN_ABANDONED_AGE: Duration = Duration::from_secs(60);

/// A live worker.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct WorkerSummary {
    /// The worker's process, as in an agent's [`holder`](inspect::AgentSummary::holder).
    pub name: String,
    /// The project that the worker serves.
    pub project: String,
    /// When the worker started.
    pub started_at: Timestamp,
    /// How many trees the worker can run concurrently.
    pub concurrency: usize,
    /// The roots of the trees that the worker's process owns.
    pub agents: Vec<AgentId>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Body {
    started_at: Timestamp,
    concurrency: usize,
}

/// Lists the live workers of `project`, or of every project, with the oldest first.
///
/// A dead worker disappears when its lease ends.
///
/// # Errors
///
/// Returns [`Error::Store`](crate::Error::Store) if the store fails.
pub async fn list(
    store: &dyn LocalAgentStore,
    project: Option<&str>,
) -> Result<Vec<WorkerSummary>> {
    let mut workers = Vec::new();
    let registered = registrations(store, project).await?;
    let reads = registered.iter().map(|it| load::readable_tree(store, &it.tree)).collect();
    let trees = overlap::all(reads).await?;
    for (Stored { record, .. }, tree) in registered.into_iter().zip(trees) {
        if let Some(holder) = tree.and_then(|it| it.holder) {
            let Body { started_at, concurrency } = record.body.decode().unwrap_or_default();
            let (name, project, agents) = (holder.name, record.project, Vec::new());
            workers.push(WorkerSummary { name, project, started_at, concurrency, agents });
        }
    }
    if workers.is_empty() {
        return Ok(workers);
    }
    workers.sort_by_key(|worker| worker.started_at);
    let filter = Filter::of_project(project.map(str::to_owned)).with_statuses(Status::UNFINISHED);
    let mut roots = inspect::roots(store, filter);
    while let Some(root) = roots.try_next().await? {
        let owner = workers
            .iter_mut()
            .find(|it| it.project == root.project && root.holder.as_ref() == Some(&it.name));
        if let Some(owner) = owner {
            owner.agents.push(root.agent_id);
        }
    }
    Ok(workers)
}

/// Keeps this process in the [`list`] of the options' project until `stop` is cancelled.
///
/// The list is only informative, so failures are logged and retried instead of being returned.
pub async fn register(options: AgentOptions, concurrency: usize, stop: CancellationToken) {
    let id = TreeId::from(format!("{}{}", TreeId::TRANSIENT_PREFIX, ids::random()).as_str());
    let body = Body { started_at: Timestamp::now(), concurrency };
    let (mut guard, mut delay, mut may_exist) = (None::<LeaseGuard>, DELAY, false);
    let registered = async {
        loop {
            sleep(delay).await;
            may_exist = true;
            match acquire(&options, &id, &body).await {
                Ok(acquired) => {
                    delay = DELAY;
                    guard.insert(acquired).lease_status.lost().await;
                }
                Err(error) => {
                    tracing::debug!("this worker could not register: {error}");
                    delay = (delay * 2).min(MIN_ABANDONED_AGE);
                }
            }
        }
    };
    stop.run_until_cancelled(registered).await;
    if may_exist {
        let mut commit = TreeCommit::new(id).with(Change::DeleteTree);
        commit.fence = guard.as_ref().map(|guard| guard.lease.fence);
        // If this fails, a later worker removes the registration.
        timeout(REMOVAL_TIMEOUT, options.store.commit(commit.into())).await.ok();
    }
}

/// Removes the registrations of dead workers, and then creates and claims the tree `id`.
async fn acquire(options: &AgentOptions, id: &TreeId, body: &Body) -> Result<LeaseGuard> {
    let (store, now) = (&*options.store, Timestamp::now());
    for Stored { tree, record, .. } in registrations(store, Some(&options.project)).await? {
        if tree != *id
            && now.since(record.updated_at) > MIN_ABANDONED_AGE
            && load::readable_tree(store, &tree).await?.is_some_and(|it| it.holder.is_none())
        {
            store.commit(TreeCommit::new(tree).with(Change::DeleteTree).into()).await.ok();
        }
    }
    if store.tree(id).await?.is_none() {
        let record = AgentRecord {
            id: id.root(),
            parent: None,
            origin: ORIGIN.to_owned(),
            project: options.project.clone(),
            status: "worker".to_owned(),
            updated_at: now,
            body: json(body),
        };
        let commit = TreeCommit::new(id.clone()).with(Change::PutAgent(record, Expect::Any));
        store.commit(commit.into()).await?;
    }
    LeaseGuard::acquire(&options.store, id, options.lease, &Updates::default()).await
}

async fn registrations(
    store: &dyn LocalAgentStore,
    project: Option<&str>,
) -> Result<Vec<Stored<AgentRecord>>> {
    let query = AgentQuery {
        roots_only: true,
        origin: Some(ORIGIN.to_owned()),
        project: project.map(str::to_owned),
        statuses: vec!["worker".to_owned()],
        ..AgentQuery::default()
    };
    Ok(store.all_agents(query).try_collect::<Vec<_>>().await?)
}
