//! Repairs and shrinks the file. Meanwhile, other connections can read but must wait to write.

use std::{fs, path::PathBuf, time::Duration};

use abide_store_api::{Damage, Repair, Result, StoreError, Timestamp};
use rusqlite::{
    Connection,
    backup::{Backup, StepResult},
};

use crate::{
    check,
    db::Db,
    location::create_file,
    receipts,
    schema::{BEYOND_REPAIR, INDEXES},
    turnstile::Turnstile,
};

/// How long to wait for readers to finish with the write-ahead log so that it can be truncated.
/// Writers are blocked during this time.
const CHECKPOINT_TIMEOUT: Duration = Duration::from_secs(10);

pub(crate) fn reclaim(db: &Db) -> Result<()> {
    let turnstile = Turnstile::open(&db.location)?;
    turnstile.pass(|| receipts::expire(db))?;
    turnstile.pass(|| db.script("VACUUM"))?;
    // The file shrinks only when the log is checkpointed into it.
    db.with(|connection| connection.busy_timeout(CHECKPOINT_TIMEOUT))?;
    match turnstile.pass(|| db.value("PRAGMA wal_checkpoint(TRUNCATE)", []))? {
        Some(true) => {
            Err(db.location.unavailable("a long read or write prevents shrinking it: try again"))
        }
        _ => Ok(()),
    }
}

/// Repairs as much as possible, and returns an error if any damage remains.
pub(crate) fn repair(db: &Db) -> Result<Vec<Repair>> {
    let found = check::all(db)?;
    let Some(first) = found.first() else { return Ok(Vec::new()) };
    let backup = back_up(db, "before-repair")?;
    let beyond_repair = |Damage { place, problem, .. }: &Damage| {
        let problem = format!(
            "{problem}, which cannot be repaired: {BEYOND_REPAIR} (the original file is saved as \
             {backup:?})"
        );
        StoreError::corrupt(place, problem)
    };
    let actions = apply_repairs(db).map_err(|error| match error {
        StoreError::Corrupt { .. } => beyond_repair(first),
        other => other,
    })?;
    if let Some(left) = check::all(db)?.first() {
        return Err(beyond_repair(left));
    }
    let (place, backup) = (db.location.to_string(), backup.display().to_string());
    let repair = |action: String| Repair::new(place.clone(), action, backup.clone());
    Ok(actions.into_iter().map(repair).collect())
}

/// Copies the store page by page, including any damaged pages, to a file named after `purpose`.
pub(crate) fn back_up(db: &Db, purpose: &str) -> Result<PathBuf> {
    let path = db.location.beside(&format!(".{purpose}-{}", Timestamp::now().0));
    create_file(&path).map_err(|error| db.location.io_error(error))?;
    let step = db.with(|source| {
        let mut copy = Connection::open(&path)?;
        copy.pragma_update(None, "fullfsync", true)?;
        Backup::new(source, &mut copy)?.step(-1)
    });
    if matches!(step, Ok(StepResult::Done)) {
        return Ok(path);
    }
    fs::remove_file(&path).ok();
    step.and(Err(db.location.unavailable("the store is too busy to back up: try again")))
}

/// Rebuilds damaged indexes and deletes orphaned rows, and returns a description of each action.
///
/// After an error, the caller must drop the connection to roll back the unfinished transaction.
fn apply_repairs(db: &Db) -> Result<Vec<String>> {
    let turnstile = Turnstile::open(&db.location)?;
    let mut actions = Vec::new();
    let rebuild = !check::structure(db)?.is_empty();
    turnstile.pass(|| db.script("BEGIN IMMEDIATE"))?;
    if rebuild {
        // `DROP INDEX` and `REINDEX` read the old index in order to free it, so they fail on a
        // corrupt page. Remove the indexes from the schema instead, and let `VACUUM` drop their
        // pages.
        db.script(
            "PRAGMA writable_schema = ON;
             DELETE FROM sqlite_schema WHERE type = 'index';
             PRAGMA writable_schema = RESET;",
        )?;
        db.script(INDEXES)?;
        actions.push("rebuilt every index".to_owned());
    }
    for rule in check::rules() {
        let Some(sql) = rule.delete_orphans_sql() else { continue };
        let count = db.with(|connection| connection.execute(&sql, []))?;
        if count > 0 {
            actions.push(format!("deleted {count} from {} where {}", rule.table, rule.problem));
        }
    }
    db.script("COMMIT")?;
    if rebuild {
        turnstile.pass(|| db.script("VACUUM"))?;
    }
    Ok(actions)
}
