//! An HTTP client for a service's API. It sends requests only to the configured base URL.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use abide_http::root_cause;
use reqwest::{
    Client, Method, StatusCode,
    header::{self, HeaderMap, HeaderValue},
};
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::{sync::OnceCell, task::spawn_blocking};
use url::Url;

use super::credentials::Credentials;

const TIMEOUT: Duration = Duration::from_secs(30);
const MAX_REPLY_BYTES: usize = 32 << 20;
const MAX_MESSAGE_BYTES: usize = 300;
/// The delay after a rate limit that does not specify one. GitHub asks for at least this long.
const DEFAULT_WAIT: Duration = Duration::from_secs(60);
/// No service's rate limit lasts longer than this, so a longer delay must be an error.
const MAX_WAIT: Duration = Duration::from_secs(60 * 60);

/// An error from a call to a service.
#[derive(Debug, thiserror::Error)]
pub(super) enum ApiError {
    #[error("the service's rate limit was reached: retry in {} s", .0.as_secs())]
    RateLimited(Duration),
    #[error("{call} was answered with {status}: {message}")]
    Status { call: String, status: StatusCode, message: String },
    #[error("{call} failed: {}", root_cause(.source))]
    Network { call: String, source: reqwest::Error },
    #[error("the answer to {call} cannot be used: {reason}")]
    Unusable { call: String, reason: String },
    /// The service will never accept this call, whatever the operator changes.
    #[error("{call} was rejected: {reason}")]
    Rejected { call: String, reason: String },
    /// A problem that the operator must fix, such as a missing token.
    #[error("{0}")]
    Settings(String),
    /// The current settings do not allow what a stored run requires.
    #[error("{0}")]
    NotAllowed(String),
}

pub(super) type Result<T> = std::result::Result<T, ApiError>;

impl ApiError {
    pub(super) fn has_status(&self, wanted: StatusCode) -> bool {
        matches!(self, Self::Status { status, .. } if *status == wanted)
    }

    pub(super) fn is_not_found(&self) -> bool {
        self.has_status(StatusCode::NOT_FOUND)
    }

    /// Returns whether the same call may succeed later without any change to the settings.
    pub(super) fn is_transient(&self) -> bool {
        match self {
            Self::RateLimited(_) | Self::Network { .. } => true,
            Self::Status { status, .. } => {
                status.is_server_error() || *status == StatusCode::REQUEST_TIMEOUT
            }
            _ => false,
        }
    }

    /// Returns whether the error is known to be about the post or its destination, so that no
    /// change to a token, a permission or an address would help.
    pub(super) fn is_permanent(&self) -> bool {
        match self {
            Self::Rejected { .. } | Self::NotAllowed(_) => true,
            // GitHub also uses 403 for a token that lacks a permission.
            Self::Status { status: StatusCode::FORBIDDEN, message, .. } => {
                ["is locked", "archived"].iter().any(|words| message.contains(words))
            }
            Self::Status { status, .. } => matches!(status.as_u16(), 400 | 409 | 410 | 413 | 422),
            _ => false,
        }
    }
}

/// A `POST` of `json`, or a `GET` if there is none.
struct Request {
    url: Url,
    headers: HeaderMap,
    json: Option<String>,
}

impl Request {
    fn method(&self) -> Method {
        if self.json.is_some() { Method::POST } else { Method::GET }
    }

    /// Describes the request for a message. The host and the query are left out.
    fn call(&self) -> String {
        format!("{} {}", self.method(), self.url.path())
    }

    fn decode<T: DeserializeOwned>(&self, reply: &[u8]) -> Result<T> {
        serde_json::from_slice(reply)
            .map_err(|error| ApiError::Unusable { call: self.call(), reason: error.to_string() })
    }
}

pub(super) struct Api {
    base: Url,
    credentials: Credentials,
    /// Built on first use, because building a client reads the system's certificates.
    client: OnceCell<Client>,
}

impl Api {
    pub(super) fn new(base: Url, credentials: Credentials) -> Self {
        Self { base, credentials, client: OnceCell::new() }
    }

    pub(super) fn is_app(&self) -> bool {
        matches!(self.credentials, Credentials::App(_))
    }

