//! Sends one request to any [`Api`] over HTTP, and reads the reply.

mod endpoint;
mod events;
mod failure;
mod pool;

use std::{marker::PhantomData, ops::ControlFlow, time::Duration};

use abide_core::{Model, ModelError, ModelRequest, OnDelta, Reply, async_trait};
use reqwest::{Response, header::CONTENT_TYPE};
use tokio::time::timeout;

use crate::{
    api::{Api, Assembler},
    json::{self, EventParser},
};
pub(crate) use endpoint::Endpoint;
use events::{Event, EventSplitter};
pub(crate) use failure::Failure;
pub(crate) use pool::Pool;

/// The maximum number of bytes to read from the body of an error response.
const MAX_ERROR_BYTES: usize = 64 << 10;

/// How long to wait for the body to end after the last event, so that the connection can be reused.
const DRAIN_TIMEOUT: Duration = Duration::from_millis(50);

#[derive(Clone, Copy, Debug)]
pub(crate) struct Limits {
    pub(crate) idle_timeout: Duration,
    pub(crate) max_reply_bytes: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self { idle_timeout: Duration::from_secs(5 * 60), max_reply_bytes: 128 << 20 }
    }
}

pub(crate) struct Client<A> {
    model: String,
    endpoint: Endpoint,
    pool: Pool,
    limits: Limits,
    api: PhantomData<fn() -> A>,
}

#[async_trait]
impl<A: Api> Model for Client<A> {
    async fn reply(
        &self,
        request: &ModelRequest,
        on_delta: &OnDelta<'_>,
    ) -> Result<Reply, ModelError> {
        let attempt = async {
            let response = self.send(request).await?;
            if response.status().is_success() {
                self.read_reply(response, A::assembler(&request.options), on_delta).await
            } else {
                Err(self.read_error(response).await)
            }
        };
        attempt.await.map_err(|failure| failure.into_model_error(&self.endpoint))
    }
}

impl<A: Api> Client<A> {
    pub(crate) fn new(model: &str, endpoint: Endpoint, pool: Pool, limits: Limits) -> Self {
        Self { model: model.to_owned(), endpoint, pool, limits, api: PhantomData }
    }

    async fn send(&self, request: &ModelRequest) -> Result<Response, Failure> {
        let client = self.pool.client(&self.endpoint.url).await?;
        let body = A::body(&self.model, request)?.to_string();
        self.within_idle_timeout(self.endpoint.post(client).body(body).send()).await
    }

    async fn read_error(&self, mut response: Response) -> Failure {
        let mut body = Vec::new();
        // Ignore errors while reading the body, because the status is enough to report the failure.
        while body.len() < MAX_ERROR_BYTES
            && let Ok(Some(chunk)) = self.within_idle_timeout(response.chunk()).await
        {
            body.extend_from_slice(&chunk);
        }
        Failure::from_status(response.status(), response.headers(), &body)
    }

    /// Reads a successful response, which may or may not be streamed.
    ///
    /// The format is detected from the body, because servers send the wrong content type for both.
    async fn read_reply(
        &self,
        mut response: Response,
        mut assembler: impl Assembler,
        on_delta: &OnDelta<'_>,
    ) -> Result<Reply, Failure> {
        let mut splitter = EventSplitter::default();
        let mut parser = EventParser::default();
        let mut received_bytes = 0_usize;
        // Buffer the body until the first event shows that it is a stream.
        let mut whole = Some(Vec::new());
        let mut accept = |event: Event| match event.data.trim_ascii() {
            b"" => Ok(ControlFlow::Continue(())),
            b"[DONE]" => Ok(ControlFlow::Break(())),
            data if event.is_error => Err(Failure::reported_in(data)),
            data => {
                let event = parser.parse(data).map_err(Failure::InvalidJson)?;
                Failure::check(&event)?;
                assembler.accept(event, on_delta)
            }
        };

        while let Some(chunk) = self.within_idle_timeout(response.chunk()).await? {
            received_bytes = received_bytes.saturating_add(chunk.len());
            if received_bytes > self.limits.max_reply_bytes {
                return Err(Failure::TooLarge { limit_bytes: self.limits.max_reply_bytes });
            }
            if let Some(whole) = &mut whole {
                whole.extend_from_slice(&chunk);
            }
            for event in splitter.push(&chunk) {
                whole = None;
                if accept(event)?.is_break() {
                    let rest = async { while let Ok(Some(_)) = response.chunk().await {} };
                    _ = timeout(DRAIN_TIMEOUT, rest).await;
                    return assembler.finish();
                }
            }
        }

        if let Some(event) = splitter.finish() {
            _ = accept(event)?;
        } else if let Some(body) = whole {
            let label = response.headers().get(CONTENT_TYPE).and_then(|it| it.to_str().ok());
            let is_labelled = |kind| label.is_some_and(|label| label.contains(kind));
            match json::parse(&body) {
                Ok(reply) => {
                    Failure::check(&reply)?;
                    assembler.accept_whole(reply, on_delta)?;
                }
                Err(error) if is_labelled("json") => return Err(Failure::InvalidJson(error)),
                Err(_) if is_labelled("event-stream") || body.trim_ascii().is_empty() => {}
                Err(_) => return Err(Failure::NotAReply),
            }
        }
        assembler.finish()
    }

    async fn within_idle_timeout<T>(
        &self,
        step: impl Future<Output = reqwest::Result<T>>,
    ) -> Result<T, Failure> {
        let limit = self.limits.idle_timeout;
        timeout(limit, step)
            .await
            .map_err(|_| Failure::IdleTimeout(limit))?
            .map_err(Failure::Network)
    }
}
