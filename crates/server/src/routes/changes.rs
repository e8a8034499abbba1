//! Serves the changes that a tree made to its workspace.

use abide_git as checkpoint;
use abide_runner::inspect;
use axum::{
    Json,
    extract::State,
    http::header,
    response::{IntoResponse, Response},
};
use serde::Serialize;
use utoipa::ToSchema;

use crate::{Server, error::Result, extract::Ids};

#[derive(Default, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct Diff {
    /// The patch, with invalid UTF-8 replaced. The `patch` route has the exact bytes.
    patch: String,
    /// The files that were not saved, and so are missing from the patch.
    left_out: Vec<String>,
    /// One line for each file that is saved as the agent's work, but that the user may have changed.
    uncertain: Vec<String>,
    /// The branches that the agent committed on and left, whose commits are not in the patch.
    other_branches: Vec<String>,
}

/// Get the changes that an agent's tree made to its workspace
#[utoipa::path(get, path = "/v1/agents/{id}/diff", params(("id" = String, Path)), responses((status = 200, description = "The diff, which is empty if no files were saved", body = Diff)))]
pub(super) async fn get_diff(State(server): State<Server>, Ids(id): Ids) -> Result<Json<Diff>> {
    let Some(diff) = saved_changes(&server, &id).await? else { return Ok(Json(Diff::default())) };
    Ok(Json(Diff {
        patch: String::from_utf8_lossy(&diff.patch).into_owned(),
        left_out: diff.left_out,
        uncertain: diff.uncertain,
        other_branches: diff.other_branches,
    }))
}

/// Get the changes that an agent's tree made as a file for `git apply`
#[utoipa::path(get, path = "/v1/agents/{id}/patch", params(("id" = String, Path)), responses((status = 200, description = "The patch, which is empty if no files were saved", body = String, content_type = "text/x-diff")))]
pub(super) async fn get_patch(State(server): State<Server>, Ids(id): Ids) -> Result<Response> {
    let patch = saved_changes(&server, &id).await?.map(|diff| diff.patch).unwrap_or_default();
    Ok(([(header::CONTENT_TYPE, "text/x-diff")], patch).into_response())
}

/// Returns `None` if the tree has no checkpoints.
async fn saved_changes(server: &Server, id: &str) -> Result<Option<checkpoint::Diff>> {
    let history = inspect::checkpoints(server.store(), &server.root(id).await?).await?;
    if history.checkpoints.is_empty() {
        return Ok(None);
    }
    Ok(Some(checkpoint::diff(&history, &server.agent_options().workspace).await?))
}
