//! A connection wrapper that caches statements and converts SQLite errors to store errors.

use std::{sync::Arc, thread, time::Duration};

use abide_store_api::{Json, Result};
use rusqlite::{
    Connection, OpenFlags, OptionalExtension, Params, Row, config::DbConfig, types::Type,
};

use crate::location::Location;

/// How long to wait for another connection's lock.
pub(crate) const BUSY_TIMEOUT: Duration = Duration::from_secs(60);

/// One connection. All methods block the calling thread.
#[derive(Debug)]
pub(crate) struct Db {
    pub(crate) connection: Connection,
    pub(crate) location: Arc<Location>,
}

impl Db {
    /// Connects to a file that is known to be a store.
    pub(crate) fn open(location: &Arc<Location>) -> Result<Self> {
        let db = Self::connect(location)?;
        db.configure()?;
        Ok(db)
    }

    /// Connects without reading the file.
    pub(crate) fn connect(location: &Arc<Location>) -> Result<Self> {
        let connect = || {
            let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
            let mut connection = Connection::open_with_flags(location.database(), flags)?;
            connection.busy_handler(Some(wait_for_lock))?;
            connection.set_prepared_statement_cache_capacity(64);
            // Otherwise SQLite plans some statements again for each set of parameters.
            connection.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_QPSG, true)?;
            Ok(connection)
        };
        let connection = connect().map_err(|error| location.sql_error(error))?;
        Ok(Self { connection, location: location.clone() })
    }

    /// Makes commits and checkpoints durable.
    ///
    /// Every connection needs these settings, because the last connection to close runs a
    /// checkpoint. The write-ahead log is kept short, because overwriting an old part of it syncs
    /// faster than extending it.
    pub(crate) fn configure(&self) -> Result<()> {
        self.script(
            "PRAGMA synchronous = FULL;
             PRAGMA fullfsync = ON;
             PRAGMA wal_autocheckpoint = 512;
             PRAGMA journal_size_limit = 16777216;",
        )
    }

    /// Calls rusqlite directly, and converts its error.
    pub(crate) fn with<T>(
        &self,
        call: impl FnOnce(&Connection) -> rusqlite::Result<T>,
    ) -> Result<T> {
        call(&self.connection).map_err(|error| self.location.sql_error(error))
    }

    /// Runs statements that are not worth caching.
    pub(crate) fn script(&self, sql: &str) -> Result<()> {
        self.with(|connection| connection.execute_batch(sql))
    }

    /// Runs a statement that returns no rows.
    pub(crate) fn execute(&self, sql: &str, params: impl Params) -> Result<()> {
        self.with(|connection| connection.prepare_cached(sql)?.execute(params).map(drop))
    }

    /// Reads a query's first row.
    pub(crate) fn row<T>(
        &self,
        sql: &str,
        params: impl Params,
        read: impl FnOnce(&Row) -> rusqlite::Result<T>,
    ) -> Result<Option<T>> {
        self.with(|connection| connection.prepare_cached(sql)?.query_row(params, read).optional())
    }

    /// Reads the first column of a query's first row.
    pub(crate) fn value<T: rusqlite::types::FromSql>(
        &self,
        sql: &str,
        params: impl Params,
    ) -> Result<Option<T>> {
        self.row(sql, params, |row| row.get(0))
    }

    /// Passes a query's rows to `take` as a lazy iterator, so only the rows that it consumes are
    /// read.
    pub(crate) fn rows<T, U>(
        &self,
        sql: &str,
        params: impl Params,
        read: impl FnMut(&Row) -> rusqlite::Result<T>,
        take: impl FnOnce(&mut dyn Iterator<Item = T>) -> U,
    ) -> Result<U> {
        self.with(|connection| {
            until_error(connection.prepare_cached(sql)?.query_map(params, read)?, take)
        })
    }

    /// Runs `read` in a transaction, so that it sees a consistent snapshot of the store.
    pub(crate) fn snapshot<T>(&self, read: impl FnOnce(&Self) -> Result<T>) -> Result<T> {
        self.execute("BEGIN", [])?;
        let outcome = read(self);
        self.roll_back();
        outcome
    }

    /// Rolls back the current transaction, if there still is one.
    pub(crate) fn roll_back(&self) {
        if !self.connection.is_autocommit() {
            // If this fails, the next `BEGIN` fails too and reports the error to its caller.
            self.execute("ROLLBACK", []).ok();
        }
    }
}

/// Passes the values of `items` to `take`, stopping at the first error, and returns that error if
/// there was one.
fn until_error<T, U, E>(
    items: impl Iterator<Item = Result<T, E>>,
    take: impl FnOnce(&mut dyn Iterator<Item = T>) -> U,
) -> Result<U, E> {
    let mut failure = None;
    let taken = take(&mut items.map_while(|item| item.map_err(|error| failure = Some(error)).ok()));
    failure.map_or(Ok(taken), Err)
}

/// Sleeps before the next attempt to acquire a lock. Returns `false` after [`BUSY_TIMEOUT`].
///
/// SQLite's default busy handler soon backs off to 100 ms, which is long enough for hundreds of
/// commits.
pub(crate) fn wait_for_lock(tries: i32) -> bool {
    const QUICK_TRIES: u32 = 100;
    const QUICK_PAUSE: Duration = Duration::from_micros(100);
    const SLOW_PAUSE: Duration = Duration::from_millis(2);

    let slow_tries = tries.unsigned_abs().saturating_sub(QUICK_TRIES);
    thread::sleep(if slow_tries == 0 { QUICK_PAUSE } else { SLOW_PAUSE });
    SLOW_PAUSE * slow_tries < BUSY_TIMEOUT
}

/// Reads a text column as an id.
pub(crate) fn id<T: for<'a> From<&'a str>>(row: &Row, column: usize) -> rusqlite::Result<T> {
    Ok(row.get_ref(column)?.as_str()?.into())
}

/// Reads a text column as JSON.
pub(crate) fn json(row: &Row, column: usize) -> rusqlite::Result<Json> {
    Json::parse(row.get::<_, String>(column)?).map_err(|error| parse_error(column, error))
}

/// Returns the error for a text column that cannot be parsed.
pub(crate) fn parse_error(
    column: usize,
    cause: impl std::error::Error + Send + Sync + 'static,
) -> rusqlite::Error {
    rusqlite::Error::FromSqlConversionFailure(column, Type::Text, cause.into())
}
