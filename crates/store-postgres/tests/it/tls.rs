//! Each `sslmode`, against a server with and without TLS.

use std::path::Path;

use crate::support::*;

/// Opens a store with `parameters`, and returns whether its connections are encrypted.
async fn encrypts(cluster: &Cluster, parameters: &str) -> bool {
    let name = fresh_name();
    let _store = open(&format!("{}&application_name={name}", with(cluster, parameters))).await;
    let query = format!(
        "SELECT bool_and(ssl) FROM pg_stat_ssl JOIN pg_stat_activity USING (pid)
         WHERE application_name = '{name}'"
    );
    cluster.sql(&format!("SELECT ({query})::text")).parse().unwrap()
}

fn with(cluster: &Cluster, parameters: &str) -> String {
    format!("{}&{parameters}", url(cluster.port(), "abide"))
}

fn trusting(mode: &str, root: &Path) -> String {
    format!("sslmode={mode}&sslrootcert={}", root.display())
}

/// Connects with the host name in the certificate, without a DNS lookup.
const BY_NAME: &str = "&host=localhost&hostaddr=127.0.0.1";

#[tokio::test(flavor = "multi_thread")]
async fn optional_tls_modes_use_whichever_the_server_accepts() {
    let cluster = Cluster::new("");
    assert!(!encrypts(&cluster, "sslmode=prefer").await);
    cluster.enable_tls();
    for (mode, encrypted) in [("disable", false), ("allow", false), ("", true), ("require", true)] {
        assert_eq!(encrypts(&cluster, &format!("sslmode={mode}")).await, encrypted, "{mode}");
    }
    cluster.admit("hostssl all all 127.0.0.1/32 md5");
    assert!(encrypts(&cluster, "sslmode=allow").await);
    assert_contains(&refusal(&with(&cluster, "sslmode=disable")).await, "pg_hba.conf");
    cluster.admit("hostnossl all all 127.0.0.1/32 md5");
    assert!(!encrypts(&cluster, "sslmode=prefer").await);
    assert_contains(&refusal(&with(&cluster, "sslmode=require")).await, "pg_hba.conf");
}

#[tokio::test(flavor = "multi_thread")]
async fn modes_that_verify_refuse_another_authority_or_name() {
    let cluster = Cluster::new("");
    let files = cluster.enable_tls();
    let (right, wrong) = (&files.authority, &files.self_signed);
    assert!(encrypts(&cluster, &trusting("verify-ca", right)).await);
    assert!(encrypts(&cluster, &(trusting("verify-full", right) + BY_NAME)).await);
    for (parameters, advice) in [
        (trusting("verify-full", right), "not valid for name"),
        (trusting("verify-full", wrong) + BY_NAME, "check sslmode, sslrootcert"),
        (trusting("verify-ca", wrong), "check sslmode, sslrootcert"),
        (trusting("require", wrong), "check sslmode, sslrootcert"),
        (format!("sslrootcert=system{BY_NAME}"), "check sslmode, sslrootcert"),
        (trusting("require", Path::new("system")), "needs sslmode=verify-full"),
        (trusting("verify-ca", &files.client_key), "contains no certificate"),
        (trusting("verify-ca", &right.with_extension("missing")), "give the path of a PEM file"),
    ] {
        assert_contains(&refusal(&with(&cluster, &parameters)).await, advice);
    }

    let (certificate, key) = (files.self_signed.display(), files.self_signed_key.display());
    cluster.configure(&format!("ssl_cert_file = '{certificate}'\nssl_key_file = '{key}'"));
    assert!(encrypts(&cluster, &(trusting("verify-full", &files.self_signed) + BY_NAME)).await);
    let url = with(&cluster, &trusting("verify-ca", &files.authority));
    assert_contains(&refusal(&url).await, "check sslmode, sslrootcert");
}

#[tokio::test(flavor = "multi_thread")]
async fn it_logs_in_by_certificate_and_by_scram_with_channel_binding() {
    let cluster = Cluster::new("");
    let files = cluster.enable_tls();
    cluster.sql(&format!(
        "SET password_encryption = 'scram-sha-256';
         CREATE ROLE scram SUPERUSER LOGIN PASSWORD '{PASSWORD}'"
    ));
    cluster
        .admit("hostssl all scram 127.0.0.1/32 scram-sha-256\nhostssl all all 127.0.0.1/32 cert");
    let scram = "user=scram&channel_binding=require&require_auth=scram-sha-256";
    assert!(encrypts(&cluster, scram).await);
    assert_contains(&refusal(&with(&cluster, &format!("{scram}&require_auth=md5"))).await, "scram");
    assert_contains(&refusal(&with(&cluster, "sslmode=require")).await, "client certificate");
    let (certificate, key) = (files.client.display(), files.client_key.display());
    assert!(encrypts(&cluster, &format!("sslcert={certificate}&sslkey={key}")).await);
    let withheld = format!("sslcert={certificate}&sslkey={key}&sslcertmode=disable");
    assert_contains(&refusal(&with(&cluster, &withheld)).await, "client certificate");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_revoked_certificate_is_refused() {
    let cluster = Cluster::new("");
    let files = cluster.enable_tls();
    let folder = tempfile::tempdir().unwrap();
    let verifying = trusting("verify-ca", &files.authority);
    let with_list = |name: &str, path: &Path| format!("{verifying}&{name}={}", path.display());
    let refuses = async |parameters: String, problem| {
        assert_contains(&refusal(&with(&cluster, &parameters)).await, problem);
    };

    assert!(encrypts(&cluster, &with_list("sslcrl", &files.nothing_revoked)).await);
    refuses(with_list("sslcrl", &files.server_revoked), "Revoked").await;
    refuses(with_list("sslcrl", &files.authority), "contains no revocation list").await;
    refuses(format!("sslcrl={}", files.server_revoked.display()), "needs sslrootcert").await;
    refuses(with_list("sslcrldir", folder.path()), "openssl rehash").await;
    std::fs::copy(&files.server_revoked, folder.path().join("0a1b2c3d.r0")).unwrap();
    refuses(with_list("sslcrldir", folder.path()), "Revoked").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_handshake_that_fails_a_restriction_does_not_fall_back_to_plain_text() {
    let cluster = Cluster::new("ssl_max_protocol_version = 'TLSv1.2'");
    let files = cluster.enable_tls();
    assert!(encrypts(&cluster, "ssl_min_protocol_version=TLSv1.2").await);
    assert!(encrypts(&cluster, &trusting("prefer", &files.authority)).await);
    for parameters in ["ssl_min_protocol_version=TLSv1.3", &trusting("prefer", &files.self_signed)]
    {
        assert_contains(&refusal(&with(&cluster, parameters)).await, "handshake failed");
    }

    cluster.configure("ssl_min_protocol_version = 'TLSv1.3'\nssl_max_protocol_version = ''");
    let url = with(&cluster, "sslmode=require&ssl_max_protocol_version=TLSv1.2");
    assert_contains(&refusal(&url).await, "handshake failed");
}
