//! Describes the files that a new run starts from.

use abide_git as checkpoint;
use abide_runner::AgentOptions;
use axum::{Json, extract::State};
use serde::Serialize;
use utoipa::ToSchema;

use crate::{
    Server,
    error::{ApiError, Result},
};

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct Workspace {
    /// The commit that a new agent starts from. Null if the workspace has none.
    commit: Option<String>,
    /// Whether the workspace has changes that are not in that commit, which a worker will not see.
    has_uncommitted_changes: bool,
}

/// Get the commit that a new agent starts from
#[utoipa::path(get, path = "/v1/workspace", responses((status = 200, description = "The state of the server's workspace", body = Workspace)))]
pub(super) async fn get_workspace(State(server): State<Server>) -> Result<Json<Workspace>> {
    let options = server.agent_options();
    let Some(commit) = base_commit(&options).await? else {
        let commit = options.release.map(|release| release.commit);
        return Ok(Json(Workspace { commit, has_uncommitted_changes: false }));
    };
    let folder = options.workspace.clone();
    let status = tokio::task::spawn_blocking(move || checkpoint::has_uncommitted_changes(&folder));
    let has_uncommitted_changes =
        status.await.map_err(|_| ApiError::unavailable("the server is stopping"))?;
    Ok(Json(Workspace { commit: Some(commit), has_uncommitted_changes }))
}

/// Returns the commit to record with a new run.
pub(super) async fn base_commit(options: &AgentOptions) -> Result<Option<String>> {
    // A run in a deployment uses the commit that is current when it starts, so none is recorded.
    if options.release.is_some() {
        return Ok(None);
    }
    match checkpoint::head_commit(&options.workspace).await {
        Err(checkpoint::Error::NoRepository { .. }) => Ok(None),
        commit => Ok(commit?),
    }
}
