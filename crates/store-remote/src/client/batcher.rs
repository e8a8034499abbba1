//! Batches small commits into one request, because a request costs more than a commit.
//!
//! No commit is delayed to fill a batch. A commit waits only while [`MAX_REQUESTS`] requests are in
//! progress, and is then sent with all the others that were queued in the meantime.

use std::sync::Arc;

use abide_store_api::{Receipt, Result};
use tokio::{
    sync::{mpsc, oneshot},
    task::JoinSet,
};

use super::transport::Transport;
use crate::wire::{
    self, Outcome,
    commits::{self, Encoded, MAX_COMMITS},
    path,
};

/// The limit on concurrent batches. Two keep the store busy while a reply is in transit, and more
/// would make the batches smaller.
const MAX_REQUESTS: usize = 2;

/// A larger commit is sent in its own request, so that it does not delay other commits.
const MAX_BATCHED_COMMIT_BYTES: usize = 64 << 10;

/// A batch accepts no more commits once it reaches this size. Requests therefore stay under 1 MiB,
/// a common body limit in proxies, and batching never causes a commit to be rejected.
const FULL_BATCH_BYTES: usize = 512 << 10;

#[derive(Clone)]
pub(super) struct Batcher {
    transport: Arc<Transport>,
    queue: mpsc::UnboundedSender<Waiting>,
}

struct Waiting {
    commit: Encoded,
    reply: oneshot::Sender<Result<Receipt>>,
}

impl Batcher {
    /// Spawns the batching task, which ends when the last clone of the batcher is dropped.
    pub(super) fn start(transport: Arc<Transport>) -> Self {
        let (queue, waiting) = mpsc::unbounded_channel();
        tokio::spawn(dispatch(transport.clone(), waiting));
        Self { transport, queue }
    }

    /// Makes one attempt at `commit`.
    pub(super) async fn send(&self, commit: Encoded) -> Result<Receipt> {
        let (reply, answer) = oneshot::channel();
        let waiting = Waiting { commit, reply };
        if waiting.commit.size_bytes() > MAX_BATCHED_COMMIT_BYTES {
            deliver(self.transport.clone(), vec![waiting]).await;
        } else if let Err(unsent) = self.queue.send(waiting) {
            // The batching task is gone, because the runtime that connected the store has shut
            // down.
            deliver(self.transport.clone(), vec![unsent.0]).await;
        }
        answer.await.map_err(|_| self.transport.unavailable("the commit got no answer"))?
    }
}

async fn dispatch(transport: Arc<Transport>, mut queue: mpsc::UnboundedReceiver<Waiting>) {
    let mut requests = JoinSet::new();
    while let Some(first) = queue.recv().await {
        if requests.len() == MAX_REQUESTS {
            requests.join_next().await;
        }
        let (mut batch, mut size_bytes, mut next) = (Vec::new(), 0, Some(first));
        while let Some(waiting) = next.take() {
            size_bytes += waiting.commit.size_bytes();
            batch.push(waiting);
            if batch.len() < MAX_COMMITS && size_bytes < FULL_BATCH_BYTES {
                next = queue.try_recv().ok();
            }
        }
        requests.spawn(deliver(transport.clone(), batch));
    }
}

/// Sends one request, and passes each commit's result to its caller.
async fn deliver(transport: Arc<Transport>, batch: Vec<Waiting>) {
    let wanted = batch.into_iter().filter(|waiting| !waiting.reply.is_closed());
    let (commits, replies): (Vec<_>, Vec<_>) = wanted.map(|it| (it.commit, it.reply)).unzip();
    if commits.is_empty() {
        return;
    }
    let outcomes =
        transport.json::<Vec<Outcome>>(path::COMMIT, wire::BINARY, commits::join(&commits));
    let results = match outcomes.await {
        Ok(outcomes) => outcomes.into_iter().map(Result::from).collect(),
        Err(error) => vec![Err(error); replies.len()],
    };
    for (reply, result) in replies.into_iter().zip(results) {
        reply.send(result).ok();
    }
}
