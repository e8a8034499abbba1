//! A collector on loopback that decodes exports with OpenTelemetry's own protobuf messages.

use std::{
    io::Read,
    sync::{Arc, Mutex},
};

use axum::{
    Router,
    body::Bytes,
    http::{HeaderMap, StatusCode},
    routing::post,
};
use flate2::read::GzDecoder;
use opentelemetry_proto::tonic::{
    collector::trace::v1::ExportTraceServiceRequest,
    common::v1::{KeyValue, any_value::Value},
    trace::v1::{ResourceSpans, Span},
};
use prost::Message;
use tokio::{net::TcpListener, runtime::Runtime};

use crate::support::Sandbox;

pub(super) struct Collector {
    exports: Arc<Mutex<Vec<(HeaderMap, ResourceSpans)>>>,
    /// The statuses with which the next requests are refused.
    pub(super) refusals: Arc<Mutex<Vec<StatusCode>>>,
    _runtime: Runtime,
}

impl Collector {
    /// Starts a collector, and makes the sandbox's commands export to it.
    pub(super) fn start(sandbox: &mut Sandbox) -> Self {
        let exports = Arc::new(Mutex::new(Vec::<(HeaderMap, ResourceSpans)>::new()));
        let refusals = Arc::new(Mutex::new(Vec::<StatusCode>::new()));
        let (received, refused) = (exports.clone(), refusals.clone());
        let receive = move |headers: HeaderMap, body: Bytes| {
            let refusal = refused.lock().unwrap().pop();
            if refusal.is_none() {
                let spans = decode(&headers, &body).resource_spans.into_iter();
                received.lock().unwrap().extend(spans.map(|it| (headers.clone(), it)));
            }
            std::future::ready(refusal.unwrap_or(StatusCode::OK))
        };
        let runtime = Runtime::new().unwrap();
        let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        sandbox.set("OTEL_EXPORTER_OTLP_ENDPOINT", url);
        let router: Router = Router::new().route("/v1/traces", post(receive));
        runtime.spawn(async move { axum::serve(listener, router).await });
        Self { exports, refusals, _runtime: runtime }
    }

    /// Returns the headers and the contents of each request.
    pub(super) fn exports(&self) -> Vec<(HeaderMap, ResourceSpans)> {
        self.exports.lock().unwrap().clone()
    }

    /// Returns the spans in the order in which they arrived.
    pub(super) fn spans(&self) -> Vec<Span> {
        let scopes = self.exports().into_iter().flat_map(|(_, it)| it.scope_spans);
        scopes.flat_map(|it| it.spans).collect()
    }

    /// Returns the names of all spans. Each is indented under its parent, in order of arrival.
    pub(super) fn outline(&self) -> Vec<String> {
        fn below(spans: &[Span], parent: &[u8], indent: &str) -> Vec<String> {
            let mut lines = Vec::new();
            for span in spans.iter().filter(|it| it.parent_span_id == parent) {
                let error = attribute(&span.attributes, "error.type").map(|it| format!(": {it}"));
                lines.push(format!("{indent}{}{}", span.name, error.unwrap_or_default()));
                lines.extend(below(spans, &span.span_id, &format!("{indent}  ")));
            }
            lines
        }
        let spans = self.spans();
        let lines = below(&spans, &[], "");
        assert_eq!(lines.len(), spans.len(), "a span has no parent: {spans:#?}");
        lines
    }
}

fn decode(headers: &HeaderMap, body: &[u8]) -> ExportTraceServiceRequest {
    let mut plain = Vec::new();
    match headers.get("content-encoding") {
        Some(_) => _ = GzDecoder::new(body).read_to_end(&mut plain).unwrap(),
        None => plain.extend_from_slice(body),
    }
    match headers["content-type"].to_str().unwrap() {
        "application/x-protobuf" => ExportTraceServiceRequest::decode(plain.as_slice()).unwrap(),
        "application/json" => serde_json::from_slice(&plain).unwrap(),
        other => panic!("{other} is not a content type of OTLP"),
    }
}

/// Returns a string or an integer attribute as text.
pub(super) fn attribute(attributes: &[KeyValue], key: &str) -> Option<String> {
    match attributes.iter().find(|it| it.key == key)?.value.clone()?.value? {
        Value::StringValue(text) => Some(text),
        Value::IntValue(number) => Some(number.to_string()),
        other => panic!("{key} is {other:?}"),
    }
}
