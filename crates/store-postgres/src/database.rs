//! Sends requests through the pool, with timeouts and retries.

use std::{mem, panic, pin::pin, sync::Arc, time::Duration};

use abide_store_api::{Result, StoreError, backend::Progress};
use backon::{BackoffBuilder, ExponentialBuilder};
use deadpool_postgres::{Object, Pool};
use futures_util::future::{join, poll_immediate};
use tokio::{
    task::JoinSet,
    time::{Instant, sleep, timeout},
};
use tokio_postgres::{Row, error::SqlState};

use crate::{
    failure::Failure,
    loan::Loan,
    request::Request,
    schema::Schema,
    traffic::{LARGE_BYTES, Traffic},
};

/// The slowest rate at which the server is expected to process data, during which it is silent.
const WORK_BYTES_PER_SECOND: usize = 1 << 20;
/// How much data that cannot be observed is expected to arrive within the store's timeout. By
/// default, that is about 100 kB/s.
const UNOBSERVED_BYTES_PER_TIMEOUT: f64 = (3 << 20) as f64;
const FIRST_CONTACT_WINDOW: Duration = Duration::from_secs(3);
/// Jitter lengthens each delay by up to 100%, so the averages run from about 10 ms to 500 ms.
const BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(7))
    .with_max_delay(Duration::from_millis(333))
    .with_jitter()
    .without_max_times();

/// A schema, and the connection pool that reaches it.
#[derive(Clone, Debug)]
pub(crate) struct Database {
    pub(crate) pool: Pool,
    pub(crate) traffic: Arc<Traffic>,
    /// Whether the store is the pool's only user.
    pub(crate) owns_pool: bool,
    pub(crate) schema: Schema,
    /// The store's name in messages.
    pub(crate) place: String,
    /// Whether each connection keeps its server session, and therefore its prepared statements.
    pub(crate) direct: bool,
    /// How long a failing request is retried.
    pub(crate) timeout: Duration,
    /// How much longer a new connection may take, because several servers have to be tried.
    pub(crate) failover_time: Duration,
}

impl Database {
    /// Sends `request` and returns its rows, retrying transient failures until the timeout.
    pub(crate) async fn rows(&self, request: Request<'_>) -> Result<Vec<Row>> {
        self.retry(&request, self.timeout).await
    }

    /// Like [`rows`](Self::rows), for a quick read, which may share a connection with others.
    pub(crate) async fn read(self: &Arc<Self>, mut request: Request<'static>) -> Result<Vec<Row>> {
        // Not every pooler allows pipelining, and only the store's own pool shows whether the reads
        // ahead of this one are still moving.
        request.is_pipelined = self.direct && self.owns_pool && request.read_bytes <= LARGE_BYTES;
        if !request.is_pipelined {
            return self.rows(request).await;
        }
        // Responses arrive in order, so without a task, a caller that stops polling would hold up
        // the others. Dropping the set aborts the task.
        let (database, mut task) = (self.clone(), JoinSet::new());
        task.spawn(async move { database.rows(request).await });
        match task.join_next().await.expect("the set has a task") {
            Ok(rows) => rows,
            Err(error) if error.is_panic() => panic::resume_unwind(error.into_panic()),
            Err(error) => Err(StoreError::unavailable(format!("cannot use {}", self.place), error)),
        }
    }

    /// Like [`rows`](Self::rows), for a request that always returns one row.
    pub(crate) async fn row(&self, request: Request<'_>) -> Result<Row> {
        self.repeatable_row(&request).await
    }

    /// Like [`row`](Self::row), for a request that the caller may need to send again.
    pub(crate) async fn repeatable_row(&self, request: &Request<'_>) -> Result<Row> {
        let row = self.retry(request, self.timeout).await?.pop();
        row.ok_or_else(|| StoreError::corrupt(&self.place, "a row that must exist is missing"))
    }

    /// Like [`rows`](Self::rows), but gives up sooner on an unreachable server.
    ///
    /// If a server has never answered, a wrong address is more likely than a restart.
    pub(crate) async fn first_rows(&self, request: Request<'_>) -> Result<Vec<Row>> {
        self.retry(&request, FIRST_CONTACT_WINDOW.min(self.timeout)).await
    }

