//! Ids and digests. Every id that a resumed run must find again is derived, not random.

use abide_store_api::{AgentId, BlobId, Fence, RunId, Timestamp, TreeId};
use sha2::{Digest as _, Sha256};

use crate::CallId;

/// Short enough to type, and long enough that a billion ids are unlikely to collide.
const ID_BYTES: usize = 10;

pub(crate) fn random() -> String {
    digest(&["random", &Fence::random().to_string(), &Fence::random().to_string()])
}

pub(crate) fn keyed_agent(project: &str, key: &str) -> AgentId {
    digest(&["agent", project, key]).into()
}

pub(crate) fn keyed_run(tree: &TreeId, key: &str, attempt: u32) -> RunId {
    digest(&["run", tree.as_str(), key, &attempt.to_string()]).into()
}

/// Returns the id of the call at `position` in reply number `reply` of a run.
pub(crate) fn call(run: &RunId, reply: u64, position: usize) -> CallId {
    let digest = digest(&["call", run.as_str(), &reply.to_string(), &position.to_string()]);
    format!("call_{digest}").as_str().into()
}

/// Returns the call id of the errand at `position` in an origin's list. `occasion` is the number of
/// the hold or stall that the errand reports, or 0.
pub(crate) fn errand(run: &RunId, position: usize, occasion: u32) -> CallId {
    format!(
        "call_{}",
        digest(&["errand", run.as_str(), &position.to_string(), &occasion.to_string()])
    )
    .as_str()
    .into()
}

/// Returns the ids of the subagent that a `task` call starts, and of the run that it starts.
pub(crate) fn subagent(parent: &RunId, call: &CallId) -> (AgentId, RunId) {
    let derive = |what| digest(&[what, parent.as_str(), call.as_str()]);
    (derive("subagent").into(), derive("subagent run").into())
}

/// Returns a run's request id, which is formatted as a UUID.
pub(crate) fn request(run: &RunId) -> String {
    let bytes = hash(&["request", run.as_str()]);
    uuid::Builder::from_custom_bytes(std::array::from_fn(|i| bytes[i])).into_uuid().to_string()
}

/// Returns the id of a root run's trace. A key gives the same run id in every store, so the id also
/// depends on the time at which the run was queued.
pub(crate) fn trace(run: &RunId, queued_at: Timestamp) -> [u8; 16] {
    let bytes = hash(&["trace", run.as_str(), &queued_at.0.to_string()]);
    std::array::from_fn(|i| bytes[i])
}

/// Returns the id of a span. `name` is the id of a run or a call, or the position of an event.
pub(crate) fn span(trace: [u8; 16], name: &str) -> [u8; 8] {
    let bytes = hash(&["span", &hex::encode(trace), name]);
    std::array::from_fn(|i| bytes[i])
}

pub(crate) fn blob(data: &[u8]) -> BlobId {
    hex::encode(Sha256::digest(data)).into()
}

/// Returns a short hash of a list of strings.
pub(crate) fn digest(parts: &[&str]) -> String {
    hex::encode(&hash(parts)[..ID_BYTES])
}

fn hash(parts: &[&str]) -> [u8; 32] {
    let mut hasher = Sha256::new();
    for part in parts {
        // The length distinguishes ["ab", "c"] from ["a", "bc"].
        hasher.update((part.len() as u64).to_le_bytes());
        hasher.update(part);
    }
    hasher.finalize().into()
}
