//! Fuzzes the body of a provider's response, which is served on loopback to each real client.

#![no_main]

use std::{
    convert::Infallible,
    sync::{Arc, LazyLock, Mutex},
};

use abide_fuzz::{block_on, parts};
use abide_models::{Provider, Providers};
use abide_runner::{Message, Model, ModelError, ModelRequest, Models, Reply, ToolResult, ToolSpec};
use abide_store_api::Json;
use axum::{
    Router,
    body::{Body, Bytes},
    serve::ListenerExt,
};
use futures_util::stream;
use serde_json::{Value, json};
use tokio::net::TcpListener;

const APIS: [&str; 3] = ["anthropic", "openai", "openai-responses"];

/// The chunks of the next reply, and the body of the last request.
static WIRE: Mutex<(Vec<Vec<u8>>, Bytes)> = Mutex::new((Vec::new(), Bytes::new()));
static PROVIDERS: LazyLock<Providers> = LazyLock::new(|| block_on(serve()));

abide_fuzz::target!(|input| {
    let headers = String::from_utf8_lossy(input);
    let with_headers = PROVIDERS.clone().with_headers(Provider::OpenAi, headers);
    _ = with_headers.header_secrets(Provider::OpenAi).count();
    _ = with_headers.resolve("openai/any");

    for (api, body) in parts(input, &APIS).into_iter().take(1) {
        let model = PROVIDERS.resolve(&format!("{api}/any")).unwrap();
        block_on(check(&*model, &body));
    }
});

async fn check(model: &dyn Model, body: &[u8]) {
    let mut messages = vec![Message::User("Go.".into())];
    let whole = ask(model, &messages, body, usize::MAX).await;
    let chunked = ask(model, &messages, body, 1 + body.len() % 61).await;
    assert_eq!(whole, chunked, "chunking changed the result");
    let reply = match whole {
        Ok(reply) => reply,
        Err(error) => return assert!(!error.to_string().contains(char::is_control), "{error:?}"),
    };

    // The reply must survive a round trip, because a resumed run has only the journal's copy.
    let journaled = Json::encode(&reply).expect("the reply can be journaled");
    assert_eq!(journaled.decode::<Reply>().expect("the journal reads back"), reply);

    let results = reply.calls().map(|call| ToolResult::ok(call.id.clone(), "Done."));
    let results = Message::Results(results.collect());
    messages.extend([Message::Assistant(reply.blocks), results]);
    _ = ask(model, &messages, b"", 1).await;
    let sent = WIRE.lock().unwrap().1.clone();
    serde_json::from_slice::<Value>(&sent).expect("the reply is sent back as JSON");
}

async fn ask(
    model: &dyn Model,
    messages: &[Message],
    body: &[u8],
    chunk_bytes: usize,
) -> Result<Reply, ModelError> {
    WIRE.lock().unwrap().0 = body.chunks(chunk_bytes).map(<[u8]>::to_vec).collect();
    let mut request = ModelRequest::default();
    request.tools = [ToolSpec::new("read", "Reads.", json!({}))].into();
    request.messages = Arc::new(messages.to_vec());
    model.reply(&request, &|_| ()).await
}

async fn serve() -> Providers {
    let answer = async |request: Bytes| {
        let (chunks, last_request) = &mut *WIRE.lock().unwrap();
        *last_request = request;
        Body::from_stream(stream::iter(chunks.clone().into_iter().map(Ok::<_, Infallible>)))
    };
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let listener = listener.tap_io(|socket| socket.set_nodelay(true).unwrap());
    tokio::spawn(axum::serve(listener, Router::new().fallback(answer)).into_future());
    Provider::ALL.iter().fold(Providers::new(), |providers, provider| {
        providers.with_key(*provider, "not-a-key").with_base_url(*provider, &url)
    })
}
