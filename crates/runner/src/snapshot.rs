//! Snapshots, which let a load skip the start of a long journal.
//!
//! A snapshot is the [`Tree`] that a replay of the root's events computed, without the events of
//! subagents. It is stored as a blob of the tree, and the root's record points to the latest one.
//! The state's types derive their encoding, and a snapshot is stored only if it decodes to an equal
//! state, so no field can be forgotten.

use abide_store_api::{
    self as store, BlobId, Bytes, Json, LocalAgentStore, Seq, StoreError, TreeId,
};
use serde::{Deserialize, Serialize};

use crate::{Result, ids, journal::codec, state::Tree};

/// Other code may compute another state from the same events.
const BUILD: &str = concat!(env!("CARGO_PKG_VERSION"), "+", env!("ABIDE_RUNNER_SOURCE"));
/// The approximate size of a stored event without its payload.
const EVENT_BYTES: usize = 200;

/// The part of a root's record that names the latest snapshot.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Pointer {
    pub(crate) blob: BlobId,
    /// The last event that the snapshot covers.
    pub(crate) seq: Seq,
    /// The number of the root's runs that were queued up to that event.
    pub(crate) turn: i64,
    /// Whether the previous snapshot was unusable.
    pub(crate) is_replacement: bool,
}

#[derive(Serialize, Deserialize)]
struct Snapshot<T> {
    build: String,
    /// The [`digest`] of the last event that the snapshot covers.
    last_event: String,
    tree: T,
}

/// Encodes `tree`, which covers the events up to `last`. Returns `None` if it does not read back.
pub(crate) fn encode(tree: &Tree, last: &store::Event) -> Option<Bytes> {
    let snapshot = Snapshot { build: BUILD.to_owned(), last_event: digest(last), tree };
    let data = serde_json::to_vec(&snapshot).ok()?;
    (decode(&data, last)? == *tree).then(|| data.into())
}

/// Decodes a snapshot, if this build computed it from a journal that ended with `last`.
pub(crate) fn decode(data: &[u8], last: &store::Event) -> Option<Tree> {
    let Snapshot { build, last_event, tree } =
        serde_json::from_slice::<Snapshot<Tree>>(data).ok()?;
    (build == BUILD && last_event == digest(last)).then_some(tree)
}

/// Reads a snapshot's blob, or returns `None` if it is missing or damaged.
pub(crate) async fn read(
    store: &dyn LocalAgentStore,
    tree: &TreeId,
    pointer: &Pointer,
) -> Result<Option<Bytes>> {
    match store.blob(tree, &pointer.blob).await {
        Err(error @ StoreError::Unavailable { .. }) => Err(error.into()),
        read => Ok(read.ok().flatten().filter(|data| ids::blob(data) == pointer.blob)),
    }
}

/// Returns about how many bytes an event with this payload adds to the journal.
pub(crate) fn event_bytes(payload: &Json) -> usize {
    EVENT_BYTES + codec::size_bytes(payload)
}

fn digest(event: &store::Event) -> String {
    let store::Event { seq, run, kind, at, payload, .. } = event;
    ids::digest(&[&seq.to_string(), run.as_str(), kind, &at.0.to_string(), payload.as_str()])
}
