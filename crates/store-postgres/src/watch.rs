//! Wakes watchers when a tree or queue changes.
//!
//! This handle's own commits wake them immediately. Other handles' commits arrive through `LISTEN`,
//! and polling catches anything that those two miss. One poll covers every watched tree.

use std::{
    collections::{HashMap, HashSet},
    future::poll_fn,
    mem,
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use abide_store_api::{
    Result, Revision, TreeId, Watch,
    backend::{Topic, Watchers},
};
use tokio::{
    sync::{Notify, SetOnce},
    task::JoinSet,
    time::{sleep, timeout},
};
use tokio_postgres::AsyncMessage;

use crate::{
    connect::Connector,
    database::Database,
    failure::Failure,
    handles::Handles,
    request::Request,
    value::{Columns, escape, unescape},
};

/// The minimum interval between one handle's notifications about appends.
const ANNOUNCE_INTERVAL: Duration = Duration::from_millis(25);
const POLL_WITHOUT_LISTENER: Duration = Duration::from_millis(50);
const POLL_WHILE_LISTENING: Duration = Duration::from_millis(500);
/// Queues are polled, because no notification is sent when a tree becomes due or a lease expires.
const QUEUE_POLL: Duration = Duration::from_millis(250);
/// Each tree watcher also polls, because the shared poll misses a tree that was deleted and then
/// recreated up to the same revision.
const TREE_POLL: Duration = Duration::from_secs(30);
const RELISTEN_DELAY: Duration = Duration::from_secs(1);
const LISTENER_PING_INTERVAL: Duration = Duration::from_secs(15);

/// A handle's watchers and their background tasks, which end when this value is dropped.
#[derive(Debug)]
pub(crate) struct Wakeups {
    shared: Arc<Shared>,
    _tasks: JoinSet<()>,
}

#[derive(Debug)]
struct Shared {
    database: Arc<Database>,
    handles: Arc<Handles>,
    watchers: Watchers,
    /// Set by the first watch, so that a handle that never watches never listens or polls.
    wanted: SetOnce<()>,
    listening: AtomicBool,
    unannounced: Mutex<HashSet<TreeId>>,
    appended: Notify,
}

impl Wakeups {
    /// Starts the background tasks. `listener` opens connections for `LISTEN`, if that is possible.
    pub(crate) fn start(
        database: Arc<Database>,
        handles: Arc<Handles>,
        listener: Option<Connector>,
    ) -> Self {
        let shared = Arc::new(Shared {
            database,
            handles,
            watchers: Watchers::default(),
            wanted: SetOnce::new(),
            listening: AtomicBool::new(false),
            unannounced: Mutex::default(),
            appended: Notify::new(),
        });
        let mut tasks = JoinSet::new();
        tasks.spawn(shared.clone().announce());
        tasks.spawn(shared.clone().poll());
        if let Some(connector) = listener {
            tasks.spawn(shared.clone().listen(connector));
        }
        Self { shared, _tasks: tasks }
    }

    pub(crate) async fn watch(&self, watch: &Watch) -> Result<()> {
        self.shared.wanted.set(()).ok();
        let poll = if matches!(watch, Watch::Queue(_)) { QUEUE_POLL } else { TREE_POLL };
        self.shared.watchers.wait(watch.into(), poll, || self.shared.holds(watch)).await
    }

    /// Makes this handle's watchers of `topic` recheck their conditions.
    pub(crate) fn wake(&self, topic: &Topic) {
        self.shared.watchers.wake(topic);
    }

    /// Schedules a notification to other handles about a batched append to `tree`.
    ///
    /// Other commits send their notifications from the stored procedure.
    pub(crate) fn announce(&self, tree: TreeId) {
        if self.shared.unannounced().insert(tree) {
            self.shared.appended.notify_one();
        }
    }
}

impl Shared {
    async fn holds(&self, watch: &Watch) -> Result<bool> {
        match watch {
            Watch::Tree(tree, revision) => {
                let request = Request::new(
                    "SELECT coalesce((SELECT revision FROM abide.trees WHERE id = ?), 0) AS revision",
                );
                let row = self.database.row(request.label(tree.as_str())).await?;
                Ok(Revision(row.counter("revision")?) != *revision)
            }
            Watch::Queue(project) => {
                self.handles.release_dead().await?;
                let request = Request::new(
                    "SELECT id FROM abide.trees
                     WHERE queue = ? AND due_ms <= (SELECT abide.now_ms())
                       AND (fence IS NULL OR expires_ms <= (SELECT abide.now_ms()))
                     ORDER BY due_ms LIMIT 1",
                );
                Ok(!self.database.rows(request.label(project)).await?.is_empty())
            }
        }
    }

    fn unannounced(&self) -> MutexGuard<'_, HashSet<TreeId>> {
        self.unannounced.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn announce(self: Arc<Self>) {
        loop {
            self.appended.notified().await;
            let trees = mem::take(&mut *self.unannounced());
            if trees.is_empty() {
                continue;
            }
            let request =
                Request::new("SELECT count(pg_notify('abide', 'tree:' || id)) FROM unnest(?) id")
                    .bind(trees.iter().map(|tree| escape(tree.as_str())).collect::<Vec<_>>());
            // If the notification is lost, polling still finds the change.
            self.database.attempt(&request, self.database.attempt_timeout()).await.ok();
            sleep(ANNOUNCE_INTERVAL).await;
        }
    }

    async fn poll(self: Arc<Self>) {
        self.wanted.wait().await;
        let mut before = HashMap::new();
        loop {
            let listening = self.listening.load(Ordering::Relaxed);
            sleep(if listening { POLL_WHILE_LISTENING } else { POLL_WITHOUT_LISTENER }).await;
            let trees: Vec<_> = (self.watchers.watched().into_iter())
                .filter_map(|topic| if let Topic::Tree(tree) = topic { Some(tree) } else { None })
                .collect();
            // If this query fails, every watcher is woken, and its own query reports the error.
            let now = self.revisions(&trees).await.unwrap_or_default();
            for tree in trees {
                if now.get(&tree).is_none_or(|revision| before.get(&tree) != Some(revision)) {
                    self.watchers.wake(&Topic::Tree(tree));
                }
            }
            before = now;
        }
    }

    async fn revisions(&self, trees: &[TreeId]) -> Result<HashMap<TreeId, u64>> {
        if trees.is_empty() {
            return Ok(HashMap::new());
        }
        let request = Request::new(
            "SELECT tree, coalesce((SELECT revision FROM abide.trees WHERE id = tree), 0) AS revision
             FROM unnest(?) tree",
        )
        .bind(trees.iter().map(|tree| escape(tree.as_str())).collect::<Vec<_>>());
        let rows = self.database.attempt(&request, self.database.attempt_timeout()).await;
        let rows = rows.map_err(|failure| failure.into_error(&self.database.place))?;
        rows.iter().map(|row| Ok((row.label("tree")?, row.counter("revision")?))).collect()
    }

    async fn listen(self: Arc<Self>, connector: Connector) {
        self.wanted.wait().await;
        loop {
            let ended = self.listen_once(&connector).await;
            if let (true, Err(failure)) = (self.listening.swap(false, Ordering::Relaxed), ended) {
                tracing::warn!("{}: {failure}; polling until LISTEN is back", self.database.place);
            }
            sleep(RELISTEN_DELAY).await;
        }
    }

    /// Relays notifications to the watchers until the connection ends.
    async fn listen_once(&self, connector: &Connector) -> Result<(), Failure> {
        let attempt_timeout = self.database.attempt_timeout();
        let timed_out = |_| Failure::Timeout(attempt_timeout);
        let limit = attempt_timeout.saturating_add(connector.failover_time());
        let opened = timeout(limit, connector.open()).await.map_err(timed_out)?;
        let (client, mut connection) = opened.map_err(Failure::Request)?;
        let relay = async {
            while let Some(message) = poll_fn(|cx| connection.poll_message(cx)).await {
                if let AsyncMessage::Notification(it) = message.map_err(Failure::Request)? {
                    let tree = it.payload().strip_prefix("tree:").map(|id| unescape(id).into());
                    self.watchers.wake(&tree.map_or(Topic::Queues, Topic::Tree));
                }
            }
            Ok(())
        };
        let listen = format!("LISTEN \"{}\"", self.database.schema.name());
        let keep_listening = async {
            loop {
                // Repeating LISTEN has no effect, but it checks that the connection is alive.
                let answer = timeout(attempt_timeout, client.batch_execute(&listen)).await;
                answer.map_err(timed_out)?.map_err(Failure::Request)?;
                if !self.listening.swap(true, Ordering::Relaxed) {
                    self.watchers.watched().iter().for_each(|topic| self.watchers.wake(topic));
                }
                sleep(LISTENER_PING_INTERVAL).await;
            }
        };
        tokio::select! {
            ended = relay => ended,
            ended = keep_listening => ended,
        }
    }
}
