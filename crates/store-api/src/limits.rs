//! The bounds that every store enforces alike, so that what fits in one fits in all.

use std::time::Duration;

/// The longest id, key, namespace, or indexed label such as a status.
pub const MAX_ID_BYTES: usize = 512;

/// The most changes in one commit.
pub const MAX_CHANGES: usize = 10_000;

/// The most JSON in one commit: its payloads, bodies and values together.
pub const MAX_COMMIT_JSON_BYTES: usize = 32 << 20;

/// The most blob data in one commit, and so the largest blob.
pub const MAX_COMMIT_BLOB_BYTES: usize = 256 << 20;

/// The largest value of an entry.
pub const MAX_ENTRY_BYTES: usize = 1 << 20;

/// The most sequence numbers that one commit may [skip](crate::TreeCommit::skip).
pub const MAX_SKIP: u64 = u32::MAX as u64;

/// The most items in a page. A larger limit is read as this one.
pub const MAX_PAGE_ITEMS: usize = 1_000;

/// A page of events ends with the event that brings its payloads to this size.
pub const PAGE_PAYLOAD_BYTES: usize = 4 << 20;

/// How long a store must remember a commit's id, unless its tree is deleted first.
pub const RETRY_WINDOW: Duration = Duration::from_secs(24 * 60 * 60);
