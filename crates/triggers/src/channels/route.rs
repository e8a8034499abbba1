//! `POST /v1/channels/NAME`. A delivery's signature stands in for the server's token.

use std::{sync::Arc, time::Duration};

use abide_runner::AgentOptions;
use axum::{
    Router,
    body::Bytes,
    extract::{DefaultBodyLimit, FromRequest, Path, Request, State},
    http::{StatusCode, header},
    response::{IntoResponse, Response},
    routing::post,
};
use serde_json::{Value, json};
use tokio::time::timeout;

use super::{
    Channels, MAX_BODY_BYTES,
    channel::Refusal,
    delivery::{Delivery, Stop},
};

/// How long a delivery is worked on, which may be well after its sender has been answered.
const TIME_LIMIT: Duration = Duration::from_secs(60);

type Current = Arc<dyn Fn() -> (Channels, AgentOptions) + Send + Sync>;

/// The path that the deliveries of the channel `name` are sent to.
pub fn route(name: &str) -> String {
    format!("/v1/channels/{name}")
}

/// The routes of all channels. `current` gives today's, and the store and project of their runs.
pub fn router(current: impl Fn() -> (Channels, AgentOptions) + Send + Sync + 'static) -> Router {
    Router::new()
        .route(&route("{name}"), post(receive))
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .with_state(Arc::new(current) as Current)
}

async fn receive(
    State(current): State<Current>,
    Path(name): Path<String>,
    request: Request,
) -> Response {
    let (channels, options) = current();
    let headers = request.headers().clone();
    let body = match Bytes::from_request(request, &()).await {
        Ok(body) => body,
        Err(error) if error.status() == StatusCode::PAYLOAD_TOO_LARGE => {
            return refuse(
                error.status(),
                &format!("the body is over the limit of {MAX_BODY_BYTES} bytes"),
            );
        }
        Err(error) => return refuse(error.status(), &error.body_text()),
    };
    let Some(channel) = channels.get(&name) else {
        return refuse(StatusCode::NOT_FOUND, "there is no such channel");
    };
    let patience = channel.senders_patience();
    // On a task of its own, so that it goes on if its sender hangs up or is told to try again: not
    // every service does try again.
    let working = tokio::spawn(async move {
        let result =
            timeout(TIME_LIMIT, channel.accept(Delivery { headers, body }, &options)).await;
        let clean = |text: String| options.secrets.redact(&text).into_owned();
        let channel = name.as_str();
        match result.unwrap_or(Err(Refusal::Slow)) {
            Ok(run) => {
                let (agent, id) = (run.agent_id().as_str(), run.run_id().as_str());
                let (status, word) = match run.is_new() {
                    true => (StatusCode::ACCEPTED, "queued"),
                    false => (StatusCode::OK, "repeated"),
                };
                tracing::info!(channel, agentId = agent, runId = id, "delivery {word}");
                reply(status, json!({"status": word, "agentId": agent, "runId": id}))
            }
            Err(Refusal::Stop(Stop::Challenge(text))) => {
                reply(StatusCode::OK, json!({"challenge": text}))
            }
            Err(Refusal::Stop(Stop::Ignored(reason))) => {
                let reason = clean(reason);
                tracing::info!(channel, reason, "delivery ignored");
                reply(StatusCode::OK, json!({"status": "ignored", "reason": reason}))
            }
            Err(refusal) => {
                let (status, reason) = (status(&refusal), clean(refusal.to_string()));
                tracing::warn!(channel, reason, "delivery refused");
                refuse(status, &reason)
            }
        }
    });
    match timeout(patience, working).await {
        Ok(Ok(response)) => response,
        _ => refuse(StatusCode::SERVICE_UNAVAILABLE, &Refusal::Slow.to_string()),
    }
}

fn status(refusal: &Refusal) -> StatusCode {
    match refusal {
        Refusal::Unverified(_) => StatusCode::UNAUTHORIZED,
        Refusal::Stop(Stop::Malformed(_)) => StatusCode::BAD_REQUEST,
        Refusal::Prompt(_) | Refusal::Store(abide_runner::Error::Invalid(_)) => {
            StatusCode::UNPROCESSABLE_ENTITY
        }
        Refusal::Store(abide_runner::Error::QueueFull { .. }) => StatusCode::TOO_MANY_REQUESTS,
        _ => StatusCode::SERVICE_UNAVAILABLE,
    }
}

fn refuse(status: StatusCode, reason: &str) -> Response {
    let wait = (status == StatusCode::TOO_MANY_REQUESTS).then_some([(header::RETRY_AFTER, "5")]);
    (wait, reply(status, json!({"status": "refused", "reason": reason}))).into_response()
}

fn reply(status: StatusCode, body: Value) -> Response {
    (status, [(header::CONTENT_TYPE, "application/json")], body.to_string()).into_response()
}