    /// Sends a `GET` request. Each element of `path` is escaped as a single segment.
    pub(super) async fn get<T: DeserializeOwned>(
        &self,
        path: &[&str],
        query: &[(&str, &str)],
    ) -> Result<T> {
        let mut url = self.url(path);
        if !query.is_empty() {
            url.query_pairs_mut().extend_pairs(query);
        }
        let request = Request { url, headers: HeaderMap::new(), json: None };
        request.decode(&self.send(path, &request).await?)
    }

    pub(super) async fn post(&self, path: &[&str], body: &Value) -> Result<Vec<u8>> {
        self.post_with(path, HeaderMap::new(), body.to_string()).await
    }

    pub(super) async fn post_with(
        &self,
        path: &[&str],
        headers: HeaderMap,
        json: String,
    ) -> Result<Vec<u8>> {
        self.send(path, &Request { url: self.url(path), headers, json: Some(json) }).await
    }

    /// Sends a request with `authorization` instead of the channel's credentials. The request is a
    /// `POST` if it has a `body`.
    pub(super) async fn call_as<T: DeserializeOwned>(
        &self,
        authorization: &HeaderValue,
        path: &[&str],
        body: Option<&Value>,
    ) -> Result<T> {
        let json = body.map(Value::to_string);
        let request = Request { url: self.url(path), headers: HeaderMap::new(), json };
        request.decode(&self.send_as(Some(authorization), &request).await?)
    }

    fn url(&self, path: &[&str]) -> Url {
        let mut url = self.base.clone();
        if !path.is_empty()
            && let Ok(mut segments) = url.path_segments_mut()
        {
            segments.pop_if_empty().extend(path);
        }
        url
    }

    async fn send(&self, path: &[&str], request: &Request) -> Result<Vec<u8>> {
        let app = match &self.credentials {
            Credentials::None => return self.send_as(None, request).await,
            Credentials::Token(token) => return self.send_as(Some(token), request).await,
            Credentials::Unusable(why) => return Err(ApiError::Settings(why.clone())),
            Credentials::App(app) => app,
        };
        let token = app.authorization(self, path, None).await?;
        match self.send_as(Some(&token), request).await {
            // A token can be revoked before it expires.
            Err(error) if error.has_status(StatusCode::UNAUTHORIZED) => {
                let renewed = app.authorization(self, path, Some(&token)).await?;
                self.send_as(Some(&renewed), request).await
            }
            result => result,
        }
    }

    async fn send_as(
        &self,
        authorization: Option<&HeaderValue>,
        request: &Request,
    ) -> Result<Vec<u8>> {
        let (call, mut headers) = (request.call(), request.headers.clone());
        let failed = |source: reqwest::Error| ApiError::Network {
            call: call.clone(),
            source: source.without_url(),
        };
        headers.extend(authorization.map(|value| (header::AUTHORIZATION, value.clone())));
        headers.insert(header::ACCEPT, HeaderValue::from_static("application/json"));
        let client = self.client().await?;
        let mut builder = client.request(request.method(), request.url.clone()).headers(headers);
        if let Some(json) = request.json.clone() {
            builder =
                builder.header(header::CONTENT_TYPE, "application/json; charset=utf-8").body(json);
        }
        let mut response = builder.send().await.map_err(failed)?;
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(failed)? {
            if body.len() + chunk.len() > MAX_REPLY_BYTES {
                let reason = format!("it is over {MAX_REPLY_BYTES} bytes");
                return Err(ApiError::Unusable { call, reason });
            }
            body.extend(chunk);
        }
        let status = response.status();
        if status.is_success() {
            return Ok(body);
        }
        let message = message(&body);
        let said = String::from_utf8_lossy(&body);
        Err(match wait(status, response.headers(), &said, SystemTime::now()) {
            Some(wait) => ApiError::RateLimited(wait),
            None => ApiError::Status { call, status, message },
        })
    }

    async fn client(&self) -> Result<&Client> {
        let base = self.base.clone();
        let build = || async {
            let built = spawn_blocking(move || abide_http::client(&base, |it| it.timeout(TIMEOUT)));
            built
                .await
                .map_err(|error| error.to_string())?
                .map_err(|error| root_cause(&error).to_string())
        };
        let client = self.client.get_or_try_init(build).await;
        client.map_err(|cause| ApiError::Settings(format!("cannot create an HTTP client: {cause}")))
    }
}

