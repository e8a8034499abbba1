//! The thread that wakes watchers when another connection commits.

use std::{
    collections::HashMap,
    convert::Infallible,
    sync::{
        Arc,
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

/// It rests this many times as long as it worked, so that many watched trees cost delay, not CPU.
const REST_RATIO: u32 = 30;

/// Dropping it ends the thread.
#[derive(Debug)]
pub(crate) struct Poller {
    rouse: SyncSender<()>,
    _stop: Sender<Infallible>,
    _thread: Worker,
}

impl Poller {
    pub(crate) fn start(location: &Arc<Location>, watchers: Arc<Watchers>) -> Result<Self> {
        let (rouse, roused) = mpsc::sync_channel(1);
        let (stop, stopped) = mpsc::channel();
        let poll = Poll { db: Db::open(location)?, watchers, version: None, seen: HashMap::new() };
        let thread = Worker::spawn("abide-poller", location, move || poll.run(&roused, &stopped))?;
        Ok(Self { rouse, _stop: stop, _thread: thread })
    }

    /// Has it poll until nobody watches. Call this once the watcher is listed.
    pub(crate) fn rouse(&self) {
        // If the channel is full, it has been roused already.
        self.rouse.try_send(()).ok();
    }
}

struct Poll {
    db: Db,
    watchers: Arc<Watchers>,
    /// SQLite's `data_version` at the last look.
    version: Option<i64>,
    /// The watched trees' revisions at the last look.
    seen: HashMap<TreeId, Revision>,
}

impl Poll {
    fn run(mut self, roused: &Receiver<()>, stopped: &Receiver<Infallible>) {
        let mut pause = MIN_PAUSE;
        while roused.recv().is_ok() {
            while stopped.recv_timeout(pause) == Err(RecvTimeoutError::Timeout) {
                let started = Instant::now();
                let looked = self.look();
                let topics = self.watchers.watched();
                if looked.is_err() {
                    // They will meet the error themselves, and report it.
                    topics.iter().for_each(|topic| self.watchers.wake(topic));
                }
                pause = (started.elapsed() * REST_RATIO).clamp(MIN_PAUSE, MAX_PAUSE);
                if topics.is_empty() {
                    break;
                }
            }
        }
    }

    /// If anything was committed since the last look, wakes the watchers that it may concern.
    fn look(&mut self) -> Result<()> {
        let version = self.db.value("PRAGMA data_version", [])?;
        if version == self.version {
            return Ok(());
        }
        // Listed after the version is read: a later watcher sees those commits for itself.
        let topics = self.watchers.watched();
        self.seen = self.db.snapshot(|db| {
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
