//! Observes the connections of the store's own pool, and shares them among large transfers.
//!
//! The driver does not expose its sockets. Each connection is driven by its own task, though, which
//! is woken only by a new request or by its socket becoming ready. A poll of that task therefore
//! shows that data has moved.

use std::{
    cell::Cell,
    collections::HashMap,
    future::poll_fn,
    pin::pin,
    sync::{Arc, Mutex, PoisonError, Weak},
};

use abide_store_api::backend::Progress;
use deadpool_postgres::{Object, ObjectId, Pool, PoolError};
use tokio::sync::{Semaphore, SemaphorePermit};

use crate::loan::SharedLoan;

/// A request that sends or reads more than this is a large transfer.
pub(crate) const LARGE_BYTES: usize = 1 << 20;

tokio::task_local! {
    /// The progress of a connection that the current call of [`Traffic::connection`] has opened.
    /// The pool has no place for data of our own, so this is how the connector returns it.
    static OPENED: Cell<Option<Weak<Progress>>>;
}

/// The traffic on one pool.
#[derive(Debug)]
pub(crate) struct Traffic {
    progress: Mutex<HashMap<ObjectId, Weak<Progress>>>,
    large_transfers: Semaphore,
    pub(crate) reads: SharedLoan,
}

impl Traffic {
    pub(crate) fn new(pool: &Pool) -> Self {
        let large_transfers = Semaphore::new(pool.status().max_size.div_ceil(2));
        Self { progress: Mutex::default(), large_transfers, reads: SharedLoan::default() }
    }

    /// Waits until a transfer of `bytes` may start.
    ///
    /// Large transfers may use only half of the pool. On a slow link they would otherwise occupy
    /// every connection, and no lease could be renewed.
    pub(crate) async fn admit(&self, bytes: usize) -> Option<SemaphorePermit<'_>> {
        if bytes > LARGE_BYTES { self.large_transfers.acquire().await.ok() } else { None }
    }

    /// Borrows a connection from `pool`. Also returns its progress, unless the pool is an
    /// application's, whose connections cannot be observed.
    pub(crate) async fn connection(
        &self,
        pool: &Pool,
    ) -> Result<(Object, Option<Arc<Progress>>), PoolError> {
        let borrow = async { (pool.get().await, OPENED.with(Cell::take)) };
        let (connection, opened) = OPENED.scope(Cell::new(None), borrow).await;
        let connection = connection?;
        let id = Object::id(&connection);
        let mut known = self.progress.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(progress) = opened {
            known.retain(|_, progress| progress.strong_count() > 0);
            known.insert(id, progress);
        }
        Ok((connection, known.get(&id).and_then(Weak::upgrade)))
    }
}

/// Wraps the future that drives a new connection, so that it records the connection's progress.
pub(crate) fn observe<F: Future>(connection: F) -> impl Future<Output = F::Output> {
    let progress = Arc::new(Progress::default());
    OPENED.try_with(|opened| opened.set(Some(Arc::downgrade(&progress)))).ok();
    async move {
        let mut connection = pin!(connection);
        poll_fn(|context| {
            progress.record();
            connection.as_mut().poll(context)
        })
        .await
    }
}
