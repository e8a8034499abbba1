//! What a stored origin means in today's project.

use std::{collections::HashMap, sync::Arc};

use abide_runner::{
    Status, async_trait,
    origin::{Errand, ErrandError, Errands, News, Origin},
};

/// One sender of events, such as an automation or a channel, as a worker sees it.
pub trait Source: Errands {
    /// Where and how a run from this source is to work.
    fn placement(&self, origin: &Origin) -> Placement;
}

/// Where and how a run works. By default, as one that was submitted with no commit does.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Placement {
    /// One of `[repositories]`, in place of the worker's own.
    pub repository: Option<String>,
    /// What to check out there.
    pub revision: Revision,
    /// One of `[agents.profiles]`, in place of the default one.
    pub profile: Option<String>,
}

/// What a run's checkout holds. A run that has started keeps the commit that it began on.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Revision {
    /// The files that its agent has, or for a new agent, the repository's latest commit.
    #[default]
    Latest,
    /// One commit. If the agent's files build on another, it goes on without them.
    Commit {
        /// Its full id.
        id: String,
        /// A ref that leads to it on the remote, such as `refs/pull/7/head`, in case no branch does.
        reference: Option<String>,
    },
    /// The repository's own folder as it is, which one agent has at a time.
    InPlace,
}

/// An origin that today's project does not have.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("this project has no {0}: put it back, or cancel the run")]
pub struct UnknownOrigin(String);

/// A project's sources, by the kind and name that their origins have.
#[derive(Clone, Default)]
pub struct Sources(HashMap<(String, String), Arc<dyn Source>>);

impl Sources {
    /// Adds a source.
    pub fn insert(&mut self, kind: &str, name: &str, source: Arc<dyn Source>) {
        self.0.insert((kind.to_owned(), name.to_owned()), source);
    }

    /// Where and how a run from `origin` is to work.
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
            // Cancelling is how a person is rid of a run whose source has gone for good.
            (Err(UnknownOrigin(origin)), News::Ended { status: Status::Cancelled, .. }) => {
                Err(ErrandError::Failed(format!("this project has no {origin}")))
            }
            // Another worker may have a later version of the project.
            (Err(unknown), _) => Err(ErrandError::Unavailable(unknown.to_string())),
        }
    }
}
