//! Stores deployments and their releases as entries.

use std::{future::ready, sync::Arc};

use abide_runner::Release;
use abide_store_api::{
    Entry, EntryChange, EntryCommit, EntryQuery, Expect, Json, LocalAgentStore, StoreError,
    StoreExt, Timestamp,
};
use futures_util::TryStreamExt;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::{Error, Result, names::check_slug};

/// The namespace of the entries that contain each [`Deployment`], keyed by its name.
pub const HISTORY: &str = "abide.deployments";

/// The namespace of the entries that workers read to find a release.
///
/// The key `NAME` contains the current [`Pin`] of that deployment. The key `NAME@NUMBER` contains
/// the pin of each release that has ever been made.
pub const PUBLISHED: &str = "abide.releases";

/// The maximum number of releases in a history, so that the history fits in one entry.
const MAX_RELEASES: usize = 200;
const MAX_BY_BYTES: usize = 200;
const FORMAT: u32 = 1;

/// A named history of releases of one project.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Deployment {
    /// The deployment's name.
    pub slug: String,
    /// The project's name. It is set by the first release and cannot change.
    pub project: String,
    /// The release that new runs start on.
    pub current: Record,
    /// The earlier releases, newest first. A history keeps 200 releases, including the current one.
    pub earlier: Vec<Record>,
}

/// One release in a deployment's history.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Record {
    /// The release's number within its deployment, starting at 1.
    pub number: u64,
    /// The repository's address, without credentials.
    pub repo: String,
    /// The branch, tag or commit that was requested.
    #[serde(rename = "ref")]
    pub reference: String,
    /// The project's folder in the repository.
    pub path: String,
    /// The commit that the ref resolved to.
    pub commit: String,
    /// When the release became current.
    pub deployed_at: Timestamp,
    /// Who deployed the release.
    pub by: String,
    /// For a rollback, the number of the release that was restored.
    pub restores: Option<u64>,
}

/// The location of a release's project.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Pin {
    /// The release.
    pub release: Release,
    /// The project's name.
    pub project: String,
    /// The repository's address, without credentials.
    pub repo: String,
    /// The project's folder in the repository.
    pub path: String,
}

/// The deployments in a store. Cloning is cheap.
#[derive(Clone)]
pub struct Deployments {
    pub(crate) store: Arc<dyn LocalAgentStore>,
    project: Option<String>,
}

impl Deployments {
    /// Creates a view of the deployments of every project in `store`.
    pub fn new(store: Arc<dyn LocalAgentStore>) -> Self {
        Self { store, project: None }
    }

    /// Restricts the view to `project`. Other projects' deployments cannot be read or changed.
    #[must_use]
    pub fn of(self, project: impl Into<String>) -> Self {
        Self { project: Some(project.into()), ..self }
    }

    /// Returns all deployments, sorted by name.
    ///
    /// # Errors
    ///
    /// Returns [`Error::Store`] if the store fails or an entry cannot be decoded.
    pub async fn list(&self) -> Result<Vec<Deployment>> {
        let query = EntryQuery { namespace: Some(HISTORY.to_owned()), ..EntryQuery::default() };
        let all = self.store.all_entries(query).and_then(|it| ready(decode::<Deployment>(&it)));
        Ok(all.try_filter(|it| ready(self.is_visible(&it.project))).try_collect().await?)
    }

    /// Returns the deployment called `slug`.
    ///
    /// # Errors
    ///
    /// Returns [`Error::Invalid`] if `slug` is not a valid name, [`Error::NotFound`] if there is no
    /// such deployment, and [`Error::Store`] if the store fails.
    pub async fn get(&self, slug: &str) -> Result<Deployment> {
        let found = self.read(slug).await?.0.filter(|it| self.is_visible(&it.project));
        found.ok_or_else(|| unknown(slug))
    }

