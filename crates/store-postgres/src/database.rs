//! Sends requests through the pool, with timeouts and retries.

use std::time::Duration;

use abide_store_api::{Result, StoreError};
use deadpool_postgres::{Object, Pool};
use tokio::{
    runtime::Handle,
    time::{Instant, sleep, timeout},
};
use tokio_postgres::Row;

use crate::{failure::Failure, request::Request, schema::Schema};

/// The slowest that a request's bytes are expected to move.
const BYTES_PER_SECOND: usize = 1 << 20;
const FIRST_CONTACT_WINDOW: Duration = Duration::from_secs(3);
const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

/// A schema, and the way to it.
#[derive(Clone, Debug)]
pub(crate) struct Database {
    pub(crate) pool: Pool,
    /// Whether nothing else uses the pool.
    pub(crate) owns_pool: bool,
    pub(crate) schema: Schema,
    /// Names the store in messages.
    pub(crate) place: String,
    /// Whether a connection keeps its session, and so its prepared statements.
    pub(crate) direct: bool,
    /// For how long a request is tried again.
    pub(crate) timeout: Duration,
}

impl Database {
    /// Sends `request` until it is answered or time is up.
    pub(crate) async fn rows(&self, request: Request<'_>) -> Result<Vec<Row>> {
        self.retry(&request, self.timeout).await
    }

    /// As [`rows`](Self::rows), for a request that always yields one.
    pub(crate) async fn row(&self, request: Request<'_>) -> Result<Row> {
        let row = self.rows(request).await?.pop();
        row.ok_or_else(|| StoreError::corrupt(&self.place, "a row that must exist is missing"))
    }

    /// As [`rows`](Self::rows), but soon giving up on a server that cannot be reached: one that has
    /// never answered is more likely misnamed than restarting.
    pub(crate) async fn first_rows(&self, request: Request<'_>) -> Result<Vec<Row>> {
        self.retry(&request, FIRST_CONTACT_WINDOW.min(self.timeout)).await
    }

    async fn retry(&self, request: &Request<'_>, unreachable_window: Duration) -> Result<Vec<Row>> {
        let started = Instant::now();
        let (mut patience, mut pause) = (self.patience(), FIRST_PAUSE);
        let mut in_doubt = request.in_doubt;
        loop {
            let failure = match self.attempt(request, patience).await {
                Ok(rows) => return Ok(rows),
                Err(failure) => failure,
            };
            let window = if failure.is_unreachable() { unreachable_window } else { self.timeout };
            if !failure.is_transient() || started.elapsed() >= window {
                // Any other error would promise that nothing was applied.
                let report = if in_doubt { Failure::into_unavailable } else { Failure::into_error };
                return Err(report(failure, &self.place));
            }
            if pause == FIRST_PAUSE && !failure.is_refusal() {
                tracing::warn!("{}: {failure}; trying again", self.place);
            }
            in_doubt |= failure.leaves_doubt();
            if matches!(failure, Failure::Silence(_)) {
                // The server may be slow rather than gone.
                let left = window.saturating_sub(started.elapsed());
                patience = patience.saturating_mul(2).min(left).max(self.patience());
            }
            sleep(pause.mul_f64(0.5 + fastrand::f64())).await;
            pause = LONGEST_PAUSE.min(pause * 2);
        }
    }

    /// How long a first attempt waits for an answer.
    pub(crate) fn patience(&self) -> Duration {
        self.timeout / 6
    }

    /// Sends `request` once.
    pub(crate) async fn attempt(
        &self,
        request: &Request<'_>,
        patience: Duration,
    ) -> Result<Vec<Row>, Failure> {
        let connection = timeout(patience, self.pool.get()).await;
        let connection = connection.map_err(|_| Failure::Silence(patience))?;
        let extra = Duration::from_secs((request.work_bytes / BYTES_PER_SECOND) as u64);
        let patience = patience.saturating_add(extra);
        let mut busy = Busy { connection: None, patience };
        let connection = busy.connection.insert(connection.map_err(Failure::Connect)?);

        let result = match timeout(patience, self.send(connection, request)).await {
            Ok(answer) => answer.map_err(Failure::Request),
            Err(_) => Err(Failure::Silence(patience)),
        };
        let connection = busy.connection.take();
        if result.as_ref().is_err_and(|failure| !failure.is_refusal()) {
            drop(connection.map(Object::take));
            if self.owns_pool {
                // Whatever ended this connection has likely ended the idle ones.
                drop(self.pool.retain(|_, _| false));
            }
        }
        result
    }

    async fn send(
        &self,
        connection: &Object,
        request: &Request<'_>,
    ) -> Result<Vec<Row>, tokio_postgres::Error> {
        let sql = self.schema.qualify(&request.sql);
        if request.is_script {
            connection.batch_execute(&sql).await.map(|()| Vec::new())
        } else if self.direct {
            let statement = connection.prepare_typed_cached(&sql, &request.types).await?;
            connection.query(&statement, &request.values().collect::<Vec<_>>()).await
        } else {
            let params: Vec<_> = request.values().zip(request.types.iter().cloned()).collect();
            connection.query_typed(&sql, &params).await
        }
    }
}

/// A connection that awaits an answer.
///
/// If its caller goes, it returns to the pool only once the answer has come: the next request would
/// otherwise queue behind it, and closing it would cost a new connection for each dropped `watch`.
struct Busy {
    connection: Option<Object>,
    patience: Duration,
}

impl Drop for Busy {
    fn drop(&mut self) {
        let Some(connection) = self.connection.take() else { return };
        let Ok(runtime) = Handle::try_current() else { return drop(Object::take(connection)) };
        let patience = self.patience;
        runtime.spawn(async move {
            if !matches!(timeout(patience, connection.check_connection()).await, Ok(Ok(()))) {
                drop(Object::take(connection));
            }
        });
    }
}
