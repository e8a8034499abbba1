use std::time::Duration;

use abide_git as checkpoint;
use abide_runner::{
    self as runner, MAX_KEY_BYTES, Status, control,
    inspect::{self, Filter},
};
use abide_store_api::{StoreError, Timestamp};
use axum::{Extension, Json, extract::State, http::StatusCode};
use futures_util::StreamExt;
use serde::{Deserialize, Serialize, de::value::StrDeserializer};
use utoipa::{IntoParams, ToSchema};

use crate::{
    Server,
    access::Caller,
    error::{ApiError, Result},
    extract::{Body, Ids, Params, page_size},
    wire::{self, Agent, TreeAgent},
};

const MAX_NAME_CHARS: usize = 200;
const DEFAULT_PAGE: usize = 50;
const MAX_PAGE: usize = 200;
/// Longer than it takes a dead owner's lease to run out, by default.
const CANCEL_PATIENCE: Duration = Duration::from_secs(20);

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct NewAgent {
    /// What to call it. By default, how its first prompt begins.
    name: Option<String>,
    /// The same key always gives the same agent.
    key: Option<String>,
}

/// Create an agent
#[utoipa::path(post, path = "/v1/agents", request_body = NewAgent, responses((status = 201, description = "The agent", body = Agent)))]
pub(super) async fn create_agent(
    State(server): State<Server>,
    Body(new): Body<NewAgent>,
) -> Result<(StatusCode, Json<Agent>)> {
    if new.name.as_ref().is_some_and(|name| name.chars().count() > MAX_NAME_CHARS) {
        return Err(ApiError::invalid(format!("a name has at most {MAX_NAME_CHARS} characters")));
    }
    let mut options = server.agent_options();
    options.name = new.name;
    let agent = match new.key {
        Some(key) if (1..=MAX_KEY_BYTES).contains(&key.len()) => {
            runner::Agent::keyed(&key, options)
        }
        Some(_) => {
            return Err(ApiError::invalid(format!("a key has from 1 to {MAX_KEY_BYTES} bytes")));
        }
        None => runner::Agent::new(options),
    };
    let agent = server.agent(agent.save().await?.id().as_str()).await?;
    Ok((StatusCode::CREATED, Json(agent.into())))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct Listing {
    /// Statuses, between commas. By default, all but archived.
    status: Option<String>,
    /// Text to find in names and ids.
    q: Option<String>,
    /// From 1 to 200. By default, 50.
    limit: Option<usize>,
    /// The `nextCursor` of the page before.
    cursor: Option<String>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct AgentPage {
    agents: Vec<Agent>,
    /// Null on the last page.
    next_cursor: Option<String>,
}

/// List root agents, most recently changed first
#[utoipa::path(get, path = "/v1/agents", params(Listing), responses((status = 200, description = "A page", body = AgentPage)))]
pub(super) async fn list_agents(
    State(server): State<Server>,
    Params(listing): Params<Listing>,
) -> Result<Json<AgentPage>> {
    let size = page_size(listing.limit, DEFAULT_PAGE, MAX_PAGE)?;
    let words = listing.status.iter().flat_map(|list| list.split(',')).map(str::trim);
    let statuses: Vec<_> =
        words.filter(|word| !word.is_empty()).map(status).collect::<Result<_>>()?;
    let shows_archived = !statuses.is_empty();
    let after = listing.cursor.filter(|cursor| !cursor.is_empty()).map(|cursor| {
        let position = cursor
            .split_once('.')
            .and_then(|(at, id)| Some((Timestamp(at.parse().ok()?), id.into())));
        position.ok_or_else(|| ApiError::invalid("cursor must be a page's nextCursor"))
    });
    let (project, text) =
        (Some(server.options().agent.project.clone()), listing.q.unwrap_or_default());
    let mut filter = Filter::of_project(project).with_statuses(statuses);
    (filter.text, filter.after) = (text.trim().to_owned(), after.transpose()?);

    let (mut roots, mut agents) = (inspect::roots(&**server.store(), filter), Vec::new());
    while agents.len() <= size
        && let Some(root) = roots.next().await
    {
        match root {
            Ok(root) => {
                agents.extend((shows_archived || root.status != Status::Archived).then_some(root))
            }
            Err(error @ runner::Error::Store(StoreError::Unavailable { .. })) => {
                return Err(error.into());
            }
            Err(error) => tracing::warn!("{error}"),
        }
    }
    let has_more = agents.len() > size;
    agents.truncate(size);
    let last = agents.last().filter(|_| has_more);
    let next_cursor = last.map(|last| format!("{}.{}", last.updated_at.0, last.agent_id));
    Ok(Json(AgentPage { agents: wire::all(agents), next_cursor }))
}

fn status(word: &str) -> Result<Status> {
    let status = Status::deserialize(StrDeserializer::<serde::de::value::Error>::new(word));
    status.map_err(|error| ApiError::invalid(format!("in status: {error}")))
}

/// Get an agent
#[utoipa::path(get, path = "/v1/agents/{id}", params(("id" = String, Path)), responses((status = 200, description = "The agent", body = Agent)))]
pub(super) async fn get_agent(State(server): State<Server>, Ids(id): Ids) -> Result<Json<Agent>> {
    Ok(Json(server.agent(&id).await?.into()))
}

#[derive(Serialize, ToSchema)]
pub(super) struct Tree {
    /// Each before its subagents, and those in the order in which they were started.
    agents: Vec<TreeAgent>,
}

/// Get an agent and all below it
#[utoipa::path(get, path = "/v1/agents/{id}/tree", params(("id" = String, Path)), responses((status = 200, description = "The tree", body = Tree)))]
pub(super) async fn get_tree(State(server): State<Server>, Ids(id): Ids) -> Result<Json<Tree>> {
    let nodes = inspect::tree(&**server.store(), &server.agent(&id).await?.agent_id).await?;
    Ok(Json(Tree { agents: wire::all(nodes) }))
}

/// Put an agent's unfinished runs in the workers' queue
#[utoipa::path(post, path = "/v1/agents/{id}/resume", params(("id" = String, Path)), responses((status = 200, description = "The agent", body = Agent)))]
pub(super) async fn resume_agent(
    State(server): State<Server>,
    Ids(id): Ids,
) -> Result<Json<Agent>> {
    let root = server.root(&id).await?;
    runner::Agent::resume(&root, server.options().agent.clone()).await?.resubmit().await?;
    get_agent(State(server), Ids(id)).await
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Cancellation {
    /// Whom to record as having cancelled, after the token's name.
    pub(super) by: Option<String>,
}

/// End an agent's unfinished runs, and all below them
#[utoipa::path(post, path = "/v1/agents/{id}/cancel", params(("id" = String, Path)), request_body = Cancellation, responses((status = 200, description = "The agent, once they have ended", body = Agent)))]
pub(super) async fn cancel_agent(
    State(server): State<Server>,
    Extension(caller): Extension<Caller>,
    Ids(id): Ids,
    Body(Cancellation { by }): Body<Cancellation>,
) -> Result<Json<Agent>> {
    let agent = server.agent(&id).await?.agent_id;
    let by = caller.signature(&server, by.as_deref());
    see_cancel_through(control::cancel(server.store(), &agent, &by)).await?;
    get_agent(State(server), Ids(id)).await
}

pub(super) async fn see_cancel_through<T>(
    cancel: impl Future<Output = runner::Result<T>>,
) -> Result<T> {
    let ended = tokio::time::timeout(CANCEL_PATIENCE, cancel).await;
    Ok(ended.map_err(|_| {
        ApiError::unavailable("its owner is not responding; it will stop once it does")
    })??)
}

#[derive(Default, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct Diff {
    /// For reading. `abide show --diff` gives the exact bytes of one that is not UTF-8.
    patch: String,
    /// What was not saved, and so is not in the patch.
    left_out: Vec<String>,
}

/// Get what an agent's tree changed in its workspace
#[utoipa::path(get, path = "/v1/agents/{id}/diff", params(("id" = String, Path)), responses((status = 200, description = "Empty if no files were saved", body = Diff)))]
pub(super) async fn get_diff(State(server): State<Server>, Ids(id): Ids) -> Result<Json<Diff>> {
    let history = inspect::checkpoints(server.store(), &server.root(&id).await?).await?;
    if history.checkpoints.is_empty() {
        return Ok(Json(Diff::default()));
    }
    let diff = checkpoint::diff(&history, &server.agent_options().workspace).await?;
    Ok(Json(Diff {
        patch: String::from_utf8_lossy(&diff.patch).into_owned(),
        left_out: diff.left_out,
    }))
}

/// Get the whole of a tool's result
#[utoipa::path(
    get,
    path = "/v1/agents/{id}/outputs/{blobId}",
    params(("id" = String, Path), ("blobId" = String, Path, description = "The result's `fullOutput`")),
    responses((status = 200, description = "The output", body = String, content_type = "text/plain")),
)]
pub(super) async fn get_output(
    State(server): State<Server>,
    Ids((id, blob)): Ids<(String, String)>,
) -> Result<String> {
    let data =
        server.store().blob(&server.root(&id).await?.as_tree(), &blob.as_str().into()).await?;
    let data = data.ok_or_else(|| ApiError::not_found(format_args!("output {blob}")))?;
    Ok(String::from_utf8_lossy(&data).into_owned())
}
