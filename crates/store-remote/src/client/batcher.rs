//! Lets small commits share a request, since a request costs more than a commit does.
//!
//! A commit never waits for company. It waits only while [`MAX_REQUESTS`] are under way, and then
//! leaves with all the others that came meanwhile.

use std::sync::Arc;

use abide_store_api::{Receipt, Result};
use tokio::{
    sync::{mpsc, oneshot},
    task::JoinSet,
};

use super::link::Link;
use crate::wire::{
    self, Outcome,
    commits::{self, Encoded, MAX_COMMITS},
    path,
};

/// Enough that the store has work while a reply travels, and few enough that requests fill up.
const MAX_REQUESTS: usize = 2;

/// A larger commit travels alone, so that it keeps no other waiting.
const MAX_SHARING_BYTES: usize = 64 << 10;

/// A request takes no more commits once it has this much. It stays under the 1 MiB at which
/// proxies start to refuse, so a commit is never refused for the size of its company.
const FULL_BYTES: usize = 512 << 10;

#[derive(Clone)]
pub(super) struct Batcher {
    link: Arc<Link>,
    queue: mpsc::UnboundedSender<Waiting>,
}

struct Waiting {
    commit: Encoded,
    reply: oneshot::Sender<Result<Receipt>>,
}

impl Batcher {
    /// Spawns a task, which ends with the last clone.
    pub(super) fn start(link: Arc<Link>) -> Self {
        let (queue, waiting) = mpsc::unbounded_channel();
        tokio::spawn(dispatch(link.clone(), waiting));
        Self { link, queue }
    }

    /// Makes one attempt at `commit`.
    pub(super) async fn send(&self, commit: Encoded) -> Result<Receipt> {
        let (reply, answer) = oneshot::channel();
        let waiting = Waiting { commit, reply };
        if waiting.commit.size_bytes() > MAX_SHARING_BYTES {
            deliver(self.link.clone(), vec![waiting]).await;
        } else if let Err(unsent) = self.queue.send(waiting) {
            // The runtime on which the store was connected has ended.
            deliver(self.link.clone(), vec![unsent.0]).await;
        }
        answer.await.map_err(|_| self.link.unavailable("the commit got no answer"))?
    }
}

async fn dispatch(link: Arc<Link>, mut queue: mpsc::UnboundedReceiver<Waiting>) {
    let mut requests = JoinSet::new();
    while let Some(first) = queue.recv().await {
        if requests.len() == MAX_REQUESTS {
            requests.join_next().await;
        }
        let (mut batch, mut size_bytes, mut next) = (Vec::new(), 0, Some(first));
        while let Some(waiting) = next.take() {
            size_bytes += waiting.commit.size_bytes();
            batch.push(waiting);
            if batch.len() < MAX_COMMITS && size_bytes < FULL_BYTES {
                next = queue.try_recv().ok();
            }
        }
        requests.spawn(deliver(link.clone(), batch));
    }
}

/// Sends one request, and gives each of its commits its own result.
async fn deliver(link: Arc<Link>, batch: Vec<Waiting>) {
    let wanted = batch.into_iter().filter(|waiting| !waiting.reply.is_closed());
    let (commits, replies): (Vec<_>, Vec<_>) = wanted.map(|it| (it.commit, it.reply)).unzip();
    if commits.is_empty() {
        return;
    }
    let outcomes = link.json::<Vec<Outcome>>(path::COMMIT, wire::BINARY, commits::join(&commits));
    let results = match outcomes.await {
        Ok(outcomes) => outcomes.into_iter().map(Result::from).collect(),
        Err(error) => vec![Err(error); replies.len()],
    };
    for (reply, result) in replies.into_iter().zip(results) {
        reply.send(result).ok();
    }
}
