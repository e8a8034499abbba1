//! Serves a tree's journal as pages and as server-sent events.
//!
//! A stream has no buffer of its own: it reads from the store when its client is ready for more. A
//! slow client therefore cannot delay a run, and a client can resume its stream on any server.

use std::{convert::Infallible, time::Duration};

use abide_runner::{inspect::Log, journal::Record, queue::Followed};
use abide_store_api::{Seq, limits::MAX_PAGE_ITEMS};
use axum::{
    Extension, Json,
    extract::State,
    http::HeaderMap,
    response::{
        IntoResponse, Response, Sse,
        sse::{Event, KeepAlive},
    },
};
use futures_util::{Stream, StreamExt, stream};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::{
    Server,
    access::Caller,
    error::{ApiError, Result},
    extract::{Ids, Params, page_size},
    wire::Run,
};

const KEEP_ALIVE: Duration = Duration::from_secs(10);

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct Paging {
    /// The `seq` of the last event received. The page starts after that event.
    after: Option<u64>,
    /// The page size, from 1 to 1,000. Defaults to 1,000. Large events can make a page shorter.
    limit: Option<usize>,
}

#[derive(Serialize, ToSchema)]
pub(super) struct EventPage {
    /// Each event has `type`, `seq`, `at`, `agentId` and `runId`, plus the fields of its type.
    #[schema(value_type = Vec<Object>)]
    events: Vec<Record>,
    more: bool,
}

/// List the events of an agent's tree
#[utoipa::path(get, path = "/v1/agents/{id}/events", params(("id" = String, Path), Paging), responses((status = 200, description = "A page of events", body = EventPage)))]
pub(super) async fn list_events(
    State(server): State<Server>,
    Ids(id): Ids,
    Params(paging): Params<Paging>,
) -> Result<Json<EventPage>> {
    let size = page_size(paging.limit, MAX_PAGE_ITEMS, MAX_PAGE_ITEMS)?;
    let after = Seq(paging.after.unwrap_or_default());
    let page = Log::new(server.store().clone(), &server.root(&id).await?, after).page(size).await?;
    Ok(Json(EventPage { events: page.items, more: page.more }))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct Position {
    /// The `seq` of the last event received. A `Last-Event-ID` header takes precedence.
    after: Option<u64>,
}

impl Position {
    fn or_header(self, headers: &HeaderMap) -> Result<Seq> {
        let Some(id) = headers.get("last-event-id").filter(|id| !id.is_empty()) else {
            return Ok(Seq(self.after.unwrap_or_default()));
        };
        let seq = id.to_str().ok().and_then(|id| id.parse().ok());
        seq.map(Seq).ok_or_else(|| ApiError::invalid("Last-Event-ID must be an event's seq"))
    }
}

/// Stream the events of an agent's tree
#[utoipa::path(get, path = "/v1/agents/{id}/stream", params(("id" = String, Path), Position), responses((status = 200, description = "An endless stream of server-sent events", body = String, content_type = "text/event-stream")))]
pub(super) async fn stream_agent(
    State(server): State<Server>,
    Extension(caller): Extension<Caller>,
    Ids(id): Ids,
    Params(position): Params<Position>,
    headers: HeaderMap,
) -> Result<Response> {
    let log =
        Log::new(server.store().clone(), &server.root(&id).await?, position.or_header(&headers)?);
    let batches = stream::unfold(log, async |mut log| {
        let records = ok_or_log(log.tail().await).filter(|records| !records.is_empty())?;
        Some((records.iter().map(message).collect(), log))
    });
    Ok(respond(server, caller, batches))
}

/// Stream the events of a run
#[utoipa::path(get, path = "/v1/runs/{id}/stream", params(("id" = String, Path), Position), responses((status = 200, description = "Server-sent events, ending with a `result` event that contains the run", body = String, content_type = "text/event-stream")))]
pub(super) async fn stream_run(
    State(server): State<Server>,
    Extension(caller): Extension<Caller>,
    Ids(id): Ids,
    Params(position): Params<Position>,
    headers: HeaderMap,
) -> Result<Response> {
    let run = server.run(&id).await?;
    let follower = run.follow(position.or_header(&headers)?).await?;
    let batches = stream::unfold(Some(follower), async |follower| {
        let mut follower = follower?;
        Some(match ok_or_log(follower.next().await)? {
            Followed::Events(records) => (records.iter().map(message).collect(), Some(follower)),
            Followed::Outcome(outcome) => (vec![data(&Run::from(*outcome)).event("result")], None),
            _ => (Vec::new(), Some(follower)),
        })
    });
    Ok(respond(server, caller, batches))
}

/// Logs an error and returns `None`, which ends the stream.
///
/// The client then reconnects, and receives an error response if the problem persists.
fn ok_or_log<T>(result: abide_runner::Result<T>) -> Option<T> {
    result
        .inspect_err(|error| tracing::warn!("closing an event stream after an error: {error}"))
        .ok()
}

fn message(record: &Record) -> Event {
    data(record).id(record.seq.to_string())
}

fn data(value: &impl Serialize) -> Event {
    Event::default().json_data(value).expect("events and runs can be written as JSON")
}

fn respond(
    server: Server,
    caller: Caller,
    batches: impl Stream<Item = Vec<Event>> + Send + 'static,
) -> Response {
    let stopping = server.options().stopping.clone();
    let revoked = caller.clone().until_invalid(server.clone());
    // Check the token after each read, so that no event committed after a revocation is sent.
    let batches = batches.take_while(move |_| {
        let (server, caller) = (server.clone(), caller.clone());
        async move { caller.is_valid(&server).await }
    });
    // The initial comment makes proxies forward the response headers immediately.
    let messages =
        stream::iter([Event::default().comment("open")]).chain(batches.flat_map(stream::iter));
    let messages = messages.take_until(stopping.cancelled_owned()).take_until(revoked);
    let sse = Sse::new(messages.map(Ok::<_, Infallible>))
        .keep_alive(KeepAlive::new().interval(KEEP_ALIVE));
    ([("x-accel-buffering", "no")], sse).into_response()
}
