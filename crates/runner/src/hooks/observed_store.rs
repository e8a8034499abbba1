//! Wraps the store for the rest of the process, so that the hooks observe every commit.

use std::sync::Arc;

use abide_store_api::{
    AgentQuery, AgentRecord, BlobId, BlobInfo, BlobQuery, Bytes, Change, ChangeQuery, Changes,
    Claim, Claimed, Commit, Entry, EntryQuery, Event, EventQuery, Lease, LocalAgentStore, Page,
    Receipt, Result, RunQuery, RunRecord, StoreError, Stored, TreeCommit, TreeId, TreeQuery,
    TreeRecord, Watch,
};
use async_trait::async_trait;

use super::{Shared, outbox};
use crate::{Error, journal};

pub(super) struct ObservedStore(pub(super) Arc<Shared>);

/// Returns whether `commit` could be the tree's last for a long time.
///
/// That is so if the commit has no lease, or changes the status of a root run. An owner's other
/// commits are always followed by such a commit, or by a resume.
fn may_be_last_commit(commit: &TreeCommit) -> bool {
    let puts_root =
        |change: &Change| matches!(change, Change::PutAgent(agent, _) if agent.parent.is_none());
    commit.events().any(|event| journal::Event::TYPES.contains(&event.kind.as_str()))
        && (commit.fence.is_none() || commit.changes.iter().any(puts_root))
}

#[async_trait]
impl LocalAgentStore for ObservedStore {
    async fn commit(&self, commit: Commit) -> Result<Receipt> {
        let (Shared { store, project, .. }, hooks) = (&*self.0, self.0.hooks());
        let changes = match &commit {
            Commit::Tree(changes) if !hooks.is_empty() => changes,
            _ => return store.commit(commit).await,
        };
        let (root, may_be_last_commit) = (changes.tree.root(), may_be_last_commit(changes));
        let is_wanted = changes.events().any(|it| hooks.iter().any(|hook| hook.wants(&it.kind)));
        if may_be_last_commit {
            match outbox::retain(&**store, project, &root).await {
                Ok(()) => {}
                // The caller retries this error, as it would for the commit itself.
                Err(Error::Store(error @ StoreError::Unavailable { .. })) => return Err(error),
                Err(error) => tracing::warn!("hooks may miss events of agent {root}: {error}"),
            }
        }
        let receipt = store.commit(commit).await?;
        if may_be_last_commit || is_wanted {
            self.0.wake(root);
        }
        Ok(receipt)
    }

    async fn trees(&self, query: TreeQuery) -> Result<Page<TreeRecord>> {
        self.0.store.trees(query).await
    }

    async fn agents(&self, query: AgentQuery) -> Result<Page<Stored<AgentRecord>>> {
        self.0.store.agents(query).await
    }

    async fn runs(&self, query: RunQuery) -> Result<Page<Stored<RunRecord>>> {
        self.0.store.runs(query).await
    }

    async fn events(&self, query: EventQuery) -> Result<Page<Event>> {
        self.0.store.events(query).await
    }

    async fn blobs(&self, query: BlobQuery) -> Result<Page<BlobInfo>> {
        self.0.store.blobs(query).await
    }

    async fn blob(&self, tree: &TreeId, id: &BlobId) -> Result<Option<Bytes>> {
        self.0.store.blob(tree, id).await
    }

    async fn entries(&self, query: EntryQuery) -> Result<Page<Entry>> {
        self.0.store.entries(query).await
    }

    async fn changes(&self, query: ChangeQuery) -> Result<Changes> {
        self.0.store.changes(query).await
    }

    fn is_editable(&self) -> bool {
        self.0.store.is_editable()
    }

    async fn claim(&self, claim: Claim) -> Result<Claimed> {
        self.0.store.claim(claim).await
    }

    async fn renew(&self, lease: &Lease) -> Result<()> {
        self.0.store.renew(lease).await
    }

    async fn release(&self, lease: &Lease) -> Result<()> {
        self.0.store.release(lease).await
    }

    async fn watch(&self, watch: Watch) -> Result<()> {
        self.0.store.watch(watch).await
    }
}
