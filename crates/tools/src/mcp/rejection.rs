//! Classifies the ways in which an HTTP server turns a request away, and paces the retries.

use std::{
    error::Error,
    time::{Duration, SystemTime},
};

use reqwest::header::{HeaderMap, RETRY_AFTER};
use rmcp::transport::streamable_http_client::StreamableHttpError;
use tokio::time::sleep;

use super::unmatched::UnmatchedError;

const FIRST_DELAY: Duration = Duration::from_millis(250);
const MAX_DELAY: Duration = Duration::from_secs(15);
/// How long to retry a server that is down. After that, suspending the run frees the process.
const OUTAGE_LIMIT: Duration = Duration::from_secs(4);

/// Why an HTTP request has no result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Rejection {
    /// No connection was made.
    Unreachable,
    /// The server does not know the session.
    SessionExpired,
    /// Status 429, with the time to wait if the server gave one.
    RateLimited(Option<Duration>),
    /// Status 401.
    Unauthorized,
    /// Any other 4xx status.
    Refused,
    /// A 5xx status, 408 or 499, with the time to wait if the server gave one. A proxy can send one
    /// after it has passed the request on, so this is the only case in which a call may have run.
    ServerError(Option<Duration>),
}

impl Rejection {
    /// Classifies one error in the chain of a failure's causes.
    pub(super) fn of(error: &(dyn Error + 'static)) -> Option<Self> {
        match error.downcast_ref::<StreamableHttpError<reqwest::Error>>()? {
            StreamableHttpError::Client(error) => error.is_connect().then_some(Self::Unreachable),
            StreamableHttpError::SessionExpired => Some(Self::SessionExpired),
            StreamableHttpError::AuthRequired(_) => Some(Self::Unauthorized),
            StreamableHttpError::InsufficientScope(_) => Some(Self::Refused),
            StreamableHttpError::HttpStatus(error) => {
                let delay = error.retry_after.as_deref().and_then(parse_delay);
                Some(if error.status == 429 {
                    Self::RateLimited(delay)
                } else {
                    Self::ServerError(delay)
                })
            }
            // rmcp reports any other status only as text.
            StreamableHttpError::UnexpectedServerResponse(text) => {
                let rest = text.strip_prefix("HTTP 4")?;
                Some(match rest.get(..2) {
                    Some("01") => Self::Unauthorized,
                    // A gateway sends these when it stops waiting for the server.
                    Some("08" | "99") => Self::ServerError(None),
                    _ => Self::Refused,
                })
            }
            StreamableHttpError::Io(error) => {
                error.get_ref()?.downcast_ref::<UnmatchedError>().map(|it| it.rejection)
            }
            _ => None,
        }
    }

    /// Returns whether the same request may succeed later.
    pub(super) fn is_temporary(self) -> bool {
        !matches!(self, Self::Unauthorized | Self::Refused)
    }
}

fn parse_delay(value: &str) -> Option<Duration> {
    let headers = HeaderMap::from_iter([(RETRY_AFTER, value.parse().ok()?)]);
    abide_http::retry_after(&headers, SystemTime::now())
}

/// The waits between the attempts at one request.
pub(super) struct Retries {
    /// The longest total wait for a server that asks for one.
    limit: Duration,
    waited: Duration,
}

impl Retries {
    pub(super) fn within(limit: Duration) -> Self {
        Self { limit, waited: Duration::ZERO }
    }

    /// Waits before the next attempt. Returns `false` immediately if there should be none.
    pub(super) async fn wait(&mut self, rejection: Option<Rejection>) -> bool {
        let (asked, limit) = match rejection.filter(|it| it.is_temporary()) {
            None => return false,
            Some(Rejection::RateLimited(asked) | Rejection::ServerError(asked @ Some(_))) => {
                (asked, self.limit)
            }
            Some(_) => (None, self.limit.min(OUTAGE_LIMIT)),
        };
        let delay = (self.waited + FIRST_DELAY).min(MAX_DELAY).max(asked.unwrap_or_default());
        self.waited = self.waited.saturating_add(delay);
        if self.waited <= limit {
            sleep(delay).await;
        }
        self.waited <= limit
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::Instant;

    use super::*;

    /// Returns the whole seconds that are spent waiting before a request is given up.
    async fn seconds_spent(rejection: Rejection) -> u64 {
        let (mut retries, began) = (Retries::within(Duration::from_secs(120)), Instant::now());
        while retries.wait(Some(rejection)).await {}
        began.elapsed().as_secs()
    }

    #[tokio::test(start_paused = true)]
    async fn a_server_is_waited_for_as_it_asks_within_the_limit() {
        let asking = |seconds| Rejection::RateLimited(Some(Duration::from_secs(seconds)));
        for (rejection, seconds) in [
            (asking(50), 100),
            (asking(u64::MAX), 0),
            (Rejection::RateLimited(None), 105),
            (Rejection::Unreachable, 3),
            (Rejection::Unauthorized, 0),
        ] {
            assert_eq!(seconds_spent(rejection).await, seconds, "{rejection:?}");
        }
    }
}