    /// Returns the location of release `number` of `slug`, or of the current release for `None`.
    ///
    /// A worker's token is sufficient for this call.
    ///
    /// # Errors
    ///
    /// Returns [`Error::Invalid`] if `slug` is not a valid name, [`Error::NotFound`] if there is no
    /// such deployment or release, and [`Error::Store`] if the store fails.
    pub async fn pin(&self, slug: &str, number: Option<u64>) -> Result<Pin> {
        check_slug(slug)?;
        let entry = self.store.entry(PUBLISHED, &pin_key(slug, number)).await?;
        let pin: Option<Pin> = entry.as_ref().map(decode).transpose()?;
        pin.filter(|it| self.is_visible(&it.project)).ok_or_else(|| match number {
            Some(number) => Error::NotFound(format!("release {number} of {slug}")),
            None => unknown(slug),
        })
    }

    /// Restores release `to` by adding a copy of it as a new release.
    ///
    /// The default is the release before the current one. If the current release is itself a
    /// rollback, the default is the release before the one that it restored, so rolling back twice
    /// goes back two releases.
    ///
    /// # Errors
    ///
    /// Returns [`Error::Invalid`] if `slug` is not a valid name, and [`Error::NotFound`] if the
    /// deployment does not exist or `to` is not in its history. Returns [`Error::Conflict`] if
    /// there is no earlier release, and [`Error::Store`] if the store fails.
    pub async fn rollback(&self, slug: &str, to: Option<u64>, by: &str) -> Result<Deployment> {
        self.change(slug, |deployment| {
            let deployment = deployment.filter(|it| self.is_visible(&it.project));
            let Deployment { project, current, earlier, .. } =
                deployment.ok_or_else(|| unknown(slug))?;
            let first_number = |record: &Record| record.restores.unwrap_or(record.number);
            let number = to.unwrap_or(first_number(current).saturating_sub(1));
            let target = earlier.iter().chain([current]).find(|it| it.number == number);
            let target = target.ok_or_else(|| match to {
                Some(_) => Error::NotFound(format!("release {number} in the history of {slug}")),
                None => Error::Conflict(format!("{slug} has no earlier release to go back to")),
            })?;
            let (restores, by) = (Some(first_number(target)), by.to_owned());
            let record = Record { restores, by, deployed_at: Timestamp::now(), ..target.clone() };
            Ok((project.clone(), record))
        })
        .await
    }

    pub(crate) async fn add(&self, slug: &str, project: &str, new: Record) -> Result<Deployment> {
        let misnamed = |expected: &str| {
            Error::Conflict(format!(
                "the project's name in abide.toml must be {expected:?}, but it is {project:?}"
            ))
        };
        self.change(slug, |deployment| match (&self.project, deployment) {
            (Some(own), _) if own != project => Err(misnamed(own)),
            (Some(_), Some(it)) if it.project != project => {
                Err(Error::Conflict(format!("the deployment {slug} belongs to another project")))
            }
            // The project's name determines which runs the deployment's workers claim and which
            // tokens its servers accept, so it must not change.
            (None, Some(it)) if it.project != project => Err(misnamed(&it.project)),
            _ => Ok((project.to_owned(), new.clone())),
        })
        .await
    }

    /// Adds the release that `next` computes from the stored deployment. If another process adds a
    /// release first, calls `next` again.
    async fn change(
        &self,
        slug: &str,
        next: impl Fn(Option<&Deployment>) -> Result<(String, Record)>,
    ) -> Result<Deployment> {
        loop {
            let (stored, expect) = self.read(slug).await?;
            let (project, mut current) = next(stored.as_ref())?;
            let mut earlier = match stored {
                Some(same) if same.current.has_same_files(&current) => return Ok(same),
                Some(stored) => [vec![stored.current], stored.earlier].concat(),
                None => Vec::new(),
            };
            earlier.truncate(MAX_RELEASES - 1);
            current.number = earlier.first().map_or(1, |last| last.number.saturating_add(1));
            current.by.truncate(current.by.floor_char_boundary(MAX_BY_BYTES));

            let deployment = Deployment { slug: slug.to_owned(), project, current, earlier };
            let (pin, number) = (deployment.pin(), deployment.current.number);
            let commit = EntryCommit::new([
                put(HISTORY, slug.to_owned(), &deployment, expect),
                put(PUBLISHED, pin_key(slug, None), &pin, Expect::Any),
                put(PUBLISHED, pin_key(slug, Some(number)), &pin, Expect::Any),
            ]);
            match self.store.commit(commit.into()).await {
                Err(StoreError::Conflict(_)) => {}
                committed => return Ok(committed.map(|_| deployment)?),
            }
        }
    }

