//! Borrows connections from the pool, and lets reads that start together share one.
//!
//! Reads on one connection are sent without waiting for each other's responses, so a hundred take
//! one round trip. With a connection each, they would wait for the pool and for new logins.

use std::{
    sync::{
        Arc, Mutex, PoisonError, Weak,
        atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use abide_store_api::backend::Progress;
use deadpool_postgres::Object;
use tokio::{
    runtime::Handle,
    sync::OnceCell,
    time::{Instant, timeout},
};

/// The most reads that share a connection.
const MAX_READS: usize = 256;
/// How long after a read has started another may join it, and so have to wait behind it.
const JOIN_WINDOW: Duration = Duration::from_millis(20);

/// One use of a pooled connection, by one request or by several reads.
///
/// If a caller is dropped, the connection returns to the pool only after its response arrives.
/// Returning it sooner would queue the next request behind that one, and closing it would cost a
/// new connection for each dropped `watch`.
#[derive(Debug)]
pub(crate) struct Loan {
    /// The connection, and its progress if that can be observed.
    pub(crate) connection: OnceCell<(Object, Option<Arc<Progress>>)>,
    started_at: Instant,
    unanswered: AtomicUsize,
    has_result: AtomicBool,
    is_broken: AtomicBool,
    /// How long to wait for the responses to callers that were dropped.
    drain_timeout: Duration,
}

impl Loan {
    pub(crate) fn new(drain_timeout: Duration) -> Arc<Self> {
        Arc::new(Self {
            connection: OnceCell::new(),
            started_at: Instant::now(),
            unanswered: AtomicUsize::new(0),
            has_result: AtomicBool::new(false),
            is_broken: AtomicBool::new(false),
            drain_timeout,
        })
    }

    /// Records that a request is about to be sent.
    pub(crate) fn begin(&self) {
        self.unanswered.fetch_add(1, SeqCst);
    }

    /// Records that a request has ended, and whether it showed that the connection is unusable.
    pub(crate) fn end(&self, is_broken: bool) {
        self.is_broken.fetch_or(is_broken, SeqCst);
        self.has_result.store(true, SeqCst);
        self.unanswered.fetch_sub(1, SeqCst);
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        let Some((connection, _)) = self.connection.take() else { return };
        let (is_broken, limit) = (*self.is_broken.get_mut(), self.drain_timeout);
        if !is_broken && *self.unanswered.get_mut() == 0 {
            return;
        }
        let Some(runtime) = Handle::try_current().ok().filter(|_| !is_broken) else {
            return drop(Object::take(connection));
        };
        runtime.spawn(async move {
            if !matches!(timeout(limit, connection.check_connection()).await, Ok(Ok(()))) {
                drop(Object::take(connection));
            }
        });
    }
}

/// The loan of the read that started most recently.
#[derive(Debug, Default)]
pub(crate) struct SharedLoan(Mutex<Weak<Loan>>);

impl SharedLoan {
    /// Returns the loan of reads that have only just started, or else a new one.
    pub(crate) fn join(&self, drain_timeout: Duration) -> Arc<Loan> {
        let mut latest = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let open = latest.upgrade().filter(|loan| {
            !loan.has_result.load(SeqCst)
                && loan.started_at.elapsed() < JOIN_WINDOW
                && Arc::strong_count(loan) <= MAX_READS
        });
        let loan = open.unwrap_or_else(|| Loan::new(drain_timeout));
        *latest = Arc::downgrade(&loan);
        loan
    }
}
