//! Checks that a tree's journal is consistent.

use std::{collections::BTreeSet, sync::Arc};

use abide_store_api::{AgentId, BlobId, EventRange, LocalAgentStore, Seq, StoreExt, overlap};
use futures_util::{TryStreamExt, stream};

use crate::{Result, journal::codec, load, records::ORIGIN, state::Tree};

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
    let id = &load::agent(store, root).await?.0;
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
    super::tree(store, root).await.map(drop)
}
