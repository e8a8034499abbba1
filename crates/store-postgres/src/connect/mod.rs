//! Turns a URL into connections, following libpq's rules.

mod auth;
mod connector;
mod error;
mod names;
mod params;
mod passfile;
mod service;
mod socket;
mod target;
mod tls;
mod verifier;

use std::time::Duration;

use abide_store_api::{Result, StoreError};
use deadpool_postgres::{Manager, ManagerConfig, Pool, QueueMode};
use tokio_postgres::Config;

use self::params::{Params, invalid};
pub(crate) use self::{
    connector::{Connection, Connector},
    error::Unacceptable,
    tls::ADVICE as TLS_ADVICE,
};
use crate::{
    database::Database,
    schema::{self, Schema},
    traffic::Traffic,
};

pub(crate) const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);
const DEFAULT_POOL_SIZE: u16 = 8;

/// Returns the password that a connection to `url` would use.
///
/// The password comes from the URL, the service file, `PGPASSWORD` or the password file, in that
/// order. Returns `None` if there is none or the URL is invalid. This function may block while it
/// reads those files.
///
/// # Examples
///
/// ```
/// let password = abide_store_postgres::password("postgres://app:p%40ss@localhost/app");
/// assert_eq!(password.as_deref(), Some("p@ss"));
/// ```
pub fn password(url: &str) -> Option<String> {
    let params = resolve(url)?;
    params.servers().find_map(|server| params.password(server))
}

/// Returns the parameters of `url`, with those from the environment if they are valid.
fn resolve(url: &str) -> Option<Params> {
    Params::parse(url).and_then(Params::or_environment).or_else(|_| Params::parse(url)).ok()
}

/// Returns the local files that grant access to the database at `url`.
///
/// These are the server's Unix sockets, the password file, the service file and the TLS client key,
/// all as absolute paths. A sandbox can hide them to keep a process away from the store. The list
/// is empty if the URL is invalid.
pub fn local_paths(url: &str) -> Vec<std::path::PathBuf> {
    let Some(params) = resolve(url) else { return Vec::new() };
    let local = params.servers().filter(|(host, _)| host.starts_with('/'));
    let sockets = local.map(|(host, port)| format!("{host}/.s.PGSQL.{}", port.unwrap_or("5432")));
    let files =
        ["passfile", "servicefile", "sslkey"].into_iter().filter_map(|name| params.get(name));
    sockets.chain(files.map(str::to_owned)).filter_map(|it| std::path::absolute(it).ok()).collect()
}

/// Returns a form of `url` that is safe to display: only its user, hosts, database and schema.
///
/// An invalid URL is shown as `postgres://…`, because any part of it may be the password.
///
/// # Examples
///
/// ```
/// let shown = abide_store_postgres::display_url("postgres://app:secret@localhost/app");
/// assert_eq!(shown, "postgres://app@localhost/app");
/// ```
pub fn display_url(url: &str) -> String {
    Params::parse(url).map_or_else(|_| "postgres://…".to_owned(), |params| params.to_string())
}

/// The settings from a URL and the environment.
pub(crate) struct Settings {
    pub(crate) connector: Connector,
    place: String,
    schema: Schema,
    pool_size: u16,
    timeout: Duration,
    /// Whether there is a transaction pooler, if the URL specifies it with `pgbouncer`.
    pooler: Option<bool>,
    application_name: String,
}

impl Settings {
    pub(crate) async fn load(url: &str) -> Result<Self> {
        let params = Params::parse(url)?;
        let reading_files = tokio::task::spawn_blocking(|| Self::new(&params.or_environment()?));
        reading_files
            .await
            .map_err(|error| StoreError::unavailable("cannot open Postgres", error))?
    }

    fn new(params: &Params) -> Result<Self> {
        let positive = |name| {
            let number = params.parsed::<std::num::NonZeroU16>(name, "a number from 1 to 65535");
            number.map(|number| number.map(u16::from))
        };
        Ok(Self {
            connector: Connector::new(params)?,
            place: params.to_string(),
            schema: Schema::new(params.get("schema").unwrap_or(schema::DEFAULT_NAME))?,
            pool_size: positive("pool_size")?.unwrap_or(DEFAULT_POOL_SIZE),
            timeout: positive("timeout")?
                .map_or(DEFAULT_TIMEOUT, |s| Duration::from_secs(s.into())),
            pooler: params.parsed("pgbouncer", "true or false")?,
            application_name: params.get("application_name").unwrap_or_default().to_owned(),
        })
    }

    /// Creates the database handle with a new pool. It assumes a pooler until `direct` is set.
    fn database(&self) -> Result<Database> {
        // Only the connector has the settings, so the pool cannot print the password.
        let manager =
            Manager::from_connect(Config::new(), self.connector.clone(), ManagerConfig::default());
        // The most recently used connection has the server process with the warmest caches.
        let pool = Pool::builder(manager).queue_mode(QueueMode::Lifo);
        let pool = pool.max_size(self.pool_size.into()).build().map_err(invalid)?;
        Ok(Database {
            traffic: Traffic::new(&pool).into(),
            pool,
            owns_pool: true,
            schema: self.schema.clone(),
            place: self.place.clone(),
            direct: false,
            timeout: self.timeout,
            failover_time: self.connector.failover_time(),
        })
    }

    /// Returns a handle to the database, after creating or checking its schema.
    pub(crate) async fn open(&self) -> Result<Database> {
        let mut database = self.database()?;
        let is_direct = schema::ensure(&database, &self.application_name).await?;
        database.direct = self.pooler.map_or(is_direct, |pooler| !pooler);
        Ok(database)
    }
}
