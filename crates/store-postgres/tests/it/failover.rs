//! Choosing among several hosts.

use std::{fs, iter, net::TcpListener, os::unix::fs::PermissionsExt};

use crate::support::*;

fn url_of(ports: &[u16], schema: &str) -> String {
    let hosts: Vec<_> = ports.iter().map(|port| format!("127.0.0.1:{port}")).collect();
    format!("postgres://{USER}:{PASSWORD}@{}/postgres?schema={schema}", hosts.join(","))
}

#[tokio::test(flavor = "multi_thread")]
async fn hosts_that_accept_and_hang_are_skipped_and_then_tried_last() {
    // The kernel completes the TCP handshake, and nothing ever reads from the connection.
    let hung = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    let [first, second] = hung.each_ref().map(|it| it.local_addr().unwrap().port());
    let cluster = Cluster::new("");
    // Waiting for both hosts takes longer than the store waits for one server.
    let url = url_of(&[first, second, cluster.port()], "abide") + "&connect_timeout=3";
    let store = open(&url).await;
    cluster.end_backends();
    create_tree(&store, "a").await;
    for listener in hung {
        listener.set_nonblocking(true).unwrap();
        assert_eq!(iter::from_fn(|| listener.accept().ok()).count(), 1);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn target_session_attrs_chooses_the_server() {
    let (read_only, writable) =
        (Cluster::new("default_transaction_read_only = on"), Cluster::shared());
    let schema = fresh_name();
    let url =
        |ports: &[u16], kind| format!("{}&target_session_attrs={kind}", url_of(ports, &schema));
    create_tree(&open(&url(&[read_only.port(), writable.port()], "read-write")).await, "a").await;
    create_tree(&open(&url(&[writable.port()], "prefer-standby")).await, "b").await;
    assert_eq!(writable.sql(&format!("SELECT count(*) FROM {schema}.trees")), "2");
    for (kind, problem) in [("standby", "is not a standby"), ("read-only", "is not read-only")] {
        let error = Store::connect(&url(&[writable.port()], kind)).await.unwrap_err();
        assert!(matches!(error, StoreError::Unavailable { .. }), "{error}");
        assert_contains(&error.to_string(), problem);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_failed_login_ends_the_search_and_each_host_has_its_own_password() {
    let (first, second) = (Cluster::new(""), Cluster::shared());
    let folder = tempfile::tempdir().unwrap();
    let (file, ports) = (folder.path().join("passwords"), [first.port(), second.port()]);
    fs::write(&file, format!("*:{}:*:*:wrong\n*:{}:*:*:{PASSWORD}\n", ports[0], ports[1])).unwrap();
    fs::set_permissions(&file, fs::Permissions::from_mode(0o600)).unwrap();
    let url = url_of(&ports, &fresh_name()).replace(&format!(":{PASSWORD}"), "");
    let url = format!("{url}&passfile={}", file.display());

    assert_contains(&refusal(&url).await, "check the user and password");
    first.stop();
    create_tree(&open(&url).await, "a").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_missing_database_ends_the_search() {
    let (first, second) = (Cluster::shared(), Cluster::new(""));
    second.sql("CREATE DATABASE elsewhere");
    let url = |ports: &[u16]| url_of(ports, "abide").replace("/postgres?", "/elsewhere?");
    open(&url(&[second.port()])).await;
    let error = Store::connect(&url(&[first.port(), second.port()])).await.unwrap_err();
    assert_contains(&error.to_string(), "does not exist");
}
