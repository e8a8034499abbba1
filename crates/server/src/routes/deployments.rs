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

/// A deployment, which is a named history of the project's releases.
#[derive(Serialize, ToSchema)]
pub(super) struct Deployment {
    slug: String,
    project: String,
    current: ReleaseRecord,
    /// The earlier releases, latest first.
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
    /// For a rollback, the number of the release that it restored.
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
    /// The git repository. It must be one that the server's operator allows.
    repo: String,
    /// A branch, a tag or a commit.
    r#ref: String,
    /// The project's directory in the repository. Defaults to the root.
    path: Option<String>,
}

/// Validate the project at a git ref, and deploy that commit
///
/// Deploying the current release again has no effect.
#[utoipa::path(post, path = "/v1/deployments", request_body = NewRelease, responses((status = 200, description = "The deployment", body = Deployment)))]
pub(super) async fn deploy(
    State(server): State<Server>,
    Extension(caller): Extension<Caller>,
    Body(new): Body<NewRelease>,
) -> Result<Json<Deployment>> {
    let deployer = server.options().deployer.as_ref().ok_or_else(|| {
        ApiError::forbidden("this server allows no repository: start it with --allow-repo")
    })?;
    let mut order = Order::new(new.slug, new.repo, new.r#ref);
    order.path = new.path;
    let by = caller.actor_name(&server, None);
    let deployed = deployer.deploy(&server.deployments(), order, &by).await.map_err(|error| {
        // An error in the project can contain the values of this process's environment variables.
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

/// List the project's deployments, sorted by name
#[utoipa::path(get, path = "/v1/deployments", responses((status = 200, description = "The deployments", body = DeploymentList)))]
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
    /// The number of the release to restore. Setting it makes the request safe to retry. By
    /// default, the deployment goes back one release.
    to: Option<u64>,
}

/// Roll back to an earlier release
#[utoipa::path(post, path = "/v1/deployments/{slug}/rollback", params(("slug" = String, Path)), request_body = Rollback, responses((status = 200, description = "The deployment", body = Deployment)))]
pub(super) async fn roll_back(
    State(server): State<Server>,
    Extension(caller): Extension<Caller>,
    Ids(slug): Ids,
    Body(Rollback { to }): Body<Rollback>,
) -> Result<Json<Deployment>> {
    let by = caller.actor_name(&server, None);
    Ok(Json(server.deployments().rollback(&slug, to, &by).await?.into()))
}

impl Server {
    fn deployments(&self) -> Deployments {
        Deployments::new(self.store().clone()).of(&self.options().agent.project)
    }
}
