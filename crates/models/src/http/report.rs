//! Parses and classifies an error that a provider reported.

use std::time::{Duration, SystemTime};

use abide_http::{header, retry_after};
use reqwest::{StatusCode, header::HeaderMap};
use serde_json::Value;

use crate::json::{self, ValueExt};

// Providers have no common error codes for these causes, and some send only a message.
const TOO_LONG: &[&str] = &[
    "context_length_exceeded",
    "contextwindowexceeded",
    "exceed_context_size",
    "request_too_large",
    "string_above_max_length",
    "`inputs` must have less than",
    "`inputs` tokens + `max_new_tokens`",
    "context length",
    "context limit",
    "context size",
    "context window",
    "exceeded model token limit",
    "exceeds the maximum number of tokens",
    "input is too long",
    "input tokens exceed",
    "input too long",
    "maximum input length",
    "maximum prompt length",
    "prompt exceeds max length",
    "prompt is too long",
    "range of input length",
    "reduce the length of the messages",
    "request too large",
];
const NO_CREDIT: &[&str] = &[
    "billing_error",
    "billing_hard_limit_reached",
    "billing_not_active",
    "insufficient_quota",
    "spend_limit_reached",
    "api usage limits",
    "credit balance",
];
const BAD_KEY: &[&str] =
    &["invalid_api_key", "api key expired", "api key not valid", "incorrect api key"];
const NO_MODEL: &[&str] = &["model_not_found", "invalid model", "not a valid model"];
const BAD_ACCOUNT: &[&str] = &["data_residency", "organization_on_hold", "retention"];
const CONTENT_POLICY: &[&str] = &[
    "content_filter",
    "content_policy",
    "data_inspection_failed",
    "invalid_prompt",
    "content exists risk",
    "content filtering policy",
    "content management policy",
    "was flagged",
];
const BAD_REASONING: &[&str] = &[
    "invalid_encrypted_content",
    "corrupted thought signature",
    "invalid `data` in `redacted_thinking`",
    "invalid `signature` in `thinking`",
    "the encrypted content",
    "thought signature is not valid",
];

#[derive(Debug, Default)]
pub(crate) struct Report {
    /// The HTTP status, or `None` if the error arrived in the body of a successful response.
    status: Option<StatusCode>,
    /// The error's machine-readable fields, such as `code` and `type`.
    codes: Vec<String>,
    message: String,
    pub(super) retry_after: Option<Duration>,
}

/// The cause of a failure.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Transient,
    RateLimited,
    TooLong,
    MaybeTooLong,
    Rejected,
    BadReasoning,
    /// The provider could not parse a call that its model made.
    MalformedCall,
    BadKey,
    BadAccount,
    NoWorkspace,
    NoCredit,
    NotFound,
    WrongAddress,
    Untrusted,
    Unexplained,
}

impl Report {
    /// Parses a response that has an unsuccessful status.
    pub(super) fn from_response(status: StatusCode, headers: &HeaderMap, body: &[u8]) -> Self {
        let mut report = Self::from_body(body);
        if status.is_redirection() {
            let location = header(headers, "location").and_then(|it| it.split('?').next());
            report.message = format!("redirects are not followed ({})", location.unwrap_or("?"));
        }
        let retry_after = retry_after(headers, SystemTime::now()).max(report.retry_after);
        Self { status: Some(status), retry_after, ..report }
    }

    pub(super) fn from_body(body: &[u8]) -> Self {
        match json::parse(body) {
            Ok(value) => Self::from_json(&value),
            Err(_) => Self { message: String::from_utf8_lossy(body).into(), ..Self::default() },
        }
    }

