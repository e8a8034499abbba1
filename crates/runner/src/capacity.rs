//! Bounds on how many of a project's trees wait for a worker, and how many are worked on.

use std::{num::NonZeroUsize, sync::Arc, time::Duration};

use abide_store_api::{
    AgentQuery, EntryChange, EntryCommit, Expect, LocalAgentStore, StoreError, StoreExt, TreeId,
};
use futures_util::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};
use tokio::{
    sync::{Mutex, MutexGuard},
    time::sleep,
};

use crate::{
    Error, Result, Status, ids, load,
    records::{ORIGIN, versioned},
};

/// For each project, the trees that its workers have been let run.
const SEATS: &str = "abide.seats";
const FORMAT: u32 = 1;
/// How often a worker looks for a seat while all are taken.
const SEAT_POLL: Duration = Duration::from_millis(250);
const CONCURRENT_READS: usize = 16;

/// How many of a project's submitted trees may wait and run. By default there is no bound.
#[derive(Clone, Debug, Default)]
pub struct Capacity {
    /// A submission that would queue one more tree is [refused](Error::QueueFull).
    ///
    /// Submissions through clones of one `Capacity` take turns. Each other that submits at the same
    /// moment can add one tree past the limit.
    pub max_queued_trees: Option<NonZeroUsize>,
    /// Workers leave further trees in the queue. This is exact across all that have the same limit.
    pub max_running_trees: Option<NonZeroUsize>,
    admission: Arc<Mutex<()>>,
}

impl Capacity {
    /// Fails as a submission to `project` would now, if its queue is full.
    #[doc(hidden)]
    pub async fn require_room(&self, store: &dyn LocalAgentStore, project: &str) -> Result<()> {
        self.admit(store, project).await.map(drop)
    }

    /// Fails unless there is room in the queue, which stays so while the result is kept.
    pub(crate) async fn admit(
        &self,
        store: &dyn LocalAgentStore,
        project: &str,
    ) -> Result<Option<MutexGuard<'_, ()>>> {
        let Some(limit) = self.max_queued_trees.map(usize::from) else { return Ok(None) };
        let turn = self.admission.lock().await;
        let queued = store.all_agents(AgentQuery {
            roots_only: true,
            origin: Some(ORIGIN.to_owned()),
            project: Some(project.to_owned()),
            statuses: vec![Status::Queued.to_string()],
            limit: Some(limit),
            ..AgentQuery::default()
        });
        if queued.take(limit).try_fold(0, async |count, _| Ok(count + 1)).await? == limit {
            return Err(Error::QueueFull { project: project.to_owned(), limit });
        }
        Ok(Some(turn))
    }
}

/// The right to run one of a project's trees.
///
/// One entry lists the trees that have it. A tree loses its seat along with its owner, so nothing
/// has to be given back, and a dead worker holds a seat no longer than it holds its lease.
#[derive(Clone)]
pub(crate) struct Seats {
    store: Arc<dyn LocalAgentStore>,
    key: String,
    limit: usize,
}

#[derive(Serialize, Deserialize)]
struct SeatList {
    trees: Vec<TreeId>,
}

impl Seats {
    pub(crate) fn new(store: Arc<dyn LocalAgentStore>, project: &str, limit: NonZeroUsize) -> Self {
        Self { store, key: ids::digest(&[project]), limit: limit.get() }
    }

    /// Returns once one may be free.
    pub(crate) async fn vacancy(&self) -> Result<()> {
        while self.taken(None).await?.0.len() >= self.limit {
            sleep(SEAT_POLL).await;
        }
        Ok(())
    }

    /// Seats `tree`, which the caller owns, unless all are taken.
    pub(crate) async fn take(&self, tree: &TreeId) -> Result<bool> {
        loop {
            let (mut trees, expect) = self.taken(Some(tree)).await?;
            if trees.len() >= self.limit {
                return Ok(false);
            }
            // It is written even if it was listed, since another worker may just have found it
            // with no owner, and be about to take its place.
            trees.push(tree.clone());
            let (namespace, key) = (SEATS.to_owned(), self.key.clone());
            let value = Some(versioned(&SeatList { trees }, FORMAT));
            let change = EntryChange { namespace, key, value, expect };
            match self.store.commit(EntryCommit::new([change]).into()).await {
                Err(StoreError::Conflict(_)) => {}
                committed => return Ok(committed.map(|_| true)?),
            }
        }
    }

    /// The trees other than `own` that may have a seat, and how to expect the same list.
    async fn taken(&self, own: Option<&TreeId>) -> Result<(Vec<TreeId>, Expect)> {
        let Some(entry) = self.store.entry(SEATS, &self.key).await? else {
            return Ok((Vec::new(), Expect::Absent));
        };
        let SeatList { mut trees } =
            entry.value.decode_versioned(FORMAT, "the list of running trees")?;
        trees.retain(|tree| Some(tree) != own);
        if trees.len() >= self.limit {
            let owned = stream::iter(trees).map(|id| async move {
                let tree = load::readable_tree(&*self.store, &id).await?;
                Ok::<_, Error>(tree.and_then(|tree| tree.holder).map(|_| id))
            });
            let owned: Vec<_> = owned.buffered(CONCURRENT_READS).try_collect().await?;
            trees = owned.into_iter().flatten().collect();
        }
        Ok((trees, Expect::Version(entry.version)))
    }
}

#[cfg(test)]
mod tests {
    use abide_store_api::assert_reads_back;

    use super::*;

    #[test]
    fn format_1_reads_back_whole() {
        assert_reads_back::<SeatList>(serde_json::json!({"trees": ["t"]}));
    }
}
