use futures_util::TryStreamExt;

use super::{BATCH_BYTES, BATCH_CHANGES};
use crate::{
    Entry, EntryChange, EntryCommit, EntryQuery, Expect, LocalAgentStore, Result, StoreExt, Subject,
};

/// Pages of entries are not capped in bytes, so they are kept short.
const PAGE_ENTRIES: usize = 64;

/// What [`copy_entries`] did.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[must_use]
#[non_exhaustive]
pub struct CopiedEntries {
    /// How many the destination lacked, and now has.
    pub created: u64,
    /// How many it already had.
    pub unchanged: u64,
    /// Those that it has with another value, which it keeps.
    pub differing: Vec<Subject>,
}

/// Gives `to` every entry of `from` that it lacks.
///
/// It is safe to stop and to repeat. Each entry is copied as it stood when it was read. If another
/// writer creates one meanwhile, the copy stops with a [`Conflict`](crate::StoreError::Conflict).
pub async fn copy_entries(
    from: &dyn LocalAgentStore,
    to: &dyn LocalAgentStore,
) -> Result<CopiedEntries> {
    let mut copied = CopiedEntries::default();
    let (mut batch, mut batch_bytes) = (Vec::new(), 0);
    let query = EntryQuery { limit: Some(PAGE_ENTRIES), ..EntryQuery::default() };
    let mut entries = from.all_entries(query);
    while let Some(Entry { namespace, key, value, .. }) = entries.try_next().await? {
        match to.entry(&namespace, &key).await? {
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
