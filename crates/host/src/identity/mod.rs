//! Names a project that has no `name`, so that repositories on one store stay apart.
//!
//! The first repository to write to a store gets the name `default`, and each later one gets a name
//! that is derived from its remote. The store's [`registry`] lets other clones find the same name.

mod address;
mod checks;
mod earlier;
mod registry;
mod repository;

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::Display,
    path::Path,
    sync::Arc,
};

use abide_git::Checkout;
use abide_process::unblock;
use abide_runner::projects::DEFAULT;
use abide_store_api::{LocalAgentStore, StoreError};
use sha2::{Digest, Sha256};

use self::{address::Address, registry::Facts, repository::Repository};
use crate::{Backend, Context, Error, Result, StoreUrl};

/// What a caller will do with a project's trees.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Intent {
    /// List them, or act on one that the user has chosen by its id. Nothing is recorded.
    Read,
    /// Start, resume or delete them. A directory outside git is refused if `default` belongs to a
    /// repository or to another directory.
    Write,
    /// Serve them. A directory outside git serves `default`, whichever repository has that name.
    Serve,
}

impl Context {
    /// Opens the store, creating it if it does not exist, and [identifies](Self::identify) the
    /// project in it.
    ///
    /// # Errors
    ///
    /// Fails as [`Stores::open`](crate::Stores::open) and [`identify`](Self::identify) do.
    pub async fn open(&self, intent: Intent) -> Result<Arc<dyn Backend>> {
        let store = self.stores.open().await?;
        self.identify(store.clone(), intent).await?;
        Ok(store)
    }

    /// Decides the [name](Self::project_name) of an unnamed project in `store`, for this context
    /// and its clones.
    ///
    /// This does nothing if the project has a `name`, or if the store is inside the repository.
    ///
    /// # Errors
    ///
    /// Fails if the store does, or if it is unclear whether the repository is one that the store
    /// already knows. The message then tells the user which `name` to set.
    pub async fn identify(&self, store: Arc<dyn LocalAgentStore>, intent: Intent) -> Result<()> {
        if self.settings.name.is_none() && self.is_store_shared() {
            let identity = find(&store, &self.dir, intent).await?;
            self.identity.get_or_init(|| identity);
        }
        Ok(())
    }

    fn is_store_shared(&self) -> bool {
        let Some(path) = self.stores.records.path() else {
            return self.stores.records != StoreUrl::Memory;
        };
        match Checkout::around(&self.dir) {
            Some(checkout) => !repository::contains(&checkout, path),
            None => !path.starts_with(&self.dir),
        }
    }
}

/// What a store's registry shows about an unnamed project.
#[derive(Debug, Default)]
pub(crate) struct Identity {
    pub(crate) name: String,
    /// The other projects that this one might be, under an earlier or a later remote.
    possible_aliases: Vec<String>,
    /// The project's [`Facts::foreign_commits`] that this clone lacks too.
    foreign_commits: BTreeSet<String>,
}

/// Identifies the unnamed project in `dir`, and records it in `store` if `intent` calls for that.
pub(crate) async fn find(
    store: &Arc<dyn LocalAgentStore>,
    dir: &Path,
    intent: Intent,
) -> Result<Identity> {
    let mut known = registry::read(&**store).await?;
    let named = |name| Identity { name, ..Identity::default() };
    let Some(checkout) = Checkout::around(dir) else {
        return outside_git(&**store, known, dir, intent).await.map(named);
    };
    let repository = match unblock(move || Repository::of(checkout)).await {
        Ok(repository) => repository,
        Err(_) if known.is_empty() => return Ok(named(DEFAULT.to_owned())),
        Err(error) => return Err(unreadable(error)),
    };
    loop {
        let present = present_in(&repository, recorded_commits(&known)).await?;
        let (name, mut facts) = match recognise(&repository, &known, &present)? {
            Some(name) => (name, Facts::default()),
            None => new_name(store, &repository, known.get(DEFAULT), &present).await?,
        };
        let recorded = known.get(&name);
        let is_ruled_out = |it: &Facts| {
            !repository.is_shallow() && !it.commits.is_empty() && it.commits.is_disjoint(&present)
        };
        let identity = Identity {
            possible_aliases: known
                .iter()
                .filter(|(other, it)| **other != name && !is_ruled_out(it))
                .map(|(other, _)| other.clone())
                .collect(),
            foreign_commits: &recorded.unwrap_or(&facts).foreign_commits - &present,
            name,
        };
        if intent == Intent::Read {
            return Ok(identity);
        }
        let address = repository.address.iter().map(|it| it.0.clone());
        facts
            .addresses
            .extend(address.filter(|it| recorded.is_none_or(|r| !r.addresses.contains(it))));
        if recorded.is_none() {
            facts.folders.extend(repository.folders());
        }
        if recorded.is_none_or(|it| it.commits.is_empty()) {
            let repository = repository.clone();
            facts.commits =
                unblock(move || repository.sample_commits()).await.map_err(unreadable)?;
        }
        let saved = facts.save(&**store, &identity.name, recorded.is_none()).await;
        match saved {
            // Another process has just reserved the name.
            Err(StoreError::Conflict(_)) => known = registry::read(&**store).await?,
            saved => return Ok(saved.map(|()| identity)?),
        }
    }
}

