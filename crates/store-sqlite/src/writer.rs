//! The writer thread. Jobs that are queued together share one transaction, and therefore one sync.

use std::{
    collections::VecDeque,
    sync::{
        Arc,
        mpsc::{self, Receiver, Sender},
    },
    thread,
    time::{Duration, Instant},
};

use abide_store_api::{Result, StoreError};
use tokio::sync::oneshot;

use crate::{db::Db, location::Location, turnstile::Turnstile, worker::Worker};

/// Limits how long a batch delays its first job and other processes.
const MAX_BATCH_JOBS: usize = 256;

/// How long the thread spins after a batch before it sleeps. Commits come in bursts, and waking the
/// thread can take a fifth as long as a sync.
const SPIN_TIME: Duration = Duration::from_micros(100);

/// A handle to the writer thread. Dropping the handle finishes the queued jobs and closes the
/// connection.
#[derive(Debug)]
pub(crate) struct Writer {
    location: Arc<Location>,
    jobs: Sender<Box<dyn Job>>,
    _thread: Worker,
}

impl Writer {
    pub(crate) fn start(db: Db) -> Result<Self> {
        let location = db.location.clone();
        let turnstile = Turnstile::open(&location)?;
        let (jobs, inbox) = mpsc::channel();
        let batcher = Batcher { db, turnstile, inbox, retries: VecDeque::new() };
        let thread = Worker::spawn("abide-writer", &location, move || batcher.run())?;
        Ok(Self { location, jobs, _thread: thread })
    }

    /// Runs `work` in a write transaction, and returns once the transaction is synced.
    ///
    /// If `work` returns a [refusal](is_refusal), it must not have written anything, because a
    /// refusal does not roll the transaction back. `work` runs again if another job's failure rolls
    /// it back.
    pub(crate) async fn write<T: Send + 'static>(
        &self,
        work: impl Fn(&Db) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (reply, answer) = oneshot::channel();
        // If the thread is gone, the job is dropped and the wait below fails.
        self.jobs.send(Box::new(Call { work, outcome: None, reply })).ok();
        answer.await.map_err(|_| self.location.unavailable("its writer thread has stopped"))?
    }
}

trait Job: Send {
    /// Does the work and saves its outcome. An error means that the work may be partly done.
    fn run(&mut self, db: &Db) -> Result<()>;

    /// Replies to the caller, given the outcome of the transaction.
    fn finish(self: Box<Self>, transaction: Result<()>);
}

struct Call<F, T> {
    work: F,
    outcome: Option<Result<T>>,
    reply: oneshot::Sender<Result<T>>,
}

impl<T: Send, F: Fn(&Db) -> Result<T> + Send> Job for Call<F, T> {
    fn run(&mut self, db: &Db) -> Result<()> {
        match (self.work)(db) {
            Err(error) if !is_refusal(&error) => return Err(error),
            outcome => self.outcome = Some(outcome),
        }
        Ok(())
    }

    fn finish(self: Box<Self>, transaction: Result<()>) {
        // The transaction's error overrides even a refusal, because the refusal may be based on
        // writes that were rolled back.
        if let Some(outcome) = transaction.err().map(Err).or(self.outcome) {
            self.reply.send(outcome).ok();
        }
    }
}

/// Returns whether `error` rejects the request, as opposed to reporting a failure of the store.
fn is_refusal(error: &StoreError) -> bool {
    use StoreError::{Conflict, LeaseLost, NotFound, TooLarge};
    matches!(error, Conflict(_) | LeaseLost(_) | NotFound(_) | TooLarge { .. })
}

struct Batcher {
    db: Db,
    turnstile: Turnstile,
    inbox: Receiver<Box<dyn Job>>,
    /// Jobs that were rolled back because another job in their batch failed.
    retries: VecDeque<Box<dyn Job>>,
}

impl Batcher {
    fn run(mut self) {
        while let Some(first) = self.wait() {
            match self.turnstile.pass(|| self.db.execute("BEGIN IMMEDIATE", [])) {
                Ok(()) => self.batch(first),
                Err(error) => {
                    // Fail every queued job. They have been waiting too, and each would otherwise
                    // wait for a full timeout of its own.
                    let waiting = self.retries.drain(..).chain(self.inbox.try_iter());
                    let jobs: Vec<_> = [first].into_iter().chain(waiting).collect();
                    jobs.into_iter().for_each(|job| job.finish(Err(error.clone())));
                }
            }
        }
    }

    /// Waits for a job. Returns `None` once the [`Writer`] is dropped and no jobs remain.
    fn wait(&mut self) -> Option<Box<dyn Job>> {
        let began = Instant::now();
        loop {
            match self.next_queued() {
                None if began.elapsed() < SPIN_TIME => thread::yield_now(),
                job => return job.or_else(|| self.inbox.recv().ok()),
            }
        }
    }

    fn next_queued(&mut self) -> Option<Box<dyn Job>> {
        self.retries.pop_front().or_else(|| self.inbox.try_recv().ok())
    }

    /// Runs `first` and any jobs that arrive in the meantime, and then ends the transaction.
    fn batch(&mut self, first: Box<dyn Job>) {
        let mut done: Vec<Box<dyn Job>> = Vec::new();
        let mut next = Some(first);
        while let Some(mut job) = next.take() {
            // Redoing a batch after a rare failure is cheaper than a savepoint for every job.
            if let Err(error) = job.run(&self.db) {
                self.db.roll_back();
                job.finish(Err(error));
                done.into_iter().rev().for_each(|job| self.retries.push_front(job));
                return;
            }
            done.push(job);
            if done.len() < MAX_BATCH_JOBS {
                next = self.next_queued();
            }
        }
        let committed = self.db.execute("COMMIT", []).and_then(|()| self.db.location.verify());
        self.db.roll_back();
        done.into_iter().for_each(|job| job.finish(committed.clone()));
    }
}
