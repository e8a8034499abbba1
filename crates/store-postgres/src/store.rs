use std::{fmt, sync::Arc, time::Duration};

use abide_store_api::{
    AgentQuery, AgentRecord, BlobId, BlobInfo, BlobQuery, Bytes, Change, ChangeQuery, Changes,
    Claim, Claimed, Commit, Damage, Entry, EntryQuery, Event, EventQuery, Lease, LocalAgentStore,
    Maintenance, Page, Receipt, Repair, Result, RunQuery, RunRecord, Stored, TreeCommit, TreeId,
    TreeQuery, TreeRecord, Watch, async_trait,
    backend::{Topic, validate, validate_claim},
};
use deadpool_postgres::Pool;

use crate::{
    append::{Appended, Appender},
    commit,
    connect::{Connector, DEFAULT_TIMEOUT, Settings},
    database::Database,
    handles::Handles,
    lease, maintenance, read,
    schema::{self, Schema},
    traffic::Traffic,
    watch::Wakeups,
};

/// A store in one schema of a PostgreSQL database, shared by any number of processes and machines.
///
/// Until it is dropped, the store runs a few background tasks on the Tokio runtime that opened it.
pub struct PostgresLocalAgentStore {
    database: Arc<Database>,
    appender: Appender,
    handles: Arc<Handles>,
    wakeups: Wakeups,
}

/// Options for [`PostgresLocalAgentStore::with_pool`].
#[derive(Clone)]
#[non_exhaustive]
pub struct PoolOptions {
    /// The name of the schema. The default is `abide`.
    pub schema: String,
    /// Whether to use prepared statements, which are faster but do not work behind a transaction
    /// pooler. The default is `false`.
    pub prepare: bool,
    /// The URL for a direct connection to use for `LISTEN`, because pooled connections discard
    /// notifications. Without one, `watch` polls.
    pub listen_url: Option<String>,
    /// How long a failing request is retried. The default is 30 seconds.
    pub timeout: Duration,
}

impl Default for PoolOptions {
    fn default() -> Self {
        let schema = schema::DEFAULT_NAME.to_owned();
        Self { schema, prepare: false, listen_url: None, timeout: DEFAULT_TIMEOUT }
    }
}

impl PostgresLocalAgentStore {
    /// Opens the store at a `postgres://` URL, and creates its schema if it does not exist.
    ///
    /// As with `psql`, settings that the URL omits come from the `PG*` variables and `~/.pgpass`.
    ///
    /// # Errors
    ///
    /// - [`Invalid`](abide_store_api::StoreError::Invalid) if the settings cannot work: for
    ///   example, a malformed URL, a wrong password, a missing privilege or a server older than
    ///   PostgreSQL 13.
    /// - [`NewerFormat`](abide_store_api::StoreError::NewerFormat) if a later release wrote the
    ///   schema, which is left unchanged.
    /// - [`Corrupt`](abide_store_api::StoreError::Corrupt) if the schema's format row is damaged.
    /// - [`Unavailable`](abide_store_api::StoreError::Unavailable) if the server cannot be reached.
    ///
    /// # Examples
    ///
    /// ```no_run
    /// # async fn open() -> abide_store_api::Result<()> {
    /// use abide_store_postgres::PostgresLocalAgentStore;
    ///
    /// let url = "postgres://app@db.example.com/app?schema=agents&sslmode=verify-full";
    /// let store = PostgresLocalAgentStore::connect(url).await?;
    /// # Ok(()) }
    /// ```
    pub async fn connect(url: &str) -> Result<Self> {
        let settings = Settings::load(url).await?;
        let database = settings.open().await?;
        let listener = database.direct.then_some(settings.connector);
        Ok(Self::start(database, listener))
    }

    /// Opens the store through an application's pool, and creates its schema if it does not exist.
    ///
    /// The store borrows a connection for one statement at a time, and leaves the connection's
    /// settings unchanged.
    ///
    /// # Errors
    ///
    /// Returns [`Invalid`](abide_store_api::StoreError::Invalid) if the schema name or `listen_url`
    /// is invalid. Otherwise fails in the same ways as [`connect`](Self::connect).
    ///
    /// # Examples
    ///
    /// ```no_run
    /// use abide_store_postgres::{PoolOptions, PostgresLocalAgentStore, deadpool_postgres::Pool};
    ///
    /// # async fn open(pool: Pool) -> abide_store_api::Result<()> {
    /// let mut options = PoolOptions::default();
    /// options.schema = "agents".to_owned();
    /// let store = PostgresLocalAgentStore::with_pool(pool, options).await?;
    /// # Ok(()) }
    /// ```
    pub async fn with_pool(pool: Pool, options: PoolOptions) -> Result<Self> {
        let PoolOptions { schema, prepare, listen_url, timeout } = options;
        let listener = match listen_url {
            Some(url) => Some(Settings::load(&url).await?.connector),
            None => None,
        };
        let place = format!("the Postgres schema {schema:?}");
        let schema = Schema::new(&schema)?;
        let traffic = Traffic::new(&pool).into();
        let database = Database {
            pool,
            traffic,
            owns_pool: false,
            schema,
            place,
            direct: prepare,
            timeout,
            failover_time: Duration::ZERO,
        };
        schema::ensure(&database, "").await?;
        Ok(Self::start(database, listener))
    }

