//! The fast path for a runner's stream of events.
//!
//! Appends that are queued at the same time are sent in one call and share one sync. No append is
//! delayed to fill a batch: a batch is whatever was queued while earlier batches were in progress.
//! A batch never reports why a commit failed. Each commit that it does not apply is sent separately
//! through the [general path](crate::commit).

use std::{borrow::Cow, sync::Arc};

use abide_store_api::{NewEvent, Receipt, Revision, Seq, TreeCommit};
use futures_util::{StreamExt, stream};
use tokio::{
    sync::{mpsc, oneshot},
    time::timeout,
};

use crate::{
    commit::{work_bytes, written_bytes},
    database::Database,
    request::Request,
    value::{Columns, counter, escape},
};

/// With two batches in progress, the server can process one while it syncs the other.
const MAX_CONCURRENT_BATCHES: usize = 2;
const MAX_BATCH_COMMITS: usize = 64;
/// A larger commit gains little from sharing a sync, and would delay the others.
const MAX_COMMIT_WORK_BYTES: usize = 128 << 10;

/// Whether a batch applied a commit.
pub(crate) enum Appended {
    Yes(Receipt),
    No,
    Maybe,
}

type Waiting = (Arc<TreeCommit>, oneshot::Sender<Appended>);

/// The queue of appends to batch. Its background task ends when it is dropped.
#[derive(Debug)]
pub(crate) struct Appender {
    database: Arc<Database>,
    queue: mpsc::UnboundedSender<Waiting>,
}

impl Appender {
    pub(crate) fn start(database: Arc<Database>) -> Self {
        let (queue, mut waiting) = mpsc::unbounded_channel();
        let batches = stream::poll_fn(move |context| waiting.poll_recv(context));
        let batches = batches.ready_chunks(MAX_BATCH_COMMITS);
        let sender = database.clone();
        tokio::spawn(
            batches.for_each_concurrent(MAX_CONCURRENT_BATCHES, move |batch| {
                send(sender.clone(), batch)
            }),
        );
        Self { database, queue }
    }

    /// Applies a valid `commit` in a batch, if it is a small conditional append whose conditions
    /// hold.
    pub(crate) async fn try_append(&self, commit: &Arc<TreeCommit>) -> Appended {
        let fits = commit.guards_itself()
            && commit.skip == 0
            && commit.events().count() == commit.changes.len()
            && work_bytes(commit) <= MAX_COMMIT_WORK_BYTES;
        let (reply, answer) = oneshot::channel();
        if !fits || self.queue.send((commit.clone(), reply)).is_err() {
            return Appended::No;
        }
        match timeout(self.database.attempt_timeout(), answer).await {
            Ok(Ok(appended)) => appended,
            _ => Appended::Maybe,
        }
    }
}

async fn send(database: Arc<Database>, mut batch: Vec<Waiting>) {
    batch.retain(|(_, reply)| !reply.is_closed());
    if batch.is_empty() {
        return;
    }
    batch.sort_by(|(a, _), (b, _)| a.tree.cmp(&b.tree));
    let revisions: Vec<i64> = match database
        .attempt(&call(&batch), database.attempt_timeout())
        .await
    {
        Ok(rows) => rows.first().and_then(|row| row.value("revisions").ok()).unwrap_or_default(),
        Err(failure) if failure.may_have_applied() => Vec::new(),
        Err(_) => vec![0; batch.len()],
    };
    for (i, (commit, reply)) in batch.into_iter().enumerate() {
        let appended = match revisions.get(i) {
            None => Appended::Maybe,
            Some(0) => Appended::No,
            Some(revision) => Appended::Yes(Receipt {
                revision: Revision(revision.cast_unsigned()),
                last_seq: Seq(commit.after.unwrap_or_default().0 + commit.changes.len() as u64),
            }),
        };
        reply.send(appended).ok();
    }
}

fn call(batch: &[Waiting]) -> Request<'_> {
    let commits = || batch.iter().map(|(commit, _)| &**commit);
    let events = || commits().flat_map(TreeCommit::events);
    let numbers = |field: fn(&TreeCommit) -> i64| commits().map(field).collect::<Vec<_>>();
    let labels = |field: fn(&NewEvent) -> Cow<'_, str>| events().map(field).collect::<Vec<_>>();
    let (mut positions, mut seqs, mut ranks) = (Vec::new(), Vec::new(), Vec::new());
    for (position, commit) in (1..).zip(commits()) {
        let after = commit.after.unwrap_or_default().0;
        for (count, event) in (1..).zip(commit.events()) {
            let rank = commit.events().take(count).filter(|it| it.run == event.run).count();
            positions.push(position);
            seqs.push(counter(after.saturating_add(count as u64)));
            ranks.push(counter(rank as u64));
        }
    }
    Request::new("CALL abide.append(?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)")
        .bind(commits().map(|commit| escape(commit.tree.as_str())).collect::<Vec<_>>())
        .bind(numbers(|commit| commit.id.0.cast_signed()))
        .bind(numbers(|commit| commit.fence.map_or(0, |fence| fence.0.cast_signed())))
        .bind(numbers(|commit| counter(commit.after.unwrap_or_default().0)))
        .bind(numbers(|commit| counter(commit.changes.len() as u64)))
        .bind(positions)
        .bind(seqs)
        .bind(ranks)
        .bind(labels(|event| escape(event.run.as_str())))
        .bind(labels(|event| escape(&event.kind)))
        .bind(events().map(|event| event.key.as_deref().map(escape)).collect::<Vec<_>>())
        .bind(events().map(|event| event.at.0).collect::<Vec<_>>())
        .bind(events().map(|event| event.payload.as_str()).collect::<Vec<_>>())
        .work_bytes(commits().map(work_bytes).sum())
        .sent_bytes(commits().map(written_bytes).sum())
}
