//! Resolves a stored origin to its source in the current project.

use std::{collections::HashMap, sync::Arc};

use abide_runner::{
    Status, async_trait,
    origin::{Errand, ErrandError, Errands, News, Origin},
};

/// A worker's interface to a source of events, such as an automation or a channel.
pub trait Source: Errands {
    /// Returns the repository, revision and profile for a run from this source.
    fn placement(&self, origin: &Origin) -> Placement;
}

/// The repository, revision and profile that a run uses.
///
/// The default is the same as for a run that was submitted without a commit.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Placement {
    /// The alias of an entry in `[repositories]`, or `None` for the worker's own repository.
    pub repository: Option<String>,
    /// The revision to check out.
    pub revision: Revision,
    /// The name of an entry in `[agents.profiles]`, or `None` for the default profile.
    pub profile: Option<String>,
}

/// The revision that a run works on. A run that has already started keeps its original commit.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Revision {
    /// The repository's latest commit, or the agent's existing files if it has changed any.
    #[default]
    Latest,
    /// A specific commit. If the agent's existing files are based on a different commit, the run
    /// continues without them.
    Commit {
        /// The full commit id.
        id: String,
        /// A remote ref that contains the commit, such as `refs/pull/7/head`, in case no branch
        /// does.
        reference: Option<String>,
    },
    /// The repository's own folder in its current state. Only one agent can use it at a time.
    InPlace,
}

/// The error for an origin whose source is not in the current project.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("this project has no {0}: restore it, or cancel the run")]
pub struct UnknownOrigin(String);

/// A project's sources, indexed by the kind and name in their origins.
#[derive(Clone, Default)]
pub struct Sources(HashMap<(String, String), Arc<dyn Source>>);

impl Sources {
    /// Adds a source, replacing any that has the same kind and name.
    pub fn insert(&mut self, kind: &str, name: &str, source: Arc<dyn Source>) {
        self.0.insert((kind.to_owned(), name.to_owned()), source);
    }

    /// Returns the repository, revision and profile for a run from `origin`.
    ///
    /// # Errors
    ///
    /// Returns [`UnknownOrigin`] if there is no source with the origin's kind and name.
    pub fn placement(&self, origin: &Origin) -> Result<Placement, UnknownOrigin> {
        Ok(self.of(origin)?.placement(origin))
    }

    fn of(&self, origin: &Origin) -> Result<&Arc<dyn Source>, UnknownOrigin> {
        let source = self.0.get(&(origin.kind.clone(), origin.name.clone()));
        source.ok_or_else(|| UnknownOrigin(origin.to_string()))
    }
}

#[async_trait]
impl Errands for Sources {
    async fn run(&self, errand: Errand) -> Result<String, ErrandError> {
        match (self.of(&errand.origin), &errand.news) {
            (Ok(source), _) => source.run(errand).await,
            // Do not retry after a cancellation, because cancelling is how a person ends a run
            // whose source has been removed permanently.
            (Err(UnknownOrigin(origin)), News::Ended { status: Status::Cancelled, .. }) => {
                Err(ErrandError::Failed(format!("this project has no {origin}")))
            }
            // Retry later, because another worker may have a newer version of the project.
            (Err(unknown), _) => Err(ErrandError::Unavailable(unknown.to_string())),
        }
    }
}
