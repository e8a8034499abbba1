use std::{
    mem,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
};

use abide_store_api::{AgentId, LocalAgentStore, RunId};
use futures_util::Stream;
use tokio::{sync::mpsc, task::JoinHandle};
use tokio_util::sync::CancellationToken;

use crate::{
    AgentOptions, Outcome, Result, Update,
    control::cancel_runs,
    driver::{Driver, Start, Stop, holder_name},
    error::joined,
    records::RunRow,
    update::Updates,
};

/// A run that this process is working on in the background. Dropping it lets the work go on.
///
/// It is a [`Stream`] of [`Update`]s, which ends when the work does. They are kept until they are
/// read, so read them, [`wait`](Self::wait), or drop it.
pub struct Run {
    store: Arc<dyn LocalAgentStore>,
    row: RunRow,
    updates: mpsc::UnboundedReceiver<Update>,
    stop: CancellationToken,
    driver: JoinHandle<Result<Outcome>>,
}

impl Run {
    /// Drives `row` once `turnstile` is cancelled, and leaves one there for the run after it.
    pub(crate) fn spawn(
        options: Arc<AgentOptions>,
        row: RunRow,
        start: Start,
        previous_stopped: &mut CancellationToken,
    ) -> Self {
        let (store, stop) = (options.store.clone(), CancellationToken::new());
        let (sender, updates) = Updates::channel();
        let earlier = mem::take(previous_stopped);
        let (stopped, request, target) =
            (previous_stopped.clone().drop_guard(), stop.clone(), row.clone());
        let driver = tokio::spawn(async move {
            request.run_until_cancelled(earlier.cancelled()).await;
            let (tree, stop) = (target.agent.as_tree(), Stop::new(request, options.limits.timeout));
            let driver = Driver { options, tree, target, stop, updates: sender };
            let outcome = driver.drive(start).await;
            // If it was suspended before its turn, the next run must still wait for the earlier.
            tokio::spawn(async move {
                earlier.cancelled().await;
                drop(stopped);
            });
            outcome
        });
        Self { store, row, updates, stop, driver }
    }

    /// The run's id.
    pub fn id(&self) -> &RunId {
        &self.row.id
    }

    /// Its agent's id.
    pub fn agent_id(&self) -> &AgentId {
        &self.row.agent
    }

    /// Names the run in logs. It is the same across restarts.
    pub fn request_id(&self) -> &str {
        &self.row.body.request_id
    }

    /// The model that it is pinned to, if an earlier process started it and left it unfinished.
    pub fn pinned_model(&self) -> Option<&str> {
        self.row.body.model.as_deref().filter(|_| self.row.status.is_unfinished())
    }

    /// The next update, or `None` once the work has stopped.
    pub async fn update(&mut self) -> Option<Update> {
        self.updates.recv().await
    }

    /// Waits until the run ends, or this process can do no more for it.
    ///
    /// Only an [`Outcome`] whose status is [finished](crate::Status::Finished) has an answer.
    pub async fn wait(self) -> Result<Outcome> {
        drop(self.updates);
        joined(self.driver.await)
    }

    /// Ends the run and its subagents for good, and returns once they have ended.
    pub async fn cancel(&self) -> Result<()> {
        let runs = std::slice::from_ref(&self.row.id);
        cancel_runs(&self.store, &self.row.agent.as_tree(), runs, &holder_name()).await
    }

    /// Stops work within five seconds, and leaves the run to be resumed.
    ///
    /// Requests in flight are dropped. Running tools have three seconds to finish.
    pub fn suspend(&self) {
        self.stop.cancel();
    }
}

impl Stream for Run {
    type Item = Update;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Update>> {
        self.updates.poll_recv(context)
    }
}
