//! The connections to one provider.

use std::{sync::Arc, time::Duration};

use reqwest::{Client, redirect, retry};
use tokio::{sync::OnceCell, task::spawn_blocking};

use super::{Endpoint, Failure};

/// A model may think in silence for minutes, but a handshake has no such excuse.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);

/// An HTTP client that is built on first use, since that reads the system's certificates.
#[derive(Clone, Default)]
pub(crate) struct Pool(Arc<OnceCell<Client>>);

impl Pool {
    /// Every endpoint that shares a pool must have the same scheme and host.
    pub(super) async fn client(&self, endpoint: &Endpoint) -> Result<&Client, Failure> {
        let route = Route { is_tls: endpoint.is_tls(), is_local: endpoint.is_local() };
        let build = || async {
            let built = spawn_blocking(move || route.client()).await;
            built.map_err(|_| Failure::Unfinished)?.map_err(Failure::NoClient)
        };
        self.0.get_or_try_init(build).await
    }
}

#[derive(Clone, Copy)]
struct Route {
    is_tls: bool,
    is_local: bool,
}

impl Route {
    fn client(self) -> reqwest::Result<Client> {
        // This fails only if the program has chosen a provider of its own, which then serves.
        #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds anywhere")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let builder = || {
            let builder = Client::builder()
                .user_agent(concat!("abide/", env!("CARGO_PKG_VERSION")))
                .connect_timeout(CONNECT_TIMEOUT)
                // A redirect would take the key and the conversation to a place nobody chose.
                .redirect(redirect::Policy::none())
                .retry(retry::never());
            if self.is_local { builder.no_proxy() } else { builder }
        };
        // llama.cpp closes a connection after a stream without saying so, which fails the next
        // request on it. Without a handshake, a new connection costs next to nothing.
        let plain = || builder().pool_max_idle_per_host(0);
        let without_certificates = || plain().tls_certs_only([]).build();
        match self {
            Self { is_tls: true, .. } => builder().build(),
            Self { is_local: true, .. } => without_certificates(),
            // The proxy may need certificates even though the server does not.
            _ => plain().build().or_else(|_| without_certificates()),
        }
    }
}