/// Names a directory outside git. Only its path identifies it, so a second directory is refused: a
/// moved project looks the same as another project.
async fn outside_git(
    store: &dyn LocalAgentStore,
    mut known: BTreeMap<String, Facts>,
    dir: &Path,
    intent: Intent,
) -> Result<String> {
    let folder = repository::folder_digest(&dir.canonicalize().unwrap_or_else(|_| dir.to_owned()));
    loop {
        // The directory may have been a repository until an agent deleted `.git`.
        if let Some(name) = only_match(&known, |it| it.folders.contains(&folder))? {
            return Ok(name);
        }
        if intent != Intent::Write {
            return Ok(DEFAULT.to_owned());
        }
        if let Some(facts) = known.get(DEFAULT) {
            let problem = format!("{}, and this directory is not in git", owner(facts));
            return Err(unclear(DEFAULT, problem));
        }
        let facts = Facts { folders: BTreeSet::from([folder.clone()]), ..Facts::default() };
        match facts.save(store, DEFAULT, true).await {
            Err(StoreError::Conflict(_)) => known = registry::read(store).await?,
            saved => return Ok(saved.map(|()| DEFAULT.to_owned())?),
        }
    }
}

/// Returns the known project that `repository` is, or `None` if the repository is new to the store.
fn recognise(
    repository: &Repository,
    known: &BTreeMap<String, Facts>,
    present: &BTreeSet<String>,
) -> Result<Option<String>> {
    let is = |facts: &Facts, wanted: Relation| relation(repository, facts, present) == wanted;
    let is_exact = |facts: &Facts| match &repository.address {
        Some(address) => facts.addresses.contains(&address.0),
        None => {
            repository.folders().any(|it| facts.folders.contains(&it)) && is(facts, Relation::Same)
        }
    };
    if let Some(name) = only_match(known, is_exact)? {
        return Ok(Some(name));
    }
    if let Some(name) = only_match(known, |it| is(it, Relation::Same))? {
        return Ok(Some(name));
    }
    match known.iter().find(|(_, it)| is(it, Relation::Unclear)) {
        Some((name, facts)) => {
            Err(unclear(name, format_args!("{}, which may or may not be this one", owner(facts))))
        }
        None => Ok(None),
    }
}

/// Returns the project whose facts match. Fails if several do, because a worker's token can add
/// any fact to its own project.
fn only_match(
    known: &BTreeMap<String, Facts>,
    matches: impl Fn(&Facts) -> bool,
) -> Result<Option<String>> {
    let names: Vec<_> = known.iter().filter(|(_, it)| matches(it)).map(|(name, _)| name).collect();
    if names.len() > 1 {
        return Err(Error::Settings(format!(
            "this project has no name, and it matches each of the store's projects {names:?}: in \
             abide.toml, set name to the one whose runs and keys are yours"
        )));
    }
    Ok(names.into_iter().next().cloned())
}

