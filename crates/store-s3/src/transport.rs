//! Sends `object_store`'s requests with abide's HTTP client.

use std::{collections::HashMap, net::Ipv6Addr, sync::Arc, time::Duration};

use abide_store_api::{async_trait, limits::MAX_COMMIT_BLOB_BYTES};
use object_store::{
    ClientOptions,
    client::{
        HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpService,
    },
};
use reqwest::{
    Body, Certificate, Client, ClientBuilder, Request, StatusCode,
    header::{AUTHORIZATION, HeaderValue},
};
use tokio::{sync::Mutex, task::spawn_blocking, time::timeout};
use url::{Host, Origin, Url};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// A machine that is not in AWS often drops connections to the metadata address without an answer.
const METADATA_CONNECT_TIMEOUT: Duration = Duration::from_secs(1);

/// How long a server may stay silent.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(30);

/// An upload has time in proportion to its size, because its progress cannot be observed.
const MIN_UPLOAD_BYTES_PER_SECOND: u64 = 128 << 10;

/// The reason that a request failed.
///
/// It never contains the request's URL or the reply's text, because both can contain a token.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Problem {
    #[error("{server}: {cause}")]
    NoAnswer { server: String, cause: String },
    #[error("{server}: {cause}")]
    Unusable { server: String, cause: String },
    #[error("{server} answered {} {code}{advice}", .status.as_u16())]
    Refused { server: String, status: StatusCode, code: String, advice: String },
}

impl Problem {
    pub(crate) fn is_permanent(&self) -> bool {
        match self {
            Self::NoAnswer { .. } => false,
            Self::Unusable { .. } => true,
            Self::Refused { status, code, .. } => {
                !matches!(status.as_u16(), 408 | 409 | 429 | 499 | 500 | 502..)
                    && !matches!(&**code, "RequestTimeout" | "Throttling" | "IDPCommunicationError")
            }
        }
    }

    fn of_error(url: &Url, error: &reqwest::Error) -> Self {
        let cause = abide_http::causes(error).last().map(ToString::to_string);
        let (server, cause) = (server(url), cause.unwrap_or_else(|| "no answer".to_owned()));
        if error.is_builder() || abide_http::causes(error).any(|it| it.is::<rustls::Error>()) {
            Self::Unusable { server, cause }
        } else {
            Self::NoAnswer { server, cause }
        }
    }

    fn of_reply(url: &Url, status: StatusCode, region: Option<&str>, body: &[u8]) -> Self {
        let is_word = |text: &&str| {
            text.len() <= 64 && text.bytes().all(|it| it.is_ascii_alphanumeric() || it == b'-')
        };
        let body = String::from_utf8_lossy(body);
        let element = |name: &str| {
            Some(body.split_once(&format!("<{name}>"))?.1.split_once('<')?.0).filter(is_word)
        };
        let code = element("Code").or(status.canonical_reason()).unwrap_or_default();
        let advice = match (code, region.filter(is_word).or_else(|| element("Region"))) {
            ("NoSuchBucket", _) => ": create the bucket, or correct its name".to_owned(),
            ("InvalidAccessKeyId" | "SignatureDoesNotMatch" | "InvalidToken", _) => {
                ": check the AWS credentials".to_owned()
            }
            ("ExpiredToken", _) => ": renew the AWS credentials".to_owned(),
            ("RequestTimeTooSkewed", _) => ": correct this machine's clock".to_owned(),
            (_, Some(region)) if matches!(status.as_u16(), 301 | 307 | 400) => {
                format!(": set AWS_REGION to {region}")
            }
            _ => String::new(),
        };
        Self::Refused { server: server(url), status, code: code.to_owned(), advice }
    }
}

fn server(url: &Url) -> String {
    url.origin().ascii_serialization()
}

/// Returns whether `url` is where AWS serves the credentials of instances and containers.
pub(crate) fn is_metadata_address(url: &Url) -> bool {
    let is_aws = |address: Ipv6Addr| address.segments()[..2] == [0xfd00, 0xec2];
    match url.host() {
        Some(Host::Ipv4(address)) => address.is_link_local(),
        Some(Host::Ipv6(address)) => is_aws(address),
        _ => false,
    }
}

/// The `Authorization` header for a container's credentials endpoint, which may need none.
pub(crate) type ContainerToken = (Url, Option<HeaderValue>);

