//! Negotiates TLS, with libpq's `sslmode` and the parameters that refine it.

use std::{io, path::Path, sync::Arc};

use abide_store_api::Result;
use rustls::{
    ClientConfig, SupportedProtocolVersion, crypto,
    pki_types::{InvalidDnsNameError, PrivateKeyDer, pem::PemObject},
    version::{TLS12, TLS13},
};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio_postgres::{
    error::SqlState,
    tls::{MakeTlsConnect, TlsConnect},
};
use tokio_postgres_rustls::MakeRustlsConnect;
use tokio_util::either::Either;

use super::{
    error::Unacceptable,
    params::{Params, invalid},
    socket::{Address, Socket},
    verifier::{Verifier, read_pem, unusable},
};
use crate::failure::is_tls_alert;

/// The message that asks a server to start TLS: its length, and the request code 1234.5679.
const SSL_REQUEST: [u8; 8] = [0, 0, 0, 8, 0x04, 0xd2, 0x16, 0x2f];

/// The parameters that restrict which handshakes succeed.
const RESTRICTIONS: [&str; 2] = ["sslrootcert", "ssl_min_protocol_version"];

pub(crate) const ADVICE: &str = "check sslmode, sslrootcert and the host's name";

/// A socket, with or without TLS.
pub(super) type Transport =
    Either<Socket, Box<<MakeRustlsConnect as MakeTlsConnect<Socket>>::Stream>>;

/// The value of `sslmode`, from the weakest to the strictest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Mode {
    Disable,
    Allow,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

impl Mode {
    fn of(params: &Params) -> Result<Self> {
        let modes = [
            ("disable", Self::Disable),
            ("allow", Self::Allow),
            ("prefer", Self::Prefer),
            ("require", Self::Require),
            ("verify-ca", Self::VerifyCa),
            ("verify-full", Self::VerifyFull),
        ];
        // Anyone can get a certificate from a public CA, so it is useless unless its name is
        // checked.
        match (params.choice("sslmode", &modes)?, params.get("sslrootcert")) {
            (None | Some(Self::VerifyFull), Some("system")) => Ok(Self::VerifyFull),
            (_, Some("system")) => Err(invalid("sslrootcert=system needs sslmode=verify-full")),
            (mode, _) => Ok(mode.unwrap_or(Self::Prefer)),
        }
    }
}

/// Whether one attempt to connect uses TLS.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Encryption {
    Never,
    IfOffered,
    Always,
}

/// The TLS settings of a connector.
pub(super) struct Tls {
    mode: Mode,
    /// Whether the user has expressed no choice about verifying the server.
    is_default: bool,
    /// Whether the user has set one of the [`RESTRICTIONS`].
    is_restricted: bool,
    /// Whether the handshake starts without an [`SSL_REQUEST`].
    is_direct: bool,
    connector: MakeRustlsConnect,
}

impl Tls {
    /// Reads the settings, and the files that they name unless `is_unused`. This function blocks.
    pub(super) fn new(params: &Params, is_unused: bool) -> Result<Self> {
        let mode = Mode::of(params)?;
        let negotiations = [("postgres", false), ("direct", true)];
        let is_direct = params.choice("sslnegotiation", &negotiations)?.unwrap_or(false);
        if is_direct && mode < Mode::Require {
            return Err(invalid("sslnegotiation=direct needs sslmode=require or stricter"));
        }
        let config = client_config(if is_unused { Mode::Disable } else { mode }, params)?;
        Ok(Self {
            mode,
            is_default: mode == Mode::Prefer
                && params.get("sslmode").is_none()
                && params.get("channel_binding") != Some("require"),
            is_restricted: RESTRICTIONS.iter().any(|name| params.get(name).is_some()),
            is_direct,
            connector: MakeRustlsConnect::new(config),
        })
    }

    pub(super) fn is_default(&self) -> bool {
        self.is_default
    }

    pub(super) fn is_disabled(&self) -> bool {
        self.mode == Mode::Disable
    }

    /// Returns how to connect to `address` first, and how to try again if that is rejected.
    pub(super) fn attempts(&self, address: &Address) -> (Encryption, Option<Encryption>) {
        match (address, self.mode) {
            // Postgres never uses TLS on a Unix socket.
            (Address::Unix(_), _) | (_, Mode::Disable) => (Encryption::Never, None),
            (_, Mode::Allow) => (Encryption::Never, Some(Encryption::Always)),
            (_, Mode::Prefer) => (Encryption::IfOffered, Some(Encryption::Never)),
            _ => (Encryption::Always, None),
        }
    }

