//! The wire format. Queries, pages and leases use their own serde form, and the rest is defined
//! here.

// Each encoder stays next to its decoder, although only the server uses some of them.
#![cfg_attr(not(feature = "server"), allow(dead_code))]

pub(crate) mod commits;
mod problem;

use abide_store_api::{BlobId, Receipt, Result, TreeId, Watch};
use serde::{Deserialize, Serialize};

pub(crate) use problem::Problem;

/// The version of the protocol.
pub(crate) const PROTOCOL: &str = "1";

/// The header that carries [`PROTOCOL`] in both directions. It also distinguishes the store's
/// replies from those of a proxy or an unrelated server.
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

/// The blob to read. Ids are sent in the body, where proxies do not decode, normalise or log them.
#[derive(Serialize, Deserialize)]
pub(crate) struct BlobAddress {
    pub(crate) tree: TreeId,
    pub(crate) id: BlobId,
}

/// One long poll of a watch. The reply is whether the condition became true within `wait_ms`.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct LongPoll {
    pub(crate) until: Watch,
    pub(crate) wait_ms: u64,
}

/// The result of one of the commits in a request.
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
    serde_json::to_vec(value).expect("wire types contain only values that JSON can represent")
}