#[derive(Clone, Debug)]
pub(crate) struct Transport {
    /// If there are any, they replace the system's certificates.
    certificates: Vec<Certificate>,
    container_token: Option<ContainerToken>,
    clients: Arc<Mutex<HashMap<Origin, Client>>>,
}

impl Transport {
    pub(crate) fn new(
        certificates: Vec<Certificate>,
        container_token: Option<ContainerToken>,
    ) -> Self {
        Self { certificates, container_token, clients: Arc::default() }
    }

    async fn client(&self, url: &Url) -> Result<Client, Problem> {
        let mut clients = self.clients.lock().await;
        if let Some(client) = clients.get(&url.origin()) {
            return Ok(client.clone());
        }
        let (target, certificates) = (url.clone(), self.certificates.clone());
        let built = spawn_blocking(move || {
            abide_http::client(&target, |mut builder: ClientBuilder| {
                if !certificates.is_empty() {
                    builder = builder.tls_certs_only(certificates.clone());
                }
                if is_metadata_address(&target) {
                    builder.no_proxy().connect_timeout(METADATA_CONNECT_TIMEOUT)
                } else {
                    builder.connect_timeout(CONNECT_TIMEOUT)
                }
            })
        });
        let client = (built.await)
            .map_err(|it| Problem::NoAnswer { server: server(url), cause: it.to_string() })?
            .map_err(|error| Problem::of_error(url, &error))?;
        clients.insert(url.origin(), client.clone());
        Ok(client)
    }

    /// Reads the whole reply, so that a failure in its body is retried like any other.
    async fn send(&self, request: HttpRequest) -> Result<HttpResponse, Problem> {
        let upload_seconds = request.body().content_length() as u64 / MIN_UPLOAD_BYTES_PER_SECOND;
        let mut request = Request::try_from(request.map(Body::wrap)).map_err(|error| {
            let cause = error.without_url().to_string();
            Problem::Unusable { server: "the endpoint".to_owned(), cause }
        })?;
        let url = request.url().clone();
        if let Some((_, token)) = self.container_token.as_ref().filter(|(it, _)| *it == url) {
            request.headers_mut().remove(AUTHORIZATION);
            request.headers_mut().extend(token.clone().map(|token| (AUTHORIZATION, token)));
        }
        let failed = |error: reqwest::Error| Problem::of_error(&url, &error);
        let silent = |_| Problem::NoAnswer { server: server(&url), cause: "timed out".to_owned() };

        let sending = self.client(&url).await?.execute(request);
        let limit = SILENCE_TIMEOUT + Duration::from_secs(upload_seconds);
        let mut reply = timeout(limit, sending).await.map_err(silent)?.map_err(failed)?;
        let expected = reply.content_length().unwrap_or(0).min(MAX_COMMIT_BLOB_BYTES as u64);
        let mut body = Vec::with_capacity(expected as usize);
        // A larger object cannot be a blob, and its first part is enough to fail the hash check.
        while body.len() <= MAX_COMMIT_BLOB_BYTES
            && let Some(chunk) =
                timeout(SILENCE_TIMEOUT, reply.chunk()).await.map_err(silent)?.map_err(failed)?
        {
            body.extend_from_slice(&chunk);
        }
        if !reply.status().is_success() {
            let region = abide_http::header(reply.headers(), "x-amz-bucket-region");
            return Err(Problem::of_reply(&url, reply.status(), region, &body));
        }
        let mut response = HttpResponse::new(body.into());
        *response.status_mut() = reply.status();
        *response.headers_mut() = std::mem::take(reply.headers_mut());
        Ok(response)
    }
}

impl HttpConnector for Transport {
    fn connect(&self, _: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(self.clone()))
    }
}

#[async_trait]
impl HttpService for Transport {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let is_metadata =
            Url::parse(&request.uri().to_string()).is_ok_and(|it| is_metadata_address(&it));
        self.send(request).await.map_err(|problem| {
            // Asking an absent metadata service again would only delay the report of it.
            let is_absent = is_metadata && matches!(problem, Problem::NoAnswer { .. });
            // `object_store` retries the kind `Request`, and every request here is idempotent.
            let is_final = is_absent || problem.is_permanent();
            let kind = if is_final { HttpErrorKind::Unknown } else { HttpErrorKind::Request };
            HttpError::new(kind, problem)
        })
    }
}