    async fn retry(&self, request: &Request<'_>, unreachable_window: Duration) -> Result<Vec<Row>> {
        let mut started = Instant::now();
        let mut is_first = true;
        let mut attempt_timeout = self.attempt_timeout();
        let mut delays = BACKOFF.build().enumerate();
        let mut in_doubt = request.in_doubt;
        loop {
            let failure = match self.attempt(request, attempt_timeout).await {
                Ok(rows) => return Ok(rows),
                Err(failure) => failure,
            };
            if mem::take(&mut is_first) {
                // A long transfer must not use up the time for retries before it has even failed.
                started += started.elapsed().saturating_sub(attempt_timeout);
            }
            let window = if failure.is_unreachable() { unreachable_window } else { self.timeout };
            let should_retry = failure.is_transient() && started.elapsed() < window;
            let Some((retries, delay)) = delays.next().filter(|_| should_retry) else {
                // Any error but `Unavailable` would tell the caller that nothing was applied.
                let report = if in_doubt { Failure::into_unavailable } else { Failure::into_error };
                return Err(report(failure, &self.place));
            };
            if retries == 0 && !failure.is_refusal() {
                tracing::warn!("{}: {failure}; trying again", self.place);
            }
            in_doubt |= failure.may_have_applied();
            if matches!(failure, Failure::Timeout(_)) {
                // The server may be slow rather than down, so give the next attempt longer.
                let left = window.saturating_sub(started.elapsed());
                attempt_timeout =
                    attempt_timeout.saturating_mul(2).min(left).max(self.attempt_timeout());
            }
            sleep(delay).await;
        }
    }

    /// Returns how long a first attempt waits for a response.
    pub(crate) fn attempt_timeout(&self) -> Duration {
        self.timeout / 6
    }

    /// Sends `request` once. The attempt times out only if its connection stops moving data.
    pub(crate) async fn attempt(
        &self,
        request: &Request<'_>,
        attempt_timeout: Duration,
    ) -> Result<Vec<Row>, Failure> {
        let _permit = self.traffic.admit(request.sent_bytes + request.read_bytes).await;
        let limit = attempt_timeout.saturating_add(self.failover_time);
        let loan = match request.is_pipelined {
            true => self.traffic.reads.join(attempt_timeout),
            false => Loan::new(attempt_timeout),
        };
        let borrowing = loan.connection.get_or_try_init(|| self.traffic.connection(&self.pool));
        let borrowed = timeout(limit, borrowing).await.map_err(|_| Failure::Timeout(limit))?;
        let (connection, progress) = borrowed.map_err(Failure::Connect)?;
        let extra = self.extra_silence(request, progress.is_some());
        let attempt_timeout = attempt_timeout.saturating_add(extra);

        loan.begin();
        let progress = progress.clone().unwrap_or_default();
        let sending = self.send(connection, request);
        let result = match progress.unless_stalled(attempt_timeout, sending).await {
            Some(Err(error))
                if request.allows_missing_table
                    && error.code() == Some(&SqlState::UNDEFINED_TABLE) =>
            {
                Ok(Vec::new())
            }
            Some(answer) => answer.map_err(Failure::Request),
            None => Err(Failure::Timeout(attempt_timeout)),
        };
        let is_broken = result.as_ref().is_err_and(|failure| !failure.is_refusal());
        loan.end(is_broken);
        if is_broken && self.owns_pool {
            // Whatever broke this connection has probably broken the idle ones too.
            drop(self.pool.retain(|_, _| false));
        }
        result
    }

    /// Returns how much longer than usual a healthy connection may appear silent during `request`.
    fn extra_silence(&self, request: &Request<'_>, is_observed: bool) -> Duration {
        let unobserved_bytes = if is_observed {
            request.sent_bytes.min(Progress::BUFFERED_BYTES)
        } else {
            request.sent_bytes + request.read_bytes
        };
        let timeouts = unobserved_bytes as f64 / UNOBSERVED_BYTES_PER_TIMEOUT;
        let transit = Duration::try_from_secs_f64(self.timeout.as_secs_f64() * timeouts);
        let work = Duration::from_secs((request.work_bytes / WORK_BYTES_PER_SECOND) as u64);
        transit.unwrap_or(Duration::MAX).saturating_add(work)
    }

    async fn send(
        &self,
        connection: &Object,
        request: &Request<'_>,
    ) -> Result<Vec<Row>, tokio_postgres::Error> {
        let sql = self.schema.qualify(&request.sql);
        if request.is_script {
            return connection.batch_execute(&sql).await.map(|()| Vec::new());
        }
        let unnamed = async {
            let params: Vec<_> = request.values().zip(request.types.iter().cloned()).collect();
            connection.query_typed(&sql, &params).await
        };
        if !self.direct {
            return unnamed.await;
        }
        let mut preparing = pin!(connection.prepare_typed_cached(&sql, &request.types));
        let Some(statement) = poll_immediate(&mut preparing).await else {
            // Waiting for the statement would cost a round trip, so it is prepared for next time.
            return join(preparing, unnamed).await.1;
        };
        let statement = statement?;
        connection.query(&statement, &request.values().collect::<Vec<_>>()).await
    }
}
