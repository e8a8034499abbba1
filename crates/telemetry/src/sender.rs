//! Sends the queued spans to the collector, one request at a time.

use std::{
    io::{self, Write},
    sync::Arc,
    time::{Duration, SystemTime},
};

use flate2::{Compression, write::GzEncoder};
use opentelemetry_proto::tonic::{
    collector::trace::v1::{ExportTraceServiceRequest, ExportTraceServiceResponse},
    common::v1::InstrumentationScope,
    resource::v1::Resource,
    trace::v1::{ResourceSpans, ScopeSpans, Span},
};
use prost::Message;
use reqwest::{
    Client, Response,
    header::{CONTENT_ENCODING, CONTENT_TYPE, HeaderValue},
};
use serde_json::Value;
use tokio::{runtime, time::timeout};

use crate::{queue::Queue, settings::Settings};

/// The seconds between the attempts at one request, after which its spans are dropped.
const RETRY_SECONDS: [u64; 6] = [1, 2, 4, 8, 15, 30];
const MAX_RETRY_AFTER: Duration = Duration::from_secs(60);
const MAX_RESPONSE_BYTES: usize = 64 << 10;

pub(crate) struct Sender {
    settings: Arc<Settings>,
    queue: Arc<Queue>,
    client: Client,
}

/// Why a request failed. The collector's own words are left out, because they can quote a header.
struct Failure {
    problem: String,
    /// The least time to wait before the next attempt, or `None` if there must not be one.
    retry_after: Option<Duration>,
}

impl Sender {
    pub(crate) fn new(settings: Arc<Settings>, queue: Arc<Queue>) -> Result<Self, String> {
        let client = abide_http::client(&settings.url, |it| it.timeout(settings.timeout))
            .map_err(|error| abide_http::root_cause(&error).to_string())?;
        Ok(Self { settings, queue, client })
    }

    /// Sends spans until the process exits.
    ///
    /// The sender has a runtime of its own, so that it can be flushed from blocking code.
    pub(crate) fn run(self) {
        match runtime::Builder::new_current_thread().enable_all().build() {
            Ok(runtime) => runtime.block_on(self.send_batches()),
            Err(error) => self.queue.fail(&error.to_string()),
        }
    }

    async fn send_batches(&self) {
        loop {
            let spans = self.queue.next_batch().await;
            let count = spans.len();
            match self.encode(spans) {
                Ok(body) => self.deliver(&body).await,
                Err(error) => self.queue.fail(&error.to_string()),
            }
            self.queue.settle(count);
        }
    }

    fn encode(&self, spans: Vec<Span>) -> io::Result<Vec<u8>> {
        let scope = InstrumentationScope {
            name: "abide".to_owned(),
            version: env!("CARGO_PKG_VERSION").to_owned(),
            ..InstrumentationScope::default()
        };
        let resource =
            Resource { attributes: self.settings.resource.clone(), ..Resource::default() };
        let request = ExportTraceServiceRequest {
            resource_spans: vec![ResourceSpans {
                resource: Some(resource),
                scope_spans: vec![ScopeSpans {
                    scope: Some(scope),
                    spans,
                    ..ScopeSpans::default()
                }],
                ..ResourceSpans::default()
            }],
        };
        let body = match self.settings.uses_json {
            true => serde_json::to_vec(&request)?,
            false => request.encode_to_vec(),
        };
        if !self.settings.uses_gzip {
            return Ok(body);
        }
        let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
        encoder.write_all(&body)?;
        encoder.finish()
    }

    async fn deliver(&self, body: &[u8]) {
        let mut delays = RETRY_SECONDS.into_iter().map(Duration::from_secs);
        while let Err(Failure { problem, retry_after }) = self.post(body).await {
            // The rest of the URL can contain a credential.
            let origin = self.settings.url.origin().ascii_serialization();
            self.queue.fail(&format!("{origin}: {problem}"));
            let Some((asked, delay)) = retry_after.zip(delays.next()) else { return };
            timeout(delay.max(asked.min(MAX_RETRY_AFTER)), self.queue.hurry.notified()).await.ok();
        }
    }

    async fn post(&self, body: &[u8]) -> Result<(), Failure> {
        let Settings { url, headers, uses_json, uses_gzip, .. } = &*self.settings;
        let mut headers = headers.clone();
        let kind = if *uses_json { "application/json" } else { "application/x-protobuf" };
        headers.insert(CONTENT_TYPE, HeaderValue::from_static(kind));
        if *uses_gzip {
            headers.insert(CONTENT_ENCODING, HeaderValue::from_static("gzip"));
        }
        let sent = self.client.post(url.clone()).headers(headers).body(body.to_vec()).send().await;
        let response = sent.map_err(|error| Failure {
            problem: abide_http::root_cause(&error).to_string(),
            // A collector that was only slow has the spans, and would get them twice.
            retry_after: (!error.is_timeout()).then_some(Duration::ZERO),
        })?;
        let status = response.status();
        if !status.is_success() {
            let asked = abide_http::retry_after(response.headers(), SystemTime::now());
            let is_temporary = matches!(status.as_u16(), 429 | 502..=504);
            return Err(Failure {
                problem: format!("the collector answered {status}"),
                retry_after: is_temporary.then_some(asked.unwrap_or_default()),
            });
        }
        match rejected_spans(response, *uses_json).await {
            Some(count @ 1..) => Err(Failure {
                problem: format!("the collector rejected {count} of the spans"),
                retry_after: None,
            }),
            _ => Ok(()),
        }
    }
}

/// Returns how many spans a successful response reports as rejected, if it says.
async fn rejected_spans(mut response: Response, is_json: bool) -> Option<i64> {
    let mut body = Vec::new();
    while body.len() < MAX_RESPONSE_BYTES
        && let Some(chunk) = response.chunk().await.ok()?
    {
        body.extend_from_slice(&chunk);
    }
    if is_json {
        let response: Value = serde_json::from_slice(&body).ok()?;
        let count = &response["partialSuccess"]["rejectedSpans"];
        return count.as_i64().or_else(|| count.as_str()?.parse().ok());
    }
    Some(ExportTraceServiceResponse::decode(body.as_slice()).ok()?.partial_success?.rejected_spans)
}
