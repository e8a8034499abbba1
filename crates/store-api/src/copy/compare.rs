//! Decides whether a tree at the destination can be updated without losing data.

use futures_util::{Stream, TryStreamExt};

use super::{
    Difference, TreeSnapshot,
    lookups::{agents_in, blob_weight, runs_in},
};
use crate::{
    AgentQuery, BlobInfo, Event, EventRange, Result, RunQuery, Seq, StoreExt, Subject, overlap,
};

/// The state of the destination's tree relative to the source's.
pub(super) enum CopyComparison {
    Same,
    /// The destination is an earlier state of the source, or a partial copy that can be resumed.
    Behind,
    /// The destination is a partial copy that contains data that the source has since dropped.
    Outdated,
    /// The destination contains something that a copy would overwrite.
    Diverged(Difference),
}

pub(super) async fn compare(
    source: &TreeSnapshot<'_>,
    found: &TreeSnapshot<'_>,
) -> Result<CopyComparison> {
    let mut comparer = Comparer { source, found, newer_agent: false, shared_records: 0 };
    let difference = match comparer.events().await? {
        None => comparer.records().await?,
        difference => difference,
    };
    Ok(match difference {
        None if comparer.source_is_later() || comparer.source_has_more().await? => {
            CopyComparison::Behind
        }
        None => CopyComparison::Same,
        // Even a partial copy is preserved if its history differs from this source's.
        Some(it @ (Difference::Event(_) | Difference::Ahead(_))) => CopyComparison::Diverged(it),
        Some(_) if found.is_partial() => CopyComparison::Outdated,
        Some(difference) => CopyComparison::Diverged(difference),
    })
}

/// Compares two trees by looking up each of the destination's records in the source.
struct Comparer<'a> {
    source: &'a TreeSnapshot<'a>,
    found: &'a TreeSnapshot<'a>,
    newer_agent: bool,
    /// The number of agents, runs and blobs that both sides have.
    shared_records: usize,
}

impl Comparer<'_> {
    fn source_has_later_events(&self) -> bool {
        self.found.is_partial() || self.source.head.last_seq > self.found.head.last_seq
    }

    fn source_is_later(&self) -> bool {
        self.source_has_later_events() || self.newer_agent
    }

    async fn events(&self) -> Result<Option<Difference>> {
        let (source_end, found_end) = (self.source.head.last_seq, self.found.head.last_seq);
        let [mut ours, mut theirs] = [self.source, self.found]
            .map(|it| it.store.all_events(it.head.id.clone(), EventRange::After(Seq::ZERO)));
        let (mut our, mut their) = (ours.try_next().await?, theirs.try_next().await?);
        let mut deleted = None;
        while let Some(seq) = our.iter().chain(&their).map(|event| event.seq).min()
            && seq <= source_end.min(found_end)
        {
            let pair = [&mut our, &mut their].map(|it| it.take_if(|event| event.seq == seq));
            match pair {
                // Ignore the index, which is determined by the earlier events that were compared.
                [Some(a), Some(b)] if a != (Event { index: a.index, ..b.clone() }) => {
                    return Ok(Some(Difference::Event(seq)));
                }
                [Some(_), Some(_)] => {}
                _ => deleted = deleted.or(Some(Difference::DeletedEvent(seq))),
            }
            if our.is_none() {
                our = ours.try_next().await?;
            }
            if their.is_none() {
                their = theirs.try_next().await?;
            }
        }
        Ok(if found_end > source_end { Some(Difference::Ahead(source_end)) } else { deleted })
    }

    async fn records(&mut self) -> Result<Option<Difference>> {
        if let Some(difference) = self.agents().await? {
            return Ok(Some(difference));
        }
        if let Some(difference) = self.runs().await? {
            return Ok(Some(difference));
        }
        let [ours, theirs] = [self.source, self.found].map(|it| (&it.head.queue, it.head.due_at));
        if ours != theirs && !self.source_is_later() {
            return Ok(Some(Difference::Schedule));
        }
        self.blobs().await
    }

    async fn agents(&mut self) -> Result<Option<Difference>> {
        let mut agents =
            agents_in(self.source.store, self.found.store.all_agents(self.found.agents()));
        while let Some((theirs, ours)) = agents.try_next().await? {
            let subject = Subject::Agent(theirs.record.id.clone());
            let Some(ours) = ours.filter(|ours| ours.tree == theirs.tree) else {
                return Ok(Some(Difference::Extra(subject)));
            };
            let age = ours.record.updated_at.cmp(&theirs.record.updated_at);
            let supersedes = age.is_gt() || (age.is_eq() && self.source_has_later_events());
            if ours.record != theirs.record && !supersedes {
                return Ok(Some(Difference::Record(subject)));
            }
            self.newer_agent |= age.is_gt();
            self.shared_records += 1;
        }
        Ok(None)
    }

    async fn runs(&mut self) -> Result<Option<Difference>> {
        let mut runs = runs_in(self.source.store, self.found.store.all_runs(self.found.runs()));
        while let Some((theirs, ours)) = runs.try_next().await? {
            let subject = Subject::Run(theirs.record.id.clone());
            match ours.filter(|ours| ours.tree == theirs.tree) {
                None => return Ok(Some(Difference::Extra(subject))),
                Some(ours) if ours.record != theirs.record && !self.source_is_later() => {
                    return Ok(Some(Difference::Record(subject)));
                }
                Some(_) => self.shared_records += 1,
            }
        }
        Ok(None)
    }

    async fn blobs(&mut self) -> Result<Option<Difference>> {
        let (source, found, tree) = (self.source.store, self.found.store, &self.found.head.id);
        let compare = |blob: BlobInfo| async move {
            Ok(match source.blob(tree, &blob.id).await? {
                None => Some(Difference::Extra(Subject::Blob(blob.id))),
                ours if ours != found.blob(tree, &blob.id).await? => {
                    Some(Difference::Record(Subject::Blob(blob.id)))
                }
                Some(_) => None,
            })
        };
        let mut compared = overlap::each(found.all_blobs(tree.clone()), blob_weight, compare);
        while let Some(difference) = compared.try_next().await? {
            match difference {
                Some(difference) => return Ok(Some(difference)),
                None => self.shared_records += 1,
            }
        }
        Ok(None)
    }

    async fn source_has_more(&self) -> Result<bool> {
        async fn count<T>(items: impl Stream<Item = Result<T>>) -> Result<usize> {
            items.try_fold(0, |count, _| std::future::ready(Ok(count + 1))).await
        }
        let TreeSnapshot { store, head, .. } = self.source;
        let records = count(store.all_agents(self.source.agents())).await?
            + count(store.all_runs(self.source.runs())).await?
            + count(store.all_blobs(head.id.clone())).await?;
        Ok(records > self.shared_records)
    }
}

impl TreeSnapshot<'_> {
    pub(super) fn agents(&self) -> AgentQuery {
        AgentQuery { tree: Some(self.head.id.clone()), ..AgentQuery::default() }
    }

    pub(super) fn runs(&self) -> RunQuery {
        RunQuery { tree: Some(self.head.id.clone()), ..RunQuery::default() }
    }
}
