//! The servers that the settings list, and the sockets that reach them.

use std::{
    io,
    net::{IpAddr, SocketAddr},
    path::{Path, PathBuf},
    time::Duration,
};

use abide_store_api::Result;
use socket2::{SockRef, TcpKeepalive};
use tokio::net::{TcpStream, UnixStream, lookup_host};
use tokio_util::either::Either;

use super::{
    names,
    params::{Params, invalid, must_be},
};

const DEFAULT_PORT: u16 = 5432;

pub(super) type Socket = Either<TcpStream, UnixStream>;

/// One element of the list of hosts.
pub(super) struct Server {
    /// A host name, an IP address, or the folder of a Unix socket.
    pub(super) host: String,
    /// The value of `hostaddr`, which replaces a lookup of the host.
    ip: Option<IpAddr>,
    port: u16,
    pub(super) password: Option<String>,
}

/// A socket's address.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Address {
    Tcp(SocketAddr),
    Unix(PathBuf),
}

impl Server {
    pub(super) fn all(params: &Params) -> Result<Vec<Self>> {
        let (count, ips) = (params.servers().count(), params.list("hostaddr"));
        if ![0, count].contains(&ips.len()) {
            return Err(must_be("hostaddr", "a list of one address for each host"));
        }
        if ![0, 1, count].contains(&params.list("port").len()) {
            return Err(must_be("port", "one port, or a list of one for each host"));
        }
        let server = |(index, (host, port)): (usize, (&str, Option<&str>))| {
            let ip = ips.get(index).filter(|it| !it.is_empty()).map(|it| it.parse()).transpose();
            let number = port.map_or(Ok(DEFAULT_PORT), str::parse);
            let server = Self {
                host: host.to_owned(),
                ip: ip.map_err(|_| must_be("hostaddr", "a numeric IP address"))?,
                port: number.map_err(|_| must_be("port", "from 0 to 65535"))?,
                password: params.password((host, port)),
            };
            // The host is not quoted, because an unescaped password can end up in it.
            if host.contains('@') && !host.starts_with('/') {
                return Err(must_be("host", "a name, an IP address or a directory"));
            }
            // As in libpq, this parameter applies only to Unix sockets.
            if server.is_unix() && params.get("requirepeer").is_some() {
                let name = names::describe("requirepeer");
                return Err(invalid(format_args!("abide does not support {name}")));
            }
            Ok(server)
        };
        params.servers().enumerate().map(server).collect()
    }

    pub(super) fn is_unix(&self) -> bool {
        self.ip.is_none() && self.host.starts_with('/')
    }

    pub(super) async fn addresses(&self) -> io::Result<Vec<Address>> {
        Ok(match self.ip {
            Some(ip) => vec![Address::Tcp((ip, self.port).into())],
            None if self.is_unix() => {
                vec![Address::Unix(Path::new(&self.host).join(format!(".s.PGSQL.{}", self.port)))]
            }
            None => lookup_host((&*self.host, self.port)).await?.map(Address::Tcp).collect(),
        })
    }
}

impl Address {
    /// Returns whether traffic to this address stays on this machine.
    pub(super) fn is_local(&self) -> bool {
        match self {
            Self::Tcp(address) => address.ip().to_canonical().is_loopback(),
            Self::Unix(_) => true,
        }
    }
}

/// The options of TCP sockets.
pub(super) struct SocketOptions {
    keepalive: Option<TcpKeepalive>,
    #[cfg_attr(not(target_os = "linux"), expect(dead_code, reason = "only Linux has this option"))]
    user_timeout: Option<Duration>,
}

impl SocketOptions {
    pub(super) fn of(params: &Params) -> Result<Self> {
        let seconds = |count: u32| Duration::from_secs(count.into());
        let mut keepalive = TcpKeepalive::new();
        if let Some(idle) = params.limit("keepalives_idle")? {
            keepalive = keepalive.with_time(seconds(idle));
        }
        if let Some(interval) = params.limit("keepalives_interval")? {
            keepalive = keepalive.with_interval(seconds(interval));
        }
        if let Some(count) = params.limit("keepalives_count")? {
            keepalive = keepalive.with_retries(count);
        }
        let is_on = params.parsed::<i32>("keepalives", "0 or 1")? != Some(0);
        let user_timeout_ms = params.limit("tcp_user_timeout")?;
        Ok(Self {
            keepalive: is_on.then_some(keepalive),
            user_timeout: user_timeout_ms.map(|it| Duration::from_millis(it.into())),
        })
    }

    pub(super) async fn connect(&self, address: &Address) -> io::Result<Socket> {
        let stream = match address {
            Address::Unix(path) => return UnixStream::connect(path).await.map(Either::Right),
            Address::Tcp(address) => TcpStream::connect(address).await?,
        };
        stream.set_nodelay(true)?;
        let socket = SockRef::from(&stream);
        if let Some(keepalive) = &self.keepalive {
            socket.set_tcp_keepalive(keepalive)?;
        }
        #[cfg(target_os = "linux")]
        if self.user_timeout.is_some() {
            socket.set_tcp_user_timeout(self.user_timeout)?;
        }
        Ok(Either::Left(stream))
    }
}
