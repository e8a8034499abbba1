use futures_util::TryStreamExt;

use super::{BATCH_BYTES, BATCH_CHANGES};
use crate::{
    Entry, EntryChange, EntryCommit, EntryQuery, Expect, LocalAgentStore, Result, StoreExt,
    Subject, blob_store::OWNER_NAMESPACE, overlap,
};

/// Pages of entries have no size limit in bytes, so a small page bounds the memory used.
const PAGE_ENTRIES: usize = 64;

/// The result of [`copy_entries`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[must_use]
#[non_exhaustive]
pub struct CopiedEntries {
    /// The number of entries that were added to the destination.
    pub created: u64,
    /// The number of entries that the destination already had with the same value.
    pub unchanged: u64,
    /// The entries that the destination has with a different value. These were not overwritten.
    pub differing: Vec<Subject>,
}

/// Copies every entry of `from` that `to` does not have, except for the
/// [names](OWNER_NAMESPACE) that `from` has in a blob store.
///
/// The copy can safely be interrupted and repeated. Each entry is copied with the value that it had
/// when it was read.
///
/// # Errors
///
/// Returns [`Conflict`](crate::StoreError::Conflict) if another writer creates one of the entries
/// in `to` during the copy. Errors from either store are returned unchanged.
pub async fn copy_entries(
    from: &dyn LocalAgentStore,
    to: &dyn LocalAgentStore,
) -> Result<CopiedEntries> {
    let mut copied = CopiedEntries::default();
    let (mut batch, mut batch_bytes) = (Vec::new(), 0);
    let query = EntryQuery { limit: Some(PAGE_ENTRIES), ..EntryQuery::default() };
    let find = |ours: Entry| async move {
        let theirs = to.entry(&ours.namespace, &ours.key).await?;
        Ok((ours, theirs))
    };
    let mut entries = overlap::each(from.all_entries(query), |_| 2, find);
    while let Some((Entry { namespace, key, value, .. }, theirs)) = entries.try_next().await? {
        match theirs {
            _ if namespace == OWNER_NAMESPACE => {}
            Some(theirs) if theirs.value == value => copied.unchanged += 1,
            Some(_) => copied.differing.push(Subject::Entry(namespace, key)),
            None => {
                copied.created += 1;
                batch_bytes += value.as_str().len();
                batch.push(EntryChange {
                    namespace,
                    key,
                    value: Some(value),
                    expect: Expect::Absent,
                });
            }
        }
        if batch.len() >= BATCH_CHANGES || batch_bytes >= BATCH_BYTES {
            to.commit(EntryCommit::new(batch.drain(..)).into()).await?;
            batch_bytes = 0;
        }
    }
    if !batch.is_empty() {
        to.commit(EntryCommit::new(batch).into()).await?;
    }
    Ok(copied)
}
