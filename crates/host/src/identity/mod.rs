//! Names a project that has no `name`, so that repositories on one store stay apart.
//!
//! The first repository to write to a store gets the name `default`, and each later one gets a name
//! that is derived from its remote. The store's [`registry`] lets other clones find the same name.

mod address;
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
use abide_runner::projects::{self, DEFAULT};
use abide_store_api::{AgentId, LocalAgentStore, StoreError, StoreExt};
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
    /// repository.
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
            let name = name_in(&store, &self.dir, intent).await?;
            self.identified_name.get_or_init(|| name);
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

    /// Refuses to let an unnamed project run an agent that is known to be another project's.
    pub(crate) async fn require_own(
        &self,
        store: &dyn LocalAgentStore,
        root: &AgentId,
    ) -> Result<()> {
        let Some(own) = self.identified_name.get() else { return Ok(()) };
        match store.agent(root).await?.map(|it| it.record.project) {
            Some(project) if !projects::is_part_of(&project, own) => Err(Error::Settings(format!(
                "agent {root} belongs to project {project:?}, not {own:?}: pass that project's \
                 --dir"
            ))),
            _ => Ok(()),
        }
    }
}

/// Returns the name in `store` of the unnamed project in `dir`.
pub(crate) async fn name_in(
    store: &Arc<dyn LocalAgentStore>,
    dir: &Path,
    intent: Intent,
) -> Result<String> {
    let mut known = registry::read(&**store).await?;
    let Some(checkout) = Checkout::around(dir) else { return outside_git(&known, dir, intent) };
    let repository = match unblock(move || Repository::of(checkout)).await {
        Ok(repository) => repository,
        Err(_) if known.is_empty() => return Ok(DEFAULT.to_owned()),
        Err(error) => return Err(unreadable(error)),
    };
    loop {
        let (name, mut facts) = decide(store, &repository, &known).await?;
        if intent == Intent::Read {
            return Ok(name);
        }
        let recorded = known.get(&name);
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
        match facts.save(&**store, &name, recorded.is_none()).await {
            // Another process has just reserved the name.
            Err(StoreError::Conflict(_)) => known = registry::read(&**store).await?,
            saved => return Ok(saved.map(|()| name)?),
        }
    }
}

fn outside_git(known: &BTreeMap<String, Facts>, dir: &Path, intent: Intent) -> Result<String> {
    // The directory may have been a repository until an agent deleted `.git`.
    let folder = repository::folder_digest(&dir.canonicalize().unwrap_or_else(|_| dir.to_owned()));
    if let Some((name, _)) = known.iter().find(|(_, facts)| facts.folders.contains(&folder)) {
        return Ok(name.clone());
    }
    match known.get(DEFAULT) {
        Some(facts) if intent == Intent::Write => Err(unclear(
            DEFAULT,
            format_args!("{}, and this directory is not in git", owner(facts)),
        )),
        _ => Ok(DEFAULT.to_owned()),
    }
}

/// Returns the repository's project, and any facts that the decision has found.
async fn decide(
    store: &Arc<dyn LocalAgentStore>,
    repository: &Repository,
    known: &BTreeMap<String, Facts>,
) -> Result<(String, Facts)> {
    let is_certain = |facts: &Facts| match &repository.address {
        Some(address) => facts.addresses.contains(&address.0),
        None => repository.folders().any(|it| facts.folders.contains(&it)),
    };
    if let Some((name, _)) = known.iter().find(|(_, facts)| is_certain(facts)) {
        return Ok((name.clone(), Facts::default()));
    }

    let default = known.get(DEFAULT);
    let earlier = match default {
        Some(facts) => facts.foreign_commits.clone(),
        None => earlier::base_commits(store).await?,
    };
    let commits = known.values().flat_map(|it| &it.commits).chain(&earlier).cloned().collect();
    let searched = repository.clone();
    let present = unblock(move || searched.present(&commits)).await.map_err(unreadable)?;
    let find = |wanted| known.iter().find(|(_, it)| relation(repository, it, &present) == wanted);
    if let Some((name, _)) = find(Relation::Same) {
        return Ok((name.clone(), Facts::default()));
    }
    if let Some((name, facts)) = find(Relation::Unclear) {
        return Err(unclear(
            name,
            format_args!("{}, which may or may not be this one", owner(facts)),
        ));
    }
    match (default, earlier.is_disjoint(&present)) {
        (Some(_), true) => Ok((repository.derived_name(), Facts::default())),
        (Some(facts), false) => Err(unclear(
            DEFAULT,
            format_args!("{}, but also has earlier runs of this one", owner(facts)),
        )),
        (None, true) if !earlier.is_empty() => {
            Err(unclear(DEFAULT, "has runs that began on commits that this clone lacks"))
        }
        (None, _) => {
            let foreign_commits = &earlier - &present;
            Ok((DEFAULT.to_owned(), Facts { foreign_commits, ..Facts::default() }))
        }
    }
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
        None if shares_history || shares_folder => Relation::Same,
        None if may_share_history => Relation::Unclear,
        None => Relation::Different,
    }
}

fn owner(facts: &Facts) -> String {
    match facts.addresses.first() {
        Some(address) => format!("belongs to the repository {}", Address(address.clone())),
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
