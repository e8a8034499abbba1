//! The store API, with tokens and deployments hidden from worker tokens.

use std::{future::ready, sync::Arc};

use abide_deploy::{HISTORY, PUBLISHED};
use abide_runner::async_trait;
use abide_store_api::{
    AgentQuery, AgentRecord, BlobId, BlobInfo, BlobQuery, Bytes, Claim, Claimed, Commit, Entry,
    EntryQuery, Event, EventQuery, Lease, LocalAgentStore, Page, Receipt, Result, RunQuery,
    RunRecord, StoreError, StoreExt, Stored, TreeId, TreeQuery, TreeRecord, Watch,
};
use axum::{
    Extension, Router,
    extract::Request,
    middleware::{Next, from_fn},
};
use futures_util::{StreamExt, TryStreamExt};
use tower_service::Service;

use super::{Caller, tokens::TOKENS};
use crate::Server;

/// The entry namespaces that contain tokens and deployments.
const PROTECTED: [&str; 3] = [TOKENS, HISTORY, PUBLISHED];

/// Returns the routes of the remote store and of the Cursor SDK.
///
/// Only the operator's requests to the remote store can access the protected namespaces.
pub(crate) fn store_routes(server: &Server) -> Router<Server> {
    let options = server.options();
    let restricted = Arc::new(RestrictedStore(server.store().clone()));
    let unrestricted = abide_store_remote::router(server.store().clone(), options.stopping.clone());
    let route_by_caller =
        move |Extension(caller): Extension<Caller>, request: Request, next: Next| {
            let mut unrestricted = unrestricted.clone();
            async move {
                match caller {
                    Caller::Operator => unrestricted.call(request).await,
                    Caller::Named(..) => Ok(next.run(request).await),
                }
            }
        };
    let warn_of_secrets = options.store_is_readable_files;
    let mut cursor = abide_cursor::Options::default();
    cursor.warn_of_secrets = warn_of_secrets;
    abide_store_remote::router(restricted.clone(), options.stopping.clone())
        .route_layer(from_fn(route_by_caller))
        .merge(abide_cursor::router(restricted, cursor))
        .with_state(())
}

/// A store wrapper that blocks access to the [`PROTECTED`] namespaces.
struct RestrictedStore(Arc<dyn LocalAgentStore>);

fn require_unprotected(namespace: &str) -> Result<()> {
    if PROTECTED.contains(&namespace) {
        let message = format!("a worker's token may not use the entries in {namespace}");
        return Err(StoreError::Invalid(message));
    }
    Ok(())
}

#[async_trait]
impl LocalAgentStore for RestrictedStore {
    async fn commit(&self, commit: Commit) -> Result<Receipt> {
        if let Commit::Entries(commit) = &commit {
            commit.changes.iter().try_for_each(|change| require_unprotected(&change.namespace))?;
        }
        self.0.commit(commit).await
    }

    async fn entries(&self, query: EntryQuery) -> Result<Page<Entry>> {
        match query.namespace.as_deref() {
            // A worker that knows a deployment's name may look up which commit to run.
            Some(PUBLISHED) if query.key.is_some() => self.0.entries(query).await,
            Some(namespace) => {
                require_unprotected(namespace)?;
                self.0.entries(query).await
            }
            None => {
                // Fill each page after filtering, so that its size does not reveal hidden entries.
                let (limit, wanted) = (query.limit, Page::<Entry>::capacity(query.limit) + 1);
                let all = self.0.all_entries(EntryQuery { limit: Some(wanted), ..query });
                let shown = all.try_filter(|entry| ready(!PROTECTED.contains(&&*entry.namespace)));
                Ok(Page::take(shown.take(wanted).try_collect::<Vec<_>>().await?, limit))
            }
        }
    }

    async fn trees(&self, query: TreeQuery) -> Result<Page<TreeRecord>> {
        self.0.trees(query).await
    }

    async fn agents(&self, query: AgentQuery) -> Result<Page<Stored<AgentRecord>>> {
        self.0.agents(query).await
    }

    async fn runs(&self, query: RunQuery) -> Result<Page<Stored<RunRecord>>> {
        self.0.runs(query).await
    }

    async fn events(&self, query: EventQuery) -> Result<Page<Event>> {
        self.0.events(query).await
    }

    async fn blobs(&self, query: BlobQuery) -> Result<Page<BlobInfo>> {
        self.0.blobs(query).await
    }

    async fn blob(&self, tree: &TreeId, id: &BlobId) -> Result<Option<Bytes>> {
        self.0.blob(tree, id).await
    }

    async fn claim(&self, claim: Claim) -> Result<Claimed> {
        self.0.claim(claim).await
    }

    async fn renew(&self, lease: &Lease) -> Result<()> {
        self.0.renew(lease).await
    }

    async fn release(&self, lease: &Lease) -> Result<()> {
        self.0.release(lease).await
    }

    async fn watch(&self, watch: Watch) -> Result<()> {
        self.0.watch(watch).await
    }
}
