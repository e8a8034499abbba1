//! The client, which implements the store by sending requests to a server.

mod address;
mod batcher;
mod transport;
mod upload;

use std::{fmt, sync::Arc, time::Duration};

use abide_store_api::{
    AgentQuery, AgentRecord, BlobId, BlobInfo, BlobQuery, Bytes, Claim, Claimed, Commit, Damage,
    Entry, EntryQuery, Event, EventQuery, Lease, LocalAgentStore, Maintenance, Page, Receipt,
    Repair, Result, RunQuery, RunRecord, StoreError, Stored, TreeId, TreeQuery, TreeRecord, Watch,
    async_trait, backend::validate,
};
use backon::{ExponentialBuilder, Retryable};
use serde::{Serialize, de::DeserializeOwned};
use tokio::{sync::Semaphore, time::Instant};

use self::{batcher::Batcher, transport::Transport};
use crate::wire::{self, BlobAddress, LongPoll, commits::Encoded, path};

/// The limit on retrying the first request. If a server has never answered, a wrong address is more
/// likely than a restart.
const FIRST_CONTACT_WINDOW: Duration = Duration::from_secs(5);

/// The limit on concurrent reads, each of which needs its own connection.
const MAX_READS: usize = 32;

/// Jitter lengthens each delay by up to 100%, so that a restarted server's clients do not all
/// reconnect at the same moment.
const BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(5))
    .with_max_delay(Duration::from_millis(250))
    .with_jitter()
    .without_max_times();

/// The timeouts of a [`RemoteLocalAgentStore`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct RemoteOptions {
    /// How long a request is retried after its first failure. The default is 30 seconds.
    pub patience: Duration,
    /// How long an attempt may neither send nor receive data before it fails. The default is 30
    /// seconds. One second is added for each 100 kB of the request's body, up to 8 MiB, because
    /// that much may still be in the network's buffers.
    pub timeout: Duration,
}

impl Default for RemoteOptions {
    fn default() -> Self {
        Self { patience: Duration::from_secs(30), timeout: Duration::from_secs(30) }
    }
}

/// A client for the store behind an abide server.
///
/// A request that fails is retried for a [limited time](RemoteOptions::patience), so a server
/// restart only causes a delay. Commit ids and fences make the retries safe. Leases expire by the
/// server's clock. Clones share their connections, and concurrent commits are batched into shared
/// requests.
#[derive(Clone)]
pub struct RemoteLocalAgentStore {
    transport: Arc<Transport>,
    batcher: Batcher,
    reads: Arc<Semaphore>,
    options: RemoteOptions,
}

impl RemoteLocalAgentStore {
    /// Connects to the server at `url`, which may end in a reverse proxy's path prefix.
    ///
    /// # Errors
    ///
    /// - [`StoreError::Invalid`] if the URL or token is malformed, the token is rejected, the
    ///   certificate is not trusted, the server uses another protocol version, or the server is not
    ///   abide.
    /// - [`StoreError::Unavailable`] if the server cannot be reached.
    ///
    /// No error contains the token.
    ///
    /// # Examples
    ///
    /// ```no_run
    /// use abide_store_remote::RemoteLocalAgentStore;
    ///
    /// # async fn example(token: &str) -> abide_store_api::Result<()> {
    /// let store = RemoteLocalAgentStore::connect("https://example.com/abide", token).await?;
    /// # Ok(()) }
    /// ```
    pub async fn connect(url: &str, token: &str) -> Result<Self> {
        Self::connect_with(url, token, RemoteOptions::default()).await
    }

    /// Like [`connect`](Self::connect), but with custom timeouts.
    ///
    /// # Errors
    ///
    /// Fails in the same ways as [`connect`](Self::connect).
    ///
    /// # Examples
    ///
    /// ```no_run
    /// use std::time::Duration;
    ///
    /// use abide_store_remote::{RemoteLocalAgentStore, RemoteOptions};
    ///
    /// # async fn example(url: &str, token: &str) -> abide_store_api::Result<()> {
    /// let mut options = RemoteOptions::default();
    /// options.patience = Duration::from_secs(120);
    /// let store = RemoteLocalAgentStore::connect_with(url, token, options).await?;
    /// # Ok(()) }
    /// ```
    pub async fn connect_with(url: &str, token: &str, options: RemoteOptions) -> Result<Self> {
        let transport = Arc::new(Transport::new(url, token, options.timeout).await?);
        with_retries(options.patience.min(FIRST_CONTACT_WINDOW), || transport.handshake()).await?;
        let reads = Arc::new(Semaphore::new(MAX_READS));
        Ok(Self { batcher: Batcher::start(transport.clone()), reads, transport, options })
    }

