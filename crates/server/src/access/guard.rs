//! Lets a request through if its token is good, is enough, and is not sent by another site's page.

use std::time::Duration;

use axum::{
    body::to_bytes,
    extract::{Request, State},
    http::{
        HeaderMap, StatusCode,
        header::{AUTHORIZATION, HOST, ORIGIN},
    },
    middleware::Next,
    response::{IntoResponse, Response},
};
use tokio::time::{sleep, timeout};

use super::{Role, Token, TokenInfo};
use crate::{
    Server,
    error::{ApiError, Result},
};

/// How much of a refused request's body is read, and for how long.
const DRAIN_BYTES: usize = 64 << 10;
const DRAIN_TIMEOUT: Duration = Duration::from_secs(2);
/// How often the token of a stream that has nothing to send is looked up again.
const RECHECK: Duration = Duration::from_secs(1);
const MAX_BY_CHARS: usize = 100;

/// Whose request it is. Every guarded route has one among its extensions.
#[derive(Clone)]
pub(crate) enum Caller {
    /// Whoever has the server's own token, and may do anything.
    Operator,
    Holder(TokenInfo, Token),
}

impl Caller {
    /// `None` for the operator.
    pub(crate) fn token(&self) -> Option<&TokenInfo> {
        match self {
            Self::Operator => None,
            Self::Holder(info, _) => Some(info),
        }
    }

    /// Whom to record as having acted. What the caller says of that can only add to its token's name.
    pub(crate) fn signature(&self, server: &Server, by: Option<&str>) -> String {
        let by = by.map(str::trim).filter(|by| !by.is_empty());
        let by: Option<String> =
            by.map(|by| server.redact(by).chars().take(MAX_BY_CHARS).collect());
        match (self.token(), by) {
            (Some(token), Some(by)) => format!("{} ({by})", token.name),
            (Some(token), None) => token.name.clone(),
            (None, by) => by.unwrap_or_else(|| "the operator".to_owned()),
        }
    }

    /// Whether its token is known to be still good.
    pub(crate) async fn stands(&self, server: &Server) -> bool {
        match self {
            Self::Operator => true,
            Self::Holder(_, token) => matches!(server.tokens().find(token).await, Ok(Some(_))),
        }
    }

    /// Returns once it no longer [stands](Self::stands).
    pub(crate) async fn lapse(self, server: Server) {
        loop {
            sleep(RECHECK).await;
            if !self.stands(&server).await {
                return;
            }
        }
    }
}

pub(super) async fn admit(
    State((server, need)): State<(Server, Role)>,
    mut request: Request,
    next: Next,
) -> Response {
    match caller(&server, request.headers()).await.and_then(|caller| check(caller, need)) {
        Ok(caller) => {
            request.extensions_mut().insert(caller.clone());
            let mut response = next.run(request).await;
            // For the request's log line.
            response.extensions_mut().insert(caller);
            response
        }
        Err(refusal) => {
            // A client that is still sending would see a broken pipe, and not why.
            timeout(DRAIN_TIMEOUT, to_bytes(request.into_body(), DRAIN_BYTES)).await.ok();
            refusal.into_response()
        }
    }
}

async fn caller(server: &Server, headers: &HeaderMap) -> Result<Caller> {
    if is_from_another_site(headers) {
        return Err(ApiError::forbidden("other sites' pages may not call this server"));
    }
    let refuse = |message| ApiError::new(StatusCode::UNAUTHORIZED, message);
    let offered =
        bearer(headers).ok_or_else(|| refuse("send a token as `Authorization: Bearer TOKEN`"))?;
    if server.options().token.is(offered) {
        return Ok(Caller::Operator);
    }
    let token = Token(offered.to_owned());
    match server.tokens().find(&token).await {
        Ok(Some(info)) => Ok(Caller::Holder(info, token)),
        Ok(None) => Err(refuse("the token is wrong, revoked, or for another project")),
        Err(error) => {
            // The cause names the store, and this may be anyone.
            tracing::warn!("cannot check a token: {error}");
            Err(ApiError::unavailable("the token cannot be checked, as the store is not answering"))
        }
    }
}

fn check(caller: Caller, need: Role) -> Result<Caller> {
    match caller.token().map(|token| token.role) {
        Some(role) if !role.includes(need) => Err(ApiError::forbidden(format!(
            "this needs {}, and the token has {}",
            describe(need),
            describe(role)
        ))),
        _ => Ok(caller),
    }
}

fn describe(role: Role) -> String {
    format!("the {role} {}", if role == Role::Worker { "scope" } else { "role" })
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
