use std::{fmt, sync::Arc, time::Duration};

use abide_store_api::{
    AgentQuery, AgentRecord, BlobId, BlobInfo, BlobQuery, Bytes, Change, Claim, Claimed, Commit,
    Damage, Entry, EntryQuery, Event, EventQuery, Lease, LocalAgentStore, Maintenance, Page,
    Receipt, Repair, Result, RunQuery, RunRecord, Stored, TreeCommit, TreeId, TreeQuery,
    TreeRecord, Watch, async_trait,
    backend::{Topic, validate, validate_claim},
};
use deadpool_postgres::Pool;

use crate::{
    append::{Appended, Appender},
    commit,
    connect::{Connector, DEFAULT_TIMEOUT, Settings},
    database::Database,
    lease, maintenance, read,
    schema::{self, Schema},
    watch::Wakeups,
};

/// Keeps agents in one schema of a PostgreSQL database, for any number of processes and machines.
///
/// It runs a few tasks on the Tokio runtime that opened it, until it is dropped.
pub struct PostgresLocalAgentStore {
    database: Arc<Database>,
    appender: Appender,
    wakeups: Wakeups,
}

/// How a store uses an application's pool.
#[derive(Clone)]
#[non_exhaustive]
pub struct PoolOptions {
    /// The schema. The default is `abide`.
    pub schema: String,
    /// Whether to prepare statements, which is faster but wrong behind a transaction pooler. The
    /// default is not to.
    pub prepare: bool,
    /// The URL of a direct connection to LISTEN on, as a pool's connections drop notifications.
    /// Without one, `watch` polls.
    pub listen_url: Option<String>,
    /// For how long a request is tried again. The default is 30 seconds.
    pub timeout: Duration,
}

impl Default for PoolOptions {
    fn default() -> Self {
        let schema = schema::DEFAULT_NAME.to_owned();
        Self { schema, prepare: false, listen_url: None, timeout: DEFAULT_TIMEOUT }
    }
}

impl PostgresLocalAgentStore {
    /// Opens the store at a `postgres://` URL, and creates its schema if there is none.
    ///
    /// What the URL leaves out comes from the `PG*` variables and `~/.pgpass`, as for `psql`.
    /// Settings that cannot work, such as a wrong password, are
    /// [`Invalid`](abide_store_api::StoreError::Invalid).
    pub async fn connect(url: &str) -> Result<Self> {
        let settings = Settings::load(url).await?;
        let mut database = settings.database()?;
        schema::ensure(&database).await?;
        database.direct = settings.is_direct(&database).await?;
        let listener = database.direct.then_some(settings.connector);
        Ok(Self::start(database, listener))
    }

    /// Opens the store through an application's pool, and creates its schema if there is none.
    ///
    /// It borrows a connection for one statement at a time, and changes none of its settings.
    pub async fn with_pool(pool: Pool, options: PoolOptions) -> Result<Self> {
        let PoolOptions { schema, prepare, listen_url, timeout } = options;
        let listener = match listen_url {
            Some(url) => Some(Settings::load(&url).await?.connector),
            None => None,
        };
        let place = format!("the Postgres schema {schema:?}");
        let schema = Schema::new(&schema)?;
        let database = Database { pool, owns_pool: false, schema, place, direct: prepare, timeout };
        schema::ensure(&database).await?;
        Ok(Self::start(database, listener))
    }

    /// Brings the schema at `url` to this release's format, for roles that may not do so
    /// themselves. It changes nothing in a schema that is up to date.
    pub async fn migrate(url: &str) -> Result<()> {
        schema::ensure(&Settings::load(url).await?.database()?).await
    }

    fn start(database: Database, listener: Option<Connector>) -> Self {
        let database = Arc::new(database);
        let appender = Appender::start(database.clone());
        let wakeups = Wakeups::start(database.clone(), listener);
        Self { database, appender, wakeups }
    }

    async fn commit_tree(&self, commit: Arc<TreeCommit>) -> Result<Receipt> {
        let receipt = match self.appender.offer(&commit).await {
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

    async fn claim(&self, claim: Claim) -> Result<Claimed> {
        validate_claim(&claim)?;
        lease::claim(&self.database, &claim).await
    }

    async fn renew(&self, lease: &Lease) -> Result<()> {
        lease::renew(&self.database, lease).await
    }

    async fn release(&self, lease: &Lease) -> Result<()> {
        lease::release(&self.database, lease).await?;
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