    pub(super) fn from_json(value: &Value) -> Self {
        let value = value.get(0).unwrap_or(value);
        let error = value.get("error").filter(|error| !error.is_null()).unwrap_or(value);
        let codes =
            [&error["code"], &error["type"], &error["param"], &error["details"]["error_code"]];
        let codes = codes.into_iter().filter_map(|code| match code {
            Value::String(code) => Some(code.clone()),
            Value::Number(status) => Some(status.to_string()),
            _ => None,
        });
        let message = [&error["message"], &error["detail"], &value["message"], error]
            .into_iter()
            .find_map(Value::as_str)
            .map_or_else(|| error.to_string(), str::to_owned);
        // Google gives its delay only in the body, in a form such as `40.5s`.
        let retry_after = error["details"].items().iter().find_map(|detail| {
            let seconds = detail["retryDelay"].text().strip_suffix('s')?;
            Duration::try_from_secs_f64(seconds.parse().ok()?).ok()
        });
        let report = Self { status: None, codes: codes.collect(), message, retry_after };

        // OpenRouter wraps the error of the service behind it in a generic one.
        match &error["metadata"]["raw"] {
            Value::Null => report,
            Value::String(raw) => report.caused_by(Self::from_body(raw.as_bytes())),
            raw => report.caused_by(Self::from_json(raw)),
        }
    }

    fn caused_by(mut self, cause: Self) -> Self {
        self.message = format!("{}: {}", self.message, cause.message);
        self.codes.extend(cause.codes);
        Self { retry_after: self.retry_after.max(cause.retry_after), ..self }
    }

    /// Returns the codes and the message in lower case.
    pub(super) fn words(&self) -> String {
        format!("{} {}", self.codes.join(" "), self.message).to_lowercase()
    }

    pub(super) fn kind(&self) -> Kind {
        let words = self.words();
        let mentions = |phrases: &[&str]| phrases.iter().any(|phrase| words.contains(phrase));
        let implied = || self.codes.iter().find_map(|code| implied_status(code));
        let breaks_policy = mentions(CONTENT_POLICY)
            || self.codes.iter().any(|it| it.trim_end_matches("_violation").ends_with("_policy"));
        match self.status.map(|status| status.as_u16()).or_else(implied) {
            Some(300..400 | 405 | 407 | 501) => Kind::WrongAddress,
            Some(402) => Kind::NoCredit,
            _ if mentions(NO_CREDIT) => Kind::NoCredit,
            _ if mentions(&["tool_use_failed"]) => Kind::MalformedCall,
            None | Some(400..=403) if mentions(&["anthropic-workspace-id"]) => Kind::NoWorkspace,
            None | Some(400 | 403) if mentions(BAD_ACCOUNT) => Kind::BadAccount,
            None | Some(400 | 403 | 422 | 451) if breaks_policy => Kind::Rejected,
            Some(401 | 403) => Kind::BadKey,
            _ if mentions(BAD_KEY) => Kind::BadKey,
            Some(404 | 410) => Kind::NotFound,
            _ if mentions(NO_MODEL) => Kind::NotFound,
            _ if mentions(BAD_REASONING) => Kind::BadReasoning,
            // The request exceeds the account's tokens per minute, which a person can raise.
            Some(429) if mentions(TOO_LONG) => Kind::MaybeTooLong,
            Some(413) if mentions(&["rate_limit_exceeded"]) => Kind::MaybeTooLong,
            Some(413) => Kind::TooLong,
            // llama.cpp answers 500 when concurrent requests fill the context that they share.
            Some(500..) if mentions(TOO_LONG) => Kind::MaybeTooLong,
            _ if mentions(TOO_LONG) => Kind::TooLong,
            Some(429) => Kind::RateLimited,
            Some(408 | 409 | 425 | 498 | 499) => Kind::Transient,
            Some(400..=499) => Kind::Unexplained,
            _ => Kind::Transient,
        }
    }

    pub(super) fn describe(&self) -> String {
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
        "invalid_request_error" => Some(400),
        "authentication_error" => Some(401),
        "permission_error" => Some(403),
        "not_found_error" => Some(404),
        "rate_limit_error" | "rate_limit_exceeded" => Some(429),
        _ => code.parse().ok().filter(|status| (400..600).contains(status)),
    }
}
