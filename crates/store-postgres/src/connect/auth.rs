//! Enforces `require_auth`, by checking the server's first message before the driver answers it.

use std::{
    future::{Ready, ready},
    io,
    pin::Pin,
    task::{Context, Poll, ready},
};

use abide_store_api::Result;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_postgres::tls::{ChannelBinding, TlsConnect, TlsStream};
use tokio_util::either::Either;

use super::{
    error::Unacceptable,
    params::{Params, must_be},
    tls::Transport,
};

/// The names that `require_auth` accepts. The driver refuses a server that asks for the last three.
const METHODS: [&str; 7] = ["none", "password", "md5", "scram-sha-256", "gss", "sspi", "oauth"];

/// The length of an authentication request's tag, length and code. No request is shorter.
const HEADER_BYTES: usize = 9;

const ADVICE: &str = "check require_auth, PGREQUIREAUTH and the server's pg_hba.conf";

/// The authentication methods that a server may ask for.
#[derive(Clone, Debug)]
pub(super) enum Methods {
    /// The methods that `require_auth` allows.
    Only(Vec<&'static str>),
    /// Any method that does not send the password itself.
    NoCleartext,
    Any,
}

impl Methods {
    pub(super) fn of(params: &Params) -> Result<Self> {
        let list = params.list("require_auth");
        let Some(first) = list.first() else { return Ok(Self::Any) };
        let prefix = if first.starts_with('!') { "!" } else { "" };
        let named = list.iter().map(|it| it.strip_prefix(prefix).filter(|it| METHODS.contains(it)));
        let named: Vec<_> = named.collect::<Option<_>>().ok_or_else(|| {
            let names = METHODS.join(", ");
            must_be("require_auth", &format!("a list of {names}, with ! before all or none"))
        })?;
        let is_allowed = |method: &&str| named.contains(method) == prefix.is_empty();
        Ok(Self::Only(METHODS.into_iter().filter(is_allowed).collect()))
    }

    /// Checks the first [`HEADER_BYTES`] of the server's first message.
    pub(super) fn check(&self, header: &[u8]) -> io::Result<()> {
        let method = match header {
            // The server is reporting an error.
            [b'E', ..] => return Ok(()),
            [b'R', .., 0, 0, 0, 0] => "none",
            [b'R', .., 0, 0, 0, 3] => "password",
            [b'R', .., 0, 0, 0, 5] => "md5",
            // SCRAM is the only SASL mechanism that the driver accepts.
            [b'R', .., 0, 0, 0, 10] => "scram-sha-256",
            _ => "unknown",
        };
        match self {
            Self::Only(allowed) if !allowed.contains(&method) => Err(Unacceptable::error(
                format_args!("the server's authentication method, {method}, is not allowed"),
                ADVICE,
            )),
            Self::NoCleartext if method == "password" => Err(Unacceptable::error(
                "the server asks for the password in clear text, and the connection has no TLS",
                "use TLS or SCRAM on the server, or set sslmode=disable to send it anyway",
            )),
            _ => Ok(()),
        }
    }
}

/// A connection that fails if the server asks for a method that is not allowed.
pub(crate) struct Stream {
    transport: Transport,
    methods: Methods,
    /// The first [`HEADER_BYTES`] that the server has sent.
    header: Vec<u8>,
}

impl Stream {
    pub(super) fn new(transport: Transport, methods: Methods) -> Self {
        Self { transport, methods, header: Vec::new() }
    }

    fn socket(self: Pin<&mut Self>) -> Pin<&mut Transport> {
        Pin::new(&mut self.get_mut().transport)
    }
}

impl AsyncRead for Stream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let start = buffer.filled().len();
        ready!(self.as_mut().socket().poll_read(context, buffer))?;
        let missing = HEADER_BYTES - self.header.len();
        self.header.extend(buffer.filled()[start..].iter().take(missing));
        if missing > 0 && self.header.len() == HEADER_BYTES {
            self.methods.check(&self.header).inspect_err(|_| buffer.set_filled(start))?;
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Stream {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.socket().poll_write(context, bytes)
    }

    fn poll_flush(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.socket().poll_flush(context)
    }

    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.socket().poll_shutdown(context)
    }
}

impl TlsStream for Stream {
    fn channel_binding(&self) -> ChannelBinding {
        match &self.transport {
            Either::Left(_) => ChannelBinding::none(),
            Either::Right(tls) => tls.channel_binding(),
        }
    }
}

/// Tells the driver that a [`Stream`] needs no handshake.
///
/// The driver asks for a channel binding only from a stream that a TLS connector has returned.
pub(super) struct Negotiated;

impl TlsConnect<Stream> for Negotiated {
    type Stream = Stream;
    type Error = io::Error;
    type Future = Ready<io::Result<Stream>>;

    fn connect(self, stream: Stream) -> Self::Future {
        ready(Ok(stream))
    }
}
