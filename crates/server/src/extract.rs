//! Request extractors that enforce the server's limits and reject bad input with an [`ApiError`].

mod shape;

use std::error::Error;

use axum::{
    extract::{FromRequest, FromRequestParts, Path, Query, Request},
    http::{StatusCode, header::CONTENT_LENGTH, request::Parts},
};
use futures_util::StreamExt;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tower_http::timeout::TimeoutError;

use crate::error::{ApiError, Result};

const MAX_BODY_BYTES: usize = 10 << 20;

/// A JSON request body. An empty body is treated as `{}`.
pub(crate) struct Body<T>(pub(crate) T);

impl<S: Sync, T: DeserializeOwned> FromRequest<S> for Body<T> {
    type Rejection = ApiError;

    async fn from_request(request: Request, _: &S) -> Result<Self> {
        let bytes = read(request).await?;
        let json = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).trim_ascii();
        let json = if json.is_empty() { b"{}" } else { json };
        let parsed = shape::check(json).and_then(|()| serde_json::from_slice::<Value>(json));
        let value = parsed.map_err(|error| {
            ApiError::invalid(format!("the body cannot be read as JSON: {error}"))
        })?;
        if !value.is_object() {
            return Err(ApiError::invalid("the body must be a JSON object"));
        }
        T::deserialize(value)
            .map(Self)
            .map_err(|error| ApiError::invalid(format!("invalid body: {error}")))
    }
}

async fn read(request: Request) -> Result<Vec<u8>> {
    let too_large = || {
        let message = format!("the body is over the limit of {MAX_BODY_BYTES} bytes");
        ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, message)
    };
    let declared =
        request.headers().get(CONTENT_LENGTH).and_then(|it| it.to_str().ok()?.parse().ok());
    if declared.is_some_and(|size_bytes: u64| size_bytes > MAX_BODY_BYTES as u64) {
        return Err(too_large());
    }
    let (mut chunks, mut bytes) = (request.into_body().into_data_stream(), Vec::new());
    while let Some(chunk) = chunks.next().await {
        bytes.extend_from_slice(&chunk.map_err(|error| read_error(&error))?);
        if bytes.len() > MAX_BODY_BYTES {
            return Err(too_large());
        }
    }
    Ok(bytes)
}

fn read_error(error: &(dyn Error + 'static)) -> ApiError {
    if std::iter::successors(Some(error), |error| (*error).source())
        .any(|it| it.is::<TimeoutError>())
    {
        return ApiError::new(StatusCode::REQUEST_TIMEOUT, "timed out reading the body");
    }
    ApiError::invalid(format!("the body could not be read: {error}"))
}

/// The parameters in a route's path.
pub(crate) struct Ids<T = String>(pub(crate) T);

impl<S: Send + Sync, T: DeserializeOwned + Send> FromRequestParts<S> for Ids<T> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self> {
        let path = Path::from_request_parts(parts, state).await;
        path.map(|Path(ids)| Self(ids)).map_err(|refusal| ApiError::invalid(refusal.body_text()))
    }
}

/// The parameters in a query string.
pub(crate) struct Params<T>(pub(crate) T);

impl<S: Sync, T: DeserializeOwned> FromRequestParts<S> for Params<T> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self> {
        let query = Query::try_from_uri(&parts.uri);
        query
            .map(|Query(params)| Self(params))
            .map_err(|refusal| ApiError::invalid(refusal.body_text()))
    }
}

/// Returns the requested page size, or an error if it is not between 1 and `max`.
pub(crate) fn page_size(asked: Option<usize>, default: usize, max: usize) -> Result<usize> {
    let size = Some(asked.unwrap_or(default)).filter(|size| (1..=max).contains(size));
    size.ok_or_else(|| ApiError::invalid(format!("limit must be from 1 to {max}")))
}
