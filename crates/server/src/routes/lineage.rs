//! The route that says where in its tree an agent is.

use abide_runner::inspect;
use axum::{Json, extract::State};
use serde::Serialize;
use utoipa::ToSchema;

use crate::{Server, error::Result, extract::Ids};

const MAX_TASK_CHARS: usize = 4_000;

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct Ancestor {
    agent_id: String,
    name: String,
    /// The first 4,000 characters of the prompt of the agent's current run.
    task: String,
}

#[derive(Serialize, ToSchema)]
pub(super) struct Lineage {
    /// The root comes first, and the agent itself last.
    agents: Vec<Ancestor>,
}

/// Get an agent and the agents above it, with their tasks
#[utoipa::path(get, path = "/v1/agents/{id}/lineage", params(("id" = String, Path)), responses((status = 200, description = "The agents", body = Lineage)))]
pub(super) async fn get_lineage(
    State(server): State<Server>,
    Ids(id): Ids,
) -> Result<Json<Lineage>> {
    let agent = server.agent(&id).await?.agent_id;
    let lineage = inspect::lineage(&**server.store(), &agent).await?;
    let agents = lineage.into_iter().map(|it| Ancestor {
        agent_id: it.agent_id.to_string(),
        name: it.name,
        task: it.task.chars().take(MAX_TASK_CHARS).collect(),
    });
    Ok(Json(Lineage { agents: agents.collect() }))
}
