//! The store's record of which repository each unnamed project belongs to.
//!
//! The entry `PROJECT` reserves a name, and each entry `PROJECT/KIND/VALUE` is one fact about that
//! project's repository. Entries are only ever added, so concurrent writers and copies of the store
//! agree.

use std::collections::{BTreeMap, BTreeSet};

use abide_runner::projects::REPOSITORIES;
use abide_store_api::{
    EntryChange, EntryCommit, EntryQuery, Expect, Json, LocalAgentStore, Result, StoreExt,
};
use futures_util::TryStreamExt;
use serde::{Deserialize, Serialize};

const FORMAT: u32 = 1;

/// The facts about one project's repository.
#[derive(Debug, Default)]
pub(super) struct Facts {
    pub(super) addresses: BTreeSet<String>,
    /// Digests of the folders that contain a clone.
    pub(super) folders: BTreeSet<String>,
    pub(super) commits: BTreeSet<String>,
    /// Commits that the project's trees began on before it had a repository, and that the
    /// repository lacks. Those trees may be another repository's.
    pub(super) foreign_commits: BTreeSet<String>,
}

/// The value of an entry.
#[derive(Serialize, Deserialize)]
struct Value {
    /// The repository's address, in the entry that reserves a name. Copying a store therefore
    /// reports a difference if the destination has reserved the name for another repository.
    address: Option<String>,
}

/// Returns the facts about every project that has a repository, by the project's name.
pub(super) async fn read(store: &dyn LocalAgentStore) -> Result<BTreeMap<String, Facts>> {
    let query = EntryQuery { namespace: Some(REPOSITORIES.to_owned()), ..EntryQuery::default() };
    let (mut entries, mut projects) = (store.all_entries(query), BTreeMap::<_, Facts>::new());
    while let Some(entry) = entries.try_next().await? {
        entry.value.decode_versioned::<Value>(FORMAT, format_args!("repository {}", entry.key))?;
        let mut parts = entry.key.splitn(3, '/');
        let facts = projects.entry(parts.next().unwrap_or_default().to_owned()).or_default();
        if let (Some(kind), Some(value)) = (parts.next(), parts.next())
            && let Some((_, set)) = facts.by_kind().into_iter().find(|(it, _)| *it == kind)
        {
            set.insert(value.to_owned());
        }
    }
    Ok(projects)
}

impl Facts {
    fn by_kind(&mut self) -> [(&'static str, &mut BTreeSet<String>); 4] {
        [
            ("address", &mut self.addresses),
            ("folder", &mut self.folders),
            ("commit", &mut self.commits),
            ("foreign-commit", &mut self.foreign_commits),
        ]
    }

    /// Adds these facts to `project`. If `is_new`, fails with a conflict if the name is reserved.
    pub(super) async fn save(
        mut self,
        store: &dyn LocalAgentStore,
        project: &str,
        is_new: bool,
    ) -> Result<()> {
        let put = |key, address, expect| {
            let value =
                Json::encode_versioned(&Value { address }, FORMAT).expect("it is only text");
            EntryChange { namespace: REPOSITORIES.to_owned(), key, value: Some(value), expect }
        };
        let address = self.addresses.first().cloned();
        let mut changes =
            Vec::from_iter(is_new.then(|| put(project.into(), address, Expect::Absent)));
        for (kind, values) in self.by_kind() {
            let keys = values.iter().map(|value| format!("{project}/{kind}/{value}"));
            changes.extend(keys.map(|key| put(key, None, Expect::Any)));
        }
        if !changes.is_empty() {
            store.commit(EntryCommit::new(changes).into()).await?;
        }
        Ok(())
    }
}
