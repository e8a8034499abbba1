use std::{path::Path, sync::Arc};

use abide_runner::{async_trait, projects};
use abide_store_api::{LocalAgentStore, Timestamp};
use serde::{Deserialize, Serialize};

use crate::{Checkouts, Deployment, Deployments, Error, Record, Result, names};

/// A request to deploy a project.
#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Order {
    /// The deployment's name.
    pub slug: String,
    /// The [repository](crate::Repository). Any credentials in the URL are discarded.
    pub repo: String,
    /// A branch, a tag or a commit.
    #[serde(rename = "ref")]
    pub reference: String,
    /// The project's folder in the repository. Defaults to the repository's root.
    #[serde(default)]
    pub path: Option<String>,
}

impl Order {
    /// Creates an order for the project at the root of `repo`.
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
    /// Checks the project in `folder`. Implementations must not run the project's commands.
    ///
    /// # Errors
    ///
    /// Returns the project's problems if it must not be deployed.
    async fn validate(&self, folder: &Path) -> Result<ValidProject, InvalidProject>;

    /// Returns the name in `store` of the [unnamed](ValidProject::unnamed) project in `folder`.
    ///
    /// # Errors
    ///
    /// Fails if the name cannot be decided.
    async fn identify(&self, _folder: &Path, _store: &Arc<dyn LocalAgentStore>) -> Result<String> {
        Ok(projects::DEFAULT.to_owned())
    }
}

/// The details of a project that a [`Validator`] has accepted.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ValidProject {
    /// The project's name, or `None` if its files do not set one.
    pub name: Option<String>,
}

impl ValidProject {
    /// Creates the result for a project called `name`.
    pub fn new(name: impl Into<String>) -> Self {
        Self { name: Some(name.into()) }
    }

    /// Creates the result for a project whose files do not set a name.
    pub fn unnamed() -> Self {
        Self { name: None }
    }
}

/// The reasons why a [`Validator`] rejected a project.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}", problems.join("; "))]
#[non_exhaustive]
pub struct InvalidProject {
    /// One line for each error.
    pub problems: Vec<String>,
}

impl InvalidProject {
    /// Creates a rejection that lists `problems`.
    pub fn new(problems: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { problems: problems.into_iter().map(Into::into).collect() }
    }
}

/// Fetches and validates projects, and records them as releases.
///
/// # Examples
///
/// ```no_run
/// use abide_deploy::{Checkouts, Deployer, Deployments, Order, Validator};
///
/// # async fn deploy(to: Deployments, validator: impl Validator) -> abide_deploy::Result<()> {
/// let repo = "https://example.com/bots.git";
/// let deployer = Deployer::new(Checkouts::new("releases", vec![repo.parse()?]), validator);
/// let deployment = deployer.deploy(&to, Order::new("reviewer", repo, "main"), "ci").await?;
/// println!("release {} is current", deployment.current.number);
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Deployer {
    checkouts: Checkouts,
    validator: Arc<dyn Validator>,
}

impl Deployer {
    /// Creates a deployer that fetches through `checkouts` and checks projects with `validator`.
    pub fn new(checkouts: Checkouts, validator: impl Validator) -> Self {
        Self { checkouts, validator: Arc::new(validator) }
    }

    /// Resolves the order's ref and makes that commit the current release, deployed by `by`.
    ///
    /// If the commit is already current, nothing changes.
    ///
    /// # Errors
    ///
    /// Returns [`Error::Invalid`] if the order is malformed, [`Error::Unlisted`] if the repository
    /// is not allowed, and [`Error::Project`] if the project is invalid. Returns
    /// [`Error::Conflict`] if the project's name differs from the deployment's. Git, the file
    /// system and the store can also fail. After an error, the current release is unchanged.
    pub async fn deploy(&self, to: &Deployments, order: Order, by: &str) -> Result<Deployment> {
        let Order { slug, repo, reference, path } = order;
        names::check_slug(&slug)?;
        names::check_ref(&reference)?;
        let path = names::folder(path.as_deref().unwrap_or_default())?;
        let cache = self.checkouts.cache(&repo.parse()?)?;

        let commit = cache.resolve(&reference).await?;
        let folder = cache.project(&commit, &path).await?;
        let project = match self.validator.validate(folder.as_ref()).await {
            Ok(ValidProject { name: Some(name) }) => name,
            Ok(ValidProject { name: None }) => match to.get(&slug).await {
                // A deployment keeps its name, even if its repository has moved.
                Ok(existing) if existing.project == projects::DEFAULT => existing.project,
                Ok(_) | Err(Error::NotFound(_)) => {
                    self.validator.identify(folder.as_ref(), &to.store).await?
                }
                Err(error) => return Err(error),
            },
            Err(InvalidProject { problems }) => return Err(Error::Project { commit, problems }),
        };
        let record = Record {
            number: 0,
            repo: cache.repository.to_string(),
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
