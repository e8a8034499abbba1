//! The routes that serve a store.

use std::{sync::Arc, time::Duration};

use abide_store_api::{
    Bytes, Claim, Lease, LocalAgentStore, Result, StoreError, Tenure,
    limits::{MAX_CHANGES, MAX_COMMIT_BLOB_BYTES, MAX_COMMIT_JSON_BYTES},
};
use axum::{
    Router,
    body::HttpBody,
    extract::{Request, State},
    http::{HeaderValue, StatusCode, header::CONTENT_TYPE},
    response::{IntoResponse, Response},
    routing::{MethodRouter, post},
};
use futures_util::{StreamExt, future::join_all};
use serde::{Serialize, de::DeserializeOwned};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use crate::wire::{
    self, BlobAddress, LongPoll, Outcome, PROTOCOL, PROTOCOL_HEADER, Problem, commits, path,
};

/// Large enough for any valid commit. 16 KiB covers a change's five labels, even if every byte is
/// escaped.
const MAX_COMMIT_BODY_BYTES: usize =
    MAX_COMMIT_JSON_BYTES + MAX_COMMIT_BLOB_BYTES + MAX_CHANGES.next_multiple_of(1024) * (16 << 10);

/// The body limit for every request other than a commit.
const MAX_BODY_BYTES: usize = 1 << 20;

/// How long the server waits for the next part of a request's body.
const BODY_IDLE_TIMEOUT: Duration = Duration::from_secs(30);

/// The maximum duration of one long poll. Proxies commonly time out an idle response at 30 seconds.
const MAX_WAIT: Duration = Duration::from_secs(25);

type Store = Arc<dyn LocalAgentStore>;

/// Returns routes under `/v1/store/` that serve `store` to a
/// [`RemoteLocalAgentStore`](crate::RemoteLocalAgentStore).
///
/// The routes do not authenticate requests, so anyone who can reach them can read and rewrite the
/// whole store. Put them behind a layer that responds with 401 to a wrong `Authorization: Bearer`
/// header. The routes enforce their own body limits.
///
/// Every lease is [timed](Tenure::Timed), so it survives a server restart. Cancelling `stopping`
/// ends all watches, which would otherwise delay a graceful shutdown.
///
/// # Examples
///
/// ```
/// use std::sync::Arc;
///
/// use abide_store_api::MemoryLocalAgentStore;
/// use tokio_util::sync::CancellationToken;
///
/// let store = Arc::new(MemoryLocalAgentStore::new());
/// let routes = abide_store_remote::router(store, CancellationToken::new());
/// // Add an authentication layer to `routes`, and then pass them to `axum::serve`.
/// ```
pub fn router(store: Arc<dyn LocalAgentStore>, stopping: CancellationToken) -> Router {
    let watch = move |store, poll| watch(store, poll, stopping.clone());
    Router::new()
        .route(path::HELLO, json(|_, ()| async { Ok(()) }))
        .route(path::COMMIT, route(MAX_COMMIT_BODY_BYTES, commit))
        .route(path::TREES, json(|store, query| async move { store.trees(query).await }))
        .route(path::AGENTS, json(|store, query| async move { store.agents(query).await }))
        .route(path::RUNS, json(|store, query| async move { store.runs(query).await }))
        .route(path::EVENTS, json(|store, query| async move { store.events(query).await }))
        .route(path::BLOBS, json(|store, query| async move { store.blobs(query).await }))
        .route(path::BLOB, route(MAX_BODY_BYTES, blob))
        .route(path::ENTRIES, json(|store, query| async move { store.entries(query).await }))
        .route(path::CLAIM, json(|store, claim| async move { store.claim(timed(claim)).await }))
        .route(path::RENEW, json(|store, it: Lease| async move { store.renew(&it).await }))
        .route(path::RELEASE, json(|store, it: Lease| async move { store.release(&it).await }))
        .route(path::WATCH, json(watch))
        .with_state(store)
}

async fn commit(store: Store, body: Bytes) -> Result<Response> {
    // Submit the commits concurrently, so that the store can write them with one sync.
    let results = join_all(commits::split(&body)?.into_iter().map(|it| store.commit(it))).await;
    Ok(json_reply(&results.into_iter().map(Outcome::from).collect::<Vec<_>>()))
}

