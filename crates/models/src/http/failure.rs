//! Classifies a failed request by what the runner should do about it.

use std::time::Duration;

use abide_core::{ModelError, Reply, StopReason};
use abide_http::causes;
use serde_json::Value;

use super::{
    attempt::{Attempt, Remedy},
    report::{Kind, Report},
};
use crate::json::ValueExt;

const MAX_MESSAGE_BYTES: usize = 600;

/// The delay after a rate limit that names none. Most limits are per minute, and the runner's six
/// retries then last that long.
const RATE_LIMIT_DELAY: Duration = Duration::from_secs(10);

#[derive(Debug)]
pub(crate) enum Failure {
    /// The conversation contains a kind of message or block that this crate does not support.
    UnsupportedContent,
    NoClient(reqwest::Error),
    Network(reqwest::Error),
    IdleTimeout(Duration),
    /// The stream stayed alive for this long without adding to the reply.
    NoProgress(Duration),
    /// The body ended before the reply was complete.
    Unfinished,
    InvalidJson(serde_json::Error),
    /// The body is not a response from this API, so the URL probably belongs to another service.
    NotAReply,
    TooLarge {
        limit_bytes: usize,
    },
    Reported(Report),
}

impl Failure {
    /// Creates a failure from the data of an event that is named `error`.
    pub(super) fn reported_in(data: &[u8]) -> Self {
        Self::Reported(Report::from_body(data))
    }

    /// Creates a failure from an error object in a successful response.
    pub(crate) fn reported(error: &Value) -> Self {
        Self::Reported(Report::from_json(error))
    }

    /// Fails if `value`, which is an event or a whole response, is an error in any API's format.
    pub(super) fn check(value: &Value) -> Result<(), Self> {
        let has_error = value["error"].is_object() || !value["error"].text().is_empty();
        if has_error || value["type"] == "error" || value["object"] == "error" {
            return Err(Self::reported(value));
        }
        Ok(())
    }

    /// Converts the failure to a [`ModelError`], with a one-line message that contains no secrets.
    ///
    /// If the provider failed only to parse its model's output, returns an abnormal reply instead.
    /// The runner then asks again a few times, and does not wait for an outage to end.
    pub(super) fn into_result(self, attempt: &Attempt<'_>) -> Result<Reply, ModelError> {
        let (kind, what) = match &self {
            Self::UnsupportedContent => {
                (Kind::Rejected, "does not support this kind of message".into())
            }
            Self::NoClient(error) => (
                Kind::Untrusted,
                format!("needs TLS, which could not be set up: {}", root_cause(error)),
            ),
            Self::Network(error) => {
                let what =
                    if error.is_connect() { "cannot be reached" } else { "dropped the connection" };
                (Kind::of_network(error), format!("{what}: {}", root_cause(error)))
            }
            Self::IdleTimeout(limit) => (Kind::Transient, format!("sent nothing for {limit:?}")),
            Self::NoProgress(limit) => {
                (Kind::Transient, format!("sent nothing but keep-alives for {limit:?}"))
            }
            Self::Unfinished => (Kind::Transient, "stopped before the reply was complete".into()),
            Self::InvalidJson(error) => (Kind::Transient, format!("sent invalid JSON: {error}")),
            Self::NotAReply => {
                (Kind::WrongAddress, "sent a response that is not in this API's format".into())
            }
            Self::TooLarge { limit_bytes } => {
                (Kind::Rejected, format!("sent a reply over the limit of {limit_bytes} bytes"))
            }
            Self::Reported(report) => (report.kind(), report.describe()),
        };
        let endpoint = attempt.endpoint;
        let message = format!("{} {}", endpoint.address(), one_line(&endpoint.redact(&what)));
        let (key, url) = (endpoint.provider.key_variable(), endpoint.provider.base_url_variable());
        let settings_error = |advice: &str| {
            ModelError::Settings(format!("{}; check {advice}", message.trim_end_matches('.')))
        };
        let report = if let Self::Reported(report) = &self { Some(report) } else { None };
        match report.and_then(|report| attempt.remedy(report, kind)) {
            Some(Remedy::Options(options)) => {
                return Err(ModelError::Incompatible { message, options: Box::new(options) });
            }
            Some(Remedy::Setting(setting)) => return Err(settings_error(&setting)),
            None => {}
        }
        let retry_after = report.and_then(|report| report.retry_after);
        Err(match kind {
            Kind::MalformedCall => {
                let mut reply = Reply::default().with_stop(StopReason::Abnormal);
                reply.stop_detail = Some(message);
                return Ok(reply);
            }
            Kind::Transient => ModelError::Transient { message, retry_after },
            Kind::RateLimited => ModelError::Transient {
                message,
                retry_after: retry_after.or(Some(RATE_LIMIT_DELAY)),
            },
            Kind::TooLong => ModelError::TooLong(message),
            Kind::MaybeTooLong => ModelError::MaybeTooLong(message),
            Kind::Rejected => ModelError::Rejected(message),
            Kind::BadReasoning => ModelError::InvalidReasoning(message),
            Kind::Unexplained => ModelError::Unexplained(message),
            Kind::BadAccount => settings_error("the account's status and settings"),
            Kind::NoWorkspace => settings_error(endpoint.provider.headers_variable()),
            Kind::BadKey => settings_error(key),
            Kind::NoCredit => settings_error("the account's credit and spending limit"),
            Kind::NotFound => settings_error(&format!("the model's name and {url}")),
            Kind::WrongAddress => settings_error(url),
            Kind::Untrusted => {
                settings_error(&format!("{url} and the CA certificates (SSL_CERT_FILE)"))
            }
        })
    }
}

impl Kind {
    fn of_network(error: &reqwest::Error) -> Self {
        match causes(error).find_map(|cause| cause.downcast_ref()) {
            Some(rustls::Error::InvalidCertificate(_)) => Self::Untrusted,
            // This error occurs when an `https://` URL points at a plain HTTP server.
            Some(rustls::Error::InvalidMessage(_)) if error.is_connect() => Self::WrongAddress,
            _ => Self::Transient,
        }
    }
}

/// Returns the innermost cause, which is the most specific and does not contain the URL.
fn root_cause(error: &reqwest::Error) -> String {
    causes(error).last().map_or_else(|| "no cause given".to_owned(), ToString::to_string)
}

fn one_line(text: &str) -> String {
    let words = text.split(|c: char| c.is_whitespace() || c.is_control());
    let mut line = words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ");
    if line.len() > MAX_MESSAGE_BYTES {
        line.truncate(line.floor_char_boundary(MAX_MESSAGE_BYTES));
        line.push('…');
    }
    line
}
