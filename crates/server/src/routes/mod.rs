//! The runs API. Each handler's declaration gives both its route and its OpenAPI description.

mod agents;
mod approvals;
mod calls;
mod events;
pub(crate) mod operations;
mod runs;

use abide_runner::{
    Error,
    inspect::{self, AgentSummary},
    queue::Submission,
};
use abide_store_api::{AgentId, StoreExt};
use axum::Router;
use utoipa::{
    Modify, OpenApi,
    openapi::{
        self, Content, Ref, ResponseBuilder,
        security::{Http, HttpAuthScheme, SecurityScheme},
    },
};
use utoipa_axum::{router::OpenApiRouter, routes};

use crate::{
    Server,
    error::{ApiError, Result},
};

/// What is recorded of a caller who gives no name.
const ANONYMOUS: &str = "an API client";

#[derive(OpenApi)]
#[openapi(info(title = "abide"), security(("token" = [])), components(schemas(ApiError)))]
struct Description;

pub(crate) fn api() -> (Router<Server>, openapi::OpenApi) {
    let (router, mut description) = OpenApiRouter::with_openapi(Description::openapi())
        .routes(routes!(operations::info))
        .routes(routes!(agents::create_agent, agents::list_agents))
        .routes(routes!(agents::get_agent))
        .routes(routes!(agents::get_tree))
        .routes(routes!(agents::resume_agent))
        .routes(routes!(agents::cancel_agent))
        .routes(routes!(agents::get_diff))
        .routes(routes!(agents::get_output))
        .routes(routes!(runs::send))
        .routes(routes!(runs::get_run))
        .routes(routes!(runs::cancel_run))
        .routes(routes!(events::list_events))
        .routes(routes!(events::stream_agent))
        .routes(routes!(events::stream_run))
        .routes(routes!(approvals::list_approvals))
        .routes(routes!(approvals::approve))
        .routes(routes!(approvals::deny))
        .routes(routes!(calls::list_calls))
        .routes(routes!(calls::take_call))
        .routes(routes!(calls::finish_call))
        .split_for_parts();
    Common.modify(&mut description);
    (router, description)
}

/// What is true of every route: it needs the token, and it can fail.
struct Common;

impl Modify for Common {
    fn modify(&self, description: &mut openapi::OpenApi) {
        let bearer = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
        description.components.get_or_insert_default().add_security_scheme("token", bearer);
        let body = Content::new(Some(Ref::from_schema_name("ApiError")));
        let error = ResponseBuilder::new()
            .description("An error")
            .content("application/json", body)
            .build();
        for path in description.paths.paths.values_mut() {
            for operation in [&mut path.get, &mut path.post].into_iter().flatten() {
                operation.responses.responses.insert("default".to_owned(), error.clone().into());
            }
        }
    }
}

/// Lookups that see only the server's project.
impl Server {
    async fn agent(&self, id: &str) -> Result<AgentSummary> {
        match inspect::agent(&**self.store(), &id.into()).await {
            Ok(agent) if agent.project == self.options().agent.project => Ok(agent),
            Err(Error::Store(error)) => Err(error.into()),
            _ => Err(ApiError::not_found(format_args!("agent {id}"))),
        }
    }

    /// The root of the tree that the agent `id` is in.
    async fn root(&self, id: &str) -> Result<AgentId> {
        Ok(inspect::find(&**self.store(), self.agent(id).await?.agent_id.as_str()).await?.root)
    }

    async fn run(&self, id: &str) -> Result<Submission> {
        self.require_run(id, "run", id).await?;
        Ok(Submission::find(self.store(), &id.into()).await?)
    }

    /// An approval's or a call's id begins with its run's.
    async fn require_hold(&self, what: &str, id: &str) -> Result<()> {
        let run = id.rsplit_once('.').filter(|(_, number)| !number.is_empty());
        self.require_run(run.map_or("", |(run, _)| run), what, id).await
    }

    async fn require_run(&self, run: &str, what: &str, id: &str) -> Result<()> {
        let unknown = || ApiError::not_found(format_args!("{what} {id}"));
        let agent = self.store().run(&run.into()).await?.ok_or_else(unknown)?.record.agent;
        let agent = self.store().agent(&agent).await?;
        agent
            .filter(|it| it.record.project == self.options().agent.project)
            .map(drop)
            .ok_or_else(unknown)
    }
}
