//! Recognises whether a file is a store, and initialises an empty file as one.

use std::sync::Arc;

use abide_store_api::{Result, StoreError};
use rusqlite::{Connection, ErrorCode, config::DbConfig};

use crate::{
    db::{Db, wait_for_lock},
    location::Location,
};

/// "abid" in ASCII.
const APPLICATION_ID: i32 = 0x6162_6964;
const FORMAT: u32 = 1;
/// Pages are small because a commit logs every changed page in full, and most events are much
/// smaller than a page.
const PAGE_BYTES: u32 = 1_024;

const TABLES: &str = include_str!("tables.sql");
pub(crate) const INDEXES: &str = include_str!("indexes.sql");

#[derive(PartialEq)]
enum Contents {
    /// An empty database. A process that is killed while it creates the store also leaves one.
    Blank,
    Store,
}

/// Connects to the store at `location`, and creates its tables if the file is empty.
pub(crate) fn open(location: &Arc<Location>) -> Result<Db> {
    let db = Db::connect(location)?;
    let contents = db.snapshot(identify).inspect_err(|_| leave_untouched(&db))?;
    db.configure()?;
    // This affects only an empty file.
    db.script(&format!("PRAGMA page_size = {PAGE_BYTES}"))?;
    db.with(switch_to_wal)?;
    if contents == Contents::Blank {
        db.execute("BEGIN IMMEDIATE", [])?;
        // Another process may have created the tables first.
        if identify(&db)? == Contents::Blank {
            db.script(&format!(
                "{TABLES}{INDEXES}
                 PRAGMA application_id = {APPLICATION_ID};
                 PRAGMA user_version = {FORMAT};"
            ))?;
        }
        db.execute("COMMIT", [])?;
    }
    Ok(db)
}

fn identify(db: &Db) -> Result<Contents> {
    let location = &db.location;
    let number = |sql| match db.connection.query_row(sql, [], |row| row.get::<_, i32>(0)) {
        Err(error) if error.sqlite_error_code() == Some(ErrorCode::NotADatabase) => {
            Err(location.not_a_store("it is not a SQLite database"))
        }
        Err(error) if error.sqlite_error_code() == Some(ErrorCode::DatabaseCorrupt) => {
            // A store that cannot be opened cannot be repaired, so do not suggest a repair.
            Err(StoreError::corrupt(location, format!("{error}: {BEYOND_REPAIR}")))
        }
        other => other.map_err(|error| location.sql_error(error)),
    };
    // Counting parses the schema, so a damaged schema is detected early.
    let objects = || number("SELECT count(*) FROM sqlite_schema");
    match (number("PRAGMA application_id")?, number("PRAGMA user_version")?.cast_unsigned()) {
        (APPLICATION_ID, FORMAT) => objects().map(|_| Contents::Store),
        (APPLICATION_ID, found) if found > FORMAT => {
            Err(StoreError::NewerFormat { place: location.to_string(), found, supported: FORMAT })
        }
        (0, 0) if objects()? == 0 => Ok(Contents::Blank),
        _ => Err(location.not_a_store("it is another program's SQLite database")),
    }
}

/// Advice for damage that a repair cannot fix.
pub(crate) const BEYOND_REPAIR: &str =
    "restore a copy, or salvage what is left with the `.recover` command of sqlite3";

/// Stops the connection from checkpointing an existing write-ahead log into the file when it
/// closes.
///
/// This connection may have created an empty log itself, so an empty log is still deleted.
fn leave_untouched(db: &Db) {
    if !matches!(db.location.size_bytes("-wal"), Ok(0)) {
        db.connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true).ok();
    }
}

/// Switches the database to WAL mode, retrying while it is busy.
///
/// The switch upgrades a read lock to a write lock. To avoid a deadlock, SQLite never calls the
/// busy handler for such an upgrade, so this function has to wait itself.
fn switch_to_wal(connection: &Connection) -> rusqlite::Result<()> {
    let mut tries = 0..;
    loop {
        match connection.pragma_update(None, "journal_mode", "WAL") {
            Err(error)
                if error.sqlite_error_code() == Some(ErrorCode::DatabaseBusy)
                    && tries.next().is_some_and(wait_for_lock) => {}
            outcome => return outcome,
        }
    }
}
