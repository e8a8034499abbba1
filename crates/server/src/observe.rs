//! Writes a log line and updates the metrics for each request.

use std::time::Instant;

use abide_runner::Outcome;
use abide_store_api::Fence;
use axum::{
    extract::{MatchedPath, Request, State},
    http::{HeaderName, HeaderValue, header},
    middleware::Next,
    response::Response,
};
use prometheus_client::{
    encoding::text::encode,
    metrics::{
        counter::Counter,
        family::Family,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::Registry,
};

use crate::{Server, access::Caller, error::ApiError};

const REQUEST_ID: HeaderName = HeaderName::from_static("x-request-id");
const MAX_REQUEST_ID_BYTES: usize = 128;

type Labels<const N: usize> = [(&'static str, String); N];

pub(crate) struct Metrics {
    registry: Registry,
    requests: Family<Labels<2>, Counter>,
    seconds: Family<Labels<1>, Histogram>,
    connections: Gauge,
    runs: Family<Labels<1>, Counter>,
}

impl Metrics {
    pub(crate) fn new() -> Self {
        let mut metrics = Self {
            registry: Registry::with_prefix("abide"),
            requests: Family::default(),
            seconds: Family::new_with_constructor(|| {
                Histogram::new(exponential_buckets(0.001, 4.0, 8))
            }),
            connections: Gauge::default(),
            runs: Family::default(),
        };
        let Self { registry, requests, seconds, connections, runs } = &mut metrics;
        registry.register("http_requests", "Requests answered", requests.clone());
        registry.register(
            "http_request_seconds",
            "Time until the response started",
            seconds.clone(),
        );
        registry.register("http_connections", "Connections that are open", connections.clone());
        registry.register(
            "runs",
            "Runs that this process stopped working on, by status",
            runs.clone(),
        );
        metrics
    }

    pub(crate) fn count_run(&self, outcome: &Outcome) {
        self.runs.get_or_create(&[("status", outcome.status.to_string())]).inc();
    }

    /// Counts a connection as open until the returned guard is dropped.
    pub(crate) fn open_connection(&self) -> OpenConnection {
        self.connections.inc();
        OpenConnection(self.connections.clone())
    }

    pub(crate) fn text(&self) -> String {
        let mut text = String::new();
        encode(&mut text, &self.registry).expect("writing to a string cannot fail");
        text
    }
}

pub(crate) struct OpenConnection(Gauge);

impl Drop for OpenConnection {
    fn drop(&mut self) {
        self.0.dec();
    }
}

pub(crate) async fn request(
    State(server): State<Server>,
    request: Request,
    next: Next,
) -> Response {
    let began = Instant::now();
    let (method, path) = (request.method().clone(), request.uri().path().to_owned());
    // Label by route pattern instead of path, so that clients cannot create unlimited labels.
    let route = request.extensions().get().map_or("other", MatchedPath::as_str).to_owned();
    let given = request.headers().get(REQUEST_ID).and_then(|id| id.to_str().ok());
    let id = given.filter(|id| (1..=MAX_REQUEST_ID_BYTES).contains(&id.len()));
    let id = id.map_or_else(|| Fence::random().to_string(), str::to_owned);

    let mut response = next.run(request).await;
    let headers = response.headers_mut();
    headers.extend(HeaderValue::from_str(&id).map(|id| (REQUEST_ID, id)));
    headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    headers.entry(header::CACHE_CONTROL).or_insert(HeaderValue::from_static("no-store"));

    let (status, seconds) = (response.status(), began.elapsed().as_secs_f64());
    let error = response.extensions().get::<ApiError>().map(|error| error.message.as_str());
    let caller = response.extensions().get().and_then(Caller::token).map(|it| it.name.as_str());
    let is_routine = status.is_success() && is_high_volume(&route);
    let (method, status) = (method.as_str(), status.as_u16());
    if is_routine {
        tracing::debug!(requestId = id, method, path, status, seconds, caller, "request");
    } else {
        tracing::info!(requestId = id, method, path, status, seconds, caller, error, "request");
    }
    let metrics = &server.0.metrics;
    metrics.seconds.get_or_create(&[("route", route.clone())]).observe(seconds);
    metrics.requests.get_or_create(&[("route", route), ("status", status.to_string())]).inc();
    response
}

/// Returns whether a route is called so often that its successes are only logged at debug level.
fn is_high_volume(route: &str) -> bool {
    route.starts_with("/v1/store/") || matches!(route, "/healthz" | "/readyz" | "/metrics")
}
