//! Limits on the number of a project's trees that are queued or running.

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
    projects::SEATS,
    records::{ORIGIN, versioned},
};

const FORMAT: u32 = 1;
/// How often a worker checks for a free seat while all seats are taken.
const SEAT_POLL: Duration = Duration::from_millis(250);
const CONCURRENT_READS: usize = 16;

/// Limits on how many of a project's submitted trees are queued or running. By default there are
/// none.
#[derive(Clone, Debug, Default)]
pub struct Capacity {
    /// The most trees that may be queued. A submission beyond it is [refused](Error::QueueFull).
    ///
    /// Submissions through clones of one `Capacity` are admitted one at a time. Each other
    /// `Capacity` that submits at the same moment can exceed the limit by one tree.
    pub max_queued_trees: Option<NonZeroUsize>,
    /// The most trees that workers run concurrently. Further trees stay in the queue. The limit is
    /// exact across all workers that set the same value.
    pub max_running_trees: Option<NonZeroUsize>,
    admission: Arc<Mutex<()>>,
}

impl Capacity {
    /// Checks that the queue of `project` has room for another tree.
    ///
    /// Call this before doing expensive work to prepare a submission. The check reserves nothing,
    /// so the submission can still be refused.
    ///
    /// # Errors
    ///
    /// Returns [`Error::QueueFull`] if the queue is at its limit, and [`Error::Store`] if the store
    /// fails.
    pub async fn require_room(&self, store: &dyn LocalAgentStore, project: &str) -> Result<()> {
        self.admit(store, project).await.map(drop)
    }

    /// Fails unless the queue has room. Clones cannot use that room while the guard is alive.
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

/// Enforces the limit on running trees. A seat is the right to run one tree.
///
/// One entry lists the trees that have a seat. A tree loses its seat when it loses its owner, so
/// seats are never released, and a dead worker's seat expires with its lease.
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

pub(crate) fn seats_key(project: &str) -> String {
    ids::digest(&[project])
}

impl Seats {
    pub(crate) fn new(store: Arc<dyn LocalAgentStore>, project: &str, limit: NonZeroUsize) -> Self {
        Self { store, key: seats_key(project), limit: limit.get() }
    }

    /// Waits until a seat may be free.
    pub(crate) async fn vacancy(&self) -> Result<()> {
        while self.taken(None).await?.0.len() >= self.limit {
            sleep(SEAT_POLL).await;
        }
        Ok(())
    }

    /// Takes a seat for `tree`, which the caller must own. Returns `false` if no seat is free.
    pub(crate) async fn take(&self, tree: &TreeId) -> Result<bool> {
        loop {
            let (mut trees, expect) = self.taken(Some(tree)).await?;
            if trees.len() >= self.limit {
                return Ok(false);
            }
            // Write the list even if the tree was already in it. Another worker may have just seen
            // the tree without an owner, and be about to take its seat.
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

    /// Returns the trees other than `own` that may have a seat, and the precondition that the list
    /// is unchanged.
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
