//! Opens connections.

use std::error::Error as _;

use abide_store_api::Result;
use futures_util::future::BoxFuture;
use tokio::task::JoinHandle;
use tokio_postgres::{
    Client, Config, Connection, Error, Socket, config::SslMode, error::SqlState,
    tls::MakeTlsConnect,
};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::{
    params::{DRIVER, Params, invalid},
    tls,
};
use crate::{failure::is_tls_refusal, traffic};

type Stream = <MakeRustlsConnect as MakeTlsConnect<Socket>>::Stream;

/// Opens connections to one database.
#[derive(Clone)]
pub(crate) struct Connector {
    config: Config,
    /// The mode to try next if the server rejects the connection in the first mode.
    fallback: Option<SslMode>,
    tls: MakeRustlsConnect,
}

impl Connector {
    pub(super) fn new(params: &Params) -> Result<Self> {
        let pairs = DRIVER.iter().filter_map(|(name, _)| {
            let value = params.get(name)?.replace('\\', r"\\").replace('\'', r"\'");
            Some(format!("{name}='{value}' "))
        });
        let mut config: Config = pairs.collect::<String>().parse().map_err(|error: Error| {
            invalid(error.source().map_or_else(|| error.to_string(), ToString::to_string))
        })?;
        if let Some(password) = params.password() {
            config.password(password);
        }

        let mut mode = tls::Mode::of(params)?;
        if params.servers().all(|(host, _)| host.starts_with('/')) {
            mode = tls::Mode::Disable;
        }
        let (first, fallback) = match mode {
            tls::Mode::Disable => (SslMode::Disable, None),
            tls::Mode::Allow => (SslMode::Disable, Some(SslMode::Require)),
            tls::Mode::Prefer => (SslMode::Prefer, Some(SslMode::Disable)),
            _ => (SslMode::Require, None),
        };
        config.ssl_mode(first);
        Ok(Self { config, fallback, tls: MakeRustlsConnect::new(tls::config(mode, params)?) })
    }

    pub(crate) async fn open(&self) -> Result<(Client, Connection<Socket, Stream>), Error> {
        let is_rejected = |error: &Error| {
            is_tls_refusal(error)
                || error.code() == Some(&SqlState::INVALID_AUTHORIZATION_SPECIFICATION)
        };
        match (self.config.connect(self.tls.clone()).await, self.fallback) {
            (Err(first), Some(mode)) if is_rejected(&first) => {
                let second = self.config.clone().ssl_mode(mode).connect(self.tls.clone()).await;
                second.map_err(|second| if is_rejected(&second) { first } else { second })
            }
            (result, _) => result,
        }
    }
}

impl deadpool_postgres::Connect for Connector {
    fn connect(&self, _: &Config) -> BoxFuture<'_, Result<(Client, JoinHandle<()>), Error>> {
        Box::pin(async {
            let (client, connection) = self.open().await?;
            let connection = traffic::observe(connection);
            // Ignore a connection error here, because requests on the connection report it
            // themselves.
            Ok((client, tokio::spawn(async { drop(connection.await) })))
        })
    }
}
