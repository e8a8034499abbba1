//! Opens connections, by trying each address of each server in turn.
//!
//! The driver could do this too, but it applies `connect_timeout` only to the TCP handshake, and it
//! cannot restrict how a server authenticates. It is therefore given a stream that is ready to use.

use std::{
    collections::HashMap,
    io,
    iter::repeat,
    sync::{Arc, Mutex, MutexGuard, Once, PoisonError},
    time::Duration,
};

use abide_store_api::Result;
use futures_util::future::{BoxFuture, join_all};
use tokio::{
    task::JoinHandle,
    time::{Instant, timeout},
};
use tokio_postgres::{
    Client, Config, Error,
    config::{ChannelBinding, SslMode, SslNegotiation},
    error::SqlState,
};
use tokio_util::either::Either;

use super::{
    auth::{Methods, Negotiated, Stream},
    error::{Unacceptable, driver_error},
    names,
    params::Params,
    socket::{Address, Server, SocketOptions},
    target::Target,
    tls::{Encryption, Tls},
};
use crate::{replication, traffic};

const DEFAULT_CONNECT_TIMEOUT: Duration = Duration::from_secs(4);
/// How long an address that has timed out is tried after the others.
const DEMOTION: Duration = Duration::from_secs(60);

pub(crate) type Connection = tokio_postgres::Connection<Stream, Stream>;
type Opened = Result<(Client, Connection), Error>;

/// Opens connections to one database.
#[derive(Clone)]
pub(crate) struct Connector(Arc<Shared>);

struct Shared {
    servers: Vec<Server>,
    is_shuffled: bool,
    targets: &'static [Target],
    connect_timeout: Option<Duration>,
    is_timeout_explicit: bool,
    sockets: SocketOptions,
    tls: Tls,
    methods: Methods,
    /// The driver's settings, apart from the password.
    config: Config,
    /// When each address last timed out.
    timed_out: Mutex<HashMap<Address, Instant>>,
    unverified_warning: Once,
}

impl Connector {
    pub(super) fn new(params: &Params) -> Result<Self> {
        names::check_supported(params)?;
        let mut config = Config::new();
        // These two settings make the driver pass the stream straight to `Negotiated`.
        config.ssl_mode(SslMode::Require).ssl_negotiation(SslNegotiation::Direct);
        let bindings = [
            ("disable", ChannelBinding::Disable),
            ("prefer", ChannelBinding::Prefer),
            ("require", ChannelBinding::Require),
        ];
        if let Some(binding) = params.choice("channel_binding", &bindings)? {
            config.channel_binding(binding);
        }
        type Setter = fn(&mut Config, String) -> &mut Config;
        let setters: [(_, Setter); 4] = [
            ("user", Config::user),
            ("dbname", Config::dbname),
            ("options", Config::options),
            ("application_name", Config::application_name),
        ];
        for (name, set) in setters {
            if let Some(value) = params.get(name) {
                set(&mut config, value.to_owned());
            }
        }

        let is_timeout_explicit = params.get("connect_timeout").is_some();
        let seconds = params.limit("connect_timeout")?.map(|it| Duration::from_secs(it.into()));
        let orders = [("disable", false), ("random", true)];
        let servers = Server::all(params)?;
        Ok(Self(Arc::new(Shared {
            is_shuffled: params.choice("load_balance_hosts", &orders)?.unwrap_or(false),
            targets: Target::of(params)?,
            connect_timeout: if is_timeout_explicit {
                seconds
            } else {
                Some(DEFAULT_CONNECT_TIMEOUT)
            },
            is_timeout_explicit,
            sockets: SocketOptions::of(params)?,
            tls: Tls::new(params, servers.iter().all(Server::is_unix))?,
            methods: Methods::of(params)?,
            servers,
            config,
            timed_out: Mutex::default(),
            unverified_warning: Once::new(),
        })))
    }

    /// Returns how long it can take to give up on every server but the last.
    pub(crate) fn failover_time(&self) -> Duration {
        let others = u32::try_from(self.0.servers.len() - 1).unwrap_or(u32::MAX);
        self.0.connect_timeout.unwrap_or_default().saturating_mul(others)
    }

    /// Connects to the first server that responds and is of the right kind.
    ///
    /// As in libpq, a server's refusal ends the search, so that it cannot lead to another database.
    /// The exception is a server that is starting up or shutting down.
    pub(crate) async fn open(&self) -> Opened {
        let (candidates, mut last_error) = self.0.candidates().await;
        for target in self.0.targets {
            for (index, (server, address)) in candidates.iter().enumerate() {
                // The default timeout exists to reach the next address. The last one may be slow,
                // for example because the database is starting on demand.
                let is_limited = self.0.is_timeout_explicit || index + 1 < candidates.len();
                let limit = self.0.connect_timeout.filter(|_| is_limited);
                last_error = match within(limit, self.0.connect(server, address, *target)).await {
                    Ok(Err(error)) if !is_refusal(&error) => Some(error),
                    Ok(opened) => return opened,
                    Err(expired) => {
                        self.0.timed_out().insert(address.clone(), Instant::now());
                        Some(driver_error(expired))
                    }
                };
            }
        }
        Err(last_error.unwrap_or_else(|| driver_error(io::Error::other("the host has no address"))))
    }
}

