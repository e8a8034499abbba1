//! Classifies a failed request by what the runner should do about it.

use std::time::{Duration, SystemTime};

use abide_core::ModelError;
use abide_http::{causes, header, retry_after};
use reqwest::{StatusCode, header::HeaderMap};
use serde_json::Value;

use super::Endpoint;
use crate::json::{self, ValueExt};

const MAX_MESSAGE_BYTES: usize = 600;

// Providers have no common error codes for the next three causes, and some send only a message.
const TOO_LONG: &[&str] = &[
    "context_length_exceeded",
    "exceed_context_size",
    "request_too_large",
    "string_above_max_length",
    "context length",
    "context limit",
    "context size",
    "context window",
    "exceeds the maximum number of tokens",
    "input is too long",
    "maximum prompt length",
    "prompt is too long",
    "request too large",
];
const NO_CREDIT: &[&str] = &[
    "billing_error",
    "billing_hard_limit_reached",
    "billing_not_active",
    "insufficient_quota",
    "api usage limits",
    "credit balance",
];
const BAD_KEY: &[&str] = &["invalid_api_key", "api key not valid", "incorrect api key"];

#[derive(Debug)]
pub(crate) enum Failure {
    /// The conversation contains a kind of message or block that this crate does not support.
    UnsupportedContent,
    NoClient(reqwest::Error),
    Network(reqwest::Error),
    IdleTimeout(Duration),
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

/// An error that the provider reported.
#[derive(Debug, Default)]
pub(crate) struct Report {
    /// The HTTP status, or `None` if the error arrived in the body of a successful response.
    status: Option<StatusCode>,
    /// The error's `code` and `type` fields, if it has them.
    codes: Vec<String>,
    message: String,
    retry_after: Option<Duration>,
}

impl Failure {
    /// Creates a failure from a response with an unsuccessful status.
    pub(super) fn from_status(status: StatusCode, headers: &HeaderMap, body: &[u8]) -> Self {
        let mut report = Report::from_body(body);
        if status.is_redirection() {
            let location = header(headers, "location").and_then(|it| it.split('?').next());
            report.message = format!("redirects are not followed ({})", location.unwrap_or("?"));
        }
        let retry_after = retry_after(headers, SystemTime::now());
        Self::Reported(Report { status: Some(status), retry_after, ..report })
    }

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
    pub(super) fn into_model_error(self, endpoint: &Endpoint) -> ModelError {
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
        let message = format!("{} {}", endpoint.address(), one_line(&endpoint.redact(&what)));
        let (key, url) = (endpoint.provider.key_variable(), endpoint.provider.base_url_variable());
        let settings_error = |advice: &str| {
            ModelError::Settings(format!("{}; check {advice}", message.trim_end_matches('.')))
        };
        match kind {
            Kind::Transient => {
                let retry_after = if let Self::Reported(it) = self { it.retry_after } else { None };
                ModelError::Transient { message, retry_after }
            }
            Kind::TooLong => ModelError::TooLong(message),
            Kind::Rejected => ModelError::Rejected(message),
            Kind::BadKey => settings_error(key),
            Kind::NoCredit => settings_error("the account's credit and spending limit"),
            Kind::NotFound => settings_error(&format!("the model's name and {url}")),
            Kind::WrongAddress => settings_error(url),
            Kind::Untrusted => {
                settings_error(&format!("{url} and the CA certificates (SSL_CERT_FILE)"))
            }
        }
    }
}

enum Kind {
    Transient,
    TooLong,
    Rejected,
    BadKey,
    NoCredit,
    NotFound,
    WrongAddress,
    Untrusted,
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

impl Report {
    fn from_body(body: &[u8]) -> Self {
        match json::parse(body) {
            Ok(value) => Self::from_json(&value),
            Err(_) => Self { message: String::from_utf8_lossy(body).into(), ..Self::default() },
        }
    }

    fn from_json(value: &Value) -> Self {
        let value = value.get(0).unwrap_or(value);
        let error = value.get("error").filter(|error| !error.is_null()).unwrap_or(value);
        let codes = [&error["code"], &error["type"]].into_iter().filter_map(|code| match code {
            Value::String(code) => Some(code.clone()),
            Value::Number(status) => Some(status.to_string()),
            _ => None,
        });
        let message = [&error["message"], &error["detail"], &value["message"], error]
            .into_iter()
            .find_map(Value::as_str)
            .map_or_else(|| error.to_string(), str::to_owned);
        Self { codes: codes.collect(), message, ..Self::default() }
    }

    fn kind(&self) -> Kind {
        let words = format!("{} {}", self.codes.join(" "), self.message).to_lowercase();
        let mentions = |phrases: &[&str]| phrases.iter().any(|phrase| words.contains(phrase));
        let implied = || self.codes.iter().find_map(|code| implied_status(code));
        match self.status.map(|status| status.as_u16()).or_else(implied) {
            Some(300..400 | 405 | 407 | 501) => Kind::WrongAddress,
            Some(402) => Kind::NoCredit,
            _ if mentions(NO_CREDIT) => Kind::NoCredit,
            Some(401 | 403) => Kind::BadKey,
            _ if mentions(BAD_KEY) => Kind::BadKey,
            Some(404 | 410) => Kind::NotFound,
            _ if mentions(&["model_not_found", "invalid model", "not a valid model"]) => {
                Kind::NotFound
            }
            Some(413) => Kind::TooLong,
            _ if mentions(TOO_LONG) => Kind::TooLong,
            Some(408 | 409 | 425 | 429 | 498 | 499) => Kind::Transient,
            Some(400..=499) => Kind::Rejected,
            _ => Kind::Transient,
        }
    }

    fn describe(&self) -> String {
        let what = match self.status {
            Some(status) => format!("responded with status {}", status.as_u16()),
            None => "failed during the reply".to_owned(),
        };
        if self.message.trim().is_empty() { what } else { format!("{what}: {}", self.message) }
    }
}

/// Returns the HTTP status that corresponds to an error code that arrived during a stream.
fn implied_status(code: &str) -> Option<u16> {
    match code {
        "invalid_request_error" | "invalid_prompt" => Some(400),
        _ if code.ends_with("_policy") || code.ends_with("_policy_violation") => Some(400),
        "authentication_error" => Some(401),
        "permission_error" => Some(403),
        "not_found_error" => Some(404),
        "rate_limit_exceeded" => Some(429),
        _ => code.parse().ok().filter(|status| (400..600).contains(status)),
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
