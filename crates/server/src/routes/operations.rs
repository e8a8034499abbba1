//! Routes for operating the server: health, readiness, metrics and server information.

use std::time::Duration;

use abide_store_api::StoreExt;
use axum::{
    Extension, Json, Router, extract::State, http::header::CONTENT_TYPE, response::IntoResponse,
    routing::get,
};
use serde::Serialize;
use utoipa::ToSchema;

use super::limits::Caps;
use crate::{
    Role, Server,
    access::Caller,
    error::{ApiError, Result},
    wire::Release,
};

const READY_TIMEOUT: Duration = Duration::from_secs(2);

/// Returns the routes that need no token, because they reveal nothing about the project.
pub(crate) fn open() -> Router<Server> {
    Router::new()
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(ready))
        .route("/openapi.json", get(async || Json(crate::openapi())))
}

pub(crate) fn guarded() -> Router<Server> {
    Router::new().route("/metrics", get(metrics))
}

async fn ready(State(server): State<Server>) -> Result<&'static str> {
    if server.options().stopping.is_cancelled() {
        return Err(ApiError::unavailable("the server is stopping"));
    }
    match tokio::time::timeout(READY_TIMEOUT, server.store().entry("abide.ready", "")).await {
        Ok(Ok(_)) => Ok("ok\n"),
        // The cause identifies the store, so this unauthenticated route omits it.
        _ => Err(ApiError::unavailable("the store is not responding")),
    }
}

async fn metrics(State(server): State<Server>) -> impl IntoResponse {
    let content_type = "application/openmetrics-text; version=1.0.0; charset=utf-8";
    ([(CONTENT_TYPE, content_type)], server.0.metrics.text())
}

#[derive(Serialize, ToSchema)]
pub(super) struct Info {
    project: String,
    /// The version of abide.
    version: &'static str,
    /// The name of the caller's token. Null for the operator's token.
    caller: Option<String>,
    /// The role of the caller's token. The operator's token is reported as an owner.
    role: Role,
    /// The release that this server runs, if it follows a deployment.
    release: Option<Release>,
    limits: Caps,
}

/// Get information about the server and the caller
#[utoipa::path(get, path = "/v1/info", responses((status = 200, description = "The project, version and caller", body = Info)))]
pub(super) async fn info(
    State(server): State<Server>,
    Extension(caller): Extension<Caller>,
) -> Json<Info> {
    Json(Info {
        project: server.options().agent.project.clone(),
        version: env!("CARGO_PKG_VERSION"),
        caller: caller.token().map(|token| token.name.clone()),
        role: caller.token().map_or(Role::Owner, |token| token.role),
        release: server.agent_options().release.map(Into::into),
        limits: server.agent_options().limits.into(),
    })
}
