//! The thread that wakes watchers when another connection commits.

use std::{
    collections::HashMap,
    convert::Infallible,
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        mpsc::{self, Receiver, RecvTimeoutError, Sender, SyncSender},
    },
    time::{Duration, Instant},
};

use abide_store_api::{
    Result, Revision, TreeId,
    backend::{Topic, Watchers},
};

use crate::{db::Db, location::Location, query, worker::Worker};

const MIN_PAUSE: Duration = Duration::from_millis(20);
const MAX_PAUSE: Duration = Duration::from_secs(1);

/// The poller sleeps this many times as long as its last poll took. Watching many trees therefore
/// increases latency instead of CPU use.
const SLEEP_RATIO: u32 = 30;

/// A handle to the poller thread. Dropping the handle stops the thread.
#[derive(Debug)]
pub(crate) struct Poller {
    db: Arc<Mutex<Db>>,
    wake: SyncSender<()>,
    _stop: Sender<Infallible>,
    _thread: Worker,
}

impl Poller {
    pub(crate) fn start(location: &Arc<Location>, watchers: Arc<Watchers>) -> Result<Self> {
        let (wake, woken) = mpsc::sync_channel(1);
        let (stop, stopped) = mpsc::channel();
        let db = Arc::new(Mutex::new(Db::open(location)?));
        let poll = Poll { db: db.clone(), watchers, version: None, seen: HashMap::new() };
        let thread = Worker::spawn("abide-poller", location, move || poll.run(&woken, &stopped))?;
        Ok(Self { db, wake, _stop: stop, _thread: thread })
    }

    /// Borrows the poller's connection. Polling pauses meanwhile.
    pub(crate) fn db(&self) -> MutexGuard<'_, Db> {
        self.db.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Starts polling, which continues until no watchers remain. Call this after the watcher has
    /// been registered.
    pub(crate) fn wake(&self) {
        // If the channel is full, a wake-up is already pending.
        self.wake.try_send(()).ok();
    }
}

struct Poll {
    db: Arc<Mutex<Db>>,
    watchers: Arc<Watchers>,
    /// SQLite's `data_version` at the last poll.
    version: Option<i64>,
    /// The revisions of the watched trees at the last poll.
    seen: HashMap<TreeId, Revision>,
}

impl Poll {
    fn run(mut self, woken: &Receiver<()>, stopped: &Receiver<Infallible>) {
        let mut pause = MIN_PAUSE;
        while woken.recv().is_ok() {
            while stopped.recv_timeout(pause) == Err(RecvTimeoutError::Timeout) {
                let started = Instant::now();
                let polled = self.poll();
                let topics = self.watchers.watched();
                if polled.is_err() {
                    // Wake every watcher, so that each one hits the error itself and reports it.
                    topics.iter().for_each(|topic| self.watchers.wake(topic));
                }
                pause = (started.elapsed() * SLEEP_RATIO).clamp(MIN_PAUSE, MAX_PAUSE);
                if topics.is_empty() {
                    break;
                }
            }
        }
    }

    /// Wakes the watchers that may be affected by commits since the last poll.
    fn poll(&mut self) -> Result<()> {
        let db = self.db.lock().unwrap_or_else(PoisonError::into_inner);
        db.location.verify()?;
        let version = db.value("PRAGMA data_version", [])?;
        if version == self.version {
            return Ok(());
        }
        // List the topics after reading the version. A watcher that registers later sees these
        // commits in its own first check.
        let topics = self.watchers.watched();
        self.seen = db.snapshot(|db| {
            let mut seen = HashMap::with_capacity(topics.len());
            for topic in &topics {
                if let Topic::Tree(tree) = topic {
                    let revision = query::revision(db, tree)?;
                    seen.insert(tree.clone(), revision);
                    if self.seen.get(tree) == Some(&revision) {
                        continue;
                    }
                }
                self.watchers.wake(topic);
            }
            Ok(seen)
        })?;
        self.version = version;
        Ok(())
    }
}
