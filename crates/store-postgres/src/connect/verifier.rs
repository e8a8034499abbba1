//! Verifies a server's certificate, with libpq's `sslrootcert`, `sslcrl` and `sslcrldir`.

use std::{fmt::Display, fs, path::Path, sync::Arc};

use abide_store_api::{Result, StoreError};
use rustls::{
    CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
    client::{
        WebPkiServerVerifier,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_name,
    },
    crypto::{self, CryptoProvider, WebPkiSupportedAlgorithms},
    pki_types::{
        CertificateDer, CertificateRevocationListDer, ServerName, UnixTime, pem::PemObject,
    },
    server::ParsedCertificate,
};

use super::{
    names,
    params::{Params, home_file, invalid},
    tls::Mode,
};

/// Verifies a server's certificate as strictly as the settings require.
#[derive(Debug)]
pub(super) struct Verifier {
    trust: Option<Trust>,
    checks_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

#[derive(Debug)]
struct Trust {
    roots: Vec<CertificateDer<'static>>,
    chains: Arc<WebPkiServerVerifier>,
}

impl Verifier {
    /// Reads the authorities and the revocation lists. This function blocks.
    pub(super) fn new(mode: Mode, params: &Params, provider: &Arc<CryptoProvider>) -> Result<Self> {
        let mut verifier = Self {
            trust: None,
            checks_name: mode == Mode::VerifyFull,
            algorithms: provider.signature_verification_algorithms,
        };
        // The default file may be meant for other servers, so it applies only if TLS is required.
        let default = home_file(".postgresql/root.crt").filter(|_| mode >= Mode::Require);
        let roots = match (mode, params.get("sslrootcert").or(default.as_deref())) {
            (Mode::Disable, _) => return Ok(verifier),
            (_, Some("system")) | (Mode::VerifyFull, None) => {
                rustls_native_certs::load_native_certs().certs
            }
            (_, Some(path)) => read_pem("sslrootcert", path.as_ref(), "certificate")?,
            (Mode::VerifyCa, None) => {
                return Err(invalid(
                    "sslmode=verify-ca needs sslrootcert, the authority's PEM file",
                ));
            }
            (_, None) => {
                return match ["sslcrl", "sslcrldir"].iter().find(|it| params.get(it).is_some()) {
                    Some(name) => Err(invalid(format_args!(
                        "{} needs sslrootcert or sslmode=verify-full",
                        names::describe(name)
                    ))),
                    None => Ok(verifier),
                };
            }
        };
        let mut anchors = RootCertStore::empty();
        anchors.add_parsable_certificates(roots.iter().cloned());
        let chains = WebPkiServerVerifier::builder_with_provider(anchors.into(), provider.clone())
            .with_crls(revocation_lists(params)?)
            .enforce_revocation_expiration()
            .build()
            .map_err(|error| invalid(format_args!("{error}; check sslrootcert and sslcrl")))?;
        verifier.trust = Some(Trust { roots, chains });
        Ok(verifier)
    }
}

fn revocation_lists(params: &Params) -> Result<Vec<CertificateRevocationListDer<'static>>> {
    const WHAT: &str = "revocation list";
    let folder = params.get("sslcrldir");
    let default = home_file(".postgresql/root.crl").filter(|_| folder.is_none());
    let mut lists = match params.get("sslcrl").or(default.as_deref()) {
        Some(path) => read_pem("sslcrl", path.as_ref(), WHAT)?,
        None => Vec::new(),
    };
    let Some(folder) = folder else { return Ok(lists) };
    let refuse = |problem: &dyn Display| invalid(format_args!("sslcrldir {folder:?}: {problem}"));
    let mut paths = Vec::new();
    for entry in fs::read_dir(folder).map_err(|error| refuse(&error))? {
        let path = entry.map_err(|error| refuse(&error))?.path();
        // `openssl rehash` links each list as HASH.r0, HASH.r1 and so on.
        let number = path.extension().and_then(|it| it.to_str()?.strip_prefix('r'));
        if number.is_some_and(|it| it.parse::<u32>().is_ok()) {
            paths.push(path);
        }
    }
    if paths.is_empty() {
        return Err(refuse(&"it has no revocation list; run `openssl rehash` on it"));
    }
    paths.sort();
    for path in paths {
        lists.extend(read_pem("sslcrldir", &path, WHAT)?);
    }
    Ok(lists)
}

/// Reads every item of one kind from the PEM file that the parameter `name` refers to.
pub(super) fn read_pem<T: PemObject>(name: &str, path: &Path, kind: &str) -> Result<Vec<T>> {
    match T::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>) {
        Ok(found) if found.is_empty() => {
            Err(unusable(name, path, format_args!("it contains no {kind}")))
        }
        found => found.map_err(|error| unusable(name, path, error)),
    }
}

pub(super) fn unusable(name: &str, path: &Path, problem: impl Display) -> StoreError {
    invalid(format_args!("{name} {path:?}: {problem}; give the path of a PEM file"))
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let Some(trust) = &self.trust else { return Ok(ServerCertVerified::assertion()) };
        match trust.chains.verify_server_cert(leaf, intermediates, name, ocsp_response, now) {
            // A self-signed certificate is often marked as a CA. rustls rejects that in a server
            // certificate, after it has checked the dates. libpq accepts such a certificate if it
            // is itself trusted, and so do we.
            Err(Error::InvalidCertificate(CertificateError::Other(_)))
                if trust.roots.contains(leaf) => {}
            // rustls checks the name last, so everything else about the certificate is valid.
            Err(Error::InvalidCertificate(
                CertificateError::NotValidForName | CertificateError::NotValidForNameContext { .. },
            )) => {}
            verdict => return verdict,
        }
        if self.checks_name {
            verify_server_name(&ParsedCertificate::try_from(leaf)?, name)?;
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
