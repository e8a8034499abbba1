use abide_runner::{Agent, OutputSchema, Prompt, queue::Submission};
use abide_store_api::AgentId;
use axum::{Extension, Json, extract::State, http::StatusCode};
use serde::Deserialize;
use serde_json::Value;
use utoipa::ToSchema;

use super::{
    agents::{Cancellation, wait_for_cancel},
    images::{self, NewAttachment},
    setup::{ClientGuard, ClientTool, Setup},
    workspace::base_commit,
};
use crate::{
    Server,
    access::Caller,
    error::Result,
    extract::{Body, Ids},
    wire::Run,
};

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct NewRun {
    prompt: String,
    /// Text files and images to send with the prompt.
    attachments: Option<Vec<NewAttachment>>,
    /// A JSON Schema that the answer must fit. The run then has the answer as `output`.
    #[schema(value_type = Option<Object>)]
    output_schema: Option<Value>,
    /// An idempotency key. Requests to the same agent with the same key return the same run.
    /// Reusing a key with a different prompt, attachments or schema is a conflict.
    key: Option<String>,
    /// Whether to run the prompt again if the key's run failed or was cancelled.
    retry: Option<bool>,
    /// Who sends the prompt. This text is recorded after the token's name.
    by: Option<String>,
    /// Tools that the client runs itself.
    tools: Option<Vec<ClientTool>>,
    /// The agent's settings for this run.
    definition: Option<Value>,
    /// Guards that the client runs itself. Only a program that uses stdio can have them.
    guards: Option<Vec<ClientGuard>>,
}

/// Send a prompt to an agent
///
/// The run is queued for a worker, behind any unfinished runs of the same agent.
#[utoipa::path(post, path = "/v1/agents/{id}/runs", params(("id" = String, Path)), request_body = NewRun, responses((status = 202, description = "The run, which has been stored", body = Run)))]
pub(super) async fn send(
    State(server): State<Server>,
    Extension(caller): Extension<Caller>,
    Ids(id): Ids,
    Body(new): Body<NewRun>,
) -> Result<(StatusCode, Json<Run>)> {
    let setup = Setup { definition: new.definition, tools: new.tools, guards: new.guards };
    let root = server.agent(&id).await?.agent_id;
    let mut prompt = Prompt::new(new.prompt).by(caller.actor_name(&server, new.by.as_deref()));
    (prompt.key, prompt.retry) = (new.key, new.retry.unwrap_or_default());
    prompt.attachments = images::attachments(new.attachments.unwrap_or_default()).await?;
    prompt.output_schema = new.output_schema.map(OutputSchema::new).transpose()?;
    let run = match server.program() {
        Some(program) => {
            let run = program.start(&server, &root, setup, Some(prompt)).await?;
            Submission::find(server.store(), &run).await?
        }
        None => submit(&server, &root, setup, prompt).await?,
    };
    let (request_id, run_id) = (run.request_id(), run.run_id().as_str());
    tracing::info!(requestId = request_id, agentId = id, runId = run_id, "run submitted");
    let mut stored = Run::from(run.outcome().await?);
    stored.queued_behind = run.queued_behind().await?.map(|ahead| ahead.to_string());
    Ok((StatusCode::ACCEPTED, Json(stored)))
}

async fn submit(
    server: &Server,
    root: &AgentId,
    setup: Setup,
    mut prompt: Prompt,
) -> Result<Submission> {
    let options = server.agent_options();
    prompt.client_tools = setup.check_for_workers(&options)?;
    prompt.definition = setup.definition;
    let agent = Agent::resume(root, options.clone()).await?;
    prompt.base_commit = base_commit(&options).await?;
    Ok(agent.submit(prompt).await?)
}

/// Get a run
#[utoipa::path(get, path = "/v1/runs/{id}", params(("id" = String, Path)), responses((status = 200, description = "The run", body = Run)))]
pub(super) async fn get_run(State(server): State<Server>, Ids(id): Ids) -> Result<Json<Run>> {
    Ok(Json(server.run(&id).await?.outcome().await?.into()))
}

/// Cancel a run, including its subagents
#[utoipa::path(post, path = "/v1/runs/{id}/cancel", params(("id" = String, Path)), request_body = Cancellation, responses((status = 200, description = "The run, after it has ended", body = Run)))]
pub(super) async fn cancel_run(
    State(server): State<Server>,
    Extension(caller): Extension<Caller>,
    Ids(id): Ids,
    Body(Cancellation { by }): Body<Cancellation>,
) -> Result<Json<Run>> {
    let run = server.run(&id).await?;
    wait_for_cancel(run.cancel(&caller.actor_name(&server, by.as_deref()))).await?;
    Ok(Json(run.outcome().await?.into()))
}
