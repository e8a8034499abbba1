//! Keeps a write from being reported as durable before a synchronous standby has it.
//!
//! The primary commits first, and then waits for the standby. If that wait is cut short, the commit
//! stays visible on the primary, although a failover would lose it.

use std::future::poll_fn;

use abide_store_api::Result;
use tokio_postgres::{
    AsyncMessage,
    error::{DbError, Severity},
};

use crate::{connect::Connection, database::Database, request::Request};

/// Waits until the synchronous standbys, if there are any, have every commit that is now visible.
pub(crate) async fn wait_for_standbys(db: &Database) -> Result<()> {
    // Locking a row writes to the log, so this commit waits, and standbys receive the log in order.
    let sql = "SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
               SET LOCAL synchronous_commit = on;
               SELECT FROM abide.abide_store FOR KEY SHARE";
    let mut request = Request::script(sql.to_owned());
    request.in_doubt = true;
    db.rows(request).await.map(drop)
}

/// Drives `connection` until it ends, or until the server stops waiting for a standby.
///
/// If `statement_timeout` or an operator cancels that wait, the server sends a warning and then
/// reports success. Closing the connection in between makes the store send the request again.
pub(crate) async fn drive(mut connection: Connection) {
    // Ignore a connection error here, because requests on the connection report it themselves.
    while let Some(Ok(message)) = poll_fn(|context| connection.poll_message(context)).await {
        if matches!(&message, AsyncMessage::Notice(notice) if is_abandoned_wait(notice)) {
            return;
        }
    }
}

fn is_abandoned_wait(notice: &DbError) -> bool {
    // The warning has no code of its own, and its text depends on the server's language.
    notice.parsed_severity() == Some(Severity::Warning) && notice.file() == Some("syncrep.c")
}
