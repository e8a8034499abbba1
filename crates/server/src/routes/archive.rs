//! Routes that hide an agent from listings, and bring it back.

use abide_runner::control;
use axum::{Json, extract::State};

use crate::{Server, error::Result, extract::Ids, wire::Agent};

/// Archive a root agent that has no work left
#[utoipa::path(post, path = "/v1/agents/{id}/archive", params(("id" = String, Path)), responses((status = 200, description = "The agent", body = Agent)))]
pub(super) async fn archive_agent(
    State(server): State<Server>,
    Ids(id): Ids,
) -> Result<Json<Agent>> {
    control::archive(server.store(), &server.agent(&id).await?.agent_id).await?;
    Ok(Json(server.agent(&id).await?.into()))
}

/// Bring back an archived agent
#[utoipa::path(post, path = "/v1/agents/{id}/unarchive", params(("id" = String, Path)), responses((status = 200, description = "The agent", body = Agent)))]
pub(super) async fn unarchive_agent(
    State(server): State<Server>,
    Ids(id): Ids,
) -> Result<Json<Agent>> {
    let agent = server.agent(&id).await?;
    if agent.status == abide_runner::Status::Archived {
        control::unarchive(server.store(), &agent.agent_id).await?;
    }
    Ok(Json(server.agent(&id).await?.into()))
}
