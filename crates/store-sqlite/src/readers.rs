//! Connections for reading. Writers never block them.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use abide_store_api::{Result, backend::Slots};

use crate::{db::Db, location::Location, worker::interrupted};

const MAX_CONNECTIONS: usize = 4;

/// A pool that opens connections on demand.
#[derive(Debug)]
pub(crate) struct Readers {
    location: Arc<Location>,
    slots: Slots,
    idle: Arc<Idle>,
}

impl Readers {
    pub(crate) fn new(location: Arc<Location>) -> Self {
        Self { location, slots: Slots::new(MAX_CONNECTIONS), idle: Arc::default() }
    }

    /// Runs `read` on the blocking thread pool, against a consistent snapshot of the store.
    pub(crate) async fn read<T: Send + 'static>(
        &self,
        read: impl FnOnce(&Db) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (location, idle) = (self.location.clone(), self.idle.clone());
        let work = move || {
            location.verify()?;
            let spare = idle.lock().pop();
            let db = spare.map_or_else(|| Db::open(&location), Ok)?;
            let outcome = db.snapshot(read);
            if db.connection.is_autocommit() {
                idle.lock().push(db);
            }
            outcome
        };
        self.slots.run(work).await.map_err(interrupted)?
    }
}

#[derive(Debug, Default)]
struct Idle(Mutex<Vec<Db>>);

impl Idle {
    fn lock(&self) -> MutexGuard<'_, Vec<Db>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
