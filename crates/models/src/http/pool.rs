//! The connection pool for one provider.

use std::{sync::Arc, time::Duration};

use reqwest::Client;
use tokio::{sync::OnceCell, task::spawn_blocking};
use url::Url;

use super::Failure;

/// Connecting has its own short timeout, because the idle timeout allows for minutes of reasoning.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);

/// A shared HTTP client. It is built on first use, because building it reads the system's
/// certificates.
#[derive(Clone, Default)]
pub(crate) struct Pool(Arc<OnceCell<Client>>);

impl Pool {
    /// Returns the client. All URLs that share a pool must have the same scheme and host.
    pub(super) async fn client(&self, url: &Url) -> Result<&Client, Failure> {
        let build = || async {
            let url = url.clone();
            let built = spawn_blocking(move || client(&url)).await;
            built.map_err(|_| Failure::Unfinished)?.map_err(Failure::NoClient)
        };
        self.0.get_or_try_init(build).await
    }
}

fn client(url: &Url) -> reqwest::Result<Client> {
    abide_http::client(url, |builder| {
        let builder = builder.connect_timeout(CONNECT_TIMEOUT);
        // Do not reuse plain HTTP connections. llama.cpp closes a connection after a stream without
        // announcing it, which makes the next request fail. Reconnecting is cheap without TLS.
        if url.scheme() == "https" { builder } else { builder.pool_max_idle_per_host(0) }
    })
}
