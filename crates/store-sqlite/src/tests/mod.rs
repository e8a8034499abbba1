//! Tests that need access to the connection. The other tests are in `tests/it`.

mod batches;
mod plans;

use std::sync::Arc;

use tempfile::TempDir;

use crate::{db::Db, location::Location, schema};

fn new_db() -> (TempDir, Db) {
    let dir = TempDir::new().unwrap();
    let location = Arc::new(Location::prepare(&dir.path().join("state.db")).unwrap());
    (dir, schema::open(&location).unwrap())
}
