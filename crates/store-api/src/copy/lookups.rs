//! Finds the records of one store in the other, with overlapping reads.

use futures_util::{Stream, stream::BoxStream};

use crate::{AgentRecord, BlobInfo, LocalAgentStore, Result, RunRecord, StoreExt, Stored, overlap};

/// A record, and the other store's record with the same id, which may be in any tree.
type Pairs<'a, T> = BoxStream<'a, Result<(Stored<T>, Option<Stored<T>>)>>;

pub(super) fn agents_in<'a>(
    other: &'a dyn LocalAgentStore,
    agents: impl Stream<Item = Result<Stored<AgentRecord>>> + Send + 'a,
) -> Pairs<'a, AgentRecord> {
    let find = move |agent: Stored<AgentRecord>| async move {
        let found = other.agent(&agent.record.id).await?;
        Ok((agent, found))
    };
    overlap::each(agents, |_| 1, find)
}

pub(super) fn runs_in<'a>(
    other: &'a dyn LocalAgentStore,
    runs: impl Stream<Item = Result<Stored<RunRecord>>> + Send + 'a,
) -> Pairs<'a, RunRecord> {
    let find = move |run: Stored<RunRecord>| async move {
        let found = other.run(&run.record.id).await?;
        Ok((run, found))
    };
    overlap::each(runs, |_| 1, find)
}

/// Weighs a blob so that those which are read together have about 12 MiB.
pub(super) fn blob_weight(blob: &BlobInfo) -> usize {
    1 + usize::try_from(blob.size_bytes >> 17).unwrap_or(overlap::CAPACITY)
}