async fn blob(store: Store, body: Bytes) -> Result<Response> {
    let BlobAddress { tree, id } = parse(&body)?;
    Ok(match store.blob(&tree, &id).await? {
        Some(data) => ([(CONTENT_TYPE, wire::BINARY)], data).into_response(),
        None => StatusCode::NO_CONTENT.into_response(),
    })
}

/// Makes a claim timed. A lease tied to the server's process would outlive a dead client, and would
/// end when the server restarts.
fn timed(claim: Claim) -> Claim {
    Claim { tenure: Tenure::Timed, ..claim }
}

async fn watch(store: Store, poll: LongPoll, stopping: CancellationToken) -> Result<bool> {
    let wait = Duration::from_millis(poll.wait_ms).min(MAX_WAIT);
    match stopping.run_until_cancelled(timeout(wait, store.watch(poll.until))).await {
        Some(Ok(held)) => held.map(|()| true),
        Some(Err(_elapsed)) => Ok(false),
        // An error makes the client back off before it asks again, and `false` would not.
        None => Err(StoreError::unavailable("cannot watch the store", "the server is stopping")),
    }
}

/// Builds a route that accepts and returns JSON.
fn json<Q, A, F>(
    handle: impl Fn(Store, Q) -> F + Clone + Send + Sync + 'static,
) -> MethodRouter<Store>
where
    Q: DeserializeOwned,
    A: Serialize,
    F: Future<Output = Result<A>> + Send + 'static,
{
    route(MAX_BODY_BYTES, move |store, body| {
        let answer = parse(&body).map(|request| handle(store, request));
        async move { Ok(json_reply(&answer?.await?)) }
    })
}

fn route<F: Future<Output = Result<Response>> + Send + 'static>(
    limit_bytes: usize,
    handle: impl Fn(Store, Bytes) -> F + Clone + Send + Sync + 'static,
) -> MethodRouter<Store> {
    post(move |State(store): State<Store>, request: Request| async move {
        let reply = async { handle(store, receive(request, limit_bytes).await?).await };
        let mut reply = reply.await.unwrap_or_else(error_reply);
        reply.headers_mut().insert(PROTOCOL_HEADER, HeaderValue::from_static(PROTOCOL));
        reply
    })
}

/// Reads a request's body. If the declared length is over the limit, rejects the body unread.
async fn receive(request: Request, limit_bytes: usize) -> Result<Bytes> {
    if let Some(theirs) = request.headers().get(PROTOCOL_HEADER).filter(|it| *it != PROTOCOL) {
        return Err(StoreError::Invalid(format!(
            "the client uses store protocol {theirs:?}, but the server uses \"{PROTOCOL}\": \
             upgrade the older abide"
        )));
    }
    let limit = limit_bytes as u64;
    let check_size = |size: u64| {
        let too_large = || StoreError::TooLarge { what: "a request in bytes".into(), size, limit };
        if size <= limit { Ok(()) } else { Err(too_large()) }
    };
    let context = "cannot read the request";
    let stalled = |_| StoreError::unavailable(context, "its body has stalled");

    check_size(request.body().size_hint().lower())?;
    let mut chunks = request.into_body().into_data_stream();
    let mut body = Vec::new();
    while let Some(chunk) = timeout(BODY_IDLE_TIMEOUT, chunks.next()).await.map_err(stalled)? {
        let chunk = chunk.map_err(|error| StoreError::unavailable(context, error))?;
        check_size((body.len() + chunk.len()) as u64)?;
        body.extend_from_slice(&chunk);
    }
    Ok(body.into())
}

fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T> {
    serde_json::from_slice(body)
        .map_err(|error| StoreError::Invalid(format!("the request is malformed: {error}")))
}

fn json_reply(value: &impl Serialize) -> Response {
    ([(CONTENT_TYPE, HeaderValue::from_static(wire::JSON))], wire::to_json(value)).into_response()
}

fn error_reply(error: StoreError) -> Response {
    let problem = Problem::from(error);
    (problem.status(), json_reply(&problem)).into_response()
}
