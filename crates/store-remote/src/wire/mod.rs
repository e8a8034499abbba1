//! What crosses the wire. Queries, pages and leases cross as they serialize, and the rest is here.

// Each half of an encoding stays beside the other, though only the server uses some of them.
#![cfg_attr(not(feature = "server"), allow(dead_code))]

pub(crate) mod commits;
mod problem;

use abide_store_api::{BlobId, Receipt, Result, TreeId, Watch};
use serde::{Deserialize, Serialize};

pub(crate) use problem::Problem;

/// The version of the protocol.
pub(crate) const PROTOCOL: &str = "1";

/// Carries [`PROTOCOL`] both ways. It also tells our replies from those of a proxy or a stranger.
pub(crate) const PROTOCOL_HEADER: &str = "abide-store-protocol";

pub(crate) const JSON: &str = "application/json";
pub(crate) const BINARY: &str = "application/octet-stream";

/// The path of each operation.
pub(crate) mod path {
    pub(crate) const HELLO: &str = "/v1/store/hello";
    pub(crate) const COMMIT: &str = "/v1/store/commit";
    pub(crate) const TREES: &str = "/v1/store/trees";
    pub(crate) const AGENTS: &str = "/v1/store/agents";
    pub(crate) const RUNS: &str = "/v1/store/runs";
    pub(crate) const EVENTS: &str = "/v1/store/events";
    pub(crate) const BLOBS: &str = "/v1/store/blobs";
    pub(crate) const BLOB: &str = "/v1/store/blob";
    pub(crate) const ENTRIES: &str = "/v1/store/entries";
    pub(crate) const CLAIM: &str = "/v1/store/claim";
    pub(crate) const RENEW: &str = "/v1/store/renew";
    pub(crate) const RELEASE: &str = "/v1/store/release";
    pub(crate) const WATCH: &str = "/v1/store/watch";
}

/// The blob to read. Ids go in bodies, where no proxy decodes, tidies or logs them.
#[derive(Serialize, Deserialize)]
pub(crate) struct BlobAddress {
    pub(crate) tree: TreeId,
    pub(crate) id: BlobId,
}

/// One round of a watch. Its answer is whether the condition came to hold in time.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct LongPoll {
    pub(crate) until: Watch,
    pub(crate) wait_ms: u64,
}

/// What became of one of the commits in a request.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Outcome {
    Receipt(Receipt),
    Error(Problem),
}

impl From<Result<Receipt>> for Outcome {
    fn from(result: Result<Receipt>) -> Self {
        result.map_or_else(|error| Self::Error(error.into()), Self::Receipt)
    }
}

impl From<Outcome> for Result<Receipt> {
    fn from(outcome: Outcome) -> Self {
        match outcome {
            Outcome::Receipt(receipt) => Ok(receipt),
            Outcome::Error(problem) => Err(problem.into()),
        }
    }
}

pub(crate) fn to_json(value: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(value).expect("wire types hold no maps and nothing else that JSON refuses")
}
