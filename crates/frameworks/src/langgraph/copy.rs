//! Copies a thread to a new thread, which shares no records with it.

use std::collections::HashMap;

use abide_store_api::{
    Change, Conflict, EventRange, Expect, NewEvent, Seq, StoreError, StoreExt, Subject,
    copy::COPYING,
};
use futures_util::TryStreamExt;
use serde::Deserialize;

use super::{
    Store,
    batches::{Batches, Thread},
    record::{Address, CHECKPOINT, Checkpoint, HIDDEN, Named, Namespace},
    retrying,
};
use crate::{Failure, Result, import::Imported};

#[derive(Deserialize)]
pub(super) struct CopyThread {
    project: String,
    from: String,
    to: String,
}

pub(super) async fn copy(store: &Store, call: &CopyThread) -> Result<()> {
    let source = &Address::root(&call.project, &call.from);
    let counts = &mut Imported::default();
    between(store, source, store, &call.to, counts).await
}

/// Copies the thread `source` of the store `from` to the thread `target` of the store `to`, and
/// adds what it wrote to `counts`. Does nothing if the target already has the source's heads.
pub(super) async fn between(
    from: &Store,
    source: &Address,
    to: &Store,
    target: &str,
    counts: &mut Imported,
) -> Result<()> {
    let copy = retrying(|| Duplicate::read(from, source, target)).await?;
    let root = Address::root(&source.project, target);
    let mut batches = Batches { store: to, tree: root.tree(), last_seq: Seq::ZERO };
    if let Some(tree) = to.tree(&root.tree()).await? {
        batches.last_seq = tree.last_seq;
    }
    match Namespace::read(to, &root).await? {
        _ if copy.heads.is_empty() => return Ok(()),
        None => {}
        Some(found) if found.status == COPYING => batches.apply(vec![Change::DeleteTree]).await?,
        Some(_) => {
            for (address, id) in &copy.heads {
                if Checkpoint::read(to, address, id).await?.is_none() {
                    let problem =
                        format!("thread {target:?} already exists, with other checkpoints");
                    return Err(Failure::Conflict(problem));
                }
            }
            counts.unchanged_agents += copy.agents.len() as u64;
            return Ok(());
        }
    }
    counts.agents += copy.agents.len() as u64;
    for change in &copy.changes {
        match change {
            Change::PutRun(..) => counts.runs += 1,
            Change::Append(_) => counts.events += 1,
            Change::PutBlob(..) => counts.blobs += 1,
            _ => {}
        }
    }
    batches.apply(copy.changes).await?;
    batches.apply(copy.agents).await
}

/// A thread's records, with the ids that they have in the target.
#[derive(Default)]
struct Duplicate {
    /// Creates everything, with the agents marked as unfinished.
    changes: Vec<Change>,
    /// Marks the agents as finished. The root is last.
    agents: Vec<Change>,
    heads: Vec<(Address, String)>,
}

impl Duplicate {
    async fn read(store: &Store, source: &Address, target: &str) -> Result<Self> {
        let (tree, mut copy) = (source.tree(), Self::default());
        let Some(thread) = Thread::read(store, &tree).await? else { return Ok(copy) };
        let mut new_ids = HashMap::new();
        for (mut namespace, runs) in thread.namespaces {
            namespace.body.address.thread = target.to_owned();
            let address = namespace.body.address.clone();
            copy.agents.push(namespace.put());
            copy.heads.extend(namespace.body.head.take().map(|head| (address.clone(), head.id)));
            namespace.status = COPYING.to_owned();
            copy.changes.push(namespace.put());
            for run in runs {
                let record = if run.status == CHECKPOINT || run.status == HIDDEN {
                    let checkpoint =
                        Checkpoint { address: address.clone(), ..Checkpoint::of(&run)? };
                    checkpoint.record(run.turn, &run.status)
                } else {
                    address.unlisted_run(&run.status, &Named::of(&run)?.id)
                };
                new_ids.insert(run.id, record.id.clone());
                copy.changes.push(Change::PutRun(record, Expect::Absent));
            }
        }
        copy.agents.reverse();

        let mut events = store.all_events(tree.clone(), EventRange::After(Seq::ZERO));
        while let Some(event) = events.try_next().await? {
            if let Some(run) = new_ids.get(&event.run).cloned() {
                copy.changes.push(Change::Append(NewEvent { run, ..event.into() }));
            }
        }
        let mut blobs = store.all_blobs(tree.clone());
        while let Some(blob) = blobs.try_next().await? {
            if let Some(data) = store.blob_contents(&tree, &blob.id).await? {
                copy.changes.push(Change::PutBlob(blob.id, data, Expect::Any));
            }
        }
        if store.tree(&tree).await?.is_none_or(|now| now.last_seq != thread.last_seq) {
            return Err(StoreError::from(Conflict::Changed(Subject::Tree(tree.clone()))).into());
        }
        Ok(copy)
    }
}
