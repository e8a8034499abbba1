use std::{
    fs,
    path::{Path, PathBuf},
};

use crate::{USER, programs};

/// The PEM files that are generated for one cluster.
///
/// The server's certificate is valid for `localhost`, but not for any IP address.
#[derive(Debug)]
pub struct Certificates {
    /// The certificate of the authority that signed the server and client certificates.
    pub authority: PathBuf,
    /// A self-signed certificate for `localhost`, which did not sign any other certificate.
    pub self_signed: PathBuf,
    /// The private key of the self-signed certificate.
    pub self_signed_key: PathBuf,
    /// A client certificate for [`USER`].
    pub client: PathBuf,
    /// The private key of the client certificate.
    pub client_key: PathBuf,
    /// The authority's revocation list from before it revoked anything.
    pub nothing_revoked: PathBuf,
    /// The authority's revocation list with the server's certificate on it.
    pub server_revoked: PathBuf,
    pub(crate) server: PathBuf,
    pub(crate) server_key: PathBuf,
}

const CONFIG: &str = "[req]\ndistinguished_name = name\n[name]\n\
    [root]\nbasicConstraints = critical, CA:true\nsubjectAltName = DNS:localhost\n\
    [leaf]\nbasicConstraints = CA:false\nsubjectAltName = DNS:localhost\n\
    [ca]\ndefault_ca = lists\n\
    [lists]\ndatabase = index\ncrlnumber = number\ndefault_md = sha256\ndefault_crl_days = 2\n\
    certificate = authority.crt\nprivate_key = authority.key\n";

impl Certificates {
    pub(crate) fn make(dir: &Path) -> Self {
        for (file, text) in [("openssl.cnf", CONFIG), ("index", ""), ("number", "01\n")] {
            fs::write(dir.join(file), text).expect("the folder is writable");
            programs::chown_to_server(&dir.join(file));
        }
        let openssl = |args: String| {
            programs::run(
                programs::as_server(programs::find("openssl"), dir).args(args.split(' ')),
            );
        };
        let request = |file: &str, name: &str, rest: &str| {
            openssl(format!("ecparam -genkey -name prime256v1 -noout -out {file}.key"));
            programs::run(programs::as_server("chmod", dir).args(["600", &format!("{file}.key")]));
            openssl(format!(
                "req -new -config openssl.cnf -key {file}.key -subj /CN={name} {rest}"
            ));
        };
        for file in ["authority", "self-signed"] {
            request(file, file, &format!("-x509 -sha256 -days 2 -extensions root -out {file}.crt"));
        }
        for (file, name) in [("server", "localhost"), ("client", USER)] {
            request(file, name, &format!("-out {file}.csr"));
            openssl(format!(
                "x509 -req -in {file}.csr -CA authority.crt -CAkey authority.key -CAcreateserial \
                 -sha256 -days 2 -extfile openssl.cnf -extensions leaf -out {file}.crt"
            ));
        }
        for step in ["-gencrl -out nothing.crl", "-revoke server.crt", "-gencrl -out server.crl"] {
            openssl(format!("ca -config openssl.cnf {step}"));
        }
        Self {
            nothing_revoked: dir.join("nothing.crl"),
            server_revoked: dir.join("server.crl"),
            authority: dir.join("authority.crt"),
            self_signed: dir.join("self-signed.crt"),
            self_signed_key: dir.join("self-signed.key"),
            client: dir.join("client.crt"),
            client_key: dir.join("client.key"),
            server: dir.join("server.crt"),
            server_key: dir.join("server.key"),
        }
    }
}
