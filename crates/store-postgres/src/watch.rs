//! Wakes watchers: at once for this handle's commits, by LISTEN for others', and by polling for
//! whatever those miss. One poll covers every tree that is watched.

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
    request::Request,
    value::{Columns, escape, unescape},
};

/// The least time between one handle's announcements of appends.
const ANNOUNCE_INTERVAL: Duration = Duration::from_millis(25);
const POLL_WHILE_DEAF: Duration = Duration::from_millis(50);
const POLL_WHILE_LISTENING: Duration = Duration::from_millis(500);
/// Nobody announces that a tree has come due or that a lease has run out.
const QUEUE_POLL: Duration = Duration::from_millis(250);
/// The shared poll cannot tell that a tree was deleted and has regained its revision.
const TREE_POLL: Duration = Duration::from_secs(30);
const RELISTEN_PAUSE: Duration = Duration::from_secs(1);
const LISTENER_PING_INTERVAL: Duration = Duration::from_secs(15);

/// A handle's watchers. Its tasks end when it is dropped.
#[derive(Debug)]
pub(crate) struct Wakeups {
    shared: Arc<Shared>,
    _tasks: JoinSet<()>,
}

#[derive(Debug)]
struct Shared {
    database: Arc<Database>,
    watchers: Watchers,
    /// Set by the first watch, so that a handle which never watches never listens or polls.
    wanted: SetOnce<()>,
    listening: AtomicBool,
    unannounced: Mutex<HashSet<TreeId>>,
    appended: Notify,
}

impl Wakeups {
    /// `listener` makes connections that can LISTEN, if any can.
    pub(crate) fn start(database: Arc<Database>, listener: Option<Connector>) -> Self {
        let shared = Arc::new(Shared {
            database,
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

    /// Has this handle's watchers of `topic` look again.
    pub(crate) fn wake(&self, topic: &Topic) {
        self.shared.watchers.wake(topic);
    }

    /// Tells other handles, soon, of an append to `tree`. Other commits announce themselves.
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
            // Polling makes up for an announcement that is lost.
            self.database.attempt(&request, self.database.patience()).await.ok();
            sleep(ANNOUNCE_INTERVAL).await;
        }
    }

    async fn poll(self: Arc<Self>) {
        self.wanted.wait().await;
        let mut before = HashMap::new();
        loop {
            let listening = self.listening.load(Ordering::Relaxed);
            sleep(if listening { POLL_WHILE_LISTENING } else { POLL_WHILE_DEAF }).await;
            let trees: Vec<_> = (self.watchers.watched().into_iter())
                .filter_map(|topic| if let Topic::Tree(tree) = topic { Some(tree) } else { None })
                .collect();
            // If this fails, every watcher looks for itself and meets the error.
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
        let rows = self.database.attempt(&request, self.database.patience()).await;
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
            sleep(RELISTEN_PAUSE).await;
        }
    }

    /// Relays notifications for as long as one connection lasts.
    async fn listen_once(&self, connector: &Connector) -> Result<(), Failure> {
        let patience = self.database.patience();
        let silence = |_| Failure::Silence(patience);
        let opened = timeout(patience, connector.open()).await.map_err(silence)?;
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
                // Saying it again changes nothing, and shows that the connection is alive.
                let answer = timeout(patience, client.batch_execute(&listen)).await;
                answer.map_err(silence)?.map_err(Failure::Request)?;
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
