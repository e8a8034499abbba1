//! The limits on what a run may use, and the route that raises them.

use abide_runner::{Limits, Usd, control, journal::Raise};
use axum::{Extension, Json, extract::State};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{
    Server,
    access::Caller,
    error::{ApiError, Result},
    extract::{Body, Ids},
    wire::Run,
};

/// The most that the server lets one run use. Null means no limit.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct Caps {
    max_steps: Option<u64>,
    max_tokens: Option<u64>,
    max_cost_usd: Option<f64>,
}

impl From<Limits> for Caps {
    fn from(Limits { max_steps, max_tokens, max_cost, .. }: Limits) -> Self {
        Self { max_steps, max_tokens, max_cost_usd: max_cost.map(Usd::dollars) }
    }
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct NewLimits {
    max_steps: Option<u64>,
    max_tokens: Option<u64>,
    max_cost_usd: Option<f64>,
    /// Who raised the limits. This text is recorded after the token's name.
    by: Option<String>,
}

/// Raise the limits of a run that has stopped at one, and queue it for a worker
///
/// A limit cannot exceed the server's own. This route works only over HTTP.
#[utoipa::path(post, path = "/v1/runs/{id}/limits", params(("id" = String, Path)), request_body = NewLimits, responses((status = 200, description = "The run", body = Run)))]
pub(super) async fn raise_limits(
    State(server): State<Server>,
    Extension(caller): Extension<Caller>,
    Ids(id): Ids,
    Body(new): Body<NewLimits>,
) -> Result<Json<Run>> {
    let run = server.run(&id).await?;
    if server.program().is_some() {
        return Err(ApiError::forbidden(
            "a program has no workers: resume the agent with `limits` and `lift` in its definition",
        ));
    }
    let invalid = || ApiError::invalid("maxCostUsd must be an amount in US dollars");
    let cost = new.max_cost_usd.map(|dollars| Usd::from_dollars(dollars).ok_or_else(invalid));
    let mut raise = Raise::by(caller.actor_name(&server, new.by.as_deref()));
    (raise.max_steps, raise.max_tokens) = (new.max_steps, new.max_tokens);
    raise.max_cost = cost.transpose()?;
    control::raise_limits(&server.agent_options(), run.run_id(), raise).await?;
    Ok(Json(run.outcome().await?.into()))
}
