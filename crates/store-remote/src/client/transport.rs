//! Makes single attempts at HTTP requests, and classifies their failures.

use std::{
    error::Error,
    fmt::Display,
    sync::{Arc, Mutex, PoisonError},
    time::{Duration, SystemTime},
};

use abide_http::{retry_after, root_cause};
use abide_store_api::{Bytes, Result, StoreError, backend::Progress};
use reqwest::{
    Body, Client, Response, StatusCode,
    header::{AUTHORIZATION, CONTENT_TYPE, HeaderMap, HeaderValue},
};
use serde::de::DeserializeOwned;
use tokio::{task::spawn_blocking, time::Instant};

use super::{address::Address, upload::Upload};
use crate::wire::{self, PROTOCOL, PROTOCOL_HEADER, Problem, path};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// The longest `Retry-After` that is honoured, so that one wrong header cannot silence a worker
/// until it is restarted.
const MAX_PAUSE: Duration = Duration::from_secs(600);

/// The connections to one server.
pub(super) struct Transport {
    http: Client,
    address: Address,
    timeout: Duration,
    /// The time before which the server has asked not to be contacted. The pause applies to every
    /// request, because callers have retry loops of their own.
    paused_until: Mutex<Instant>,
}

/// Why an attempt failed.
enum Failure {
    /// Something other than an abide store responded. The string describes the response.
    NotAbide(String),
    Other(StoreError),
}

impl From<StoreError> for Failure {
    fn from(error: StoreError) -> Self {
        Self::Other(error)
    }
}

impl Transport {
    pub(super) async fn new(url: &str, token: &str, timeout: Duration) -> Result<Self> {
        let (address, headers) = (Address::parse(url)?, headers(token)?);
        let target = address.join(path::HELLO);
        let built = spawn_blocking(move || {
            abide_http::client(&target, |builder| {
                builder.default_headers(headers.clone()).connect_timeout(CONNECT_TIMEOUT)
            })
        })
        .await;
        let context = format!("cannot set up a client for {address}");
        let http = built
            .map_err(|error| StoreError::unavailable(&context, error))?
            .map_err(|error| StoreError::Invalid(format!("{context}: {}", root_cause(&error))))?;
        Ok(Self { http, address, timeout, paused_until: Mutex::new(Instant::now()) })
    }

    pub(super) fn address(&self) -> &Address {
        &self.address
    }

    /// Checks that the server is abide, uses our protocol version and accepts our token.
    pub(super) async fn handshake(&self) -> Result<()> {
        match self.exchange(path::HELLO, wire::JSON, wire::to_json(&()).into()).await {
            Ok(_) => Ok(()),
            Err(Failure::NotAbide(how)) => {
                Err(self.invalid(format!("is not an abide server ({how}): check the URL")))
            }
            Err(Failure::Other(error)) => Err(error),
        }
    }

    /// Sends `body`, and returns the reply's body unless the status is 204.
    pub(super) async fn post(
        &self,
        path: &str,
        media_type: &'static str,
        body: Bytes,
    ) -> Result<Option<Bytes>> {
        self.exchange(path, media_type, body).await.map_err(|failure| match failure {
            // The handshake reached abide, so this must be a proxy that temporarily cannot.
            Failure::NotAbide(how) => self.unavailable(how),
            Failure::Other(error) => error,
        })
    }

    /// Like [`post`](Self::post), but parses the reply as JSON.
    pub(super) async fn json<A: DeserializeOwned>(
        &self,
        path: &str,
        media_type: &'static str,
        body: Bytes,
    ) -> Result<A> {
        self.parse(&self.post(path, media_type, body).await?.unwrap_or_default())
    }

    pub(super) fn unavailable(&self, cause: impl Into<Box<dyn Error + Send + Sync>>) -> StoreError {
        StoreError::unavailable(format!("cannot reach the store at {}", self.address), cause)
    }

