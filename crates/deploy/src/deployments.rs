//! Deployments in a store's entries.

use std::{future::ready, sync::Arc};

use abide_runner::Release;
use abide_store_api::{
    Entry, EntryChange, EntryCommit, EntryQuery, Expect, Json, LocalAgentStore, StoreError,
    StoreExt, Timestamp,
};
use futures_util::TryStreamExt;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::{Error, Result, names::check_slug};

/// The namespace of the entries that hold each [`Deployment`], under its name.
pub const HISTORY: &str = "abide.deployments";

/// The namespace of all that a worker needs to know: the current [`Pin`] under `NAME`, and that of
/// every release there has been under `NAME@NUMBER`.
pub const PUBLISHED: &str = "abide.releases";

/// How many releases a history keeps, which holds it within an entry's size.
const MAX_RELEASES: usize = 200;
const MAX_BY_BYTES: usize = 200;
const FORMAT: u32 = 1;

/// A name under which one project is deployed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Deployment {
    /// The name.
    pub slug: String,
    /// The project's name, which its first release fixed.
    pub project: String,
    /// The release that new runs start on.
    pub current: Record,
    /// Those before it, latest first. Of them all, the latest 200 are kept.
    pub earlier: Vec<Record>,
}

/// What a history says of one release.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Record {
    /// Its place among the deployment's releases, from 1.
    pub number: u64,
    /// The repository, with no credentials.
    pub repo: String,
    /// The ref that was asked for.
    #[serde(rename = "ref")]
    pub reference: String,
    /// The project's folder in the repository.
    pub path: String,
    /// The commit that the ref named.
    pub commit: String,
    /// When it became current.
    pub deployed_at: Timestamp,
    /// Who made it so.
    pub by: String,
    /// For a rollback, the release that it went back to.
    pub restores: Option<u64>,
}

/// Where a release's project is.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Pin {
    /// The release.
    pub release: Release,
    /// The project's name.
    pub project: String,
    /// The repository, with no credentials.
    pub repo: String,
    /// The project's folder in it.
    pub path: String,
}

/// The deployments in a store. Cloning is cheap.
#[derive(Clone)]
pub struct Deployments {
    store: Arc<dyn LocalAgentStore>,
    project: Option<String>,
}

impl Deployments {
    /// Those of every project.
    pub fn new(store: Arc<dyn LocalAgentStore>) -> Self {
        Self { store, project: None }
    }

    /// Only those of `project`: no other is seen, changed or made.
    #[must_use]
    pub fn of(self, project: impl Into<String>) -> Self {
        Self { project: Some(project.into()), ..self }
    }

    /// All of them, by name.
    pub async fn list(&self) -> Result<Vec<Deployment>> {
        let query = EntryQuery { namespace: Some(HISTORY.to_owned()), ..EntryQuery::default() };
        let all = self.store.all_entries(query).and_then(|it| ready(decode::<Deployment>(&it)));
        Ok(all.try_filter(|it| ready(self.sees(&it.project))).try_collect().await?)
    }

    /// The one called `slug`.
    pub async fn get(&self, slug: &str) -> Result<Deployment> {
        let found = self.read(slug).await?.0.filter(|it| self.sees(&it.project));
        found.ok_or_else(|| unknown(slug))
    }

    /// Release `number` of `slug`, or else its current one. A worker's token may ask this.
    pub async fn pin(&self, slug: &str, number: Option<u64>) -> Result<Pin> {
        check_slug(slug)?;
        let entry = self.store.entry(PUBLISHED, &pin_key(slug, number)).await?;
        let pin: Option<Pin> = entry.as_ref().map(decode).transpose()?;
        pin.filter(|it| self.sees(&it.project)).ok_or_else(|| match number {
            Some(number) => Error::NotFound(format!("release {number} of {slug}")),
            None => unknown(slug),
        })
    }

    /// Makes release `to` current again, as a new release.
    ///
    /// By default that is the one before the current, or if the current is itself a rollback, the
    /// one before that which it restored. So rolling back twice goes two steps back.
    pub async fn rollback(&self, slug: &str, to: Option<u64>, by: &str) -> Result<Deployment> {
        self.change(slug, |deployment| {
            let deployment = deployment.filter(|it| self.sees(&it.project));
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
                "the name in its abide.toml must be {expected:?} here, and is {project:?}"
            ))
        };
        self.change(slug, |deployment| match (&self.project, deployment) {
            (Some(own), _) if own != project => Err(misnamed(own)),
            (Some(_), Some(it)) if it.project != project => {
                Err(Error::Conflict(format!("another project has the name {slug}")))
            }
            // Its name decides whose runs its workers take, and whose tokens its servers accept.
            (None, Some(it)) if it.project != project => Err(misnamed(&it.project)),
            _ => Ok((project.to_owned(), new.clone())),
        })
        .await
    }

    /// Adds the release that `next` makes of the deployment as it is. If another is added first,
    /// `next` is asked again.
    async fn change(
        &self,
        slug: &str,
        next: impl Fn(Option<&Deployment>) -> Result<(String, Record)>,
    ) -> Result<Deployment> {
        loop {
            let (stored, expect) = self.read(slug).await?;
            let (project, mut current) = next(stored.as_ref())?;
            let mut earlier = match stored {
                Some(same) if same.current.has_files_of(&current) => return Ok(same),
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

    fn sees(&self, project: &str) -> bool {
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
    fn has_files_of(&self, other: &Self) -> bool {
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
    let value = Json::encode_versioned(value, FORMAT).expect("it holds no map");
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
    async fn a_history_of_the_longest_names_stays_bounded_and_no_pin_is_forgotten() {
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
    fn format_1_reads_back_whole() {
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
