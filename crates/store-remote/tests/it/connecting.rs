//! A wrong address, token or server produces a clear one-line error that never contains the token.

use std::{net::Ipv4Addr, time::Duration};

use abide_store_api::{Maintenance, StoreError};
use axum::{Router, http::StatusCode, response::Redirect};
use tokio::{
    io::{AsyncWriteExt, copy, sink},
    net::{TcpListener, TcpSocket},
};

use crate::support::*;

async fn refusal(url: &str, token: &str) -> String {
    let error = Remote::connect(url, token).await.unwrap_err();
    assert!(!format!("{error:?}").contains(TOKEN), "{error:?}");
    let StoreError::Invalid(line) = error else { panic!("{error:?} is not Invalid") };
    assert!(!line.contains('\n'), "{line}");
    line
}

#[tokio::test]
async fn a_wrong_token_is_refused_and_not_shown() {
    let server = Server::start().await;
    let line = refusal(&url(server.port), &format!("{TOKEN}-of-yesterday")).await;
    assert!(line.starts_with(&format!("{} refused the token", url(server.port))), "{line}");
    for token in ["", " \n", &format!("{TOKEN}\nX-More: 1"), &format!("Bearer {TOKEN}"), "tökën"]
    {
        assert!(refusal(&url(server.port), token).await.contains("needs a token"));
    }
}

#[tokio::test]
async fn a_url_and_a_token_may_come_with_white_space() {
    let server = Server::start().await;
    let (url, token) = (format!(" {}/\n", url(server.port)), format!("{TOKEN}\r\n"));
    let store = Remote::connect(&url, &token).await.unwrap();
    assert!(!format!("{store:?}").contains(TOKEN));
}

#[tokio::test]
async fn a_url_that_could_contain_a_secret_is_refused_without_quoting_it() {
    for (url, why) in [
        (format!("http://me:{TOKEN}@127.0.0.1:1"), "must have no user"),
        (format!("http://{TOKEN}@127.0.0.1:1"), "must have no user"),
        (format!("http://127.0.0.1:1/?token={TOKEN}"), "must have no user"),
        (format!("http://127.0.0.1:1/#token={TOKEN}"), "must have no user"),
        (format!("localhost:1/{TOKEN}"), "must start with http"),
        (TOKEN.to_owned(), "is malformed"),
    ] {
        let line = refusal(&url, TOKEN).await;
        assert!(line.contains(why), "{line}");
    }
}

#[tokio::test]
async fn a_path_prefix_is_kept() {
    let server = Server::behind(|routes| Router::new().nest("/team/abide", routes)).await;
    for (tree, prefix) in [("t", "/team/abide"), ("u", "/team/abide/")] {
        create_tree(&Remote::connect(&(url(server.port) + prefix), TOKEN).await.unwrap(), tree)
            .await;
    }
    assert!(refusal(&url(server.port), TOKEN).await.contains("is not an abide server"));
}

#[tokio::test]
async fn another_web_server_is_not_mistaken_for_abide() {
    for status in [StatusCode::OK, StatusCode::METHOD_NOT_ALLOWED, StatusCode::NOT_IMPLEMENTED] {
        let port = serve(Router::new().fallback(async move || (status, "null"))).await;
        let line = refusal(&url(port), TOKEN).await;
        assert!(line.contains(&format!("is not an abide server (it answered {status})")), "{line}");
    }
}

#[tokio::test]
async fn a_server_of_another_protocol_is_not_mistaken_for_abide() {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(async move {
        while let Ok((mut socket, _)) = listener.accept().await {
            socket.readable().await.unwrap();
            socket.write_all(b"220 mail is ready\r\n").await.unwrap();
            copy(&mut socket, &mut sink()).await.ok();
        }
    });
    for (scheme, why) in [("http", "does not speak plain HTTP"), ("https", "does not speak TLS")] {
        let line = refusal(&format!("{scheme}://{address}"), TOKEN).await;
        assert!(line.contains(why), "{line}");
    }
}

#[tokio::test]
async fn a_redirect_is_not_followed() {
    let server = Server::start().await;
    let hello = url(server.port) + "/v1/store/hello";
    let port = serve(Router::new().fallback(async move || Redirect::temporary(&hello))).await;
    assert!(refusal(&url(port), TOKEN).await.contains("redirects are not followed"));
}

#[tokio::test]
async fn a_newer_protocol_is_refused() {
    let port = serve(Router::new().fallback(async || ([("abide-store-protocol", "2")], ""))).await;
    let line = refusal(&url(port), TOKEN).await;
    assert!(line.contains(r#"protocol "2""#) && line.contains("upgrade"), "{line}");
}

#[tokio::test]
async fn a_server_that_is_down_or_silent_is_unavailable() {
    let down = TcpSocket::new_v4().unwrap();
    down.bind((Ipv4Addr::LOCALHOST, 0).into()).unwrap();
    let silent = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
    let brief = Duration::from_millis(50);
    for (address, timeout, why) in
        [(down.local_addr(), LONG, "refused"), (silent.local_addr(), brief, "no response")]
    {
        let (url, options) = (url(address.unwrap().port()), waiting(brief, timeout));
        let error = Remote::connect_with(&url, TOKEN, options).await.unwrap_err();
        assert!(matches!(error, StoreError::Unavailable { .. }), "{error:?}");
        assert!(error.to_string().contains(&url) && error.to_string().contains(why), "{error}");
    }
}

#[tokio::test]
async fn maintenance_is_refused_over_http() {
    let server = Server::start().await;
    let store = connect(server.port).await;
    for error in [
        store.check().await.unwrap_err(),
        store.repair().await.unwrap_err(),
        store.reclaim().await.unwrap_err(),
        store.size_bytes().await.unwrap_err(),
    ] {
        assert!(
            matches!(&error, StoreError::Invalid(it) if it.contains("on the server")),
            "{error}"
        );
    }
}
