//! Converts events to and from the opaque form that a store saves.

use std::{collections::BTreeMap, iter};

use abide_store_api::{
    self as store, BlobId, Bytes, Json, LocalAgentStore, NewEvent, RunId, StoreError, StoreExt,
    Timestamp, TreeId, overlap,
};
use futures_util::{Stream, stream::BoxStream};
use serde::{
    Deserialize, Serialize,
    de::value::{MapAccessDeserializer, MapDeserializer},
};
use serde_json::value::RawValue;

use super::{Event, format};
use crate::ids;

/// A larger payload is stored as a blob.
const MAX_INLINE_BYTES: usize = 256 << 10;

/// The placeholder for a payload that is stored as a blob.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Spilled {
    #[serde(rename = "$blob")]
    blob: BlobId,
}

impl Spilled {
    fn of(payload: &Json) -> Option<Self> {
        // Search the text first, because decoding fails for nearly every payload, and failing is
        // slow.
        payload.as_str().contains("$blob").then(|| payload.decode().ok()).flatten()
    }
}

/// Returns the size of a stored payload. For one that is stored as a blob, this is a lower bound.
pub(crate) fn size_bytes(payload: &Json) -> usize {
    if Spilled::of(payload).is_some() { MAX_INLINE_BYTES } else { payload.as_str().len() }
}

/// Returns the key of a `CallHeld` event, which finds the hold without reading its whole run.
pub(crate) fn hold_key(number: u32) -> String {
    format!("hold:{number}")
}

/// Returns the key of a hold's answer. Keys are unique, so a hold cannot have two answers.
pub(crate) fn answer_key(number: u32) -> String {
    format!("answer:{number}")
}

/// Returns the key of a `CallTaken` event. Keys are unique, so only one client can be first.
pub(crate) fn take_key(number: u32) -> String {
    format!("take:{number}")
}

/// Returns the key of a `Steered` event, which finds the steer when its sender repeats it.
pub(crate) fn steer_key(id: &str) -> String {
    format!("steer:{id}")
}

/// Encodes `event` for an [`EventBatch`](super::EventBatch). A large payload is passed to
/// `put_blob`, and replaced by a reference to that blob.
pub(super) fn encode(
    run: &RunId,
    at: Timestamp,
    event: &Event,
    put_blob: impl FnOnce(Bytes) -> BlobId,
) -> NewEvent {
    let (kind, mut payload) = split(event);
    if payload.as_str().len() > MAX_INLINE_BYTES {
        payload = json(&Spilled { blob: put_blob(payload.as_str().to_owned().into()) });
    }
    let key = match event {
        Event::CallHeld(hold) => Some(hold_key(hold.number)),
        Event::CallTaken { number, .. } => Some(take_key(*number)),
        Event::Steered(steer) => Some(steer_key(&steer.id)),
        Event::HoldAnswered { number, .. } | Event::CallReturned { number, .. } => {
            Some(answer_key(*number))
        }
        _ => None,
    };
    NewEvent { run: run.clone(), kind, at, key, payload }
}

/// Returns an event's kind and its payload.
pub(super) fn split(event: &Event) -> (String, Json) {
    json(event)
        .decode::<BTreeMap<String, Json>>()
        .ok()
        .and_then(|mut tagged| tagged.pop_first())
        .expect("every event is written as an object with its kind as the one key")
}

pub(crate) async fn decode(
    store: &dyn LocalAgentStore,
    tree: &TreeId,
    stored: &store::Event,
) -> store::Result<Event> {
    Ok(decode_sized(store, tree, stored).await?.0)
}

/// Like [`decode`], but also returns the size of the whole payload.
pub(crate) async fn decode_sized(
    store: &dyn LocalAgentStore,
    tree: &TreeId,
    stored: &store::Event,
) -> store::Result<(Event, usize)> {
    let (event, size_bytes) = match Spilled::of(&stored.payload) {
        Some(Spilled { blob }) => {
            let data = get_blob(store, tree, &blob).await?;
            let payload = serde_json::from_slice(&data);
            (payload.and_then(|payload| parse(&stored.kind, payload)), data.len())
        }
        None => (parse(&stored.kind, stored.payload.as_raw()), stored.payload.as_str().len()),
    };
    if event.is_err() {
        // A newer release may have raised the tree's format since the caller checked it.
        format::check(store, tree).await?;
    }
    event.map(|event| (event, size_bytes)).map_err(|error| {
        StoreError::corrupt(format_args!("event {} of agent {tree}", stored.seq), error)
    })
}

/// Like [`decode`] for each of `events`, but overlaps the reads of those that are stored as blobs.
pub(crate) fn decode_each<'a>(
    store: &'a dyn LocalAgentStore,
    tree: &'a TreeId,
    events: impl Stream<Item = store::Result<store::Event>> + Send + 'a,
) -> BoxStream<'a, store::Result<(store::Event, Event)>> {
    let weight = |stored: &store::Event| if Spilled::of(&stored.payload).is_some() { 6 } else { 0 };
    overlap::each(events, weight, move |stored| async move {
        let event = decode(store, tree, &stored).await?;
        Ok((stored, event))
    })
}

/// Undoes [`encode`], given the blobs of the event's batch.
pub(super) fn decode_staged(staged: &NewEvent, blobs: &BTreeMap<BlobId, Bytes>) -> Event {
    let event = match Spilled::of(&staged.payload) {
        Some(Spilled { blob }) => {
            serde_json::from_slice(&blobs[&blob]).and_then(|payload| parse(&staged.kind, payload))
        }
        None => parse(&staged.kind, staged.payload.as_raw()),
    };
    event.expect("an event that this process has encoded can be decoded")
}

fn parse(kind: &str, payload: &RawValue) -> serde_json::Result<Event> {
    let tagged = MapDeserializer::new(iter::once((kind, payload)));
    Event::deserialize(MapAccessDeserializer::new(tagged))
}

/// Encodes one of the runner's own types, which always serialise successfully.
pub(crate) fn json(value: &impl Serialize) -> Json {
    Json::encode(value).expect("stored types have string keys and infallible serializers")
}

/// Reads a blob that the journal refers to, and verifies it against its id.
pub(crate) async fn get_blob(
    store: &dyn LocalAgentStore,
    tree: &TreeId,
    id: &BlobId,
) -> store::Result<Bytes> {
    let problem = match store.blob_contents(tree, id).await? {
        Some(data) if ids::blob(&data) == *id => return Ok(data),
        Some(_) => "its contents do not match its id",
        None => "it is missing",
    };
    Err(StoreError::corrupt(format_args!("blob {id} of agent {tree}"), problem))
}
