//! The entries that a worker's token can use.
//!
//! A few namespaces are shared with processes that open the store directly, and each entry in them
//! shows whose it is. Every other namespace is private to the project's tokens, and is stored with
//! the project's prefix.

use std::future::ready;

use abide_deploy::{HISTORY, PUBLISHED, Pin};
use abide_runner::projects::{self, REPOSITORIES, SEATS, SPENT_KEYS};
use abide_store_api::{
    Entry, EntryCommit, EntryQuery, Page, Receipt, Result, StoreError, StoreExt,
};
use futures_util::{StreamExt, TryStreamExt};

use super::{ProjectStore, wanted};
use crate::access::tokens::TOKENS;

/// The namespaces that contain tokens and deployments.
const PROTECTED: [&str; 3] = [TOKENS, HISTORY, PUBLISHED];
const SHARED: [&str; 3] = [REPOSITORIES, SEATS, SPENT_KEYS];

impl ProjectStore {
    pub(super) async fn commit_entries(&self, mut commit: EntryCommit) -> Result<Receipt> {
        for change in &mut commit.changes {
            match &*change.namespace {
                it if projects::owns_key(&self.scope.project, it, &change.key) => {}
                REPOSITORIES => {
                    let project = change.key.split('/').next().unwrap_or_default();
                    return Err(self.scope.other_project(project));
                }
                // A spent key's name does not show whose it is, so a token cannot write any.
                it if PROTECTED.contains(&it) || SHARED.contains(&it) => {
                    return Err(self.protected(it));
                }
                _ => change.namespace.insert_str(0, &self.scope.prefix),
            }
        }
        self.store.commit(commit.into()).await
    }

    pub(super) async fn list_entries(&self, query: EntryQuery) -> Result<Page<Entry>> {
        let mut entries = match query.namespace.as_deref() {
            // A worker that knows a deployment's name may look up which commit to run.
            Some(PUBLISHED) if query.key.is_some() => self.shared(PUBLISHED, &query).await?,
            Some(it) if PROTECTED.contains(&it) => return Err(self.protected(it)),
            Some(it) if SHARED.contains(&it) => self.shared(it, &query).await?,
            Some(_) => self.private(&query).await?,
            None => {
                let mut entries = self.private(&query).await?;
                for namespace in SHARED {
                    entries.extend(self.shared(namespace, &query).await?);
                }
                entries
            }
        };
        entries.sort_by(|a, b| (&a.namespace, &a.key).cmp(&(&b.namespace, &b.key)));
        Ok(Page::take(entries, query.limit))
    }

    async fn shared(&self, namespace: &str, query: &EntryQuery) -> Result<Vec<Entry>> {
        let project = &self.scope.project;
        let is_own = |entry: &Entry| match namespace {
            PUBLISHED => entry.value.decode::<Pin>().is_ok_and(|pin| pin.project == *project),
            SPENT_KEYS => match projects::of_spent_key(entry) {
                Some(name) => projects::is_part_of(&name, project),
                // Hiding an entry that has no project would let its key run again.
                None => query.key.is_some(),
            },
            _ => projects::owns_key(project, namespace, &entry.key),
        };
        let stored = EntryQuery { namespace: Some(namespace.into()), limit: None, ..query.clone() };
        let own = self.store.all_entries(stored).try_filter(|entry| ready(is_own(entry)));
        own.take(wanted(query.limit)).try_collect().await
    }

    async fn private(&self, query: &EntryQuery) -> Result<Vec<Entry>> {
        let (prefix, count) = (&self.scope.prefix, wanted(query.limit));
        let stored = |namespace: &str| format!("{prefix}{namespace}");
        let after = match &query.after {
            Some((namespace, key)) => (stored(namespace), key.clone()),
            // This position is just before the project's first namespace.
            None => (prefix.trim_end_matches('/').to_owned(), String::new()),
        };
        let entries = self.store.all_entries(EntryQuery {
            namespace: query.namespace.as_deref().map(stored),
            key: query.key.clone(),
            after: Some(after),
            limit: Some(count),
        });
        let own = entries.try_take_while(|entry| ready(Ok(entry.namespace.starts_with(prefix))));
        let shown =
            |entry: Entry| Entry { namespace: entry.namespace[prefix.len()..].into(), ..entry };
        own.take(count).map_ok(shown).try_collect().await
    }

    fn protected(&self, namespace: &str) -> StoreError {
        self.scope.refusal(format_args!("the entries in {namespace}: use the server's own token"))
    }
}