/// Names a repository that is new to the store, and returns any facts that this has found.
async fn new_name(
    store: &Arc<dyn LocalAgentStore>,
    repository: &Repository,
    default: Option<&Facts>,
    present: &BTreeSet<String>,
) -> Result<(String, Facts)> {
    let problem = match default {
        // Nothing can show that this repository is a different project.
        Some(facts) if facts.addresses.is_empty() && facts.commits.is_empty() => {
            format!("{}, which may or may not be this project", owner(facts))
        }
        Some(facts) if !facts.foreign_commits.is_disjoint(present) => {
            format!("{}, but also has earlier runs of this one", owner(facts))
        }
        Some(_) => return Ok((repository.derived_name(), Facts::default())),
        None => {
            let earlier = earlier::base_commits(store).await?;
            let own = present_in(repository, earlier.clone()).await?;
            if earlier.is_empty() || !own.is_empty() {
                let foreign_commits = &earlier - &own;
                return Ok((DEFAULT.to_owned(), Facts { foreign_commits, ..Facts::default() }));
            }
            "has runs that began on commits that this clone lacks".to_owned()
        }
    };
    Err(unclear(DEFAULT, problem))
}

fn recorded_commits(known: &BTreeMap<String, Facts>) -> BTreeSet<String> {
    known.values().flat_map(|it| it.commits.iter().chain(&it.foreign_commits)).cloned().collect()
}

async fn present_in(
    repository: &Repository,
    commits: BTreeSet<String>,
) -> Result<BTreeSet<String>> {
    let repository = repository.clone();
    unblock(move || repository.present(&commits)).await.map_err(unreadable)
}

/// How a repository relates to one in the registry.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Relation {
    Same,
    Different,
    Unclear,
}

/// Compares `repository`, which has the `present` commits, with one at another address or none.
fn relation(repository: &Repository, facts: &Facts, present: &BTreeSet<String>) -> Relation {
    let shares_history = !facts.commits.is_disjoint(present);
    let may_share_history = repository.is_shallow() && !facts.commits.is_empty();
    let shares_folder = repository.folders().any(|it| facts.folders.contains(&it));
    match repository.address.as_ref().filter(|_| !facts.addresses.is_empty()) {
        Some(address) => {
            let shares_path =
                facts.addresses.iter().any(|it| address.has_path_of(&Address(it.clone())));
            match shares_history {
                true if shares_folder || shares_path => Relation::Same,
                // A renamed repository looks the same as a fork.
                true => Relation::Unclear,
                false if shares_path && may_share_history => Relation::Unclear,
                false => Relation::Different,
            }
        }
        None if shares_history || (shares_folder && facts.commits.is_empty()) => Relation::Same,
        // A reused folder looks the same as a repository whose history has been replaced.
        None if shares_folder || may_share_history => Relation::Unclear,
        None => Relation::Different,
    }
}

fn owner(facts: &Facts) -> String {
    match facts.addresses.first() {
        Some(address) => format!("belongs to the repository {}", Address(address.clone())),
        None if facts.commits.is_empty() => "belongs to another directory".to_owned(),
        None => "belongs to a repository without a remote".to_owned(),
    }
}

fn unclear(project: &str, problem: impl Display) -> Error {
    Error::Settings(format!(
        "this project has no name, and the store's project {project:?} {problem}: in abide.toml, \
         set name = {project:?} to share its runs and keys, or another name to stay apart"
    ))
}

fn unreadable(error: abide_process::git::Error) -> Error {
    Error::Settings(format!(
        "cannot identify this repository, so set the project's name in abide.toml: {error}"
    ))
}

fn digest(bytes: &[u8]) -> String {
    hex::encode(&Sha256::digest(bytes)[..16])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_that_two_projects_claim_is_refused() {
        let has_address = |it: &Facts| it.addresses.contains("git.test/bank");
        let claim = || Facts {
            addresses: BTreeSet::from(["git.test/bank".to_owned()]),
            ..Facts::default()
        };
        let mut known = BTreeMap::from([("bank".to_owned(), claim())]);
        assert_eq!(only_match(&known, has_address).unwrap().as_deref(), Some("bank"));

        known.insert("app".to_owned(), claim());
        let refusal = only_match(&known, has_address).unwrap_err().to_string();
        assert!(refusal.contains(r#"["app", "bank"]"#), "{refusal}");
    }
}
