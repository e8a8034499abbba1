//! Group commit: the commits that arrive while a log is being synced share the next sync.

use std::{
    collections::{HashMap, hash_map::Entry},
    hash::Hash,
    mem,
    sync::{Arc, Mutex},
};

use abide_store_api::{Receipt, Result};
use tokio::sync::oneshot;

use crate::engine::locked;

type Reply = oneshot::Sender<Result<Receipt>>;

/// The queued commits `C` for each log `K`. A log has an entry in the map while it has a writer.
pub(crate) struct Batches<K, C>(Mutex<HashMap<K, Vec<(C, Reply)>>>);

impl<K: Clone + Eq + Hash, C> Batches<K, C> {
    pub(crate) fn new() -> Arc<Self> {
        Arc::new(Self(Mutex::default()))
    }

    /// Queues a commit. If the log has no writer yet, returns one, which the caller must run.
    pub(crate) fn join(self: &Arc<Self>, log: K, commit: C, reply: Reply) -> Option<Writer<K, C>> {
        match locked(&self.0).entry(log) {
            Entry::Occupied(mut waiting) => {
                waiting.get_mut().push((commit, reply));
                None
            }
            Entry::Vacant(idle) => {
                let log = Some(idle.key().clone());
                idle.insert(vec![(commit, reply)]);
                Some(Writer { batches: Arc::clone(self), log })
            }
        }
    }
}

/// The sole writer of one log's queued commits. Dropping it early fails the commits still queued.
pub(crate) struct Writer<K: Eq + Hash, C> {
    batches: Arc<Batches<K, C>>,
    /// `None` once the queue has been drained.
    log: Option<K>,
}

impl<K: Eq + Hash, C> Writer<K, C> {
    /// Calls `write` with each batch until the queue is empty. `write` returns one result per
    /// commit.
    pub(crate) fn run(mut self, write: impl Fn(&[C]) -> Vec<Result<Receipt>>) {
        let mut batch = self.next_batch();
        while !batch.is_empty() {
            let (commits, replies): (Vec<_>, Vec<_>) = batch.into_iter().unzip();
            for (reply, outcome) in replies.into_iter().zip(write(&commits)) {
                // The caller may have stopped waiting.
                reply.send(outcome).ok();
            }
            batch = self.next_batch();
        }
    }

    fn next_batch(&mut self) -> Vec<(C, Reply)> {
        let mut waiting = locked(&self.batches.0);
        let queue = self.log.as_ref().and_then(|log| waiting.get_mut(log));
        let batch = queue.map(mem::take).unwrap_or_default();
        if let Some(log) = self.log.take_if(|_| batch.is_empty()) {
            waiting.remove(&log);
        }
        batch
    }
}

impl<K: Eq + Hash, C> Drop for Writer<K, C> {
    fn drop(&mut self) {
        if let Some(log) = &self.log {
            locked(&self.batches.0).remove(log);
        }
    }
}

/// Returns one result for each of `count` commits. If the whole batch failed, each gets its error.
pub(crate) fn each(batch: Result<Vec<Result<Receipt>>>, count: usize) -> Vec<Result<Receipt>> {
    batch.unwrap_or_else(|error| vec![Err(error); count])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn commits_that_arrive_during_a_write_share_the_next_write() {
        let (batches, written) = (Batches::new(), Mutex::new(Vec::new()));
        let join = |log, commit| batches.join(log, commit, oneshot::channel().0);
        join("log", 1).unwrap().run(|commits| {
            if commits == [1] {
                assert!(join("log", 2).is_none() && join("log", 3).is_none());
                assert!(join("another log", 4).is_some());
            }
            locked(&written).push(commits.to_vec());
            each(Ok(vec![Ok(Receipt::default()); commits.len()]), commits.len())
        });
        assert_eq!(*locked(&written), [vec![1], vec![2, 3]]);
        assert!(join("log", 5).is_some());
    }

    #[test]
    fn dropping_a_writer_fails_its_queued_commits() {
        let (batches, (reply, mut outcome)) = (Batches::new(), oneshot::channel());
        drop(batches.join("log", (), reply));
        assert!(matches!(outcome.try_recv(), Err(oneshot::error::TryRecvError::Closed)));
    }
}
