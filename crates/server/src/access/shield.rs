//! The raw store, as a worker's token may see it.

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

/// The namespaces of tokens and deployments.
const GUARDED: [&str; 3] = [TOKENS, HISTORY, PUBLISHED];

/// The routes of the remote store and of the Cursor SDK. Only the operator's reach every entry.
pub(crate) fn store_routes(server: &Server) -> Router<Server> {
    let options = server.options();
    let shielded = Arc::new(Shielded(server.store().clone()));
    let whole = abide_store_remote::router(server.store().clone(), options.stopping.clone());
    let divert = move |Extension(caller): Extension<Caller>, request: Request, next: Next| {
        let mut whole = whole.clone();
        async move {
            match caller {
                Caller::Operator => whole.call(request).await,
                Caller::Holder(..) => Ok(next.run(request).await),
            }
        }
    };
    let warn_of_secrets = options.store_is_readable_files;
    let mut cursor = abide_cursor::Options::default();
    cursor.warn_of_secrets = warn_of_secrets;
    abide_store_remote::router(shielded.clone(), options.stopping.clone())
        .route_layer(from_fn(divert))
        .merge(abide_cursor::router(shielded, cursor))
        .with_state(())
}

struct Shielded(Arc<dyn LocalAgentStore>);

fn require_unguarded(namespace: &str) -> Result<()> {
    if GUARDED.contains(&namespace) {
        let message = format!("a worker's token may not use the entries in {namespace}");
        return Err(StoreError::Invalid(message));
    }
    Ok(())
}

#[async_trait]
impl LocalAgentStore for Shielded {
    async fn commit(&self, commit: Commit) -> Result<Receipt> {
        if let Commit::Entries(commit) = &commit {
            commit.changes.iter().try_for_each(|change| require_unguarded(&change.namespace))?;
        }
        self.0.commit(commit).await
    }

    async fn entries(&self, query: EntryQuery) -> Result<Page<Entry>> {
        match query.namespace.as_deref() {
            // A worker that is given a deployment's name may ask which commit to run.
            Some(PUBLISHED) if query.key.is_some() => self.0.entries(query).await,
            Some(namespace) => {
                require_unguarded(namespace)?;
                self.0.entries(query).await
            }
            None => {
                // Pages are filled, so that not even their sizes tell of what is left out.
                let (limit, wanted) = (query.limit, Page::<Entry>::capacity(query.limit) + 1);
                let all = self.0.all_entries(EntryQuery { limit: Some(wanted), ..query });
                let shown = all.try_filter(|entry| ready(!GUARDED.contains(&&*entry.namespace)));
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
