//! Checks that a tree's journal is consistent.

use std::{collections::BTreeSet, sync::Arc};

use abide_store_api::{
    AgentId, BlobId, EventRange, LocalAgentStore, Receipt, Seq, StoreError, StoreExt, TreeId,
    overlap,
};
use futures_util::{TryStreamExt, stream};

use crate::{
    Result,
    journal::codec,
    load::{
        self,
        root::{self, Hints},
    },
    records::{AgentRow, ORIGIN},
    state::Tree,
};

/// Checks a tree by replaying its whole journal and reading every blob that the journal refers to.
///
/// A tree that another kind of program wrote is skipped.
///
/// # Errors
///
/// Returns the first problem that it finds, and otherwise fails like [`agent`](super::agent).
pub async fn verify(store: &Arc<dyn LocalAgentStore>, root: &AgentId) -> Result<()> {
    if store.agent(root).await?.is_none_or(|stored| stored.record.origin != ORIGIN) {
        return Ok(());
    }
    let store = &**store;
    let (id, row) = &load::agent(store, root).await?;
    let (mut state, mut blobs) = (Tree::new(root.clone()), BTreeSet::new());
    let events = store.all_events(id.clone(), EventRange::After(Seq::ZERO));
    let mut events = codec::decode_each(store, id, events);
    while let Some((stored, event)) = events.try_next().await? {
        blobs.extend(event.blobs());
        load::replay_decoded(store, &mut state, &stored, event).await?;
    }
    let blobs: Vec<_> = blobs.into_iter().map(Ok).collect();
    let check = |blob: BlobId| async move { codec::get_blob(store, id, &blob).await.map(drop) };
    overlap::each(stream::iter(blobs), |_| 12, check).try_collect::<()>().await?;
    compare_snapshot(store, id, row).await?;
    super::tree(store, root).await.map(drop)
}

/// Fails if loading from the tree's snapshot gives another state than a full replay.
async fn compare_snapshot(store: &dyn LocalAgentStore, id: &TreeId, row: &AgentRow) -> Result<()> {
    let hints = Hints::of(store, row);
    if hints.snapshot.is_none() {
        return Ok(());
    }
    let record = store.tree(id).await?.ok_or_else(|| load::no_agent(&row.id))?;
    let at = Receipt { revision: record.revision, last_seq: record.last_seq };
    let resumed = root::replay(store, id, at, &hints).await?.tree;
    if resumed != root::replay(store, id, at, &Hints::default()).await?.tree {
        let problem = "it differs from the journal: fork the agent to continue without it";
        return Err(StoreError::corrupt(format_args!("the snapshot of agent {id}"), problem).into());
    }
    Ok(())
}
