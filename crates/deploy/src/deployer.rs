use std::{path::Path, sync::Arc};

use abide_runner::async_trait;
use abide_store_api::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{Checkouts, Deployment, Deployments, Error, Record, Result, names};

/// What to deploy.
#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Order {
    /// The deployment's name.
    pub slug: String,
    /// The [repository](crate::Repository). Any credentials in it are dropped.
    pub repo: String,
    /// A branch, a tag or a commit.
    #[serde(rename = "ref")]
    pub reference: String,
    /// The project's folder in the repository. By default, its top.
    #[serde(default)]
    pub path: Option<String>,
}

impl Order {
    /// An order for the project at the top of `repo`.
    pub fn new(
        slug: impl Into<String>,
        repo: impl Into<String>,
        reference: impl Into<String>,
    ) -> Self {
        Self { slug: slug.into(), repo: repo.into(), reference: reference.into(), path: None }
    }
}

/// Decides whether a project may be deployed.
#[async_trait]
pub trait Validator: Send + Sync + 'static {
    /// Checks the project in `folder`. It must run none of the project's commands.
    async fn validate(&self, folder: &Path) -> Result<ValidProject, InvalidProject>;
}

/// What a [`Validator`] learnt of a project that may be deployed.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ValidProject {
    /// The project's name.
    pub name: String,
}

impl ValidProject {
    /// The project called `name`.
    pub fn new(name: impl Into<String>) -> Self {
        Self { name: name.into() }
    }
}

/// Why a [`Validator`] would not have a project deployed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}", problems.join("; "))]
#[non_exhaustive]
pub struct InvalidProject {
    /// One line for each error.
    pub problems: Vec<String>,
}

impl InvalidProject {
    /// A project with these errors.
    pub fn new(problems: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { problems: problems.into_iter().map(Into::into).collect() }
    }
}

/// Turns orders into releases.
#[derive(Clone)]
pub struct Deployer {
    checkouts: Checkouts,
    validator: Arc<dyn Validator>,
}

impl Deployer {
    /// One that deploys from the repositories of `checkouts` what `validator` passes.
    pub fn new(checkouts: Checkouts, validator: impl Validator) -> Self {
        Self { checkouts, validator: Arc::new(validator) }
    }

    /// Makes the commit that the order's ref now names current, and records `by` as having done so.
    ///
    /// Deploying what is current changes nothing. After an error, the current release stays.
    pub async fn deploy(&self, to: &Deployments, order: Order, by: &str) -> Result<Deployment> {
        let Order { slug, repo, reference, path } = order;
        names::check_slug(&slug)?;
        names::check_ref(&reference)?;
        let path = names::folder(path.as_deref().unwrap_or_default())?;
        let origin = self.checkouts.origin(&repo.parse()?)?;

        let commit = origin.resolve(&reference).await?;
        let folder = origin.project(&commit, &path).await?;
        let project = match self.validator.validate(folder.as_ref()).await {
            Ok(ValidProject { name }) => name,
            Err(InvalidProject { problems }) => return Err(Error::Project { commit, problems }),
        };
        let record = Record {
            number: 0,
            repo: origin.repository.to_string(),
            reference,
            path,
            commit,
            deployed_at: Timestamp::now(),
            by: by.to_owned(),
            restores: None,
        };
        to.add(&slug, &project, record).await
    }
}
