use abide_store_api::{Result, StoreError};
use futures_util::{FutureExt, future::join_all};

use super::new_db;
use crate::{db::Db, turnstile::Turnstile, writer::Writer};

type Work = fn(&Db) -> Result<()>;

const PUT: Work = |db| db.script("INSERT INTO notes VALUES (1)");

/// The outcome of jobs that were all queued before their batch began.
struct Outcome {
    answers: Vec<Result<()>>,
    notes: u64,
    pages_logged: u64,
}

async fn run_together(setup: &str, jobs: &[Work]) -> Outcome {
    let (_dir, db) = new_db();
    db.script(&format!("CREATE TABLE notes (note); {setup}; PRAGMA wal_checkpoint(TRUNCATE)"))
        .unwrap();
    let other = Db::open(&db.location).unwrap();
    let writer = Writer::start(db).unwrap();

    other.script("BEGIN IMMEDIATE").unwrap();
    let mut calls: Vec<_> = jobs.iter().map(|job| writer.write(*job).boxed()).collect();
    assert!(calls.iter_mut().all(|call| call.now_or_never().is_none()));
    other.roll_back();

    Outcome {
        answers: join_all(calls).await,
        notes: other.value("SELECT count(*) FROM notes", []).unwrap().unwrap(),
        pages_logged: other.row("PRAGMA wal_checkpoint", [], |row| row.get(1)).unwrap().unwrap(),
    }
}

#[tokio::test]
async fn jobs_that_wait_together_share_one_transaction() {
    let outcome = run_together("", &[PUT; 20]).await;
    assert!(outcome.answers.iter().all(Result::is_ok));
    assert_eq!((outcome.notes, outcome.pages_logged), (20, 1));
}

#[tokio::test]
async fn a_transaction_holds_up_to_256_jobs() {
    // Each transaction logs the one page that it changes.
    let count: Work = |db| db.script("UPDATE notes SET note = note + 1");
    for (jobs, transactions) in [(256, 1), (257, 2)] {
        let outcome = run_together("INSERT INTO notes VALUES (0)", &vec![count; jobs]).await;
        assert_eq!(outcome.pages_logged, transactions);
    }
}

#[tokio::test]
async fn a_refusal_does_not_fail_its_batch() {
    let outcome = run_together("", &[PUT, |_| Err(StoreError::LeaseLost("t".into())), PUT]).await;
    assert!(matches!(outcome.answers[..], [Ok(()), Err(StoreError::LeaseLost(_)), Ok(())]));
    assert_eq!((outcome.notes, outcome.pages_logged), (2, 1));
}

#[tokio::test]
async fn a_job_that_fills_the_disk_is_undone_alone() {
    let fill: Work = |db| PUT(db).and(db.script("INSERT INTO notes VALUES (zeroblob(9999999))"));
    let outcome = run_together("PRAGMA max_page_count = 100", &[PUT, PUT, fill, PUT]).await;
    let [Ok(()), Ok(()), Err(error), Ok(())] = &outcome.answers[..] else {
        panic!("{:?}", outcome.answers)
    };
    assert!(error.to_string().starts_with("free some disk space"), "{error}");
    assert_eq!(outcome.notes, 3);
}

#[tokio::test]
async fn a_transaction_that_fails_to_commit_fails_every_job() {
    // A deferred constraint fails at `COMMIT`, which is also where a failed sync is reported.
    let setup = "PRAGMA foreign_keys = ON;
                 CREATE TABLE trap (n REFERENCES trees DEFERRABLE INITIALLY DEFERRED)";
    let outcome = run_together(setup, &[PUT, |db| db.script("INSERT INTO trap VALUES (9)"), PUT]);
    let outcome = outcome.await;
    assert!(outcome.answers.iter().all(Result::is_err), "{:?}", outcome.answers);
    assert_eq!(outcome.notes, 0);
}

#[test]
fn every_commit_is_synced_to_the_log() {
    let (_dir, db) = new_db();
    let pragma = |name| db.value::<i64>(&format!("PRAGMA {name}"), []).unwrap();
    assert_eq!((pragma("synchronous"), pragma("fullfsync")), (Some(2), Some(1)));
    assert_eq!(db.value::<String>("PRAGMA journal_mode", []).unwrap().unwrap(), "wal");
}

#[test]
fn the_turnstile_is_locked_only_while_a_writer_acquires_the_write_lock() {
    let (_dir, db) = new_db();
    let turnstile = Turnstile::open(&db.location).unwrap();
    let other = std::fs::File::open(db.location.locks().join("turnstile")).unwrap();
    assert!(turnstile.pass(|| other.try_lock()).is_err());
    assert!(other.try_lock().is_ok());
}