    /// Returns whether `error` is a rejection that the second of the [`attempts`](Self::attempts)
    /// may avoid.
    ///
    /// A handshake that fails the user's own restrictions never leads to a connection without TLS.
    pub(super) fn may_fall_back(&self, error: &tokio_postgres::Error) -> bool {
        match Unacceptable::inside(error) {
            Some(reason) => reason.advice == ADVICE && !self.is_restricted,
            None if is_tls_alert(error) => !self.is_restricted,
            None => error.code() == Some(&SqlState::INVALID_AUTHORIZATION_SPECIFICATION),
        }
    }

    /// Starts TLS on `socket`, if `encryption` and the server allow it.
    pub(super) async fn negotiate(
        &self,
        mut socket: Socket,
        host: &str,
        encryption: Encryption,
    ) -> io::Result<Transport> {
        if encryption == Encryption::Never {
            return Ok(Either::Left(socket));
        }
        if !self.is_direct {
            socket.write_all(&SSL_REQUEST).await?;
            match (socket.read_u8().await?, encryption) {
                (b'S', _) => {}
                (b'N', Encryption::IfOffered) => return Ok(Either::Left(socket)),
                (b'N', _) => {
                    return Err(Unacceptable::error("the server does not support TLS", ADVICE));
                }
                // A server that cannot start a process sends an error instead of an answer.
                _ => return Err(io::Error::other("the server did not answer the request for TLS")),
            }
        }
        let connector =
            MakeTlsConnect::<Socket>::make_tls_connect(&mut self.connector.clone(), host);
        match connector.map_err(io::Error::other)?.connect(socket).await {
            Ok(stream) => Ok(Either::Right(Box::new(stream))),
            Err(error) if is_rejection(&error) => {
                Err(Unacceptable::error(format_args!("the TLS handshake failed: {error}"), ADVICE))
            }
            Err(error) => Err(error),
        }
    }
}

/// Returns whether a handshake was rejected, as opposed to the connection being lost during it.
fn is_rejection(error: &io::Error) -> bool {
    error.get_ref().is_some_and(|it| it.is::<rustls::Error>() || it.is::<InvalidDnsNameError>())
}

fn client_config(mode: Mode, params: &Params) -> Result<ClientConfig> {
    #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds anywhere")]
    let provider = Arc::new(crypto::ring::default_provider());
    let verifier = Verifier::new(mode, params, &provider)?;
    let builder = ClientConfig::builder_with_provider(provider)
        .with_protocol_versions(&versions(params)?)
        .map_err(invalid)?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier));

    let sends_certificate = mode != Mode::Disable && params.get("sslcertmode") != Some("disable");
    let mut config = match params.get("sslcert").filter(|_| sends_certificate).map(Path::new) {
        None => builder.with_no_client_auth(),
        Some(path) => {
            let key_path = params.get("sslkey").ok_or_else(|| invalid("sslcert needs sslkey"))?;
            // Discard the parser's error, because it could quote a line of the key.
            let key = PrivateKeyDer::from_pem_file(key_path).map_err(|_| {
                unusable("sslkey", key_path.as_ref(), "no unencrypted key can be read")
            })?;
            let chain = read_pem("sslcert", path, "certificate")?;
            let paired = builder.with_client_auth_cert(chain, key);
            paired.map_err(|error| unusable("sslcert", path, error))?
        }
    };
    config.enable_sni = params.flag("sslsni")?.unwrap_or(true);
    config.alpn_protocols = vec![b"postgresql".to_vec()];
    Ok(config)
}

/// Returns the versions of TLS that both the settings and rustls allow.
fn versions(params: &Params) -> Result<Vec<&'static SupportedProtocolVersion>> {
    let minors = [("TLSv1", 0), ("TLSv1.1", 1), ("TLSv1.2", 2), ("TLSv1.3", 3)];
    let min = params.choice("ssl_min_protocol_version", &minors)?.unwrap_or(0);
    let max = params.choice("ssl_max_protocol_version", &minors)?.unwrap_or(3);
    let allowed = [(2, &TLS12), (3, &TLS13)].into_iter().filter(|(it, _)| (min..=max).contains(it));
    let versions: Vec<_> = allowed.map(|(_, version)| version).collect();
    if versions.is_empty() {
        return Err(invalid(
            "ssl_min_protocol_version and ssl_max_protocol_version must allow TLSv1.2 or TLSv1.3",
        ));
    }
    Ok(versions)
}
