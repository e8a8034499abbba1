//! Checks that the servers which tests start are cleaned up.

use std::{fs, net::TcpListener, path::Path, thread};

use crate::support::*;

#[test]
fn nothing_outlives_a_test_that_is_killed() {
    if let Some(report) = child_url() {
        let cluster = Cluster::new("");
        let pooler = PgBouncer::new(&cluster, 1);
        let dir = cluster.socket_dir().display();
        fs::write(report, format!("{dir} {} {}\n", cluster.port(), pooler.port())).unwrap();
        return thread::sleep(LONG);
    }
    let report = tempfile::NamedTempFile::new().unwrap();
    let test = "servers::nothing_outlives_a_test_that_is_killed";
    let mut process = child(test, report.path().to_str().unwrap()).spawn().unwrap();
    let read = || fs::read_to_string(&report).unwrap();
    wait_until("its servers are up", || read().ends_with('\n'));
    process.kill().unwrap();
    process.wait().unwrap();

    let report = read();
    let (dir, ports) = report.split_once(' ').unwrap();
    wait_until("its data is gone", || !Path::new(dir).exists());
    for port in ports.split_whitespace() {
        wait_until("its port is free", || TcpListener::bind(format!("127.0.0.1:{port}")).is_ok());
    }
}
