//! The connections to one provider.

use std::{sync::Arc, time::Duration};

use reqwest::Client;
use tokio::{sync::OnceCell, task::spawn_blocking};
use url::Url;

use super::Failure;

/// A model may think in silence for minutes, but a handshake has no such excuse.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);

/// An HTTP client that is built on first use, since that reads the system's certificates.
#[derive(Clone, Default)]
pub(crate) struct Pool(Arc<OnceCell<Client>>);

impl Pool {
    /// Every URL that shares a pool must have the same scheme and host.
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
        // llama.cpp closes a connection after a stream without saying so, which fails the next
        // request on it. Without a handshake, a new connection costs next to nothing.
        if url.scheme() == "https" { builder } else { builder.pool_max_idle_per_host(0) }
    })
}
