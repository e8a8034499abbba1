//! The wire protocol, as a client in another language would use it.

use std::{fs, net::Ipv4Addr, path::Path};

use abide_store_api::{LocalAgentStore, TreeQuery};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::TcpStream,
};

use crate::support::*;

/// Sends a request with these `headers`, and returns the reply as `STATUS BODY`.
async fn send(server: &Server, operation: &str, headers: &str, body: &[u8]) -> String {
    let mut socket = TcpStream::connect((Ipv4Addr::LOCALHOST, server.port)).await.unwrap();
    let head = format!(
        "POST /v1/store/{operation} HTTP/1.1\r\nHost: localhost\r\n\
         Authorization: Bearer {TOKEN}\r\n{headers}\r\n\r\n"
    );
    socket.write_all(&[head.as_bytes(), body].concat()).await.unwrap();

    let (mut socket, mut head) = (BufReader::new(socket), String::new());
    while !head.ends_with("\r\n\r\n") {
        assert_ne!(socket.read_line(&mut head).await.unwrap(), 0, "the reply ended at {head:?}");
    }
    assert!(head.contains("abide-store-protocol: 1\r\n"), "{head}");
    let length = head.lines().find_map(|line| line.strip_prefix("content-length: "));
    let mut body = vec![0; length.map_or(0, |it| it.parse().unwrap())];
    socket.read_exact(&mut body).await.unwrap();
    let status = head.split(' ').nth(1).unwrap();
    format!("{status} {}", String::from_utf8(body).unwrap()).trim_end().to_owned()
}

async fn post(server: &Server, operation: &str, body: &str) -> String {
    send(server, operation, &format!("Content-Length: {}", body.len()), body.as_bytes()).await
}

#[tokio::test]
async fn the_documented_session_matches_the_server() {
    let page = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../docs/reference/remote-store.md");
    let page = fs::read_to_string(page).unwrap().replace("\r\n", "\n");
    let session = page.split_once("```text\n> ").unwrap().1.split_once("\n```").unwrap().0;
    let server = Server::start().await;
    for exchange in session.split("\n\n> ") {
        let (request, reply) = exchange.split_once("\n< ").unwrap();
        let (operation, body) = request.split_once(' ').unwrap();
        assert_eq!(post(&server, operation, body).await, reply, "{request}");
    }
}

#[tokio::test]
async fn a_malformed_request_is_refused_whole() {
    let server = Server::start().await;
    let store = connect(server.port).await;
    create_tree(&store, "t").await;
    let before = store.trees(TreeQuery::default()).await.unwrap();

    let commit = |rest: &str| format!(r#"{{"tree":{{"id":"1","tree":"t",{rest}}}}}"#);
    let good = commit(r#""changes":[]"#);
    let blob = commit(r#""changes":[{"putBlob":{"id":"b","sizeBytes":3,"expect":"any"}}]"#);
    for (operation, body, why) in [
        ("commit", String::new(), "it is empty"),
        ("commit", format!("[{good},"), "EOF"),
        ("commit", format!("[{good},{}]", commit(r#""fense":"1","changes":[]"#)), "`fense`"),
        ("commit", format!("[{good},{blob}]ab"), "ends within blob"),
        ("commit", format!("[{good},{blob}]\nabc"), "more bytes"),
        ("commit", format!("[{good}][{good}]"), "more bytes"),
        ("commit", "[".repeat(100_000), "not a list of commits"),
        ("events", "{}".to_owned(), "missing field `tree`"),
        ("trees", r#"{"limit":-1}"#.to_owned(), "malformed"),
    ] {
        let reply = post(&server, operation, &body).await;
        assert!(
            reply.starts_with(r#"400 {"code":"invalid_argument""#) && reply.contains(why),
            "{reply}"
        );
    }
    let too_many = format!("[{}]", vec![good.as_str(); 257].join(","));
    assert!(post(&server, "commit", &too_many).await.starts_with(r#"413 {"code":"too_large""#));
    assert_eq!(store.trees(TreeQuery::default()).await.unwrap(), before);

    assert!(post(&server, "commit", &format!("[{good}]\r\n")).await.contains("receipt"));
}

#[tokio::test]
async fn a_request_at_its_limits_is_accepted() {
    let server = Server::start().await;
    let padded = "{}".to_owned() + &" ".repeat((1 << 20) - 2);
    assert!(post(&server, "trees", &padded).await.starts_with("200"));
    let commits = vec![r#"{"entries":{"id":"1","changes":[]}}"#; 256].join(",");
    let reply = post(&server, "commit", &format!("[{commits}]")).await;
    assert_eq!(reply.matches("receipt").count(), 256, "{reply}");
}

#[tokio::test]
async fn a_body_past_its_limit_is_refused_without_waiting_for_it() {
    let server = Server::start().await;
    for (operation, limit) in [("commit", 448 << 20), ("trees", 1 << 20), ("blob", 1 << 20)] {
        let reply = send(&server, operation, &format!("Content-Length: {}", limit + 1), b"").await;
        assert!(
            reply.starts_with("413") && reply.contains(&format!("limit is {limit}")),
            "{reply}"
        );
    }
    let endless = format!("100001\r\n{}", " ".repeat(0x10_0001));
    let reply = send(&server, "trees", "Transfer-Encoding: chunked", endless.as_bytes()).await;
    assert!(reply.starts_with("413"), "{reply}");
}

#[tokio::test]
async fn a_client_of_another_protocol_is_refused() {
    let server = Server::start().await;
    let reply =
        send(&server, "commit", "abide-store-protocol: 2\r\nContent-Length: 2", b"[]").await;
    assert!(reply.starts_with("400") && reply.contains("upgrade the older"), "{reply}");
}
