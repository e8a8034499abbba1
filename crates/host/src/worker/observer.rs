//! How a program follows what a worker does.

use abide_runner::{Outcome, Run, Update};
use abide_store_api::AgentId;
use abide_triggers::Round;
use async_trait::async_trait;
use futures_util::{
    StreamExt,
    stream::{self, BoxStream},
};
use tokio_util::sync::CancellationToken;

use crate::Error;

/// Receives a [`Worker`](super::Worker)'s progress. By default each method does nothing.
#[async_trait]
pub trait Observer: Send + Sync + 'static {
    /// Receives the updates of one tree while the worker runs it. It may return before they end.
    async fn follow(&self, _updates: &mut BoxStream<'_, Update>) {}

    /// Reports that the worker has released the tree of `root`.
    fn released(&self, _root: &AgentId, _ending: Ending) {}

    /// Reports one automation's round, during [`Worker::dispatch`](super::Worker::dispatch).
    fn round(&self, _round: &Round) {}

    /// Reports that every automation has been polled, with the rounds of that poll.
    fn polled(&self, _rounds: &[Round]) {}
}

/// The observer that ignores everything.
impl Observer for () {}

/// The reason that a worker released a tree.
#[derive(Debug)]
#[non_exhaustive]
pub enum Ending {
    /// The run ended or was suspended.
    Outcome(Box<Outcome>),
    /// The worker was stopped before the run began. The tree is still due.
    Stopped,
    /// The worker could not run the tree. A worker will try it again later.
    Postponed(Error),
}

/// Returns the updates of `run`, and suspends the run when `stop` is cancelled.
pub fn updates<'r>(run: &'r mut Run, stop: &'r CancellationToken) -> BoxStream<'r, Update> {
    let next = stream::unfold(run, move |run| async move {
        if let Some(update) = stop.run_until_cancelled(run.update()).await {
            return Some((update?, run));
        }
        run.suspend();
        Some((run.update().await?, run))
    });
    next.fuse().boxed()
}
