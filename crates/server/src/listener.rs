//! Accepts connections, and enforces the connection limit and the timeouts.

use std::time::Duration;

use axum::Router;
use hyper::server::conn::http1;
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    server::graceful::GracefulShutdown,
    service::TowerToHyperService,
};
use tokio::{
    io::{self, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    task::JoinSet,
    time::{sleep, timeout},
};
use tokio_io_timeout::TimeoutStream;

use crate::{Server, error::ApiError};

/// How long requests in progress have to finish after the server is asked to stop.
const STOP_GRACE: Duration = Duration::from_secs(3);
/// The delay after `accept` fails. It fails when the process runs out of file descriptors, so an
/// immediate retry would fail too.
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(100);
const REFUSAL_TIMEOUT: Duration = Duration::from_secs(1);
/// The most connections that are refused concurrently. Each uses a file descriptor.
const MAX_REFUSALS: usize = 32;

pub(crate) async fn accept(server: &Server, listener: TcpListener, router: Router) {
    let options = server.options();
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(options.idle_timeout);
    let (graceful, mut connections) = (GracefulShutdown::new(), JoinSet::new());
    let mut refusals = JoinSet::new();

    while let Some(accepted) = options.stopping.run_until_cancelled(listener.accept()).await {
        while connections.try_join_next().is_some() {}
        let socket = match accepted {
            Ok((socket, _)) if connections.len() < options.max_connections => socket,
            Ok((socket, _)) => {
                refusals.spawn(timeout(REFUSAL_TIMEOUT, refuse(socket, options.max_connections)));
                while refusals.try_join_next().is_some() {}
                if refusals.len() >= MAX_REFUSALS {
                    refusals.join_next().await;
                }
                continue;
            }
            Err(error) => {
                tracing::warn!("cannot accept a connection: {error}");
                sleep(ACCEPT_RETRY_DELAY).await;
                continue;
            }
        };
        // A failure here is harmless: events would only arrive slightly later.
        socket.set_nodelay(true).ok();
        let mut socket = TimeoutStream::new(socket);
        socket.set_write_timeout(Some(options.idle_timeout.saturating_mul(3)));
        let service = TowerToHyperService::new(router.clone());
        let connection =
            graceful.watch(http.serve_connection(TokioIo::new(Box::pin(socket)), service));
        let open = server.0.metrics.open_connection();
        connections.spawn(async move {
            let _open = open;
            connection.await.unwrap_or_else(|error| tracing::debug!(%error, "a connection ended"));
        });
    }
    drop(listener);
    timeout(STOP_GRACE, graceful.shutdown()).await.ok();
}

async fn refuse(mut socket: TcpStream, max_connections: usize) -> io::Result<()> {
    let error = ApiError::unavailable(format!(
        "the server is at its limit of {max_connections} connections"
    ));
    let body = serde_json::to_string(&error)?;
    let head =
        "HTTP/1.1 503 Service Unavailable\r\ncontent-type: application/json\r\nconnection: close";
    socket
        .write_all(format!("{head}\r\ncontent-length: {}\r\n\r\n{body}", body.len()).as_bytes())
        .await?;
    socket.shutdown().await?;
    // Closing the socket with the request unread would reset the connection, and the client would
    // lose the response.
    io::copy(&mut socket, &mut io::sink()).await.map(drop)
}
