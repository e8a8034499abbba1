//! Repairs the file and shrinks it. Other connections may go on reading, and wait to write.

use std::{path::PathBuf, time::Duration};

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

/// How long to keep writers waiting for readers to leave the log, so that it can be emptied.
const LOG_PATIENCE: Duration = Duration::from_secs(10);

pub(crate) fn reclaim(db: &Db) -> Result<()> {
    let turnstile = Turnstile::open(&db.location)?;
    turnstile.pass(|| receipts::expire(db))?;
    turnstile.pass(|| db.script("VACUUM"))?;
    // The file shrinks when the log is folded into it.
    db.with(|connection| connection.busy_timeout(LOG_PATIENCE))?;
    match turnstile.pass(|| db.value("PRAGMA wal_checkpoint(TRUNCATE)", []))? {
        Some(true) => {
            Err(db.location.unavailable("a long read or write keeps it from shrinking: try again"))
        }
        _ => Ok(()),
    }
}

/// Mends what it can. If damage remains, that is the error.
pub(crate) fn repair(db: &Db) -> Result<Vec<Repair>> {
    let found = check::all(db)?;
    let Some(first) = found.first() else { return Ok(Vec::new()) };
    let backup = back_up(db)?;
    let beyond_repair = |Damage { place, problem, .. }: &Damage| {
        let problem = format!(
            "{problem}, which cannot be mended: {BEYOND_REPAIR} (the file as it was is kept as \
             {backup:?})"
        );
        StoreError::corrupt(place, problem)
    };
    let actions = mend(db).map_err(|error| match error {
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

/// Copies the store page by page, damage and all.
fn back_up(db: &Db) -> Result<PathBuf> {
    let path = db.location.beside(&format!(".before-repair-{}", Timestamp::now().0));
    create_file(&path).map_err(|error| db.location.io_error(error))?;
    let step = db.with(|source| {
        let mut copy = Connection::open(&path)?;
        copy.pragma_update(None, "fullfsync", true)?;
        Backup::new(source, &mut copy)?.step(-1)
    })?;
    match step {
        StepResult::Done => Ok(path),
        _ => Err(db.location.unavailable("it was too busy to be copied: try again")),
    }
}

/// Returns what it did. After an error, the connection must be dropped to undo the rest.
fn mend(db: &Db) -> Result<Vec<String>> {
    let turnstile = Turnstile::open(&db.location)?;
    let mut actions = Vec::new();
    let rebuild = !check::structure(db)?.is_empty();
    turnstile.pass(|| db.script("BEGIN IMMEDIATE"))?;
    if rebuild {
        // `DROP INDEX` and `REINDEX` read the old index in order to free it, so they fail on a
        // broken page. This forgets the indexes instead, and `VACUUM` then drops their pages.
        db.script(
            "PRAGMA writable_schema = ON;
             DELETE FROM sqlite_schema WHERE type = 'index';
             PRAGMA writable_schema = RESET;",
        )?;
        db.script(INDEXES)?;
        actions.push("rebuilt every index".to_owned());
    }
    for rule in check::rules() {
        let Some(sweep) = rule.sweep() else { continue };
        let count = db.with(|connection| connection.execute(&sweep, []))?;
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
