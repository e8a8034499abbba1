//! Size limits. Every store enforces the same limits, so data that fits in one store fits in all.

use std::time::Duration;

/// The maximum length of an id, a key, a namespace or an indexed label such as a status.
pub const MAX_ID_BYTES: usize = 512;

/// The maximum number of changes in one commit.
pub const MAX_CHANGES: usize = 10_000;

/// The maximum total size of the JSON payloads, bodies and values in one commit.
pub const MAX_COMMIT_JSON_BYTES: usize = 32 << 20;

/// The maximum total size of the blobs in one commit, and therefore of a single blob.
pub const MAX_COMMIT_BLOB_BYTES: usize = 256 << 20;

/// The maximum size of an entry's value.
pub const MAX_ENTRY_BYTES: usize = 1 << 20;

/// The maximum number of sequence numbers that one commit may [skip](crate::TreeCommit::skip).
pub const MAX_SKIP: u64 = u32::MAX as u64;

/// The maximum number of items in a page. A query's larger `limit` is reduced to this.
pub const MAX_PAGE_ITEMS: usize = 1_000;

/// A page of events ends as soon as the total size of its payloads reaches this many bytes.
pub const PAGE_PAYLOAD_BYTES: usize = 4 << 20;

/// How long a store must remember a commit's id, unless its tree is deleted first.
pub const RETRY_WINDOW: Duration = Duration::from_secs(24 * 60 * 60);
