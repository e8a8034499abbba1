use std::{
    path::{Component, Path as FilePath},
    time::Duration,
};

use abide_git as checkpoint;
use abide_runner::{
    self as runner, MAX_KEY_BYTES, Status, control,
    foreign::Frameworks,
    inspect::{self, Filter},
};
use abide_store_api::{StoreExt, Timestamp, overlap};
use axum::{Extension, Json, extract::State, http::StatusCode};
use futures_util::StreamExt;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::setup::Setup;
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
/// How long a cancel request waits. This is longer than the default lease, so that a dead owner's
/// lease expires first.
const CANCEL_TIMEOUT: Duration = Duration::from_secs(20);

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct NewAgent {
    /// The agent's name. Defaults to the start of its first prompt.
    name: Option<String>,
    /// An idempotency key. Requests with the same key return the same agent.
    key: Option<String>,
}

/// Create an agent
#[utoipa::path(post, path = "/v1/agents", request_body = NewAgent, responses((status = 201, description = "The agent", body = Agent)))]
pub(super) async fn create_agent(
    State(server): State<Server>,
    Body(new): Body<NewAgent>,
) -> Result<(StatusCode, Json<Agent>)> {
    if new.name.as_ref().is_some_and(|name| name.chars().count() > MAX_NAME_CHARS) {
        return Err(ApiError::invalid(format!("name must be at most {MAX_NAME_CHARS} characters")));
    }
    let mut options = server.agent_options();
    options.name = new.name;
    let agent = match new.key {
        Some(key) if (1..=MAX_KEY_BYTES).contains(&key.len()) => {
            runner::Agent::keyed(&key, options)
        }
        Some(_) => {
            return Err(ApiError::invalid(format!("key must be from 1 to {MAX_KEY_BYTES} bytes")));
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
    /// A comma-separated list of statuses. Defaults to every status except archived.
    status: Option<String>,
    /// Text to search for in agent names and ids.
    q: Option<String>,
    /// Only agents that were active at or after this time, in milliseconds since the Unix epoch.
    since: Option<i64>,
    /// Only agents with a run that this user, token or trigger started.
    by: Option<String>,
    /// Only agents that changed this file, or a file below this folder, or whose subagents did. The
    /// path starts at the workspace.
    touched: Option<String>,
    /// Whether to list other frameworks' agents too. They never match `by` or `touched`.
    frameworks: Option<bool>,
    /// The page size, from 1 to 200. Defaults to 50.
    limit: Option<usize>,
    /// The `nextCursor` of the previous page.
    cursor: Option<String>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct AgentPage {
    agents: Vec<Agent>,
    /// The cursor for the next page. Null on the last page.
    next_cursor: Option<String>,
}

/// List root agents, most recently changed first
#[utoipa::path(get, path = "/v1/agents", params(Listing), responses((status = 200, description = "A page of agents", body = AgentPage)))]
pub(super) async fn list_agents(
    State(server): State<Server>,
    Extension(caller): Extension<Caller>,
    Params(listing): Params<Listing>,
) -> Result<Json<AgentPage>> {
    let size = page_size(listing.limit, DEFAULT_PAGE, MAX_PAGE)?;
    let words = listing.status.iter().flat_map(|list| list.split(',')).map(str::trim);
    let statuses: Vec<_> = words
        .filter(|word| !word.is_empty())
        .map(str::parse::<Status>)
        .collect::<runner::Result<_>>()?;
    let shows_archived = !statuses.is_empty();
    let after = listing.cursor.filter(|cursor| !cursor.is_empty()).map(|cursor| {
        let position = cursor
            .split_once('.')
            .and_then(|(at, id)| Some((Timestamp(at.parse().ok()?), id.into())));
        position.ok_or_else(|| ApiError::invalid("cursor must be the nextCursor of a page"))
    });
    let (project, text) =
        (Some(server.options().agent.project.clone()), listing.q.unwrap_or_default());
    let mut filter = Filter::of_project(project).with_statuses(statuses);
    (filter.text, filter.after) = (text.trim().to_owned(), after.transpose()?);
    (filter.since, filter.by) =
        (listing.since.map(Timestamp), listing.by.filter(|by| !by.is_empty()));
    let path = listing.touched.filter(|path| !path.is_empty());
    let touched = path.map(|path| in_workspace(&server, &path)).transpose()?;
    let frameworks = match (listing.frameworks, &touched) {
        (Some(true), None) => server.frameworks(&caller),
        _ => Frameworks::default(),
    };

    let (mut roots, mut agents) = (frameworks.roots(&**server.store(), filter), Vec::new());
    while agents.len() <= size
        && let Some(root) = roots.next().await
    {
        let root = root?;
        if root.status == Status::Archived && !shows_archived {
            continue;
        }
        if let Some(touched) = &touched
            && !touched.is_changed_by(server.store(), &root.agent_id).await?
        {
            continue;
        }
        agents.push(root);
    }
    let has_more = agents.len() > size;
    agents.truncate(size);
    let last = agents.last().filter(|_| has_more);
    let next_cursor = last.map(|last| format!("{}.{}", last.updated_at.0, last.agent_id));
    let reads = agents.into_iter().map(|agent| inspect::recent(&**server.store(), agent)).collect();
    let current = overlap::all(reads).await?;
    Ok(Json(AgentPage { agents: wire::all(current), next_cursor }))
}

fn in_workspace(server: &Server, path: &str) -> Result<checkpoint::Touched> {
    let path = FilePath::new(path);
    if !path.components().all(|it| matches!(it, Component::Normal(_) | Component::CurDir)) {
        return Err(ApiError::invalid("touched must be a relative path without .."));
    }
    Ok(checkpoint::Touched::new(&server.agent_options().workspace, path))
}

/// Get an agent
#[utoipa::path(get, path = "/v1/agents/{id}", params(("id" = String, Path)), responses((status = 200, description = "The agent", body = Agent)))]
pub(super) async fn get_agent(
    State(server): State<Server>,
    Extension(caller): Extension<Caller>,
    Ids(id): Ids,
) -> Result<Json<Agent>> {
    let agent = server.any_agent(&caller, &id).await?;
    Ok(Json(inspect::current(&**server.store(), agent).await?.into()))
}

#[derive(Serialize, ToSchema)]
pub(super) struct Tree {
    /// Each agent comes before its subagents, which are in the order in which they started.
    agents: Vec<TreeAgent>,
}

/// Get an agent and all its subagents
#[utoipa::path(get, path = "/v1/agents/{id}/tree", params(("id" = String, Path)), responses((status = 200, description = "The tree", body = Tree)))]
pub(super) async fn get_tree(
    State(server): State<Server>,
    Extension(caller): Extension<Caller>,
    Ids(id): Ids,
) -> Result<Json<Tree>> {
    let top = server.any_agent(&caller, &id).await?.agent_id;
    let nodes = server.frameworks(&caller).tree(&**server.store(), &top).await?;
    Ok(Json(Tree { agents: wire::all(nodes) }))
}

/// Queue an agent's unfinished runs for a worker
///
/// A tree that is waiting to be retried is tried now. Over stdio, the runs continue in this process
/// with the settings in the body. Over HTTP, each run keeps the settings that it was sent with.
#[utoipa::path(post, path = "/v1/agents/{id}/resume", params(("id" = String, Path)), request_body = Setup, responses((status = 200, description = "The agent", body = Agent)))]
pub(super) async fn resume_agent(
    State(server): State<Server>,
    Extension(caller): Extension<Caller>,
    Ids(id): Ids,
    Body(setup): Body<Setup>,
) -> Result<Json<Agent>> {
    let root = server.root(&id).await?;
    if let Some(program) = server.program() {
        program.start(&server, &root, setup, None).await?;
    } else {
        let options = server.agent_options();
        setup.check_for_workers(&options)?;
        let agent = runner::Agent::resume(&root, options).await?;
        if let Some(definition) = &setup.definition {
            agent.require_definition(definition).await?;
        }
        agent.resubmit().await?;
    }
    get_agent(State(server), Extension(caller), Ids(id)).await
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Cancellation {
    /// Who cancelled the run. This text is recorded after the token's name.
    pub(super) by: Option<String>,
}

/// Cancel an agent's unfinished runs, including their subagents
#[utoipa::path(post, path = "/v1/agents/{id}/cancel", params(("id" = String, Path)), request_body = Cancellation, responses((status = 200, description = "The agent, after its runs have ended", body = Agent)))]
pub(super) async fn cancel_agent(
    State(server): State<Server>,
    Extension(caller): Extension<Caller>,
    Ids(id): Ids,
    Body(Cancellation { by }): Body<Cancellation>,
) -> Result<Json<Agent>> {
    let agent = server.agent(&id).await?.agent_id;
    let by = caller.actor_name(&server, by.as_deref());
    wait_for_cancel(control::cancel(server.store(), &agent, &by)).await?;
    get_agent(State(server), Extension(caller), Ids(id)).await
}

pub(super) async fn wait_for_cancel<T>(
    cancel: impl Future<Output = runner::Result<T>>,
) -> Result<T> {
    let ended = tokio::time::timeout(CANCEL_TIMEOUT, cancel).await;
    Ok(ended.map_err(|_| {
        ApiError::unavailable(
            "the run's owner is not responding; the run will stop when it responds",
        )
    })??)
}

/// Get the full output of a tool call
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
    let data = server
        .store()
        .blob_contents(&server.root(&id).await?.as_tree(), &blob.as_str().into())
        .await?;
    let data = data.ok_or_else(|| ApiError::not_found(format_args!("output {blob}")))?;
    Ok(String::from_utf8_lossy(&data).into_owned())
}