    async fn read(&self, slug: &str) -> Result<(Option<Deployment>, Expect)> {
        check_slug(slug)?;
        Ok(match self.store.entry(HISTORY, slug).await? {
            Some(entry) => (Some(decode(&entry)?), Expect::Version(entry.version)),
            None => (None, Expect::Absent),
        })
    }

    fn is_visible(&self, project: &str) -> bool {
        self.project.as_ref().is_none_or(|own| own == project)
    }
}

impl Deployment {
    fn pin(&self) -> Pin {
        let Record { number, repo, path, commit, .. } = self.current.clone();
        let release = Release::new(&self.slug, number, commit);
        Pin { release, project: self.project.clone(), repo, path }
    }
}

impl Record {
    fn has_same_files(&self, other: &Self) -> bool {
        (&self.repo, &self.commit, &self.path) == (&other.repo, &other.commit, &other.path)
    }
}

fn unknown(slug: &str) -> Error {
    Error::NotFound(format!("deployment {slug}: see `abide deploy list`"))
}

fn pin_key(slug: &str, number: Option<u64>) -> String {
    number.map_or_else(|| slug.to_owned(), |number| format!("{slug}@{number}"))
}

fn put(namespace: &str, key: String, value: &impl Serialize, expect: Expect) -> EntryChange {
    let value =
        Json::encode_versioned(value, FORMAT).expect("deployments and pins always serialise");
    EntryChange { namespace: namespace.to_owned(), key, value: Some(value), expect }
}

fn decode<T: DeserializeOwned>(entry: &Entry) -> Result<T, StoreError> {
    entry.value.decode_versioned(FORMAT, format_args!("deployment {}", entry.key))
}

#[cfg(test)]
mod tests {
    use abide_store_api::assert_reads_back;

    use abide_store_api::MemoryLocalAgentStore;

    use super::*;

    #[tokio::test]
    async fn history_fits_in_an_entry_with_the_longest_names_and_every_pin_is_kept() {
        let deployments = Deployments::new(Arc::new(MemoryLocalAgentStore::new()));
        for count in 1..=MAX_RELEASES + 1 {
            let record = Record {
                number: 0,
                repo: "\"".repeat(1_024),
                reference: "\"".repeat(255),
                path: "\"".repeat(255),
                commit: format!("{count:064}"),
                deployed_at: Timestamp::now(),
                by: "\"".repeat(1_000),
                restores: None,
            };
            let deployment = deployments.add("prod", "team", record).await.unwrap();
            assert_eq!(deployment.earlier.len() + 1, count.min(MAX_RELEASES));
        }
        assert!(matches!(deployments.rollback("prod", Some(1), "").await, Err(Error::NotFound(_))));
        let first = deployments.pin("prod", Some(1)).await.unwrap();
        assert_eq!(first.release.commit, format!("{:064}", 1));
    }

    #[test]
    fn format_1_round_trips() {
        assert_reads_back::<Deployment>(serde_json::json!({
            "slug": "prod", "project": "p", "earlier": [],
            "current": {
                "number": 2, "repo": "r", "ref": "main", "path": "bot", "commit": "c0ffee",
                "deployedAt": 1, "by": "token", "restores": 1,
            },
        }));
        assert_reads_back::<Pin>(serde_json::json!({
            "release": {"deployment": "prod", "number": 2, "commit": "c0ffee"},
            "project": "p", "repo": "r", "path": "bot",
        }));
    }
}
