//! Tells a store from any other file, and makes one of an empty file.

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
/// A commit logs each page that it changes whole, and most events are far smaller than a page.
const PAGE_BYTES: u32 = 1_024;

const TABLES: &str = include_str!("tables.sql");
pub(crate) const INDEXES: &str = include_str!("indexes.sql");

#[derive(PartialEq)]
enum Contents {
    /// Nothing, which is also what a process leaves if it is killed while it creates the store.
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
        // Another process may have got here first.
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
            // A store that does not open cannot be repaired, so the usual advice would not help.
            Err(StoreError::corrupt(location, format!("{error}: {BEYOND_REPAIR}")))
        }
        other => other.map_err(|error| location.sql_error(error)),
    };
    // Counting reads the schema, which shows early whether it is damaged.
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

/// What to do about damage that a repair cannot mend.
pub(crate) const BEYOND_REPAIR: &str =
    "restore a copy, or salvage what is left with the `.recover` command of sqlite3";

/// Keeps the connection from folding a log that it found into the file as it closes. An empty log
/// may be its own, and is still cleared away.
fn leave_untouched(db: &Db) {
    if !matches!(db.location.size_bytes("-wal"), Ok(0)) {
        db.connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true).ok();
    }
}

/// The switch turns a read lock into a write lock. SQLite never waits for that, lest two
/// connections wait for each other, so the waiting is done here.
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
