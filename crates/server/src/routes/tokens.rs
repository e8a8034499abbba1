use axum::{Extension, Json, extract::State, http::StatusCode};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{
    Role, Server, TokenInfo,
    access::Caller,
    error::Result,
    extract::{Body, Ids},
};

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct NewToken {
    /// The token's name: up to 64 ASCII letters, digits and any of `._@-`.
    name: String,
    role: Role,
}

#[derive(Serialize, ToSchema)]
pub(super) struct CreatedToken {
    /// The secret token. It cannot be retrieved again.
    token: String,
    #[serde(flatten)]
    info: TokenInfo,
}

/// Create a token for this project
#[utoipa::path(post, path = "/v1/tokens", request_body = NewToken, responses((status = 201, description = "The token", body = CreatedToken)))]
pub(super) async fn create_token(
    State(server): State<Server>,
    Extension(caller): Extension<Caller>,
    Body(NewToken { name, role }): Body<NewToken>,
) -> Result<(StatusCode, Json<CreatedToken>)> {
    let by = caller.actor_name(&server, None);
    let (token, info) = server.tokens().create(&name, role, &by).await?;
    Ok((StatusCode::CREATED, Json(CreatedToken { token: token.expose().to_owned(), info })))
}

#[derive(Serialize, ToSchema)]
pub(super) struct TokenList {
    tokens: Vec<TokenInfo>,
}

/// List this project's tokens, sorted by name
#[utoipa::path(get, path = "/v1/tokens", responses((status = 200, description = "The tokens, without their secrets", body = TokenList)))]
pub(super) async fn list_tokens(State(server): State<Server>) -> Result<Json<TokenList>> {
    Ok(Json(TokenList { tokens: server.tokens().list().await? }))
}

/// Revoke a token, with immediate effect on every server
#[utoipa::path(post, path = "/v1/tokens/{name}/revoke", params(("name" = String, Path)), responses((status = 204, description = "The token was revoked")))]
pub(super) async fn revoke_token(
    State(server): State<Server>,
    Ids(name): Ids,
) -> Result<StatusCode> {
    server.tokens().revoke(&name).await?;
    Ok(StatusCode::NO_CONTENT)
}
