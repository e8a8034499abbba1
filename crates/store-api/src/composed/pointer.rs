//! The line of text that the record store contains in place of a blob.

use std::future::ready;

use bytes::Bytes;
use futures_util::TryStreamExt;
use sha2::{Digest, Sha256};

use crate::{BlobId, BlobInfo, LocalAgentStore, Result, StoreError, StoreExt, TreeId, overlap};

const MAGIC: &str = "abide-blob ";
const FORMAT: u32 = 1;

/// The maximum length of a pointer in any format. A larger blob cannot be a pointer, so it need not
/// be read to find out.
pub(super) const MAX_POINTER_BYTES: u64 = 256;

/// Blobs larger than this are hashed on the blocking thread pool.
const INLINE_HASH_BYTES: usize = 64 << 10;

/// Returns whether `bytes` are a pointer that a [`ComposedLocalAgentStore`] wrote in place of a
/// blob.
///
/// If a read returns a pointer, the caller has opened the record store without its blob store.
///
/// [`ComposedLocalAgentStore`]: crate::ComposedLocalAgentStore
pub fn is_blob_pointer(bytes: &[u8]) -> bool {
    !matches!(Pointer::decode(bytes), Ok(None))
}

/// Returns whether reading any blob of `tree` returns only a [pointer](is_blob_pointer).
///
/// # Errors
///
/// Fails if the store cannot be read.
pub async fn has_blob_pointers(store: &dyn LocalAgentStore, tree: &TreeId) -> Result<bool> {
    let blobs = store.all_blobs(tree.clone());
    let small = blobs.try_filter(|blob| ready(blob.size_bytes <= MAX_POINTER_BYTES));
    let read = |blob: BlobInfo| async move { store.blob(tree, &blob.id).await };
    let mut contents = overlap::each(small, |_| 1, read);
    while let Some(bytes) = contents.try_next().await? {
        if bytes.is_some_and(|bytes| is_blob_pointer(&bytes)) {
            return Ok(true);
        }
    }
    Ok(false)
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Pointer {
    /// The SHA-256 of the bytes in hex, which is their id in the blob store.
    pub hash: BlobId,
    pub size_bytes: u64,
}

impl Pointer {
    pub(super) async fn to(bytes: &Bytes) -> Result<Self> {
        let bytes = bytes.clone();
        let is_small = bytes.len() <= INLINE_HASH_BYTES;
        let hash = move || Self {
            hash: hex::encode(Sha256::digest(&bytes)).into(),
            size_bytes: bytes.len() as u64,
        };
        if is_small {
            return Ok(hash());
        }
        let hashed = tokio::task::spawn_blocking(hash).await;
        hashed.map_err(|cause| StoreError::unavailable("hashing a blob", cause))
    }

    pub(super) fn encode(&self) -> Bytes {
        format!("{MAGIC}{FORMAT} sha256:{} {}\n", self.hash, self.size_bytes).into()
    }

    /// Parses a pointer. Returns `None` if `bytes` are an ordinary blob.
    pub(super) fn decode(bytes: &[u8]) -> Result<Option<Self>> {
        match Self::split_format(bytes) {
            Some((FORMAT, fields)) => Ok(Self::from_fields(fields)),
            Some((found, _)) if found > FORMAT => {
                let place = "a pointer to a blob".to_owned();
                Err(StoreError::NewerFormat { place, found, supported: FORMAT })
            }
            _ => Ok(None),
        }
    }

    fn split_format(bytes: &[u8]) -> Option<(u32, &str)> {
        let is_short = bytes.len() as u64 <= MAX_POINTER_BYTES;
        let line = bytes.strip_prefix(MAGIC.as_bytes()).filter(|_| is_short)?;
        let (format, fields) = str::from_utf8(line).ok()?.trim_end().split_once(' ')?;
        Some((format.parse().ok()?, fields))
    }

    fn from_fields(fields: &str) -> Option<Self> {
        let (hash, size_bytes) = fields.strip_prefix("sha256:")?.split_once(' ')?;
        let pointer = Self { hash: hash.into(), size_bytes: size_bytes.parse().ok()? };
        (hash.len() == 64 && hash.bytes().all(|byte| byte.is_ascii_hexdigit())).then_some(pointer)
    }
}
