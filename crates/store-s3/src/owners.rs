//! The names under which a record store uploads.
//!
//! Two record stores can have trees with the same id, for example after a copy or because they used
//! the same key. Each deletes only the objects that carry one of its own names, so they can share a
//! prefix.

use std::{collections::BTreeSet, sync::Arc};

use abide_store_api::{
    CommitId, EntryChange, EntryCommit, EntryQuery, Expect, Json, LocalAgentStore, Result,
    StoreExt, blob_store::OWNER_NAMESPACE,
};
use futures_util::TryStreamExt;
use tokio::sync::OnceCell;

pub(crate) struct Owners {
    records: Arc<dyn LocalAgentStore>,
    chosen: OnceCell<String>,
}

impl Owners {
    pub(crate) fn of(records: Arc<dyn LocalAgentStore>) -> Self {
        Self { records, chosen: OnceCell::new() }
    }

    /// Returns all of the store's names. It has several if the first uploads were made by several
    /// processes at once, or on several branches.
    pub(crate) async fn all(&self) -> Result<BTreeSet<String>> {
        let query = EntryQuery { namespace: Some(OWNER_NAMESPACE.into()), ..EntryQuery::default() };
        self.records.all_entries(query).map_ok(|entry| entry.key).try_collect().await
    }

    /// Returns the name for new uploads, and creates one if the store has none.
    pub(crate) async fn for_uploads(&self) -> Result<&str> {
        Ok(self.chosen.get_or_try_init(|| self.find_or_create()).await?.as_str())
    }

    async fn find_or_create(&self) -> Result<String> {
        if let Some(name) = self.all().await?.pop_first() {
            return Ok(name);
        }
        let name = CommitId::random().to_string();
        let entry = EntryChange {
            namespace: OWNER_NAMESPACE.into(),
            key: name.clone(),
            value: Some(Json::parse("{}").expect("an empty object is JSON")),
            expect: Expect::Any,
        };
        self.records.commit(EntryCommit::new([entry]).into()).await?;
        Ok(name)
    }
}
