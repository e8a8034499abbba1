use abide_deploy::{self as deploy, Deployments, Order};
use axum::{Extension, Json, extract::State};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{
    Server,
    access::Caller,
    error::{ApiError, Result},
    extract::{Body, Ids},
    wire,
};

/// A name under which the project is deployed.
#[derive(Serialize, ToSchema)]
pub(super) struct Deployment {
    slug: String,
    project: String,
    current: ReleaseRecord,
    /// Latest first.
    earlier: Vec<ReleaseRecord>,
}

/// One release in a deployment's history.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct ReleaseRecord {
    number: u64,
    repo: String,
    r#ref: String,
    path: String,
    commit: String,
    deployed_at: i64,
    by: String,
    /// For a rollback, the number of the release that it went back to.
    restores: Option<u64>,
}

impl From<deploy::Deployment> for Deployment {
    fn from(deployment: deploy::Deployment) -> Self {
        let deploy::Deployment { slug, project, current, earlier, .. } = deployment;
        Self { slug, project, current: current.into(), earlier: wire::all(earlier) }
    }
}

impl From<deploy::Record> for ReleaseRecord {
    fn from(record: deploy::Record) -> Self {
        Self {
            number: record.number,
            repo: record.repo,
            r#ref: record.reference,
            path: record.path,
            commit: record.commit,
            deployed_at: record.deployed_at.0,
            by: record.by,
            restores: record.restores,
        }
    }
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct NewRelease {
    /// The deployment's name.
    slug: String,
    /// One of the repositories that the server's operator has listed.
    repo: String,
    /// A branch, a tag or a commit.
    r#ref: String,
    /// The project's folder in the repository. By default, its top.
    path: Option<String>,
}

/// Validate the project at a ref, and make its commit current
///
/// Deploying what is current changes nothing.
#[utoipa::path(post, path = "/v1/deployments", request_body = NewRelease, responses((status = 200, description = "The deployment", body = Deployment)))]
pub(super) async fn deploy(
    State(server): State<Server>,
    Extension(caller): Extension<Caller>,
    Body(new): Body<NewRelease>,
) -> Result<Json<Deployment>> {
    let deployer = server.options().deployer.as_ref().ok_or_else(|| {
        ApiError::forbidden("this server's operator allows no repository: see --allow-repo")
    })?;
    let mut order = Order::new(new.slug, new.repo, new.r#ref);
    order.path = new.path;
    let by = caller.signature(&server, None);
    let deployed = deployer.deploy(&server.deployments(), order, &by).await.map_err(|error| {
        // A project's errors can quote the values of this process's variables.
        let mut error = ApiError::from(error);
        error.message = server.redact(&error.message);
        error
    });
    Ok(Json(deployed?.into()))
}

#[derive(Serialize, ToSchema)]
pub(super) struct DeploymentList {
    deployments: Vec<Deployment>,
}

/// List the project's deployments, by name
#[utoipa::path(get, path = "/v1/deployments", responses((status = 200, description = "All of them", body = DeploymentList)))]
pub(super) async fn list_deployments(State(server): State<Server>) -> Result<Json<DeploymentList>> {
    Ok(Json(DeploymentList { deployments: wire::all(server.deployments().list().await?) }))
}

/// Get a deployment
#[utoipa::path(get, path = "/v1/deployments/{slug}", params(("slug" = String, Path)), responses((status = 200, description = "The deployment", body = Deployment)))]
pub(super) async fn get_deployment(
    State(server): State<Server>,
    Ids(slug): Ids,
) -> Result<Json<Deployment>> {
    Ok(Json(server.deployments().get(&slug).await?.into()))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Rollback {
    /// A release's number, which makes the request safe to repeat. By default, one step back.
    to: Option<u64>,
}

/// Make an earlier release current again
#[utoipa::path(post, path = "/v1/deployments/{slug}/rollback", params(("slug" = String, Path)), request_body = Rollback, responses((status = 200, description = "The deployment", body = Deployment)))]
pub(super) async fn roll_back(
    State(server): State<Server>,
    Extension(caller): Extension<Caller>,
    Ids(slug): Ids,
    Body(Rollback { to }): Body<Rollback>,
) -> Result<Json<Deployment>> {
    let by = caller.signature(&server, None);
    Ok(Json(server.deployments().rollback(&slug, to, &by).await?.into()))
}

impl Server {
    fn deployments(&self) -> Deployments {
        Deployments::new(self.store().clone()).of(&self.options().agent.project)
    }
}
