//! The store that a client holds.

mod address;
mod batcher;
mod link;

use std::{fmt, sync::Arc, time::Duration};

use abide_store_api::{
    AgentQuery, AgentRecord, BlobId, BlobInfo, BlobQuery, Bytes, Claim, Claimed, Commit, Damage,
    Entry, EntryQuery, Event, EventQuery, Lease, LocalAgentStore, Maintenance, Page, Receipt,
    Repair, Result, RunQuery, RunRecord, StoreError, Stored, TreeId, TreeQuery, TreeRecord, Watch,
    async_trait, backend::validate,
};
use serde::{Serialize, de::DeserializeOwned};
use tokio::time::{Instant, sleep};

use self::{batcher::Batcher, link::Link};
use crate::wire::{self, BlobAddress, LongPoll, commits::Encoded, path};

/// A server that has never answered is more likely mistyped than restarting.
const FIRST_CONTACT_PATIENCE: Duration = Duration::from_secs(5);

const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

/// How long a [`RemoteLocalAgentStore`] waits.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct RemoteOptions {
    /// How long after its first failure a request is still sent again. 30 s by default.
    pub patience: Duration,
    /// How long the server may be silent before an attempt has failed. 30 s by default, to which
    /// a request's body adds a second for each 100 kB.
    pub timeout: Duration,
}

impl Default for RemoteOptions {
    fn default() -> Self {
        Self { patience: Duration::from_secs(30), timeout: Duration::from_secs(30) }
    }
}

/// The store behind an abide server.
///
/// A request that fails is sent again for a [while](RemoteOptions::patience), which commit ids and
/// fences make safe, so a restart of the server is only a pause. Leases are timed by the server.
/// Clones share their connections, and concurrent commits share requests.
#[derive(Clone)]
pub struct RemoteLocalAgentStore {
    link: Arc<Link>,
    batcher: Batcher,
    options: RemoteOptions,
}

impl RemoteLocalAgentStore {
    /// Connects to the server at `url`, which may end in a reverse proxy's path prefix.
    ///
    /// A wrong token, an untrusted certificate, another version of the protocol and a server that
    /// is not abide are [`Invalid`](StoreError::Invalid). No error shows the token.
    pub async fn connect(url: &str, token: &str) -> Result<Self> {
        Self::connect_with(url, token, RemoteOptions::default()).await
    }

    /// As [`connect`](Self::connect), with other waits.
    pub async fn connect_with(url: &str, token: &str, options: RemoteOptions) -> Result<Self> {
        let link = Arc::new(Link::new(url, token, options.timeout).await?);
        persist(options.patience.min(FIRST_CONTACT_PATIENCE), || link.greet()).await?;
        Ok(Self { batcher: Batcher::start(link.clone()), link, options })
    }

    async fn ask<A: DeserializeOwned>(&self, path: &str, request: impl Serialize) -> Result<A> {
        let body = Bytes::from(wire::to_json(&request));
        persist(self.options.patience, || self.link.json(path, wire::JSON, body.clone())).await
    }

    fn only_on_the_server(&self, task: &str) -> StoreError {
        let address = self.link.address();
        StoreError::Invalid(format!(
            "cannot {task} {address} over HTTP: do it on the server, with its own store's URL"
        ))
    }
}

#[async_trait]
impl LocalAgentStore for RemoteLocalAgentStore {
    async fn commit(&self, commit: Commit) -> Result<Receipt> {
        // The server would say the same, but only after the upload.
        validate(&commit)?;
        let commit = Encoded::new(commit);
        let mut attempts = 0_u32;
        let attempt = || {
            attempts = attempts.saturating_add(1);
            self.batcher.send(commit.clone())
        };
        match persist(self.options.patience, attempt).await {
            // The store did not get to say whether an earlier attempt applied.
            Err(error @ StoreError::Invalid(_)) if attempts > 1 => {
                Err(StoreError::unavailable("cannot tell whether a commit applied", error))
            }
            result => result,
        }
    }

    async fn trees(&self, query: TreeQuery) -> Result<Page<TreeRecord>> {
        self.ask(path::TREES, query).await
    }

    async fn agents(&self, query: AgentQuery) -> Result<Page<Stored<AgentRecord>>> {
        self.ask(path::AGENTS, query).await
    }

    async fn runs(&self, query: RunQuery) -> Result<Page<Stored<RunRecord>>> {
        self.ask(path::RUNS, query).await
    }

    async fn events(&self, query: EventQuery) -> Result<Page<Event>> {
        self.ask(path::EVENTS, query).await
    }

    async fn blobs(&self, query: BlobQuery) -> Result<Page<BlobInfo>> {
        self.ask(path::BLOBS, query).await
    }

    async fn blob(&self, tree: &TreeId, id: &BlobId) -> Result<Option<Bytes>> {
        let body = Bytes::from(wire::to_json(&BlobAddress { tree: tree.clone(), id: id.clone() }));
        persist(self.options.patience, || self.link.post(path::BLOB, wire::JSON, body.clone()))
            .await
    }

    async fn entries(&self, query: EntryQuery) -> Result<Page<Entry>> {
        self.ask(path::ENTRIES, query).await
    }

    async fn claim(&self, claim: Claim) -> Result<Claimed> {
        self.ask(path::CLAIM, claim).await
    }

    async fn renew(&self, lease: &Lease) -> Result<()> {
        self.ask(path::RENEW, lease).await
    }

    async fn release(&self, lease: &Lease) -> Result<()> {
        self.ask(path::RELEASE, lease).await
    }

    async fn watch(&self, watch: Watch) -> Result<()> {
        // Each round ends well within the timeout, so silence still means that the server is gone.
        let wait_ms = (self.options.timeout / 2).as_millis().try_into().unwrap_or(u64::MAX);
        let poll = LongPoll { until: watch, wait_ms };
        while !self.ask::<bool>(path::WATCH, &poll).await? {}
        Ok(())
    }
}

/// Every method refuses, since upkeep needs the files or the database that the server has.
#[async_trait]
impl Maintenance for RemoteLocalAgentStore {
    async fn check(&self) -> Result<Vec<Damage>> {
        Err(self.only_on_the_server("check"))
    }

    async fn repair(&self) -> Result<Vec<Repair>> {
        Err(self.only_on_the_server("repair"))
    }

    async fn reclaim(&self) -> Result<()> {
        Err(self.only_on_the_server("free the space of"))
    }

    async fn size_bytes(&self) -> Result<u64> {
        Err(self.only_on_the_server("measure"))
    }
}

impl fmt::Debug for RemoteLocalAgentStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "RemoteLocalAgentStore({})", self.link.address())
    }
}

/// Makes attempts until one is answered, or `patience` has passed since the first failed.
async fn persist<T, F: Future<Output = Result<T>>>(
    patience: Duration,
    mut attempt: impl FnMut() -> F,
) -> Result<T> {
    let (mut failing_since, mut pause) = (None, FIRST_PAUSE);
    loop {
        match attempt().await {
            Err(StoreError::Unavailable { .. })
                if failing_since.get_or_insert_with(Instant::now).elapsed() < patience => {}
            result => return result,
        }
        // Jitter keeps a restarted server's clients from all coming back at once.
        sleep(pause.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
        pause = (pause * 2).min(LONGEST_PAUSE);
    }
}
