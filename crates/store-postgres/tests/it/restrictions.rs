//! Settings that tighten a connection are honoured or refused, in the URL and as variables.

use std::{
    io::{Read, Write},
    net::TcpListener,
    thread,
};

use crate::support::*;

/// Each variable, its parameter, a value that the shared cluster cannot satisfy, and the error.
const UNSATISFIABLE: [(&str, &str, &str, &str); 17] = [
    ("PGSSLMODE", "sslmode", "require", "does not support TLS"),
    ("PGREQUIRESSL", "requiressl", "1", "does not support TLS"),
    ("PGSSLROOTCERT", "sslrootcert", "/missing", "give the path of a PEM file"),
    ("PGSSLCRL", "sslcrl", "/missing", "needs sslrootcert"),
    ("PGSSLCRLDIR", "sslcrldir", "/missing", "needs sslrootcert"),
    ("PGSSLNEGOTIATION", "sslnegotiation", "direct", "needs sslmode=require"),
    ("PGSSLCERTMODE", "sslcertmode", "require", "PGSSLCERTMODE) only as"),
    ("PGSSLSNI", "sslsni", "never", "PGSSLSNI) must be"),
    ("PGSSLMINPROTOCOLVERSION", "ssl_min_protocol_version", "TLSv1.4", "must be one of TLSv1"),
    ("PGSSLMAXPROTOCOLVERSION", "ssl_max_protocol_version", "TLSv1.1", "must allow TLSv1.2"),
    ("PGGSSENCMODE", "gssencmode", "require", "PGGSSENCMODE) only as"),
    ("PGMINPROTOCOLVERSION", "min_protocol_version", "3.2", "PGMINPROTOCOLVERSION) only as"),
    ("PGCHANNELBINDING", "channel_binding", "require", "channel binding"),
    ("PGREQUIREAUTH", "require_auth", "scram-sha-256", "method, md5, is not allowed"),
    ("PGSERVICE", "service", "not-defined", "no service file defines"),
    ("PGHOSTADDR", "hostaddr", "localhost", "a numeric IP address"),
    ("PGTARGETSESSIONATTRS", "target_session_attrs", "master", "must be one of any"),
];

#[tokio::test(flavor = "multi_thread")]
async fn a_setting_that_cannot_be_met_is_never_ignored() {
    if let Some(url) = child_url() {
        return assert_contains(&refusal(&url).await, &std::env::var("EXPECTED").unwrap());
    }
    let (cluster, schema) = (Cluster::shared(), fresh_name());
    let url = url(cluster.port(), &schema);
    for (variable, name, value, problem) in UNSATISFIABLE {
        assert_contains(&refusal(&format!("{url}&{name}={value}")).await, problem);
        let mut child = child("restrictions::a_setting_that_cannot_be_met_is_never_ignored", &url);
        assert_passes(child.envs([(variable, value), ("EXPECTED", problem)]).spawn().unwrap());
    }
    let socket = format!("host={}&requirepeer=postgres", cluster.socket_dir().display());
    for (parameters, problem) in [
        (&*socket, "does not support requirepeer"),
        ("ssl=true", "does not support TLS"),
        ("require_auth=md5,!none", "before all or none"),
        ("hostaddr=127.0.0.1,127.0.0.1", "one address for each host"),
        ("replication=database", "is not a parameter"),
    ] {
        assert_contains(&refusal(&format!("{url}&{parameters}")).await, problem);
    }
    assert_eq!(cluster.sql(&format!("SELECT to_regnamespace('{schema}') IS NULL")), "t");
}

#[tokio::test(flavor = "multi_thread")]
async fn require_auth_accepts_exactly_the_methods_that_it_lists() {
    let cluster = Cluster::new("");
    for (rule, method) in [("md5", "md5"), ("password", "password"), ("trust", "none")] {
        cluster.admit(&format!("host all all 127.0.0.1/32 {rule}"));
        let url = |list: &str| format!("{}&require_auth={list}", url(cluster.port(), "abide"));
        open(&url(&format!("gss,{method}"))).await;
        open(&url("!scram-sha-256")).await;
        for list in ["scram-sha-256", &format!("!gss,!{method}")] {
            assert_contains(&refusal(&url(list)).await, &format!("{method}, is not allowed"));
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_password_is_not_sent_to_a_server_whose_method_is_refused() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = url(listener.local_addr().unwrap().port(), "abide");
    let server = thread::spawn(move || {
        let (mut socket, _) = listener.accept().unwrap();
        // Ask for a clear-text password, one byte at a time.
        socket.set_nodelay(true).unwrap();
        b"R\0\0\0\x08\0\0\0\x03".iter().for_each(|byte| socket.write_all(&[*byte]).unwrap());
        let mut received = Vec::new();
        socket.read_to_end(&mut received).unwrap();
        String::from_utf8_lossy(&received).into_owned()
    });
    refusal(&format!("{url}&sslmode=disable&require_auth=!password")).await;
    let received = server.join().unwrap();
    assert!(received.contains(USER) && !received.contains(PASSWORD), "{received:?}");
}
