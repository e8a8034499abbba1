//! Fails a request that an HTTP server answers with a JSON-RPC error that has no id.
//!
//! rmcp cannot match such an error to its request, so the request would wait until it timed out.

use std::{collections::HashMap, io, sync::Arc};

use reqwest::header::{HeaderName, HeaderValue};
use rmcp::{
    model::{ClientJsonRpcMessage, ErrorData, JsonRpcMessage},
    transport::{
        common::client_side_sse::BoxedSseResponse,
        streamable_http_client::{
            StreamableHttpClient, StreamableHttpError, StreamableHttpPostResponse,
            StreamableHttpResponseLimits,
        },
    },
};

use super::rejection::Rejection;

type Headers = HashMap<HeaderName, HeaderValue>;
type Reply<T> = Result<T, StreamableHttpError<reqwest::Error>>;

/// A JSON-RPC error with no id.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub(super) struct UnmatchedError {
    message: String,
    pub(super) rejection: Rejection,
}

impl UnmatchedError {
    /// Classifies `error` by its code and text, because rmcp discards the response's status. A call
    /// may have run unless the error shows that it did not.
    fn new(error: &ErrorData, has_session: bool) -> Self {
        let text = error.message.to_lowercase();
        let is_refused =
            matches!(error.code.0, -32_700 | -32_602..=-32_600) || text.starts_with("bad request");
        let names_session = text.contains("session") || text.contains("not initialized");
        let rejection = match (is_refused, has_session && names_session) {
            (true, true) => Rejection::SessionExpired,
            (true, false) => Rejection::Refused,
            (false, _) => Rejection::ServerError(None),
        };
        Self { message: error.message.to_string(), rejection }
    }
}

/// An HTTP client that reports an [`UnmatchedError`] as a failure of the transport.
#[derive(Clone)]
pub(super) struct CheckedClient(pub(super) reqwest::Client);

impl StreamableHttpClient for CheckedClient {
    type Error = reqwest::Error;

    async fn post_message(
        &self,
        uri: Arc<str>,
        message: ClientJsonRpcMessage,
        session: Option<Arc<str>>,
        auth: Option<String>,
        headers: Headers,
    ) -> Reply<StreamableHttpPostResponse> {
        let limits = StreamableHttpResponseLimits::default();
        self.post_message_with_response_limits(uri, message, session, auth, headers, limits).await
    }

    async fn post_message_with_response_limits(
        &self,
        uri: Arc<str>,
        message: ClientJsonRpcMessage,
        session: Option<Arc<str>>,
        auth: Option<String>,
        headers: Headers,
        limits: StreamableHttpResponseLimits,
    ) -> Reply<StreamableHttpPostResponse> {
        let is_request = matches!(message, JsonRpcMessage::Request(_));
        let has_session = session.is_some();
        let posting =
            self.0.post_message_with_response_limits(uri, message, session, auth, headers, limits);
        match posting.await? {
            StreamableHttpPostResponse::Json(JsonRpcMessage::Error(reply), _)
                if is_request && reply.id.is_none() =>
            {
                Err(io::Error::other(UnmatchedError::new(&reply.error, has_session)).into())
            }
            response => Ok(response),
        }
    }

    async fn delete_session(
        &self,
        uri: Arc<str>,
        session: Arc<str>,
        auth: Option<String>,
        headers: Headers,
    ) -> Reply<()> {
        self.0.delete_session(uri, session, auth, headers).await
    }

    async fn get_stream(
        &self,
        uri: Arc<str>,
        session: Option<Arc<str>>,
        last_event: Option<String>,
        auth: Option<String>,
        headers: Headers,
    ) -> Reply<BoxedSseResponse> {
        self.0.get_stream(uri, session, last_event, auth, headers).await
    }

    async fn get_stream_with_max_sse_event_size(
        &self,
        uri: Arc<str>,
        session: Option<Arc<str>>,
        last_event: Option<String>,
        auth: Option<String>,
        headers: Headers,
        size: usize,
    ) -> Reply<BoxedSseResponse> {
        self.0
            .get_stream_with_max_sse_event_size(uri, session, last_event, auth, headers, size)
            .await
    }
}
