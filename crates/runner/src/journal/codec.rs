//! Events to and from a store's opaque form.

use std::{collections::BTreeMap, iter};

use abide_store_api::{
    self as store, BlobId, Bytes, Json, LocalAgentStore, NewEvent, RunId, StoreError, Timestamp,
    TreeId,
};
use serde::{
    Deserialize, Serialize,
    de::value::{MapAccessDeserializer, MapDeserializer},
};
use serde_json::value::RawValue;

use super::{Event, format};
use crate::ids;

/// A larger payload is kept as a blob.
const MAX_INLINE_BYTES: usize = 256 << 10;

/// The payload of an event whose real one is a blob.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Spilled {
    #[serde(rename = "$blob")]
    blob: BlobId,
}

impl Spilled {
    fn of(payload: &Json) -> Option<Self> {
        // Nearly every payload would fail to decode, and failing is slow.
        payload.as_str().contains("$blob").then(|| payload.decode().ok()).flatten()
    }
}

/// The key of the event that made a hold, by which it is found without reading its run.
pub(crate) fn hold_key(number: u32) -> String {
    format!("hold:{number}")
}

/// The key of a hold's answer, which also keeps it from having two.
pub(crate) fn answer_key(number: u32) -> String {
    format!("answer:{number}")
}

/// The key of the event by which a client took a call, which keeps two from both being first.
pub(crate) fn take_key(number: u32) -> String {
    format!("take:{number}")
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
        Event::HoldAnswered { number, .. } | Event::CallReturned { number, .. } => {
            Some(answer_key(*number))
        }
        _ => None,
    };
    NewEvent { run: run.clone(), kind, at, key, payload }
}

/// An event's kind and its payload.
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
    let event = match Spilled::of(&stored.payload) {
        Some(Spilled { blob }) => {
            let data = get_blob(store, tree, &blob).await?;
            serde_json::from_slice(&data).and_then(|payload| parse(&stored.kind, payload))
        }
        None => parse(&stored.kind, stored.payload.as_raw()),
    };
    if event.is_err() {
        // A newer release may have raised the tree's format since the caller checked it.
        format::check(store, tree).await?;
    }
    event.map_err(|error| {
        StoreError::corrupt(format_args!("event {} of agent {tree}", stored.seq), error)
    })
}

fn parse(kind: &str, payload: &RawValue) -> serde_json::Result<Event> {
    let tagged = MapDeserializer::new(iter::once((kind, payload)));
    Event::deserialize(MapAccessDeserializer::new(tagged))
}

/// Writes one of our own types, none of which can fail to be JSON.
pub(crate) fn json(value: &impl Serialize) -> Json {
    Json::encode(value).expect("stored types have string keys and infallible serializers")
}

/// Reads a blob that the journal names, and checks it against its name.
pub(crate) async fn get_blob(
    store: &dyn LocalAgentStore,
    tree: &TreeId,
    id: &BlobId,
) -> store::Result<Bytes> {
    let problem = match store.blob(tree, id).await? {
        Some(data) if ids::blob(&data) == *id => return Ok(data),
        Some(_) => "it does not hold what was stored; if blobs are kept apart, name their store",
        None => "it is missing",
    };
    Err(StoreError::corrupt(format_args!("blob {id} of agent {tree}"), problem))
}
