//! Who may call: whoever has the token, unless they are another site's page.

use std::{fmt, time::Duration};

use abide_store_api::Fence;
use axum::{
    body::to_bytes,
    extract::{Request, State},
    http::{
        HeaderMap, HeaderValue, StatusCode,
        header::{AUTHORIZATION, HOST, ORIGIN, WWW_AUTHENTICATE},
    },
    middleware::Next,
    response::{IntoResponse, Response},
};
use sha2::{Digest, Sha256};
use tokio::time::timeout;

use crate::{Server, error::ApiError};

const MIN_TOKEN_CHARS: usize = 16;
/// How much of a refused request's body is read, and for how long.
const DRAIN_BYTES: usize = 64 << 10;
const DRAIN_TIMEOUT: Duration = Duration::from_secs(2);

/// The secret that a server's clients must send. `Debug` does not show it.
#[derive(Clone)]
pub struct Token(String);

/// A token that could be guessed, or could not be sent in a header.
#[derive(Clone, Debug, thiserror::Error)]
#[error("a token needs {MIN_TOKEN_CHARS} or more printable ASCII characters, and no space")]
pub struct InvalidToken(());

impl Token {
    /// The token `text`, less any white space around it.
    pub fn new(text: &str) -> Result<Self, InvalidToken> {
        let text = text.trim();
        let is_fit = text.len() >= MIN_TOKEN_CHARS && text.chars().all(|c| c.is_ascii_graphic());
        is_fit.then(|| Self(text.to_owned())).ok_or(InvalidToken(()))
    }

    /// A new token of 128 random bits.
    pub fn random() -> Self {
        Self(format!("{}{}", Fence::random(), Fence::random()))
    }

    /// The secret itself.
    pub fn expose(&self) -> &str {
        &self.0
    }

    /// Hashes are compared, so the time that this takes says nothing of the token.
    fn is(&self, offered: &str) -> bool {
        Sha256::digest(&self.0) == Sha256::digest(offered)
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Token(…)")
    }
}

pub(crate) async fn admit(State(server): State<Server>, request: Request, next: Next) -> Response {
    let Some(refusal) = refusal(&server.options().token, request.headers()) else {
        return next.run(request).await;
    };
    // A client that is still sending would see a broken pipe, and not why.
    timeout(DRAIN_TIMEOUT, to_bytes(request.into_body(), DRAIN_BYTES)).await.ok();
    refusal
}

fn refusal(token: &Token, headers: &HeaderMap) -> Option<Response> {
    if is_from_another_site(headers) {
        let message = "other sites' pages may not call this server";
        return Some(ApiError::new(StatusCode::FORBIDDEN, message).into_response());
    }
    let message = match bearer(headers) {
        Some(offered) if token.is(offered) => return None,
        Some(_) => "the token is wrong",
        None => "send the server's token as `Authorization: Bearer TOKEN`",
    };
    let challenge = [(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"))];
    Some((challenge, ApiError::new(StatusCode::UNAUTHORIZED, message)).into_response())
}

fn bearer(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then_some(token.trim())
}

/// A browser's own verdict comes first, since a proxy may have rewritten `Host`.
fn is_from_another_site(headers: &HeaderMap) -> bool {
    let text = |name: &str| headers.get(name).map(|value| value.to_str().unwrap_or_default());
    match (text("sec-fetch-site"), text(ORIGIN.as_str())) {
        (Some(site), _) => !matches!(site, "same-origin" | "none"),
        (None, Some(origin)) => {
            origin.split_once("://").map(|(_, host)| host) != text(HOST.as_str())
        }
        (None, None) => false,
    }
}