    /// Brings the schema at `url` up to this release's format, creating it if necessary.
    ///
    /// Call this with a privileged role when the role that uses the store may not create tables. A
    /// schema that is already up to date is left unchanged.
    ///
    /// # Errors
    ///
    /// Fails in the same ways as [`connect`](Self::connect).
    pub async fn migrate(url: &str) -> Result<()> {
        schema::update_settings(&Settings::load(url).await?.open().await?).await
    }

    fn start(database: Database, listener: Option<Connector>) -> Self {
        let database = Arc::new(database);
        let appender = Appender::start(database.clone());
        let handles = Arc::new(Handles::new(database.clone()));
        let wakeups = Wakeups::start(database.clone(), handles.clone(), listener);
        Self { database, appender, handles, wakeups }
    }

    async fn commit_tree(&self, commit: Arc<TreeCommit>) -> Result<Receipt> {
        let receipt = match self.appender.try_append(&commit).await {
            Appended::Yes(receipt) => {
                self.wakeups.announce(commit.tree.clone());
                receipt
            }
            Appended::No => commit::tree(&self.database, &commit, false).await?,
            Appended::Maybe => commit::tree(&self.database, &commit, true).await?,
        };
        self.wakeups.wake(&Topic::Tree(commit.tree.clone()));
        if commit.changes.iter().any(|it| matches!(it, Change::SetQueue(_) | Change::SetDue(_))) {
            self.wakeups.wake(&Topic::Queues);
        }
        Ok(receipt)
    }
}

impl fmt::Debug for PostgresLocalAgentStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("PostgresLocalAgentStore").field(&self.database.place).finish()
    }
}

#[async_trait]
impl LocalAgentStore for PostgresLocalAgentStore {
    async fn commit(&self, commit: Commit) -> Result<Receipt> {
        validate(&commit)?;
        match commit {
            Commit::Tree(commit) => self.commit_tree(Arc::new(commit)).await,
            Commit::Entries(commit) => commit::entries(&self.database, &commit).await,
        }
    }

    async fn trees(&self, query: TreeQuery) -> Result<Page<TreeRecord>> {
        read::trees(&self.database, &query).await
    }

    async fn agents(&self, query: AgentQuery) -> Result<Page<Stored<AgentRecord>>> {
        read::agents(&self.database, &query).await
    }

    async fn runs(&self, query: RunQuery) -> Result<Page<Stored<RunRecord>>> {
        read::runs(&self.database, &query).await
    }

    async fn events(&self, query: EventQuery) -> Result<Page<Event>> {
        read::events(&self.database, &query).await
    }

    async fn blobs(&self, query: BlobQuery) -> Result<Page<BlobInfo>> {
        read::blobs(&self.database, &query).await
    }

    async fn blob(&self, tree: &TreeId, id: &BlobId) -> Result<Option<Bytes>> {
        read::blob(&self.database, tree, id).await
    }

    async fn entries(&self, query: EntryQuery) -> Result<Page<Entry>> {
        read::entries(&self.database, &query).await
    }

    async fn changes(&self, query: ChangeQuery) -> Result<Changes> {
        read::newest_runs(&self.database, query).await.map(Changes::Runs)
    }

    async fn claim(&self, claim: Claim) -> Result<Claimed> {
        validate_claim(&claim)?;
        lease::claim(&self.database, &self.handles, &claim).await
    }

    async fn renew(&self, lease: &Lease) -> Result<()> {
        lease::renew(&self.database, lease).await
    }

    async fn release(&self, lease: &Lease) -> Result<()> {
        lease::release(&self.database, lease).await?;
        self.handles.forget(lease.fence);
        self.wakeups.wake(&Topic::Queues);
        Ok(())
    }

    async fn watch(&self, watch: Watch) -> Result<()> {
        self.wakeups.watch(&watch).await
    }
}

#[async_trait]
impl Maintenance for PostgresLocalAgentStore {
    async fn check(&self) -> Result<Vec<Damage>> {
        maintenance::check(&self.database).await
    }

    async fn repair(&self) -> Result<Vec<Repair>> {
        maintenance::repair(&self.database).await
    }

    async fn reclaim(&self) -> Result<()> {
        maintenance::reclaim(&self.database).await
    }

    async fn size_bytes(&self) -> Result<u64> {
        maintenance::size_bytes(&self.database).await
    }
}
