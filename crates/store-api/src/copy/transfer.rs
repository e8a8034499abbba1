//! Reads the source and passes the writer everything that the destination lacks. Each record is
//! passed after the records that it refers to.

use futures_util::{TryStreamExt, stream};

use super::{
    AttemptError, Difference, Side, TreeSnapshot,
    lookups::{agents_in, blob_weight, runs_in},
    writer::{ProgressMeter, Writer},
};
use crate::{Change, EventRange, Expect, LocalAgentStore, Seq, StoreExt, Stored, Subject, overlap};

/// Copies `source` to `to`. `found` is the destination's existing tree, if there is one, and must
/// be an earlier state of the source.
pub(super) async fn transfer(
    source: &TreeSnapshot<'_>,
    to: &dyn LocalAgentStore,
    found: Option<&TreeSnapshot<'_>>,
    meter: &mut ProgressMeter<'_>,
) -> Result<(), AttemptError> {
    let (from, tree) = (source.store, &source.head.id);
    if found.is_none() {
        // Fail early if the destination uses the root's id for a subagent.
        needed(&source.root, to.agent(&tree.root()).await?, Subject::Agent(tree.root()))?;
    }
    let mut writer = Writer::open(source, to, found, meter).await?;

    let mut agents = agents_in(to, from.all_agents(source.agents()));
    while let Some((agent, theirs)) = agents.try_next().await? {
        if agent.record.parent.is_some()
            && let Some(expect) = needed(&agent, theirs, Subject::Agent(agent.record.id.clone()))?
        {
            writer.push(Change::PutAgent(agent.record, expect)).await?;
        }
    }

    let mut runs = runs_in(to, from.all_runs(source.runs()));
    while let Some((run, theirs)) = runs.try_next().await? {
        if let Some(expect) = needed(&run, theirs, Subject::Run(run.record.id.clone()))? {
            writer.push(Change::PutRun(run.record, expect)).await?;
        }
    }

    // Both listings are sorted, and the destination's blobs are a subset of the source's.
    let (mut blobs, mut present) = (from.all_blobs(tree.clone()), to.all_blobs(tree.clone()));
    let (mut next_present, mut lacking) = (present.try_next().await?, Vec::new());
    while let Some(blob) = blobs.try_next().await? {
        if next_present.as_ref() == Some(&blob) {
            next_present = present.try_next().await?;
        } else {
            lacking.push(Ok(blob));
        }
    }
    let mut blobs = overlap::each(stream::iter(lacking), blob_weight, |blob| async move {
        from.blob(tree, &blob.id).await.map(|bytes| (blob.id, bytes))
    });
    while let Some((id, bytes)) = blobs.try_next().await? {
        let bytes = bytes.ok_or(AttemptError::Changed(Side::Source))?;
        writer.push(Change::PutBlob(id, bytes, Expect::Absent)).await?;
    }

    let copied = found.map_or(Seq::ZERO, |found| found.head.last_seq);
    let mut events = from.all_events(tree.clone(), EventRange::After(copied));
    while let Some(event) = events.try_next().await? {
        writer.skip_to(Seq(event.seq.0.saturating_sub(1))).await?;
        writer.push(Change::Append(event.into())).await?;
    }
    writer.finish().await
}

/// Returns the precondition for replacing `theirs` with `ours`, or `None` if they are already
/// equal.
fn needed<T: PartialEq>(
    ours: &Stored<T>,
    theirs: Option<Stored<T>>,
    subject: Subject,
) -> Result<Option<Expect>, AttemptError> {
    match theirs {
        None => Ok(Some(Expect::Absent)),
        Some(theirs) if theirs.tree != ours.tree => {
            Err(AttemptError::Differs(Difference::Record(subject)))
        }
        Some(theirs) => {
            Ok((theirs.record != ours.record).then_some(Expect::Version(theirs.version)))
        }
    }
}
