use abide_runner::{
    approvals::{self, Filter},
    journal::Answer,
};
use axum::{Extension, Json, extract::State};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::{
    Server,
    access::Caller,
    error::Result,
    extract::{Body, Ids, Params},
    wire::{self, Approval},
};

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
#[into_params(parameter_in = Query)]
pub(super) struct Scope {
    /// Lists only the approvals in this agent's tree.
    agent_id: Option<String>,
}

#[derive(Serialize, ToSchema)]
pub(super) struct Approvals {
    approvals: Vec<Approval>,
}

/// List pending approvals, oldest first
#[utoipa::path(get, path = "/v1/approvals", params(Scope), responses((status = 200, description = "The pending approvals", body = Approvals)))]
pub(super) async fn list_approvals(
    State(server): State<Server>,
    Params(scope): Params<Scope>,
) -> Result<Json<Approvals>> {
    let mut filter = Filter::of_project(Some(server.options().agent.project.clone()));
    if let Some(id) = scope.agent_id {
        filter.root = Some(server.root(&id).await?);
    }
    Ok(Json(Approvals {
        approvals: wire::all(approvals::pending(&**server.store(), filter).await?),
    }))
}

/// Get an approval, whether it is pending or not
#[utoipa::path(get, path = "/v1/approvals/{id}", params(("id" = String, Path)), responses((status = 200, description = "The approval, with its answer if it has one", body = Approval)))]
pub(super) async fn get_approval(
    State(server): State<Server>,
    Ids(id): Ids,
) -> Result<Json<Approval>> {
    server.require_hold("approval", &id).await?;
    Ok(Json(approvals::find(&**server.store(), &id).await?.into()))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Verdict {
    /// The reason for the answer. If the call is denied, the reason is sent to the model.
    reason: Option<String>,
    /// Who answered. This text is recorded after the token's name.
    by: Option<String>,
}

/// Approve a tool call
///
/// Approving the call again has no effect. Approving a denied call is a conflict.
#[utoipa::path(post, path = "/v1/approvals/{id}/approve", params(("id" = String, Path)), request_body = Verdict, responses((status = 200, description = "The approval, with its answer", body = Approval)))]
pub(super) async fn approve(
    State(server): State<Server>,
    Extension(caller): Extension<Caller>,
    Ids(id): Ids,
    Body(verdict): Body<Verdict>,
) -> Result<Json<Approval>> {
    answer(&server, &caller, &id, Answer::approve, verdict).await
}

/// Deny a tool call, or decline a question
///
/// Denying the call again has no effect. Denying an approved call is a conflict.
#[utoipa::path(post, path = "/v1/approvals/{id}/deny", params(("id" = String, Path)), request_body = Verdict, responses((status = 200, description = "The approval, with its answer", body = Approval)))]
pub(super) async fn deny(
    State(server): State<Server>,
    Extension(caller): Extension<Caller>,
    Ids(id): Ids,
    Body(verdict): Body<Verdict>,
) -> Result<Json<Approval>> {
    answer(&server, &caller, &id, Answer::deny, verdict).await
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct QuestionReply {
    /// The answer, which is sent to the model.
    text: String,
    /// Who answered. This text is recorded after the token's name.
    by: Option<String>,
}

/// Answer a question
///
/// Sending the same answer again has no effect. Sending a different answer is a conflict.
#[utoipa::path(post, path = "/v1/approvals/{id}/answer", params(("id" = String, Path)), request_body = QuestionReply, responses((status = 200, description = "The question, with its answer", body = Approval)))]
pub(super) async fn answer_question(
    State(server): State<Server>,
    Extension(caller): Extension<Caller>,
    Ids(id): Ids,
    Body(reply): Body<QuestionReply>,
) -> Result<Json<Approval>> {
    server.require_hold("approval", &id).await?;
    let by = caller.actor_name(&server, reply.by.as_deref());
    let answer = Answer::reply(by, server.redact(&reply.text));
    Ok(Json(approvals::answer(&**server.store(), &id, answer).await?.into()))
}

async fn answer(
    server: &Server,
    caller: &Caller,
    id: &str,
    decide: fn(String) -> Answer,
    verdict: Verdict,
) -> Result<Json<Approval>> {
    server.require_hold("approval", id).await?;
    let reason = verdict.reason.as_deref().map(str::trim).filter(|text| !text.is_empty());
    let mut answer = decide(caller.actor_name(server, verdict.by.as_deref()));
    answer.reason = reason.map(|text| server.redact(text));
    Ok(Json(approvals::answer(&**server.store(), id, answer).await?.into()))
}