impl Shared {
    /// Returns the addresses in the order in which to try them, and the error of any failed lookup.
    async fn candidates(&self) -> (Vec<(&Server, Address)>, Option<Error>) {
        let servers = self.shuffled(self.servers.iter().collect());
        let limit = self.connect_timeout.filter(|_| servers.len() > 1);
        let lookups = join_all(servers.iter().map(|it| within(limit, it.addresses()))).await;
        let (mut candidates, mut error) = (Vec::new(), None);
        for (server, lookup) in servers.into_iter().zip(lookups) {
            match lookup.and_then(|addresses| addresses) {
                Ok(found) => candidates.extend(repeat(server).zip(self.shuffled(found))),
                Err(cause) => error = Some(driver_error(cause)),
            }
        }
        // Without this, every new connection would wait for an unresponsive server again.
        let timed_out = self.timed_out();
        candidates.sort_by_key(|(_, address)| timed_out.contains_key(address));
        (candidates, error)
    }

    fn shuffled<T>(&self, mut items: Vec<T>) -> Vec<T> {
        if self.is_shuffled {
            fastrand::shuffle(&mut items);
        }
        items
    }

    fn timed_out(&self) -> MutexGuard<'_, HashMap<Address, Instant>> {
        let mut timed_out = self.timed_out.lock().unwrap_or_else(PoisonError::into_inner);
        timed_out.retain(|_, at| at.elapsed() < DEMOTION);
        timed_out
    }

    /// Connects to one address, with or without TLS as `sslmode` requires.
    async fn connect(&self, server: &Server, address: &Address, target: Target) -> Opened {
        let (first, fallback) = self.tls.attempts(address);
        let (client, mut connection) = match (self.log_in(server, address, first).await, fallback) {
            (Err(first), Some(encryption)) if self.tls.may_fall_back(&first) => {
                let second = self.log_in(server, address, encryption).await;
                second.map_err(
                    |second| if self.tls.may_fall_back(&second) { first } else { second },
                )?
            }
            (opened, _) => opened?,
        };
        target.check(&client, &mut connection).await?;
        Ok((client, connection))
    }

    async fn log_in(&self, server: &Server, address: &Address, encryption: Encryption) -> Opened {
        let connecting = within(self.connect_timeout, self.sockets.connect(address));
        let socket = connecting.await.and_then(|socket| socket).map_err(driver_error)?;
        let transport = self.tls.negotiate(socket, &server.host, encryption).await;
        let transport = transport.map_err(driver_error)?;

        if !address.is_local() && self.tls.is_default() {
            self.unverified_warning.call_once(|| {
                tracing::warn!(
                    "the identity of the Postgres server {} is not verified: add \
                     sslmode=verify-full to the URL, or another sslmode to accept this",
                    server.host.escape_debug()
                );
            });
        }
        let methods = self.methods_for(address, matches!(transport, Either::Right(_)));
        let mut config = self.config.clone();
        if let Some(password) = &server.password {
            config.password(password);
        }
        config.connect_raw(Stream::new(transport, methods), Negotiated).await
    }

    fn methods_for(&self, address: &Address, is_encrypted: bool) -> Methods {
        // Anyone on the network can decline TLS on the server's behalf, and ask for the password.
        let is_exposed = !is_encrypted && !address.is_local() && !self.tls.is_disabled();
        match &self.methods {
            Methods::Any if is_exposed => Methods::NoCleartext,
            methods => methods.clone(),
        }
    }
}

/// Awaits `future`, and fails with [`TimedOut`](io::ErrorKind::TimedOut) after `limit`.
async fn within<T>(limit: Option<Duration>, future: impl Future<Output = T>) -> io::Result<T> {
    let Some(limit) = limit else { return Ok(future.await) };
    let expired = |_| io::Error::new(io::ErrorKind::TimedOut, format!("no answer in {limit:?}"));
    timeout(limit, future).await.map_err(expired)
}

fn is_refusal(error: &Error) -> bool {
    error.code().is_some_and(|code| *code != SqlState::CANNOT_CONNECT_NOW)
        || Unacceptable::inside(error).is_some()
}

impl deadpool_postgres::Connect for Connector {
    fn connect(&self, _: &Config) -> BoxFuture<'_, Result<(Client, JoinHandle<()>), Error>> {
        Box::pin(async {
            let (client, connection) = self.open().await?;
            Ok((client, tokio::spawn(traffic::observe(replication::drive(connection)))))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_password_crosses_a_network_in_clear_text_only_on_request() {
        for (address, is_encrypted, parameters, is_sent) in [
            ("192.0.2.1:5432", false, "", false),
            ("192.0.2.1:5432", false, "sslmode=allow", false),
            ("192.0.2.1:5432", false, "sslmode=disable", true),
            ("192.0.2.1:5432", false, "require_auth=password", true),
            ("192.0.2.1:5432", true, "", true),
            ("127.0.0.1:5432", false, "", true),
        ] {
            // Nothing connects to these addresses.
            let params = Params::parse(&format!("postgres://localhost?{parameters}")).unwrap();
            let (connector, address) = (Connector::new(&params).unwrap(), address.parse().unwrap());
            let methods = connector.0.methods_for(&Address::Tcp(address), is_encrypted);
            assert_eq!(methods.check(b"R\0\0\0\x08\0\0\0\x03").is_ok(), is_sent, "{parameters}");
            assert!(methods.check(b"E\0\0\0\x08oops").is_ok());
        }
    }
}