    async fn call<A: DeserializeOwned>(&self, path: &str, request: impl Serialize) -> Result<A> {
        let body = Bytes::from(wire::to_json(&request));
        with_retries(self.options.patience, || self.transport.json(path, wire::JSON, body.clone()))
            .await
    }

    async fn read<A: DeserializeOwned>(&self, path: &str, query: impl Serialize) -> Result<A> {
        let _permit = self.reads.acquire().await;
        self.call(path, query).await
    }

    fn only_on_the_server(&self, task: &str) -> StoreError {
        let address = self.transport.address();
        StoreError::Invalid(format!(
            "cannot {task} {address} over HTTP: do it on the server, using the URL of its store"
        ))
    }
}

#[async_trait]
impl LocalAgentStore for RemoteLocalAgentStore {
    async fn commit(&self, commit: Commit) -> Result<Receipt> {
        // The server validates the commit too, but only after the upload.
        validate(&commit)?;
        let commit = Encoded::new(commit);
        let mut attempts = 0_u32;
        let attempt = || {
            attempts = attempts.saturating_add(1);
            self.batcher.send(commit.clone())
        };
        match with_retries(self.options.patience, attempt).await {
            // An earlier attempt may have applied, and `Invalid` would claim that none did.
            Err(error @ StoreError::Invalid(_)) if attempts > 1 => {
                Err(StoreError::unavailable("cannot tell whether a commit applied", error))
            }
            result => result,
        }
    }

    async fn trees(&self, query: TreeQuery) -> Result<Page<TreeRecord>> {
        self.read(path::TREES, query).await
    }

    async fn agents(&self, query: AgentQuery) -> Result<Page<Stored<AgentRecord>>> {
        self.read(path::AGENTS, query).await
    }

    async fn runs(&self, query: RunQuery) -> Result<Page<Stored<RunRecord>>> {
        self.read(path::RUNS, query).await
    }

    async fn events(&self, query: EventQuery) -> Result<Page<Event>> {
        self.read(path::EVENTS, query).await
    }

    async fn blobs(&self, query: BlobQuery) -> Result<Page<BlobInfo>> {
        self.read(path::BLOBS, query).await
    }

    async fn blob(&self, tree: &TreeId, id: &BlobId) -> Result<Option<Bytes>> {
        let _permit = self.reads.acquire().await;
        let body = Bytes::from(wire::to_json(&BlobAddress { tree: tree.clone(), id: id.clone() }));
        with_retries(self.options.patience, || {
            self.transport.post(path::BLOB, wire::JSON, body.clone())
        })
        .await
    }

    async fn entries(&self, query: EntryQuery) -> Result<Page<Entry>> {
        self.read(path::ENTRIES, query).await
    }

    async fn claim(&self, claim: Claim) -> Result<Claimed> {
        self.call(path::CLAIM, claim).await
    }

    async fn renew(&self, lease: &Lease) -> Result<()> {
        self.call(path::RENEW, lease).await
    }

    async fn release(&self, lease: &Lease) -> Result<()> {
        self.call(path::RELEASE, lease).await
    }

    async fn watch(&self, watch: Watch) -> Result<()> {
        // Each long poll ends well within the timeout, so a timeout still means the server is down.
        let wait_ms = (self.options.timeout / 2).as_millis().try_into().unwrap_or(u64::MAX);
        let poll = LongPoll { until: watch, wait_ms };
        while !self.call::<bool>(path::WATCH, &poll).await? {}
        Ok(())
    }
}

/// Every method returns [`StoreError::Invalid`], because maintenance needs direct access to the
/// server's files or database.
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
        write!(f, "RemoteLocalAgentStore({})", self.transport.address())
    }
}

/// Retries `attempt` while the store is unavailable, for up to `patience` after the first failure.
async fn with_retries<T, F: Future<Output = Result<T>>>(
    patience: Duration,
    attempt: impl FnMut() -> F,
) -> Result<T> {
    let mut failing_since = None;
    let should_retry = |error: &StoreError| {
        matches!(error, StoreError::Unavailable { .. })
            && failing_since.get_or_insert_with(Instant::now).elapsed() < patience
    };
    attempt.retry(BACKOFF).when(should_retry).await
}
