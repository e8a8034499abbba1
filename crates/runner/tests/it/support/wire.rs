//! The connection to the store, which a test can measure and break.

use abide_simulation::Tap;
use abide_store_api::{
    self as store, Change, Claim, Claimed, Commit, EventQuery, Lease, Page, Receipt, StoreError,
};
use tokio::time::Instant;

use super::*;

#[derive(Default)]
pub(crate) struct Wire(Mutex<State>);

#[derive(Default)]
pub(crate) struct State {
    /// The size in bytes of each commit that was applied.
    pub(crate) commits: Vec<usize>,
    /// The total size of the events that were read.
    pub(crate) read_bytes: usize,
    /// The number of claims that were sent.
    pub(crate) claims: usize,
    /// The latest lease that was granted.
    pub(crate) lease: Option<Lease>,
    /// Whether leases need renewing.
    pub(crate) is_timed: bool,
    /// Whether the next commit's reply is lost.
    pub(crate) loses_reply: bool,
    /// How many more commits to a tree succeed. Later commits never return.
    pub(crate) commits_left: Option<usize>,
    /// How long a granted lease takes to arrive.
    pub(crate) claim_delay: Duration,
    /// A commit that another process makes just before the next run is suspended.
    pub(crate) ahead_of_suspension: Option<Commit>,
    /// Commits that have an event of this kind fail, as those with blobs do if S3 is down.
    pub(crate) failing_kind: Option<&'static str>,
    down_until: Option<Instant>,
}

impl Wire {
    pub(crate) fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap()
    }

    pub(crate) fn go_down(&self, outage: Duration) {
        self.state().down_until = Some(Instant::now() + outage);
    }

    fn reach(&self) -> store::Result<()> {
        let is_down = self.state().down_until > Some(Instant::now());
        if is_down { Err(StoreError::unavailable("the store", "it is down")) } else { Ok(()) }
    }
}

#[async_trait]
impl Tap for Wire {
    async fn commit(&self, store: &dyn LocalAgentStore, commit: Commit) -> store::Result<Receipt> {
        self.reach()?;
        let Commit::Tree(tree) = &commit else { return store.commit(commit).await };
        let failing = self.state().failing_kind;
        if failing.is_some_and(|kind| tree.events().any(|event| event.kind == kind)) {
            return Err(StoreError::unavailable("the blob store", "it is down"));
        }
        let left = self.state().commits_left;
        match left {
            Some(0) => std::future::pending().await,
            _ => self.state().commits_left = left.map(|left| left - 1),
        }
        let suspends = tree.events().any(|event| event.kind == "suspended");
        let ahead = self.state().ahead_of_suspension.take_if(|_| suspends);
        if let Some(ahead) = ahead {
            store.commit(ahead).await?;
        }
        let sizes = tree.changes.iter().map(|change| match change {
            Change::Append(event) => event.payload.as_str().len(),
            Change::PutAgent(agent, _) => agent.body.as_str().len(),
            Change::PutRun(run, _) => run.body.as_str().len(),
            Change::PutBlob(_, data, _) => data.len(),
            _ => 0,
        });
        let size_bytes = sizes.sum();
        let receipt = store.commit(commit).await?;
        self.state().commits.push(size_bytes);
        if std::mem::take(&mut self.state().loses_reply) {
            return Err(StoreError::unavailable("the store", "its reply was lost"));
        }
        Ok(receipt)
    }

    async fn claim(&self, store: &dyn LocalAgentStore, claim: Claim) -> store::Result<Claimed> {
        self.state().claims += 1;
        let ttl = claim.ttl;
        let mut claimed = store.claim(claim).await?;
        if let Claimed::Granted(lease) = &mut claimed {
            let mut state = self.state();
            lease.ttl = state.is_timed.then_some(ttl);
            state.lease = Some(lease.clone());
        }
        let delay = self.state().claim_delay;
        sleep(delay).await;
        Ok(claimed)
    }

    async fn renew(&self, store: &dyn LocalAgentStore, lease: &Lease) -> store::Result<()> {
        self.reach()?;
        store.renew(lease).await
    }

    async fn events(
        &self,
        store: &dyn LocalAgentStore,
        query: EventQuery,
    ) -> store::Result<Page<store::Event>> {
        self.reach()?;
        let page = store.events(query).await?;
        self.state().read_bytes +=
            page.items.iter().map(|it| it.payload.as_str().len()).sum::<usize>();
        Ok(page)
    }
}
