//! The thread that writes. Jobs that wait together share one transaction, and so one sync.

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

/// Bounds how long a batch keeps its first job, and other processes, waiting.
const MAX_BATCH_JOBS: usize = 256;

/// How long the thread stays awake after a batch. Commits come in bursts, and waking it can take a
/// fifth as long as a sync.
const LINGER: Duration = Duration::from_micros(100);

/// Dropping it finishes the jobs that were sent and closes the connection.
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
        let batcher = Batcher { db, turnstile, inbox, again: VecDeque::new() };
        let thread = Worker::spawn("abide-writer", &location, move || batcher.run())?;
        Ok(Self { location, jobs, _thread: thread })
    }

    /// Runs `work` in a write transaction, and returns once that is synced.
    ///
    /// `work` must [refuse](is_refusal) before it writes anything, for only other errors roll back.
    /// It runs again if another job's failure undoes it.
    pub(crate) async fn write<T: Send + 'static>(
        &self,
        work: impl Fn(&Db) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (reply, answer) = oneshot::channel();
        // If the thread is gone, the job is dropped and the wait below fails.
        self.jobs.send(Box::new(Call { work, outcome: None, reply })).ok();
        answer.await.map_err(|_| self.location.unavailable("its writer has stopped"))?
    }
}

trait Job: Send {
    /// Does the work and keeps its outcome. An error means that it may be half done.
    fn run(&mut self, db: &Db) -> Result<()>;

    /// Answers the caller, given what became of the transaction.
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
        // A refusal gives way to the transaction's error too: it may rest on writes that were lost.
        if let Some(outcome) = transaction.err().map(Err).or(self.outcome) {
            self.reply.send(outcome).ok();
        }
    }
}

/// Whether `error` is a verdict on the request, as opposed to a failure of the store.
fn is_refusal(error: &StoreError) -> bool {
    use StoreError::{Conflict, LeaseLost, NotFound, TooLarge};
    matches!(error, Conflict(_) | LeaseLost(_) | NotFound(_) | TooLarge { .. })
}

struct Batcher {
    db: Db,
    turnstile: Turnstile,
    inbox: Receiver<Box<dyn Job>>,
    /// Jobs that were rolled back through no fault of their own.
    again: VecDeque<Box<dyn Job>>,
}

impl Batcher {
    fn run(mut self) {
        while let Some(first) = self.wait() {
            match self.turnstile.pass(|| self.db.execute("BEGIN IMMEDIATE", [])) {
                Ok(()) => self.batch(first),
                Err(error) => {
                    // The others have waited too, and would each wait as long again.
                    let waiting = self.again.drain(..).chain(self.inbox.try_iter());
                    let jobs: Vec<_> = [first].into_iter().chain(waiting).collect();
                    jobs.into_iter().for_each(|job| job.finish(Err(error.clone())));
                }
            }
        }
    }

    /// Waits for a job, or returns `None` once no more can come.
    fn wait(&mut self) -> Option<Box<dyn Job>> {
        let began = Instant::now();
        loop {
            match self.waiting() {
                None if began.elapsed() < LINGER => thread::yield_now(),
                job => return job.or_else(|| self.inbox.recv().ok()),
            }
        }
    }

    fn waiting(&mut self) -> Option<Box<dyn Job>> {
        self.again.pop_front().or_else(|| self.inbox.try_recv().ok())
    }

    /// Runs `first` and the jobs that arrive meanwhile, and ends the transaction.
    fn batch(&mut self, first: Box<dyn Job>) {
        let mut done: Vec<Box<dyn Job>> = Vec::new();
        let mut next = Some(first);
        while let Some(mut job) = next.take() {
            // Redoing a batch after a rare failure is cheaper than a savepoint for every job.
            if let Err(error) = job.run(&self.db) {
                self.db.roll_back();
                job.finish(Err(error));
                done.into_iter().rev().for_each(|job| self.again.push_front(job));
                return;
            }
            done.push(job);
            if done.len() < MAX_BATCH_JOBS {
                next = self.waiting();
            }
        }
        let committed = self.db.execute("COMMIT", []);
        self.db.roll_back();
        done.into_iter().for_each(|job| job.finish(committed.clone()));
    }
}