    async fn exchange(
        &self,
        path: &str,
        media_type: &'static str,
        body: Bytes,
    ) -> Result<Option<Bytes>, Failure> {
        let pause = self.extend_pause(Duration::ZERO);
        if !pause.is_zero() {
            let seconds = pause.as_secs() + 1;
            return Err(self
                .unavailable(format!("it asked for a pause, which ends in {seconds} s"))
                .into());
        }
        let size_bytes = body.len() as u64;
        let progress = Arc::new(Progress::default());
        let upload = Upload::new(body, progress.clone());
        let limit = self.timeout.saturating_add(upload.time_in_buffers());
        let request = self.http.post(self.address.join(path));
        let request = request.header(CONTENT_TYPE, HeaderValue::from_static(media_type));
        let mut reply =
            self.wait(&progress, limit, request.body(Body::wrap(upload)).send()).await?;
        if matches!(reply.status(), StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE)
            && let Some(pause) = retry_after(reply.headers(), SystemTime::now())
        {
            self.extend_pause(pause.min(MAX_PAUSE));
        }
        self.check_reply(&reply, size_bytes)?;

        let mut content = Vec::new();
        while let Some(chunk) = self.wait(&progress, self.timeout, reply.chunk()).await? {
            content.extend_from_slice(&chunk);
        }
        match reply.status() {
            StatusCode::OK => Ok(Some(content.into())),
            StatusCode::NO_CONTENT => Ok(None),
            _ => Err(Failure::Other(self.parse::<Problem>(&content)?.into())),
        }
    }

    /// Makes the pause last for at least `pause` from now, and returns how much of it is left.
    fn extend_pause(&self, pause: Duration) -> Duration {
        let mut until = self.paused_until.lock().unwrap_or_else(PoisonError::into_inner);
        let now = Instant::now();
        *until = (*until).max(now + pause);
        *until - now
    }

    /// Checks that a reply came from the store's routes. The body of any other reply is never read
    /// or shown.
    fn check_reply(&self, reply: &Response, sent_bytes: u64) -> Result<(), Failure> {
        let status = reply.status();
        let answered = || format!("it answered {status}");
        let error = match (reply.headers().get(PROTOCOL_HEADER), status.as_u16()) {
            (Some(theirs), _) if theirs == PROTOCOL => return Ok(()),
            (Some(theirs), _) => self.invalid(format!(
                "uses store protocol {theirs:?}, but this client uses \"{PROTOCOL}\": \
                 upgrade the older abide"
            )),
            (None, 401 | 403) => {
                self.invalid(format!("refused the token ({status}): use a token that it accepts"))
            }
            (None, 413) => self.invalid(format!(
                "refused a request of {sent_bytes} bytes: raise the body limit of its proxy"
            )),
            (None, 408 | 429 | 500 | 502..) => self.unavailable(answered()),
            (None, 300..=399) => {
                return Err(Failure::NotAbide(answered() + ", and redirects are not followed"));
            }
            (None, _) => return Err(Failure::NotAbide(answered())),
        };
        Err(error.into())
    }

    async fn wait<T>(
        &self,
        progress: &Progress,
        limit: Duration,
        step: impl Future<Output = reqwest::Result<T>>,
    ) -> Result<T, Failure> {
        let timed_out = || self.unavailable(format!("no response for {limit:.1?}"));
        progress.unless_stalled(limit, step).await.ok_or_else(timed_out)?.map_err(|error| {
            let cause = root_cause(&error);
            match (cause.downcast_ref::<rustls::Error>(), cause.downcast_ref::<hyper::Error>()) {
                (Some(rustls::Error::InvalidCertificate(_)), _) => Failure::Other(self.invalid(
                    format!("is not trusted ({cause}): for a private CA, set SSL_CERT_FILE"),
                )),
                (Some(rustls::Error::InvalidMessage(_)), _) => {
                    Failure::NotAbide("it does not speak TLS".into())
                }
                (_, Some(error)) if error.is_parse() => {
                    Failure::NotAbide("it does not speak plain HTTP".into())
                }
                _ => Failure::Other(self.unavailable(cause.to_string())),
            }
        })
    }

    /// Parses a reply. A malformed one is `Unavailable`, because the request's outcome is unknown.
    fn parse<A: DeserializeOwned>(&self, content: &[u8]) -> Result<A> {
        serde_json::from_slice(content)
            .map_err(|error| self.unavailable(format!("its reply is malformed: {error}")))
    }

    fn invalid(&self, predicate: impl Display) -> StoreError {
        StoreError::Invalid(format!("{} {predicate}", self.address))
    }
}

fn headers(token: &str) -> Result<HeaderMap> {
    // A token that was read from a file often ends in a line break.
    let token = token.trim();
    let is_plain = !token.is_empty() && token.bytes().all(|byte| byte.is_ascii_graphic());
    let bearer = HeaderValue::from_str(&format!("Bearer {token}")).ok().filter(|_| is_plain);
    let mut bearer = bearer.ok_or_else(|| {
        StoreError::Invalid("a remote store needs a token of visible ASCII, with no spaces".into())
    })?;
    bearer.set_sensitive(true);
    let mut headers = HeaderMap::new();
    headers.insert(AUTHORIZATION, bearer);
    headers.insert(PROTOCOL_HEADER, HeaderValue::from_static(PROTOCOL));
    Ok(headers)
}
