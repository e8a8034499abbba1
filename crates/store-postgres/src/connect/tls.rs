//! TLS with libpq's `sslmode`, `sslrootcert`, `sslcert` and `sslkey`.

use std::{fmt::Display, sync::Arc};

use abide_store_api::{Result, StoreError};
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
    client::{
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor, verify_server_name,
    },
    crypto::{self, WebPkiSupportedAlgorithms},
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime, pem::PemObject},
    server::ParsedCertificate,
};

use super::params::{Params, invalid};

/// The value of `sslmode`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Mode {
    Disable,
    Allow,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

impl Mode {
    pub(super) fn of(params: &Params) -> Result<Self> {
        // Anyone can get a certificate from a public CA, so it is useless unless its name is
        // checked.
        let system = params.get("sslrootcert") == Some("system");
        Ok(match params.get("sslmode").unwrap_or(if system { "verify-full" } else { "prefer" }) {
            "verify-full" => Self::VerifyFull,
            _ if system => return Err(invalid("sslrootcert=system needs sslmode=verify-full")),
            "verify-ca" => Self::VerifyCa,
            "require" => Self::Require,
            "prefer" => Self::Prefer,
            "allow" => Self::Allow,
            "disable" => Self::Disable,
            _ => {
                let modes = "disable, allow, prefer, require, verify-ca or verify-full";
                return Err(invalid(format_args!("sslmode must be {modes}")));
            }
        })
    }
}

/// Builds the TLS client configuration. Blocks while it reads certificates and keys.
pub(super) fn config(mode: Mode, params: &Params) -> Result<ClientConfig> {
    let roots = match (mode, params.get("sslrootcert")) {
        (Mode::Disable | Mode::Allow | Mode::Prefer, _) | (Mode::Require, None) => None,
        (Mode::VerifyCa, None) => {
            return Err(invalid("sslmode=verify-ca needs sslrootcert, the authority's PEM file"));
        }
        (_, None | Some("system")) => Some(rustls_native_certs::load_native_certs().certs),
        (_, Some(path)) => Some(certificates("sslrootcert", path)?),
    };
    #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds anywhere")]
    let provider = Arc::new(crypto::ring::default_provider());
    let verifier = Verifier {
        trust: roots.map(Trust::new),
        checks_name: mode == Mode::VerifyFull,
        algorithms: provider.signature_verification_algorithms,
    };
    let builder = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .map_err(invalid)?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier));

    let mut config = match params.get("sslcert").filter(|_| mode != Mode::Disable) {
        None => builder.with_no_client_auth(),
        Some(path) => {
            let key_path = params.get("sslkey").ok_or_else(|| invalid("sslcert needs sslkey"))?;
            // Discard the parser's error, because it could quote a line of the key.
            let key = PrivateKeyDer::from_pem_file(key_path)
                .map_err(|_| unusable("sslkey", key_path, "no unencrypted key can be read"))?;
            let paired = builder.with_client_auth_cert(certificates("sslcert", path)?, key);
            paired.map_err(|error| unusable("sslcert", path, error))?
        }
    };
    config.alpn_protocols = vec![b"postgresql".to_vec()];
    Ok(config)
}

fn certificates(name: &str, path: &str) -> Result<Vec<CertificateDer<'static>>> {
    match CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>) {
        Ok(found) if found.is_empty() => Err(unusable(name, path, "it contains no certificate")),
        found => found.map_err(|error| unusable(name, path, error)),
    }
}

fn unusable(name: &str, path: &str, problem: impl Display) -> StoreError {
    invalid(format_args!("{name} {path:?}: {problem}; give the path of a PEM file"))
}

#[derive(Debug)]
struct Trust {
    certificates: Vec<CertificateDer<'static>>,
    anchors: RootCertStore,
}

impl Trust {
    fn new(certificates: Vec<CertificateDer<'static>>) -> Self {
        let mut anchors = RootCertStore::empty();
        anchors.add_parsable_certificates(certificates.iter().cloned());
        Self { certificates, anchors }
    }
}

/// Verifies a server's certificate as strictly as `sslmode` requires.
#[derive(Debug)]
struct Verifier {
    trust: Option<Trust>,
    checks_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let Some(trust) = &self.trust else { return Ok(ServerCertVerified::assertion()) };
        let parsed = ParsedCertificate::try_from(leaf)?;
        let (anchors, all) = (&trust.anchors, self.algorithms.all);
        match verify_server_cert_signed_by_trust_anchor(&parsed, anchors, intermediates, now, all) {
            // A self-signed certificate is often marked as a CA. rustls rejects that in a server
            // certificate, after it has checked the dates. libpq accepts such a certificate if it
            // is itself trusted, and so do we.
            Err(Error::InvalidCertificate(CertificateError::Other(_)))
                if trust.certificates.contains(leaf) => {}
            verdict => verdict?,
        }
        if self.checks_name {
            verify_server_name(&parsed, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls12_signature(message, certificate, signed, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls13_signature(message, certificate, signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