/// Extracts the service's error message from `body`, as one short line.
fn message(body: &[u8]) -> String {
    let json: Value = serde_json::from_slice(body).unwrap_or_default();
    let places = ["/message", "/error/message", "/error", "/reason"];
    let said = places.iter().find_map(|place| json.pointer(place)?.as_str());
    let text = said.map_or_else(|| String::from_utf8_lossy(body), Into::into);
    text[..text.floor_char_boundary(MAX_MESSAGE_BYTES)].replace(char::is_control, " ")
}

/// Returns how long to wait if the response is a rate limit. GitHub also uses 403 and 422 for
/// these.
fn wait(status: StatusCode, headers: &HeaderMap, body: &str, now: SystemTime) -> Option<Duration> {
    let header = |name: &str| abide_http::header(headers, name);
    let until = |then: SystemTime| then.duration_since(now).unwrap_or_default();
    let seconds = |text: &str| text.parse().ok().map(Duration::from_secs);
    let retry_after = abide_http::retry_after(headers, now);
    let reset = ["x-ratelimit", "ratelimit"].iter().find_map(|family| {
        header(&format!("{family}-remaining")).filter(|left| *left == "0")?;
        UNIX_EPOCH.checked_add(seconds(header(&format!("{family}-reset"))?)?).map(until)
    });
    let wait = match status {
        StatusCode::TOO_MANY_REQUESTS => retry_after.or(reset).unwrap_or(DEFAULT_WAIT),
        StatusCode::FORBIDDEN => {
            let is_secondary = body.to_lowercase().contains("rate limit");
            retry_after.or(reset).or(is_secondary.then_some(DEFAULT_WAIT))?
        }
        StatusCode::UNPROCESSABLE_ENTITY if body.contains("submitted too quickly") => DEFAULT_WAIT,
        StatusCode::SERVICE_UNAVAILABLE => retry_after?,
        _ => return None,
    };
    Some(wait.clamp(Duration::from_secs(1), MAX_WAIT))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rate_limits_are_detected_and_use_the_delay_from_the_service() {
        let spent = [("x-ratelimit-remaining", "0"), ("x-ratelimit-reset", "1090")];
        let left = [("x-ratelimit-remaining", "7"), ("x-ratelimit-reset", "1090")];
        let cases: [(u16, &[(&str, &str)], _, _); 11] = [
            (429, &[("retry-after", "7")], "", Some(7)),
            (429, &[("retry-after", "Thu, 01 Jan 1970 00:17:00 GMT")], "", Some(20)),
            (429, &[("retry-after", "18446744073709551615")], "", Some(3_600)),
            (429, &[], "", Some(60)),
            (403, &spent, "", Some(90)),
            (403, &left, "You have exceeded a secondary rate limit", Some(60)),
            (403, &left, "Resource not accessible", None),
            (422, &left, r#"{"errors": [{"message": "was submitted too quickly"}]}"#, Some(60)),
            (422, &left, "Validation Failed", None),
            (503, &[("retry-after", "0")], "", Some(1)),
            (404, &spent, "", None),
        ];
        for (status, headers, message, expected) in cases {
            let parse =
                |&(name, value): &(&str, &str)| (name.parse().unwrap(), value.parse().unwrap());
            let (status, headers) =
                (status.try_into().unwrap(), headers.iter().map(parse).collect());
            let wait = wait(status, &headers, message, UNIX_EPOCH + Duration::from_secs(1_000));
            assert_eq!(wait, expected.map(Duration::from_secs), "{status} {headers:?}");
        }
    }

    #[test]
    fn a_part_of_a_path_cannot_leave_its_segment() {
        let api = Api::new("https://example.com/api/v4/".parse().unwrap(), Credentials::None);
        let url = api.url(&["projects", "a/b", "../../x?y#z"]);
        assert_eq!(url.as_str(), "https://example.com/api/v4/projects/a%2Fb/..%2F..%2Fx%3Fy%23z");
    }
}
