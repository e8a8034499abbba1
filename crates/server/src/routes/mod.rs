//! The API's routes. The attribute on each handler defines both its route and its OpenAPI entry.

mod agents;
mod approvals;
mod archive;
pub(crate) mod calls;
mod changes;
mod deployments;
pub(crate) mod events;
mod forks;
mod images;
mod limits;
mod lineage;
mod operations;
mod runs;
mod search;
pub(crate) mod setup;
mod steering;
mod tokens;
mod transcripts;
mod usage;
mod workers;
mod workspace;

use abide_cursor::FRAMEWORKS;
use abide_runner::{
    Error,
    foreign::{self, Frameworks},
    inspect::{self, AgentSummary},
    projects,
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
use utoipa_axum::routes;

use crate::{
    Role::{Editor, Owner, Viewer, Worker},
    Server,
    access::{Caller, Routes, store_routes},
    error::{ApiError, Result},
};

#[derive(OpenApi)]
#[openapi(info(title = "abide"), components(schemas(ApiError)))]
struct Description;

/// Returns the router for all routes, each guarded by the minimum role that may call it.
pub(crate) fn all(server: &Server) -> Router {
    api(Some(server))
        .guarded(Viewer, operations::guarded())
        .guarded(Worker, store_routes(server))
        .open_to_anyone(operations::open())
        .finish()
}

/// Returns the part of the OpenAPI document that the routes' attributes define.
pub(crate) fn description() -> openapi::OpenApi {
    let mut description = api(None).description().clone();
    Common.modify(&mut description);
    description
}

fn api(server: Option<&Server>) -> Routes {
    Routes::new(server, Description::openapi())
        .api(Viewer, routes!(operations::info))
        .api(Viewer, routes!(agents::list_agents))
        .api(Viewer, routes!(agents::get_agent))
        .api(Viewer, routes!(agents::get_tree))
        .api(Viewer, routes!(lineage::get_lineage))
        .large(Viewer, 4, routes!(transcripts::get_transcript))
        .large(Viewer, 2, routes!(changes::get_diff))
        .large(Viewer, 2, routes!(changes::get_patch))
        .large(Viewer, 4, routes!(agents::get_output))
        .large(Viewer, 8, routes!(images::get_image))
        .api(Viewer, routes!(runs::get_run))
        .api(Viewer, routes!(events::list_events))
        .api(Viewer, routes!(events::stream_agent))
        .api(Viewer, routes!(events::stream_run))
        .api(Viewer, routes!(approvals::list_approvals))
        .api(Viewer, routes!(approvals::get_approval))
        .api(Viewer, routes!(workspace::get_workspace))
        .api(Viewer, routes!(calls::list_calls))
        .api(Viewer, routes!(usage::get_usage))
        .api(Viewer, routes!(search::search_history))
        .api(Viewer, routes!(workers::list_workers))
        .api(Viewer, routes!(deployments::list_deployments))
        .api(Viewer, routes!(deployments::get_deployment))
        .api(Editor, routes!(agents::create_agent))
        .api(Editor, routes!(agents::resume_agent))
        .api(Editor, routes!(agents::cancel_agent))
        .api(Editor, routes!(forks::fork_agent))
        .api(Editor, routes!(forks::apply_changes))
        .api(Editor, routes!(steering::steer_agent))
        .api(Editor, routes!(runs::send))
        .api(Editor, routes!(runs::cancel_run))
        .api(Editor, routes!(limits::raise_limits))
        .api(Editor, routes!(archive::archive_agent))
        .api(Editor, routes!(archive::unarchive_agent))
        .api(Editor, routes!(approvals::approve))
        .api(Editor, routes!(approvals::deny))
        .api(Editor, routes!(approvals::answer_question))
        .api(Editor, routes!(calls::take_call))
        .api(Editor, routes!(calls::finish_call))
        .api(Editor, routes!(deployments::deploy))
        .api(Editor, routes!(deployments::roll_back))
        .api(Owner, routes!(tokens::create_token))
        .api(Owner, routes!(tokens::list_tokens))
        .api(Owner, routes!(tokens::revoke_token))
}

/// Adds the parts of the OpenAPI document that all routes share: the token and the error response.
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

/// Lookups that treat other projects' agents and runs as not found.
impl Server {
    /// Returns the projects in which `caller` may see other frameworks' agents.
    ///
    /// The agents that the operator stores belong to `default`, whatever the server's project is.
    fn foreign_projects(&self, caller: &Caller) -> Vec<String> {
        let own = self.options().agent.project.clone();
        match caller {
            Caller::Operator => vec![own, projects::DEFAULT.to_owned()],
            Caller::Named(..) => vec![own],
        }
    }

    fn frameworks(&self, caller: &Caller) -> Frameworks {
        FRAMEWORKS.of_projects(&self.foreign_projects(caller))
    }

    /// Returns one of abide's own agents. For another framework's, the error names only its origin.
    async fn agent(&self, id: &str) -> Result<AgentSummary> {
        let agent = self.any_agent(&Caller::Operator, id).await?;
        match &agent.framework {
            Some(origin) => Err(foreign::refusal(&agent.agent_id, origin).into()),
            None => Ok(agent),
        }
    }

    /// Returns one of abide's own agents, or another framework's.
    async fn any_agent(&self, caller: &Caller, id: &str) -> Result<AgentSummary> {
        let project = &self.options().agent.project;
        match self.frameworks(caller).agent(&**self.store(), &id.into()).await {
            Ok(agent) if agent.framework.is_some() || agent.project == *project => Ok(agent),
            Err(Error::Store(error)) => Err(error.into()),
            _ => Err(ApiError::not_found(format_args!("agent {id}"))),
        }
    }

    /// Returns the root of the tree that contains the agent `id`.
    async fn root(&self, id: &str) -> Result<AgentId> {
        Ok(inspect::find(&**self.store(), self.agent(id).await?.agent_id.as_str()).await?.root)
    }

    async fn run(&self, id: &str) -> Result<Submission> {
        self.require_run(id, "run", id).await?;
        Ok(Submission::find(self.store(), &id.into()).await?)
    }

    /// Checks that an approval or a client call belongs to this project. Its id is `RUN_ID.NUMBER`.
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
            .filter(|it| foreign::require_own(&it.record).is_ok())
            .map(drop)
            .ok_or_else(unknown)
    }
}
